// What the solvers take and give.

#ifndef TAPEFLOW_OPTIM_SOLVER_OPTIONS_H_
#define TAPEFLOW_OPTIM_SOLVER_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <string>
#include <string_view>

namespace tapeflow::optim {

// Why a solver stopped. The first four mean that it converged.
enum class Stop {
  kSmallGradient,     // Within gradient_tolerance, or zero.
  kSmallDecrease,     // Within value_tolerance.
  kSmallStep,         // Within step_tolerance, or negligible.
  kPrecision,         // Rounding hides any further decrease.
  kMaxIterations,     // Raise it, or start again from the result.
  kCallback,          // on_progress gave false.
  kNoDescent,         // Noise, a kink or a wrong gradient.
  kNotFiniteAtStart,  // Choose another start.
  kNotFinite,         // NaN, ∞ or an Error just beyond the best point.
  kPlateau,           // Too flat to tell where the minimum is.
};

// The reason in words.
constexpr std::string_view ToString(Stop stop) {
  switch (stop) {
    case Stop::kSmallGradient:
      return "converged: the gradient is within the tolerance";
    case Stop::kSmallDecrease:
      return "converged: the decrease is within value_tolerance";
    case Stop::kSmallStep:
      return "converged: the step is within the tolerance";
    case Stop::kPrecision:
      return "converged: rounding hides any further decrease";
    case Stop::kMaxIterations:
      return "not converged: max_iterations was reached";
    case Stop::kCallback:
      return "not converged: on_progress asked to stop";
    case Stop::kNoDescent:
      return "not converged: the function does not fall as its derivative "
             "says; it may be noisy, have a kink or have a wrong gradient";
    case Stop::kNotFiniteAtStart:
      return "not converged: the function or its derivative is NaN or infinite "
             "at the start";
    case Stop::kNotFinite:
      return "not converged: the function or its derivative turns NaN or "
             "infinite just beyond the best point";
    case Stop::kPlateau:
      return "not converged: the function is too flat here to tell where its "
             "minimum is; try another start";
  }
  return "not a reason to stop";
}

// Prints ToString(stop).
template <class Traits>
std::basic_ostream<char, Traits>& operator<<(
    std::basic_ostream<char, Traits>& out, Stop stop) {
  return out << ToString(stop);
}

// Where a solver stands.
struct Progress {
  // The lowest so far. For LevenbergMarquardt it is the sum of squares, with
  // any robust losses.
  double value = 0;
  // The largest magnitude in the gradient of `value`, without the parts that
  // push against a bound.
  double gradient_norm = 0;
  int64_t iterations = 0;
  // Of the function, and of its gradient or Jacobian.
  int64_t evaluations = 0;
  int64_t derivative_evaluations = 0;
};

// Called after each iteration. It returns whether to go on.
using ProgressCallback = std::function<bool(const Progress&)>;

// How a solver ended.
template <class Tree>
struct [[nodiscard]] Solution : Progress {
  // The best point, converged or not, as a tree like the start.
  Tree x;
  Stop stop;
  // The message of the last exception from the function that the solver took
  // for a NaN, if there was one.
  std::string last_error = {};

  // If this is false, print `stop` to see why.
  bool converged() const { return stop <= Stop::kPrecision; }
};

// For Lbfgs. A negative or NaN number is an error.
struct LbfgsOptions {
  int64_t max_iterations = 10'000;
  // How many past steps model the curvature. Each keeps two doubles for each
  // unknown.
  int memory = 10;
  // By default it goes on until rounding hides any further decrease, whatever
  // the scales. It ends sooner when Progress::gradient_norm is no more than a
  // positive number here,
  double gradient_tolerance = 0;
  // or when an iteration lowers the value by less than this fraction of it.
  double value_tolerance = 0;
  // On tensors, traces the function and its gradient once and replays them.
  bool trace = false;
  ProgressCallback on_progress = nullptr;
};

// For LevenbergMarquardt. A negative or NaN number is an error.
struct LevenbergMarquardtOptions {
  int64_t max_iterations = 1000;
  // By default it goes on until a step can gain next to nothing, whatever the
  // scales. It ends sooner when the undamped step would change no unknown by
  // more than this fraction of it.
  double step_tolerance = 0;
  // On tensors, traces the residuals and their Jacobian once and replays them.
  bool trace = false;
  ProgressCallback on_progress = nullptr;
};

// The side of Bounds that is left out.
struct Unbounded {};

// Limits on the unknowns, as in Bounds{.lower = 0} or Bounds{low, high}. Each
// side is one number for all, or a tree like the start. An infinity leaves an
// unknown free on that side, and equal bounds fix it.
template <class Lower = Unbounded, class Upper = Unbounded>
struct Bounds {
  Lower lower = {};
  Upper upper = {};
};

}  // namespace tapeflow::optim

#endif  // TAPEFLOW_OPTIM_SOLVER_OPTIONS_H_
