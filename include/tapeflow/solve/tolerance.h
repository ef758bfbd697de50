// The solvers' options, checked and with their defaults filled in.

#ifndef TAPEFLOW_SOLVE_TOLERANCE_H_
#define TAPEFLOW_SOLVE_TOLERANCE_H_

#include <cmath>
#include <cstdint>
#include <limits>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/solver_verbs.h"

namespace tapeflow::internal {

struct Tolerance {
  // `precision` is that in which f is computed. `for_doubles` is the default
  // relative tolerance in double precision.
  template <class Options>
  Tolerance(const char* who, const Options& options, double precision,
            double for_doubles)
      : epsilon(precision),
        least(is_float() ? std::numeric_limits<float>::min()
                         : std::numeric_limits<double>::min()),
        usual(is_float() ? 1e-5 : for_doubles),
        relative(options.relative_tolerance.value_or(usual)),
        is_scale_free(!options.absolute_tolerance && relative != 0),
        absolute(
            options.absolute_tolerance.value_or(is_scale_free ? least : usual)),
        is_default(is_scale_free && !options.relative_tolerance) {
    if (!ieee::IsFinite(relative) || !ieee::IsFinite(absolute) ||
        relative < 0 || absolute <= 0) {
      ThrowError(ErrorCode::kInvalidArgument, who,
                 "the tolerances must be finite, relative_tolerance at least 0 "
                 "and absolute_tolerance above 0, got ",
                 relative, " and ", absolute);
    }
  }

  bool is_float() const { return epsilon > 1e-10; }
  double At(double x) const { return absolute + relative * std::fabs(x); }

  double epsilon;
  double least;  // Numbers below this lose digits.
  double usual;
  double relative;
  // Whether the solver must find for itself how near to zero it can resolve.
  bool is_scale_free;
  double absolute;
  bool is_default;
};

// When the search for a root or a fixed point ends.
struct RootLimits {
  RootLimits(const char* who, const RootOptions& options, double precision)
      : tolerance(who, options, precision, 1e-10),
        max_iterations(
            CheckAtLeast(who, "max_iterations", options.max_iterations, 1)) {}

  Tolerance tolerance;
  int64_t max_iterations;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_TOLERANCE_H_
