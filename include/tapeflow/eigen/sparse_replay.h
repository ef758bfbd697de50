// Forward mode for a function that takes only Real: its tape, read the other
// way.

#ifndef TAPEFLOW_EIGEN_SPARSE_REPLAY_H_
#define TAPEFLOW_EIGEN_SPARSE_REPLAY_H_

#include <algorithm>
#include <vector>

#include "tapeflow/scalar/dual.h"
#include "tapeflow/scalar/recording.h"
#include "tapeflow/scalar/slope_kind.h"

namespace tapeflow::internal::scalar {

// The linear map that a tape holds, as a function of Duals.
class TapeReplay {
 public:
  // The inputs have the slots from 1 on.
  TapeReplay(const Recording<double>& tape, const std::vector<Slot>& outputs)
      : outputs_(outputs), end_(tape.mark().slot()) {
    tape.ReadBackTo(tape.start(), *this);
    std::reverse(terms_.begin(), terms_.end());
  }

  // A tape with a Step cannot be replayed forward: a Step has only a pullback.
  static bool IsPossible(const Recording<double>& tape) {
    return tape.mark().num_steps == 0;
  }

  // Only the tangents of the result have a meaning.
  template <Forward A>
  std::vector<A> operator()(const std::vector<A>& x) const {
    std::vector<A> slots(end_);
    std::copy(x.begin(), x.end(), slots.begin() + 1);
    for (const auto& [slot, a, b, kind, p, q] : terms_) {
      slots[slot] = b == 0 ? Layer<A>::Chain(0, p, slots[a], kind)
                           : Layer<A>::Chain(0, p, slots[a], q, slots[b]);
    }
    std::vector<A> y;
    y.reserve(outputs_.size());
    for (const Slot output : outputs_) y.push_back(slots[output]);
    return y;
  }

  // These are called by ReadBackward.
  void OnBinary(Slot slot, double p, Slot a, double q, Slot b) {
    terms_.push_back({slot, a, b, SlopeKind::kMask, p, q});
  }
  void OnUnary(Slot slot, double p, Slot a, SlopeKind kind) {
    terms_.push_back({slot, a, 0, kind, p, 0});
  }
  void OnSum(Slot slot, Slot a, Slot b) { OnBinary(slot, 1, a, 1, b); }
  void OnDifference(Slot slot, Slot a, Slot b) { OnBinary(slot, 1, a, -1, b); }
  void OnStep(Slot /*slot*/, Slot /*number*/) {}

 private:
  // slot = p a + q b, or p a with a slope of that kind if b is 0.
  struct Term {
    Slot slot, a, b;
    SlopeKind kind;
    double p, q;
  };

  const std::vector<Slot>& outputs_;
  Slot end_;
  std::vector<Term> terms_;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_SPARSE_REPLAY_H_
