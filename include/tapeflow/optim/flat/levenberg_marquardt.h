#ifndef TAPEFLOW_OPTIM_FLAT_LEVENBERG_MARQUARDT_H_
#define TAPEFLOW_OPTIM_FLAT_LEVENBERG_MARQUARDT_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/optim/flat/axis_check.h"
#include "tapeflow/optim/flat/least_squares_evaluator.h"
#include "tapeflow/optim/flat/least_squares_problem.h"
#include "tapeflow/optim/flat/run.h"
#include "tapeflow/optim/flat/trust_region.h"
#include "tapeflow/optim/solver_options.h"

namespace tapeflow::internal::flat {

// One run of Levenberg-Marquardt. It refers to `precision`, as Lbfgs does.
//
// TrustRegion descends, and this class decides whether that has ended at a
// minimum. A stall proves one only if the undamped step is small and the
// Jacobian has full rank. Any other is checked first.
class LevenbergMarquardt {
 public:
  static constexpr const char* kName = "LevenbergMarquardt";

  LevenbergMarquardt(LeastSquaresProblem problem, const Precision& precision,
                     const optim::LevenbergMarquardtOptions& options)
      : f_(kName, std::move(problem), precision),
        precision_(precision),
        options_(options),
        region_(f_, precision, options) {
    CheckAtLeast(kName, "max_iterations", options.max_iterations, 0);
    CheckAtLeast(kName, "step_tolerance", options.step_tolerance, 0);
  }

  Solution Solve(const Vector& point) && {
    const bool finite = region_.Start(f_.Start(point));
    f_.attempts.kind = Attempts::kTrial;
    const Stop stop = finite ? Minimize() : Stop::kNotFiniteAtStart;
    return {f_.progress, at().point, stop, std::move(f_.attempts.last_error)};
  }

 private:
  using Stop = optim::Stop;

  const Linearization& at() const { return region_.at(); }
  const Vector& start() const { return region_.state().start; }
  bool is_held(size_t j) const { return region_.state().is_held[j] != 0; }

  Stop Minimize() {
    // Rounding can shift an unknown near zero for ever.
    constexpr int kMaxLevelRounds = 3;
    auto& iterations = f_.progress.iterations;
    for (int round = 0, level_rounds = 0;; ++round) {
      region_.ForgetScales(/*is_start=*/round == 0);
      const std::optional<Stop> stop = region_.Descend();
      if (stop && *stop != Stop::kSmallStep) return *stop;
      // Every point after the first stall is a probe.
      f_.attempts.kind = Attempts::kProbe;
      const bool is_exact = at().ResidualsAreRounding(precision_.epsilon);
      if (!is_exact && (region_.FreeUnread() || LeaveSaddle())) continue;
      if (stop) return *stop;
      const Stop success =
          region_.state().slope == 0 ? Stop::kSmallGradient : Stop::kPrecision;
      if (is_exact) return success;
      if (region_.HasStaleScales()) continue;
      AxisCheck::Report report = CheckAxes();
      if (!report.has_slope && MaxNorm(at().norms) == 0 && iterations == 0 &&
          f_.box().lower != f_.box().upper)
        return Stop::kPlateau;
      const bool has_fallen =
          report.best.value < (1 - precision_.noise()) * at().squares ||
          report.fault == Stop::kPlateau;
      const bool goes_on = Differ(at().x, report.best.x, precision_.noise()) &&
                           (has_fallen || ++level_rounds < kMaxLevelRounds);
      if (goes_on && iterations == options_.max_iterations)
        return Stop::kMaxIterations;
      if (!goes_on || !region_.TryMove(std::move(report.best.x), -kHuge)) {
        // No single axis shows a way down that runs along a narrow valley.
        if (region_.is_blocked()) return Stop::kNotFinite;
        return report.fault.value_or(HidesSlope() ? Stop::kPlateau : success);
      }
      ++iterations;
    }
  }

  // The model has no negative curvature, so it takes a maximum for a minimum.
  // An unknown that is level and that only rounding has moved from its start
  // may be on one, as an angle of 0 or π often is. If so, this gives a point
  // nearby.
  std::optional<Vector> OffTheStart() {
    const double slight = std::cbrt(precision_.epsilon);
    const double residual = Norm(at().r.values);
    Vector x = at().x;
    Vector alone = x;
    bool has_stayed = false;
    for (size_t j = 0; j < x.size(); ++j) {
      const double norm = at().norms[j];
      const double way = std::abs(x[j] - start()[j]);
      const bool is_level =
          std::abs(at().gradient[j]) * at().unit < slight * norm * residual;
      if (is_held(j) || !is_level || way > slight * region_.extents()[j] ||
          way * norm > slight * residual)
        continue;
      x[j] = start()[j];
      has_stayed = true;
      alone[j] = f_.box().Clamp(j, Nearby(j, x[j], region_.extents()));
    }
    if (!has_stayed) return std::nullopt;
    // Among very many unknowns some stay for other reasons, and a search would
    // double the time. One evaluation shows whether the model is right for
    // them.
    if (at().is_sparse() && !at().BendsToward(f_.Evaluate(at(), alone), 0.05))
      return std::nullopt;
    return Nearby(std::move(x), region_.extents());
  }

  // Whether two unknowns are equal, or one is zero, both here and at the start.
  // Among very many, some are equal here by chance.
  bool HasKeptSymmetry() const {
    std::vector<std::pair<double, double>> sizes = {{0, 0}};
    for (size_t j = 0; j < at().x.size(); ++j) {
      if (!is_held(j))
        sizes.emplace_back(std::abs(start()[j]), std::abs(at().x[j]));
    }
    std::ranges::sort(sizes);
    const double close = std::pow(precision_.epsilon, 0.75);
    return std::ranges::adjacent_find(sizes, [&](const auto& a, const auto& b) {
             return a.first == b.first &&
                    b.second - a.second <= close * b.second;
           }) != sizes.end();
  }

  // Whether a few steps from a point nearby end lower.
  bool LeaveSaddle() {
    std::optional<Vector> nearby = OffTheStart();
    const bool has_coincidences =
        at().is_sparse() || f_.atlas().has_manifolds();
    if (!nearby && (!has_coincidences || HasKeptSymmetry()))
      nearby = WithoutSymmetry(at().x, region_.extents(), precision_);
    if (!nearby || std::exchange(has_left_symmetry_, true)) return false;
    for (size_t j = 0; j < nearby->size(); ++j) {
      if (is_held(j)) (*nearby)[j] = at().x[j];
    }
    TrustRegion::State before = region_.state();
    if (!region_.TryMove(std::move(*nearby), -kHuge)) return false;
    region_.ForgetScales(/*is_start=*/true);
    for (int step = 0; step < kSaddleSteps; ++step) {
      if (at().Decrease(before.at).value_or(0) <
          -precision_.noise() * at().squares)
        return true;
      const auto model = region_.Model();
      if (!region_.StepInRegion(*model, model->Undamped())) break;
    }
    region_.Restore(std::move(before));
    return false;
  }

  // Runs an AxisCheck on the unknowns that have no slope here, and on those
  // that the model says could lower the value alone.
  AxisCheck::Report CheckAxes() {
    const Linearization& here = at();
    std::vector<size_t> unsettled;
    for (size_t j = 0; j < here.x.size(); ++j) {
      const double norm = here.norms[j];
      const double pull = norm > 0 ? std::abs(here.gradient[j]) / norm : 0;
      const bool could_fall =
          pull * pull > precision_.noise() * here.squares &&
          pull * here.unit > precision_.rounding() * norm * std::abs(here.x[j]);
      if (!is_held(j) && (here.gradient[j] == 0 || could_fall))
        unsettled.push_back(j);
    }
    const auto evaluate = [&](Vector x) -> Point {
      Evaluation there = f_.Evaluate(here, std::move(x));
      const std::optional<double> decrease = here.Decrease(there);
      if (!decrease) return {};
      const std::optional<JacobianRows> jacobian = f_.Differentiate(there);
      if (!jacobian) return {};
      Vector r = there.r.Weighted();
      for (double& element : r) element /= here.unit;
      return AsPoint(std::move(there.x), jacobian->TransposeTimes(r),
                     here.squares - *decrease);
    };
    return AxisCheck(evaluate, precision_, f_.box(), region_.extents())
        .Run(AsPoint(here.x, here.gradient, here.squares), unsettled);
  }

  // From Jᵀr / unit and the sum of the squares of r / unit.
  Point AsPoint(Vector x, Vector gradient, double value) const {
    for (double& element : gradient) element = 2 * element / at().unit;
    const bool finite = AllFinite(gradient) && AllFinite(x);
    return {std::move(x), std::move(gradient), value, finite};
  }

  // Where a few rows of the Jacobian dwarf the others, as for an exponential
  // whose rate is far too high, the way down is a curved valley too narrow to
  // follow. The columns then look dependent, but are not once the rows are of
  // one size.
  bool HidesSlope() {
    // Those serve only while the columns are clearly independent.
    if (region_.uses_normal_equations()) return false;
    JacobianRows matrix = at().jacobian;
    matrix.Transform([&](size_t /*i*/, size_t j, double value) {
      return is_held(j) || at().norms[j] == 0 ? 0 : value / at().norms[j];
    });
    const auto rank = [&](double power) {
      return region_.RankOf(matrix, std::pow(precision_.epsilon, power) / 4);
    };
    Vector sizes(matrix.num_rows);
    for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = matrix.LargestInRow(i);
    // A sparse rank is dear, and rows of like sizes cannot hide much.
    const auto is_dwarfed = [](double size) { return size > 0 && size < 1e-3; };
    if (at().is_sparse() && std::ranges::none_of(sizes, is_dwarfed) &&
        !HasRunOff())
      return false;
    const size_t apparent_rank = rank(0.4);
    if (apparent_rank == region_.CountFree()) return false;
    if (HasRunOff()) return true;
    const auto divide_rows = [&] {
      matrix.Transform([&](size_t i, size_t /*j*/, double value) {
        return sizes[i] > 0 ? value / sizes[i] : 0;
      });
    };
    divide_rows();
    if (rank(0.2) <= apparent_rank) return false;
    sizes.assign(sizes.size(), 1);
    for (const size_t i : TurningRows()) sizes[i] = 0;
    divide_rows();
    const size_t true_rank = rank(0.2);
    if (true_rank <= apparent_rank) return false;
    const auto model = region_.Model();
    const LinearModel::Step undamped = model->Undamped();
    return model->rank() < true_rank ||
           (undamped.decrease > precision_.noise() * at().squares &&
            Differ(region_.After(undamped), at().x, precision_.noise()));
  }

  // A step can fling unknowns that have almost no effect so far that their part
  // of the model turns into a constant.
  bool HasRunOff() const {
    Vector from = start();
    f_.atlas().ForEachTangent([&](size_t j) { from[j] = 0; });
    // Among very many unknowns, some start near zero by chance.
    const double typical =
        at().is_sparse()
            ? Norm(from) / std::sqrt(static_cast<double>(from.size()))
            : 0;
    for (size_t j = 0; j < from.size(); ++j) {
      if (from[j] != 0 &&
          std::abs(at().x[j]) > 1e5 * std::max(std::abs(from[j]), typical))
        return true;
    }
    return false;
  }

  // The rows that are small only because their residual is at its own minimum.
  // A slight move changes those entirely.
  std::vector<size_t> TurningRows() {
    Vector x = at().x;
    for (size_t j = 0; j < x.size(); ++j) {
      x[j] = f_.box().Clamp(
          j, x[j] + std::cbrt(precision_.epsilon) * Irregular(j) * x[j]);
    }
    const Evaluation there = f_.Evaluate(at(), x);
    const std::optional<JacobianRows> moved =
        there.is_finite() ? f_.Differentiate(there) : std::nullopt;
    std::vector<size_t> turning;
    Vector row(x.size());
    for (size_t i = 0; moved && i < moved->num_rows; ++i) {
      moved->ForEachInRow(i, [&](size_t j, double value) { row[j] = value; });
      bool turns = true;
      at().jacobian.ForEachInRow(i, [&](size_t j, double value) {
        turns &= std::abs(row[j] - value) >= std::abs(value);
      });
      moved->ForEachInRow(i, [&](size_t j, double /*value*/) { row[j] = 0; });
      if (turns) turning.push_back(i);
    }
    return turning;
  }

  LeastSquaresEvaluator f_;
  const Precision& precision_;
  const optim::LevenbergMarquardtOptions& options_;
  TrustRegion region_;
  bool has_left_symmetry_ = false;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_LEVENBERG_MARQUARDT_H_
