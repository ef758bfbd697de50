// Precompiled for the tests. A test still includes what it uses: the lint runs
// without this header.

#ifndef TAPEFLOW_TESTS_PCH_TESTS_PCH_H_
#define TAPEFLOW_TESTS_PCH_TESTS_PCH_H_

#include <tapeflow/tapeflow.h>

#include "tests/support/catch.h"

#endif  // TAPEFLOW_TESTS_PCH_TESTS_PCH_H_
