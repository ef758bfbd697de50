// Derivatives of ordinary C++ on `double`. It needs no library and no other
// package.

#ifndef TAPEFLOW_SCALAR_H_
#define TAPEFLOW_SCALAR_H_

// IWYU pragma: begin_exports
#include "tapeflow/base/error.h"
#include "tapeflow/base/tree.h"
#include "tapeflow/base/verbs.h"
#include "tapeflow/scalar/check_gradients.h"
#include "tapeflow/scalar/checkpoint.h"
#include "tapeflow/scalar/cmath.h"
#include "tapeflow/scalar/complex_math.h"
#include "tapeflow/scalar/custom_gradient.h"
#include "tapeflow/scalar/custom_slopes.h"
#include "tapeflow/scalar/differentiator.h"
#include "tapeflow/scalar/dual.h"
#include "tapeflow/scalar/interpolation.h"
#include "tapeflow/scalar/operators.h"
#include "tapeflow/scalar/plain_direction.h"
#include "tapeflow/scalar/reverse.h"
#include "tapeflow/scalar/standard.h"
#include "tapeflow/scalar/tape.h"
#include "tapeflow/scalar/vmap.h"
#include "tapeflow/scalar/where.h"
// IWYU pragma: end_exports

#endif  // TAPEFLOW_SCALAR_H_
