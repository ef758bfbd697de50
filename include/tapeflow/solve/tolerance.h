// The solvers' options, checked and with their defaults filled in.

#ifndef TAPEFLOW_SOLVE_TOLERANCE_H_
#define TAPEFLOW_SOLVE_TOLERANCE_H_

#include <cmath>
#include <cstdint>

#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/solver_verbs.h"

namespace tapeflow::internal {

struct Tolerance {
  // `epsilon` is the precision in which f is computed. `usual` is the default
  // for doubles.
  template <class Options>
  Tolerance(const char* who, const Options& options, double epsilon,
            double usual) {
    if (epsilon > 1e-10) usual = 1e-5;
    relative = options.relative_tolerance.value_or(usual);
    absolute = options.absolute_tolerance.value_or(usual);
    if (!(relative >= 0 && absolute > 0 &&
          std::isfinite(relative + absolute))) {
      ThrowError(ErrorCode::kInvalidArgument, who,
                 "the tolerances must be finite, relative_tolerance at least 0 "
                 "and absolute_tolerance above 0, got ",
                 relative, " and ", absolute);
    }
  }

  double At(double x) const { return absolute + relative * std::fabs(x); }

  double relative;
  double absolute;
};

// When the search for a root or a fixed point ends.
struct RootLimits {
  RootLimits(const char* who, const RootOptions& options, double precision)
      : tolerance(who, options, precision, 1e-10),
        max_iterations(
            CheckAtLeast(who, "max_iterations", options.max_iterations, 1)),
        epsilon(precision) {}

  Tolerance tolerance;
  int64_t max_iterations;
  double epsilon;  // The precision in which f is computed.
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_TOLERANCE_H_
