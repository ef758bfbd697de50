// Gives the steps of a solution last first, in bounded memory.
//
// Running the equations backward would blow up wherever the flow contracts, as
// a stiff one does violently. So steps are kept while they are few, and
// otherwise recomputed forward from a bounded number of checkpoints.

#ifndef TAPEFLOW_SOLVE_STEP_REVERSAL_H_
#define TAPEFLOW_SOLVE_STEP_REVERSAL_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "tapeflow/base/throw_error.h"
#include "tapeflow/solve/jump_finder.h"
#include "tapeflow/solve/ode_step.h"
#include "tapeflow/solve/ode_stepper.h"

namespace tapeflow::internal {

class StepReversal {
 public:
  struct Step {
    Interpolant curve;
    std::vector<Jump> jumps;  // An implicit step has none.
    bool is_implicit = false;
    double tightening = 1;
  };
  using Span = std::span<const Step>;

  StepReversal(OdeStepper& stepper, size_t checkpoints)
      : stepper_(stepper),
        checkpoints_(checkpoints),
        // The kept steps take up to 32 kB for each checkpoint.
        most_kept_(std::min<size_t>(checkpoints, 1 << 20) * 32768 /
                   (sizeof(Step) +
                    stepper.step().size() * sizeof(Interpolant::Terms))) {
    // So few would seldom be all.
    if (most_kept_ / 8 < checkpoints) most_kept_ = 0;
  }

  // Whether any step so far was implicit.
  bool is_stiff() const { return is_stiff_; }

  // Takes `at` to `target`, as one more leg.
  void Run(OdePosition& at, double target) {
    legs_.push_back({at, target, 0});
    saved_.clear();
    const bool saves = most_kept_ == 0;
    for (; at.t != target; ++legs_.back().count) {
      // These serve as they are if the leg is the last, and is short.
      if (saves && saved_.size() < MostSaved()) saved_.push_back(at);
      stepper_.Advance(at, target);
      is_stiff_ |= stepper_.step().is_implicit();
      if (kept_.size() < most_kept_) {
        Describe(at, kept_.emplace_back());
      } else {
        most_kept_ = 0;
        kept_ = std::vector<Step>();
      }
    }
  }

  // Calls `visit` with spans of the last leg's steps, all last first, and
  // forgets that leg. One step of the adjoint equations may cross a span.
  template <class Visit>
  void ReverseLeg(Visit visit) {
    Leg& leg = legs_.back();
    // The steps of a large state are not held for this.
    const size_t longest = stepper_.step().size() <= 256 ? span_.size() : 1;
    size_t count = 0;
    const auto flush = [&] {
      if (count > 0) visit(Span(span_.data(), std::exchange(count, 0)));
    };
    const auto take = [&](Step& step) {
      if (count > 0 && !AreAlike(span_[0], step)) flush();
      span_[count++] = std::move(step);
      if (count == longest || !span_[0].is_implicit) flush();
    };
    if (most_kept_ > 0) {
      for (; leg.count > 0; --leg.count, kept_.pop_back()) take(kept_.back());
    } else {
      Recompute(leg, [&](const OdePosition& at) {
        // It takes over the memory of the last one that was visited.
        Step step = count == 0 ? std::move(span_[0]) : Step();
        Describe(at, step);
        take(step);
      });
    }
    flush();
    legs_.pop_back();
  }

 private:
  struct Leg {
    // The solution alone would lack what the stepper has learned by then.
    OdePosition start;
    double target;
    int64_t count;  // Of its steps.
  };

  // Whether both steps are implicit, and neither shows a feature that a longer
  // one could miss. Crossing explicit steps would cost the gradient digits.
  static bool AreAlike(const Step& a, const Step& b) {
    const double ratio = (a.curve.t1 - a.curve.t0) / (b.curve.t1 - b.curve.t0);
    return a.is_implicit && b.is_implicit && a.tightening == 1 &&
           b.tightening == 1 && ratio > 0.25 && ratio < 4;
  }

  // The step that has just led to `at`.
  void Describe(const OdePosition& at, Step& step) {
    step.curve = stepper_.interpolant();
    step.jumps = stepper_.jumps();
    step.is_implicit = stepper_.step().is_implicit();
    step.tightening = at.history.tightening;
  }

  // A position between implicit steps is three times as large.
  size_t MostSaved() const {
    return is_stiff_ ? (checkpoints_ + 2) / 3 : checkpoints_;
  }

  // Calls `visit` just after the stepper has taken each step again.
  template <class Visit>
  void Recompute(Leg& leg, Visit visit) {
    const size_t most = MostSaved();
    std::vector<OdePosition> saved = std::exchange(saved_, {});
    if (saved.empty() || std::cmp_greater(leg.count, most + 1))
      saved.assign(1, leg.start);
    // Only a step that lands is not counted, so `steps` numbers the others.
    OdePosition& at = leg.start;
    for (int64_t step = leg.count - 1; step >= 0; --step) {
      while (saved.back().steps > step) saved.pop_back();
      at = saved.back();
      while (at.steps < step) {
        const size_t free = most - std::min(most, saved.size());
        const int64_t left = step + 1 - at.steps;
        for (int64_t i = Stride(left, free); i > 0 && at.t != leg.target; --i)
          stepper_.Advance(at, leg.target);
        if (at.t == leg.target) FailChanged();
        if (free > 0) saved.push_back(at);
      }
      stepper_.Advance(at, leg.target);
      if (step == leg.count - 1 && at.t != leg.target) FailChanged();
      visit(at);
    }
  }

  [[noreturn]] static void FailChanged() {
    ThrowError(ErrorCode::kFailedPrecondition, OdeStepper::kName,
               "the function gave other results when its steps were "
               "recomputed for the gradient");
  }

  // How far to go before the next checkpoint, with `steps` to reverse. With s
  // checkpoints and r runs of each step, C(s + r, s) steps can be reversed
  // (Griewank, 1992). So leave to the `free` ones as many as they can do.
  static int64_t Stride(int64_t steps, size_t free) {
    const auto s = static_cast<double>(free);
    double with_free = 1;  // C(s + r, s)
    double with_all = 1;   // C(s + 1 + r, s + 1)
    for (double r = 1; free > 0 && with_all < static_cast<double>(steps); ++r) {
      with_free = with_free * (s + r) / r;
      with_all += with_free;
    }
    return std::max<int64_t>(1, steps - std::llround(with_free));
  }

  OdeStepper& stepper_;
  size_t checkpoints_;
  size_t most_kept_;  // It is 0 once the steps have proved too many.
  std::vector<Step> kept_;
  std::array<Step, 4> span_;
  std::vector<Leg> legs_;
  std::vector<OdePosition> saved_;  // Before the first steps of the last leg.
  bool is_stiff_ = false;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SOLVE_STEP_REVERSAL_H_
