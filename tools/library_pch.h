// Precompiled for an unoptimised library. A file still includes what it uses:
// an optimised build and the lint run without this header.

#ifndef TAPEFLOW_TOOLS_LIBRARY_PCH_H_
#define TAPEFLOW_TOOLS_LIBRARY_PCH_H_

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <sstream>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/strings/str_cat.h"
#include "src/core/op.h"

#endif  // TAPEFLOW_TOOLS_LIBRARY_PCH_H_
