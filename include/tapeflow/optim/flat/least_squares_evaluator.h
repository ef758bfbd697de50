#ifndef TAPEFLOW_OPTIM_FLAT_LEAST_SQUARES_EVALUATOR_H_
#define TAPEFLOW_OPTIM_FLAT_LEAST_SQUARES_EVALUATOR_H_

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/optim/flat/jacobian.h"
#include "tapeflow/optim/flat/least_squares_problem.h"
#include "tapeflow/optim/flat/run.h"
#include "tapeflow/optim/solver_options.h"

namespace tapeflow::internal::flat {

// Calls the functions of a problem for one run. It counts the calls, checks
// their results, and turns the failures that the run survives into NaN.
class LeastSquaresEvaluator {
 public:
  LeastSquaresEvaluator(const char* who, LeastSquaresProblem problem,
                        const Precision& precision)
      : who_(who), problem_(std::move(problem)), precision_(precision) {}

  const Atlas& atlas() const { return problem_.atlas; }
  // The bounds of the coordinates, once Start has been called.
  const Box& box() const { return problem_.box; }

  Evaluation Start(const Vector& point) {
    Evaluation start = {atlas().Start(point, problem_.box, precision_), {}};
    ++progress.evaluations;
    std::vector<LossRange> losses;
    Vector r = problem_.residuals(start.point, /*is_promising=*/true, losses);
    num_residuals_ = r.size();
    start.r = Residuals(who_, std::move(r), losses);
    return start;
  }

  // At the coordinates `x` around `from`, which it rounds.
  Evaluation Evaluate(const Place& from, Vector x, bool is_promising = false) {
    precision_.Round(x);
    ++progress.evaluations;
    Evaluation at;
    std::vector<LossRange> losses;
    Vector r;
    const bool has_returned = attempts.Try([&] {
      at = {atlas().Move(from, x), {}};
      r = problem_.residuals(at.point, is_promising, losses);
    });
    if (!has_returned || !HasCount(r.size())) {
      r.assign(num_residuals_, ieee::Nan());
      at.point = {ieee::Nan()};
    }
    at.r = Residuals(who_, std::move(r), losses);
    return at;
  }

  // Gives nothing unless the Jacobian is finite.
  std::optional<JacobianRows> Differentiate(const Evaluation& at) {
    ++progress.derivative_evaluations;
    JacobianRows jacobian;
    if (!attempts.Try([&] { jacobian = problem_.jacobian(at.point); }))
      return std::nullopt;
    if (at.x.empty()) jacobian.num_rows = num_residuals_;
    if (!HasCount(jacobian.num_rows)) return std::nullopt;
    at.r.Weigh(jacobian);
    if (!AllFinite(jacobian.values)) return std::nullopt;
    return jacobian;
  }

  Attempts attempts;
  optim::Progress progress;

 private:
  bool HasCount(size_t count) const {
    if (count == num_residuals_ || attempts.kind == Attempts::kProbe)
      return count == num_residuals_;
    ThrowError(ErrorCode::kInvalidArgument, who_, "the function gave ",
               num_residuals_, " residuals and then ", count,
               ", and must always give the same number");
  }

  const char* who_;
  LeastSquaresProblem problem_;
  const Precision& precision_;
  size_t num_residuals_ = 0;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_LEAST_SQUARES_EVALUATOR_H_
