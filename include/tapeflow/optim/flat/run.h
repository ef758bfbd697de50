// What a run of either minimiser is told of its function, and what it gives.

#ifndef TAPEFLOW_OPTIM_FLAT_RUN_H_
#define TAPEFLOW_OPTIM_FLAT_RUN_H_

#include <cmath>
#include <cstddef>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/optim/solver_options.h"

namespace tapeflow::internal::flat {

using Solution = optim::Solution<Vector>;

// How finely a function takes its argument and gives its result.
struct Precision {
  // Makes `x` the point that the function will really see.
  void Round(Vector& x) const {
    for (const auto& [first, last] : float_ranges) {
      for (size_t i = first; i < last; ++i) x[i] = static_cast<float>(x[i]);
    }
  }

  // A relative change that the function's accumulated rounding may hide.
  double noise() const { return std::sqrt(epsilon); }

  double epsilon = kEpsilon;
  std::vector<std::pair<size_t, size_t>> float_ranges = {};
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_RUN_H_
