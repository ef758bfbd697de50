// Reading a scalar tape backward: for adjoints, and for what depends on what.
//
// A tape that may hold singular points needs a careful sweep. An adjoint of
// zero can mean that the value is masked, or that terms cancelled or met a
// slope that happened to be zero. Only a mask absorbs the slope of a singular
// point. So that sweep also notes which slots the targets reach by a path that
// has no mask on it.

#ifndef TAPEFLOW_SCALAR_SWEEP_H_
#define TAPEFLOW_SCALAR_SWEEP_H_

#include <vector>

#include "tapeflow/base/float_class.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/adjoint_visitor.h"
#include "tapeflow/scalar/adjoints.h"
#include "tapeflow/scalar/entries.h"
#include "tapeflow/scalar/recording.h"
#include "tapeflow/scalar/slope_kind.h"

namespace tapeflow::internal::scalar {

// Which values are tainted: they may have passed a singular point, with no mask
// since. The tape after `mark` is read only when first needed.
template <class T>
class TaintedSlots {
 public:
  TaintedSlots(const Recording<T>& tape, const Mark& mark)
      : tape_(tape), mark_(mark), first_(tape.first_tainted()) {}

  [[gnu::noinline]] bool Contains(Slot slot) {
    if (slot < first_) return false;
    if (slot < mark_.slot()) return true;
    if (is_tainted_.empty()) Find();
    return is_tainted_[slot - mark_.slot()] != 0;
  }

  // These are called by ReadBackward.
  void OnSum(Slot slot, Slot a, Slot b) {
    AddEdge(slot, a);
    AddEdge(slot, b);
  }
  void OnDifference(Slot slot, Slot a, Slot b) { OnSum(slot, a, b); }
  void OnBinary(Slot slot, const T& /*p*/, Slot a, const T& /*q*/, Slot b) {
    OnSum(slot, a, b);
  }
  void OnUnary(Slot slot, const T& slope, Slot a, SlopeKind kind) {
    if (kind == SlopeKind::kSingular) {
      Add(slot);
    } else if (kind == SlopeKind::kCurved || !IsStructuralZero(slope)) {
      AddEdge(slot, a);
    }
  }
  void OnStep(Slot slot, Slot number) {
    const Step<T>& step = tape_.step(number);
    for (Slot i = 1; i <= step.num_outputs; ++i) AddEdge(slot + i, slot);
    if (step.may_be_singular) Add(slot);
    for (const Slot input : step.inputs) AddEdge(slot, input);
  }

 private:
  struct Edge {
    Slot slot;
    Slot operand;
  };

  void Add(Slot slot) { is_tainted_[slot - mark_.slot()] = 1; }
  [[gnu::noinline]] void AddEdge(Slot slot, Slot operand) {
    if (operand >= first_) edges_.push_back({slot, operand});
  }

  // A tape can only be read backward, and taint spreads forward.
  [[gnu::noinline]] void Find() {
    is_tainted_.resize(SlotOf(cursor<T>.id) - mark_.slot());
    tape_.ReadBackTo(mark_, *this);
    for (; !edges_.empty(); edges_.pop_back()) {
      if (Contains(edges_.back().operand)) Add(edges_.back().slot);
    }
  }

  const Recording<T>& tape_;
  Mark mark_;
  Slot first_;
  std::vector<char> is_tainted_;  // From the slot of mark_ on.
  std::vector<Edge> edges_;
};

// Does what AdjointVisitor does, for a sweep that ends at `mark`.
template <class T>
class CarefulVisitor {
 public:
  CarefulVisitor(Recording<T>& tape, const Mark& mark, Adjoints<T>& adjoints)
      : tape_(tape),
        adjoints_(adjoints),
        plain_(tape, adjoints),
        tainted_(tape, mark),
        reached_(adjoints.reached()) {}

  void OnSum(Slot slot, Slot a, Slot b) {
    if (TakeReached(slot)) reached_[a] = reached_[b] = 1;
    plain_.OnSum(slot, a, b);
  }

  // Operands that share a slot have the same slopes, so nothing passes their
  // difference. They may still differ in curvature, as eˢ and s do at 0, and
  // that counts if s has passed a singular point.
  void OnDifference(Slot slot, Slot a, Slot b) {
    const bool is_reached = TakeReached(slot);
    if (a == b && !tainted_.Contains(a)) {
      adjoints_.Take(slot);
      return;
    }
    if (is_reached) reached_[a] = reached_[b] = 1;
    plain_.OnDifference(slot, a, b);
  }

  void OnUnary(Slot slot, const T& slope, Slot a, SlopeKind kind) {
    const bool is_reached = TakeReached(slot);
    if (kind == SlopeKind::kMask && ieee::IsZero(ToDouble(slope))) {
      if (IsStructuralZero(slope) && AnchorOf<T>() == kConstantId)
        adjoints_.Take(slot);
    } else if (is_reached) {
      reached_[a] = 1;
      if (kind == SlopeKind::kSingular &&
          ieee::IsZero(ToDouble(plain_.at(slot))) &&
          !ieee::IsFinite(ToDouble(slope)))
        adjoints_.Add(a, Undetermined(slope, plain_.at(slot)));
    }
    plain_.OnUnary(slot, slope, a);
  }

  // Both slopes are of the kind kFactor.
  void OnBinary(Slot slot, const T& p, Slot a, const T& q, Slot b) {
    if constexpr (!Active<T>) {
      // A difference of two Reals has their scales for slopes.
      if (a == b && IsOrdinary(p) && IsOrdinary(q) && p == -q &&
          !tainted_.Contains(a))
        return OnDifference(slot, a, b);
    }
    if (TakeReached(slot)) {
      if (!ieee::IsZero(ToDouble(p)) || tainted_.Contains(b)) reached_[a] = 1;
      if (!ieee::IsZero(ToDouble(q)) || tainted_.Contains(a)) reached_[b] = 1;
    }
    plain_.OnBinary(slot, p, a, q, b);
  }

  void OnStep(Slot slot, Slot number) {
    Step<T>& step = tape_.step(number);
    std::vector<char> reached(step.num_outputs);
    for (Slot i = 0; i < step.num_outputs; ++i)
      reached[i] = TakeReached(slot + 1 + i);
    plain_.OnStep(slot, number, reached);
    reached_ = adjoints_.reached();
  }

 private:
  TAPEFLOW_INLINE bool TakeReached(Slot slot) {
    const bool is_reached =
        reached_[slot] != 0 || !ieee::IsZero(ToDouble(plain_.at(slot)));
    reached_[slot] = 0;
    return is_reached;
  }

  Recording<T>& tape_;
  Adjoints<T>& adjoints_;
  AdjointVisitor<T> plain_;
  TaintedSlots<T> tainted_;
  char* reached_;
};

template <class T>
[[gnu::noinline]] void SweepCarefully(Recording<T>& tape, const Mark& mark,
                                      Adjoints<T>& adjoints) {
  CarefulVisitor<T> visitor(tape, mark, adjoints);
  tape.ReadBackTo(mark, visitor);
}

// Takes the adjoints of the open tape back to `mark`.
template <class T>
[[gnu::noinline]] void Sweep(Recording<T>& tape, const Mark& mark,
                             Adjoints<T>& adjoints) {
  if (adjoints.end() <= mark.slot()) return;
  if (tape.may_be_singular()) return SweepCarefully(tape, mark, adjoints);
  AdjointVisitor<T> visitor(tape, adjoints);
  tape.ReadBackTo(mark, visitor);
}

// Gives the inputs the gradient of `target`, and may free the tape on the way.
template <class T>
[[gnu::noinline]] void SweepOnce(Recording<T>& tape, Adjoints<T>& adjoints,
                                 Slot target) {
  if (target == 0) return;
  if (tape.may_be_singular()) [[unlikely]] {
    adjoints.Add(target, 1);
    return SweepCarefully(tape, tape.start(), adjoints);
  }
  AdjointVisitor<T> visitor(tape, adjoints);
  adjoints.data()[target] += 1;
  tape.Consume(visitor);
}

// Calls `visit(slot, operand)` for each direct dependence after `mark`, last
// first. A step's outputs depend on its slot, and that on its inputs.
template <class T, class Visit>
void ForEachDependence(const Recording<T>& tape, const Mark& mark,
                       Visit visit) {
  struct Visitor {
    void OnSum(Slot slot, Slot a, Slot b) {
      visit(slot, a);
      visit(slot, b);
    }
    void OnDifference(Slot slot, Slot a, Slot b) { OnSum(slot, a, b); }
    void OnBinary(Slot slot, const T& /*p*/, Slot a, const T& /*q*/, Slot b) {
      OnSum(slot, a, b);
    }
    void OnUnary(Slot slot, const T& /*slope*/, Slot a) { visit(slot, a); }
    void OnStep(Slot slot, Slot number) {
      const Step<T>& step = tape.step(number);
      for (Slot i = step.num_outputs; i > 0; --i) visit(slot + i, slot);
      for (const Slot input : step.inputs) {
        if (input != 0) visit(slot, input);
      }
    }

    const Recording<T>& tape;
    Visit& visit;
  };
  Visitor visitor = {tape, visit};
  tape.ReadBackTo(mark, visitor);
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_SWEEP_H_
