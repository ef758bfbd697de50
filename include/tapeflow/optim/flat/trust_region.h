// The descent of Levenberg-Marquardt, as a trust-region method (Moré, 1978).
//
// Each unknown is scaled by the largest norm that its column of the Jacobian
// has had, so its unit does not matter. One that the gradient presses against a
// bound is held there, and the step is found for the others.

#ifndef TAPEFLOW_OPTIM_FLAT_TRUST_REGION_H_
#define TAPEFLOW_OPTIM_FLAT_TRUST_REGION_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tapeflow/base/flat_vector.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/optim/flat/box.h"
#include "tapeflow/optim/flat/dense_model.h"
#include "tapeflow/optim/flat/least_squares_evaluator.h"
#include "tapeflow/optim/flat/linear_model.h"
#include "tapeflow/optim/flat/linearization.h"
#include "tapeflow/optim/flat/run.h"
#include "tapeflow/optim/flat/sparse_model.h"
#include "tapeflow/optim/solver_options.h"

namespace tapeflow::internal::flat {

class TrustRegion {
 public:
  // All that a search from another point must put back if it finds nothing.
  struct State {
    Linearization at;
    Vector scales;  // The largest norms so far.
    // The start of the run, in the coordinates around `at`.
    Vector start;
    std::vector<char> is_held;
    double slope = 0;  // The largest in the gradient of the other unknowns.
  };

  TrustRegion(LeastSquaresEvaluator& f, const Precision& precision,
              const optim::LevenbergMarquardtOptions& options)
      : f_(f), precision_(precision), options_(options) {}

  const State& state() const { return state_; }
  const Linearization& at() const { return state_.at; }
  const Extents& extents() const { return extents_; }
  bool uses_normal_equations() const {
    return at().is_sparse() && !workspace_.uses_qr;
  }

  // Whether Descend stalled only because the function failed on the way down.
  bool is_blocked() const { return is_blocked_; }

  // Gives false, and stays at `start`, if that is not finite.
  bool Start(Evaluation start) {
    state_.at.x = state_.start = start.x;
    state_.at.point = start.point;
    state_.scales.resize(start.x.size());
    extents_ = Extents(start.x);
    f_.progress.value = Dot(start.r.values, start.r.values);
    f_.progress.gradient_norm = ieee::Nan();
    if (!start.is_finite() || !MoveTo(std::move(start))) return false;
    hurries_ = at().is_sparse();
    return true;
  }

  void Restore(State state) {
    state_ = std::move(state);
    Report();
  }

  // Moves to `x`, or to the nearest point within the bounds, if the value falls
  // by more than `least`.
  bool TryMove(Vector x, double least) {
    Clamp(x);
    Evaluation there =
        f_.Evaluate(at(), std::move(x), /*is_promising=*/least < 0);
    const std::optional<double> decrease = at().Decrease(there);
    return decrease && *decrease > least && MoveTo(std::move(there));
  }

  // The first step may change the unknowns by about their own size, unless that
  // is too little to show in the residuals.
  void ForgetScales(bool is_start) {
    state_.scales = at().norms;
    Vector sizes = at().x;
    for (size_t j = 0; j < sizes.size(); ++j) sizes[j] *= at().norms[j];
    radius_ = Norm(sizes);
    const double residual = at().unit * Norm(at().live);
    if (radius_ <= (is_start ? precision_.noise() * residual : 0))
      radius_ = residual;
    last_level_step_ = kHuge;
    has_failed_ = false;
  }

  // A column that has shrunk by orders leaves its unknown no room to move.
  bool HasStaleScales() const { return Differ(state_.scales, at().norms, 1e3); }

  // An unknown that a sparse function has never read is held, since a search
  // along it would cost many Jacobians. If a few far moves show that such
  // unknowns do matter, this frees them and gives true.
  bool FreeUnread() {
    const std::vector<char> is_unread = Unread();
    if (std::ranges::count(is_unread, 1) == 0) return false;
    for (const double move : {3.0, -3.0, 100.0, -100.0}) {
      Vector x = at().x;
      for (size_t j = 0; j < x.size(); ++j) {
        if (is_unread[j]) x[j] += move * extents_[j];
      }
      Clamp(x);
      if (at().Decrease(f_.Evaluate(at(), x)).value_or(0) == 0) continue;
      holds_unread_ = false;
      Hold();
      return true;
    }
    return false;
  }

  size_t CountFree() const {
    return static_cast<size_t>(std::ranges::count(state_.is_held, 0));
  }

  // The linearised problem here. Its steps are in multiples of the unit.
  std::unique_ptr<LinearModel> Model() {
    return ModelOf(at().live, at().gradient, FreeScales());
  }

  // The rank of a matrix like the Jacobian, whose entries are good to
  // `epsilon`.
  size_t RankOf(const JacobianRows& matrix, double epsilon) {
    const Vector norms = matrix.ColumnNorms();
    const auto model =
        ModelOf({matrix, at().live, at().gradient, norms, norms, epsilon});
    if (matrix.pattern != nullptr) model->Undamped();
    return model->rank();
  }

  Vector After(const LinearModel::Step& step) const {
    Vector x = at().x;
    AddStep(step, FreeScales(), x);
    return x;
  }

  // Takes steps until there is a reason to stop. Gives nothing if it stalls.
  std::optional<optim::Stop> Descend() {
    is_blocked_ = false;
    // Rounding may free and hold the same unknowns for ever, so a slight step
    // goes on only while more are free than at the last one.
    size_t most_free = 0;
    while (state_.slope > 0) {
      const auto model = Model();
      const Step undamped = model->Undamped();
      const bool is_small = IsSmall(undamped);
      const bool is_slight = is_small || IsLast(undamped);
      const bool frees =
          is_slight && CountFree() > most_free && FreesAny(undamped);
      if (is_slight && !frees) {
        if (model->Sharpen()) continue;
        const bool is_minimum =
            model->rank() >= CountFree() && !HasStaleScales();
        if (!is_small && go_on_ &&
            f_.progress.iterations < options_.max_iterations &&
            TryMove(After(undamped), -Hidden()))
          EndIteration();
        if (!is_minimum) break;
        return optim::Stop::kSmallStep;
      }
      if (!go_on_) return optim::Stop::kCallback;
      if (f_.progress.iterations == options_.max_iterations)
        return optim::Stop::kMaxIterations;
      if (frees) {
        most_free = CountFree();
        if (TryMove(After(undamped), -Hidden())) EndIteration();
        continue;
      }
      const Vector before = at().x;
      if (!StepInRegion(*model, undamped) && !StepOnLevel(undamped)) {
        if (model->Sharpen()) {
          ForgetScales(/*is_start=*/false);
          continue;
        }
        const double noise = precision_.noise();
        if (has_failed_ && undamped.decrease > noise * at().squares &&
            Differ(After(undamped), before, noise))
          is_blocked_ = true;
        break;
      }
      if (std::optional<Vector> limit =
              extents_.Limit(before, at().x, precision_)) {
        const auto kind = std::exchange(f_.attempts.kind, Attempts::kProbe);
        TryMove(std::move(*limit), 0);
        f_.attempts.kind = kind;
      }
      EndIteration();
    }
    return std::nullopt;
  }

  // Shrinks the region until a step lowers the value, if any does.
  bool StepInRegion(LinearModel& model, const LinearModel::Step& undamped) {
    while (true) {
      const double radius = radius_ / at().unit;
      Step step = model.Within(radius, undamped);
      Vector x = After(step);
      precision_.Round(x);
      const double least = kEpsilon * at().squares;
      if (x == at().x || !ieee::IsFinite(step.decrease) ||
          step.decrease <= least)
        return false;
      const double length = step.length * at().unit;
      if (!IsInside(x)) {
        hurries_ = false;
        step.decrease = BendAtBounds(radius, x);
      }
      double gain = -kHuge;
      if (step.decrease > least) {
        Evaluation there = f_.Evaluate(at(), std::move(x), was_last_step_good_);
        const std::optional<double> decrease = at().Decrease(there);
        if (decrease && (*decrease <= 0 || MoveTo(std::move(there))))
          gain = *decrease / step.decrease;
        // A step whose gain rounding hides says nothing of the model.
        has_failed_ =
            gain == -kHuge ||
            (has_failed_ && (gain >= 0.25 || step.decrease <= Hidden()));
      }
      hurries_ = hurries_ && std::abs(gain - 1) < 0.01;
      if (gain < 0.25) {
        radius_ = std::min(radius_, length) * (gain > -1 ? 0.5 : 0.25);
      } else if (gain > 0.75) {
        radius_ = std::max(radius_, (hurries_ ? 16 : 2) * length);
      }
      was_last_step_good_ = gain > 0.25;
      if (gain > 0) return true;
    }
  }

 private:
  using Step = LinearModel::Step;

  // Does nothing, and gives false, if the Jacobian there is not finite.
  bool MoveTo(Evaluation there) {
    std::optional<JacobianRows> jacobian = f_.Differentiate(there);
    if (!jacobian) return false;
    // The charts move along, so their coordinates return to where they were.
    f_.atlas().ForEachTangent([&](size_t j) {
      state_.start[j] -= there.x[j] - at().x[j];
      there.x[j] = at().x[j];
    });
    state_.at = Linearization(std::move(there), std::move(*jacobian));
    extents_.Include(at().x, at().norms);
    for (size_t j = 0; j < at().x.size(); ++j)
      state_.scales[j] = std::max(state_.scales[j], at().norms[j]);
    Hold();
    return true;
  }

  // For each unknown, whether a sparse function has never read it.
  std::vector<char> Unread() const {
    if (!holds_unread_ || std::ranges::count(at().norms, 0) == 0)
      return std::vector<char>(at().x.size());
    std::vector<char> is_unread = at().jacobian.EmptyColumns();
    for (size_t j = 0; j < is_unread.size(); ++j) {
      if (extents_.had_slope(j)) is_unread[j] = 0;
    }
    return is_unread;
  }

  // Finds which unknowns take no part in the next step.
  void Hold() {
    state_.is_held = Unread();
    state_.slope = 0;
    for (size_t j = 0; j < at().x.size(); ++j) {
      const double slope = at().gradient[j];
      state_.is_held[j] =
          state_.is_held[j] || f_.box().lower[j] == f_.box().upper[j] ||
          (slope != 0 && at().x[j] == f_.box().Ahead(j, -slope));
      if (!state_.is_held[j])
        state_.slope = std::max(state_.slope, std::abs(slope));
    }
    Report();
  }

  void Report() {
    f_.progress.value = Dot(at().r.values, at().r.values);
    f_.progress.gradient_norm = 2 * at().unit * state_.slope;
  }

  void EndIteration() {
    ++f_.progress.iterations;
    go_on_ = !options_.on_progress || options_.on_progress(f_.progress);
  }

  Vector FreeScales() const {
    Vector scales = state_.scales;
    for (size_t j = 0; j < scales.size(); ++j) {
      if (state_.is_held[j]) scales[j] = 0;
    }
    return scales;
  }

  std::unique_ptr<LinearModel> ModelOf(const LinearProblem& problem) {
    if (problem.jacobian.pattern == nullptr)
      return std::make_unique<DenseModel>(problem);
    return std::make_unique<SparseModel>(problem, workspace_);
  }

  std::unique_ptr<LinearModel> ModelOf(const Vector& r, const Vector& gradient,
                                       Vector scales) {
    return ModelOf({at().jacobian, r, gradient, at().norms, std::move(scales),
                    precision_.epsilon});
  }

  void AddStep(const Step& step, const Vector& scales, Vector& x) const {
    for (size_t j = 0; j < x.size(); ++j) {
      if (scales[j] > 0) x[j] += step.p[j] * (at().unit / scales[j]);
    }
  }

  // A coordinate that is not finite counts as inside, and fails later.
  bool IsInside(size_t j, double x) const {
    return !ieee::IsFinite(x) || x == f_.box().Clamp(j, x);
  }

  bool IsInside(const Vector& x) const {
    for (size_t j = 0; j < x.size(); ++j) {
      if (!IsInside(j, x[j])) return false;
    }
    return true;
  }

  void Clamp(Vector& x) const {
    for (size_t j = 0; j < x.size(); ++j) {
      if (!IsInside(j, x[j])) x[j] = f_.box().Clamp(j, x[j]);
    }
  }

  // Brings `best` within the bounds, and gives the model's decrease there.
  // Merely clamping a step can spoil it. So the unknowns that cross a bound are
  // pinned to it, and the step is found again for the others, a few times.
  double BendAtBounds(double radius, Vector& best) {
    constexpr int kMaxRounds = 4;
    Vector scales = FreeScales();
    Vector x = best;
    double most = -kHuge;
    for (int round = 0;; ++round) {
      const bool is_inside = IsInside(x);
      for (size_t j = 0; j < x.size(); ++j) {
        if (!IsInside(j, x[j])) scales[j] = 0;
      }
      Clamp(x);
      const Vector change = at().ChangeAt(x);
      const double decrease = -2 * Dot(at().live, change) - Dot(change, change);
      if (ieee::IsFinite(decrease) && decrease > most) {
        most = decrease;
        best = x;
      }
      if (is_inside || round == kMaxRounds) return most;
      for (size_t j = 0; j < x.size(); ++j) {
        if (scales[j] > 0) x[j] = at().x[j];
      }
      Vector r = at().ChangeAt(x);
      AddMultiple(1, at().live, r);
      const Vector gradient = at().jacobian.TransposeTimes(r);
      const auto model = ModelOf(r, gradient, scales);
      AddStep(model->Within(radius, model->Undamped()), scales, x);
    }
  }

  // A step that is tiny beside an unknown still matters if that has an offset,
  // as a date does. It then shows in the value.
  bool IsSmall(const Step& undamped) const {
    const Vector x = After(undamped);
    const bool gains = undamped.decrease > precision_.noise() * at().squares;
    return AllFinite(x) &&
           !Differ(x, at().x,
                   std::max(options_.step_tolerance, gains ? 0 : 1e-10));
  }

  // Whether the model says that after this step an unknown leaves its bound. A
  // long run of such steps can go far, however slight each is.
  bool FreesAny(const Step& undamped) const {
    std::vector<size_t> pressed;
    for (size_t j = 0; j < at().x.size(); ++j) {
      if (state_.is_held[j] && f_.box().lower[j] != f_.box().upper[j])
        pressed.push_back(j);
    }
    if (pressed.empty()) return false;
    const Vector change =
        at().jacobian.TransposeTimes(at().ChangeAt(After(undamped)));
    return std::ranges::any_of(pressed, [&](size_t j) {
      const double slope = at().gradient[j];
      return slope != 0 && (slope + change[j] > 0) != (slope > 0);
    });
  }

  // The most that rounding changes the value, which is a long sum.
  double Hidden() const {
    const auto terms = static_cast<double>(at().live.size());
    return (precision_.rounding() + terms * kEpsilon) * at().squares +
           at().RoundingOfValue(precision_.epsilon);
  }

  // Among very many unknowns some are near zero, and never settle beside their
  // own size. So a sparse problem ends with a step whose gain is hidden, and
  // that is slight for every residual, however lightly that is weighted.
  bool IsLast(const Step& undamped) const {
    if (!at().is_sparse()) return false;
    const Vector x = After(undamped);
    return AllFinite(x) && at().IsNear(x, std::cbrt(precision_.epsilon)) &&
           undamped.decrease <= Hidden();
  }

  // Large residuals hide a gain that the model still sees. Its steps are taken
  // on trust for as long as they shrink.
  bool StepOnLevel(const Step& undamped) {
    const double rounding = precision_.rounding() * at().squares;
    const double length = undamped.length * at().unit;
    Vector x = After(undamped);
    if (!AllFinite(x) || undamped.decrease > rounding ||
        length > 0.9 * last_level_step_ ||
        !Differ(x, at().x, precision_.noise()))
      return false;
    last_level_step_ = length;
    return TryMove(std::move(x), -rounding);
  }

  LeastSquaresEvaluator& f_;
  const Precision& precision_;
  const optim::LevenbergMarquardtOptions& options_;
  State state_;
  SparseWorkspace workspace_;
  Extents extents_;
  double radius_ = 0;
  double last_level_step_ = kHuge;
  // A sparse step that the radius limits costs several factorisations. So the
  // radius grows faster for as long as the model has always been nearly exact.
  bool hurries_ = false;
  // Whether a NaN or an error, and not a poor model, last shrank the region.
  bool has_failed_ = false;
  bool is_blocked_ = false;
  bool holds_unread_ = true;
  bool was_last_step_good_ = true;
  bool go_on_ = true;
};

}  // namespace tapeflow::internal::flat

#endif  // TAPEFLOW_OPTIM_FLAT_TRUST_REGION_H_
