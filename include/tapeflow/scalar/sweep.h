// Reading a scalar tape backward: for adjoints, and for what depends on what.

#ifndef TAPEFLOW_SCALAR_SWEEP_H_
#define TAPEFLOW_SCALAR_SWEEP_H_

#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/scalar/adjoints.h"
#include "tapeflow/scalar/entries.h"
#include "tapeflow/scalar/evaluate.h"
#include "tapeflow/scalar/operators.h"
#include "tapeflow/scalar/recording.h"

namespace tapeflow::internal::scalar {

// Moves each entry's adjoint to its operands. That of an input stays.
template <class T>
class AdjointVisitor {
 public:
  AdjointVisitor(Recording<T>& tape, Adjoints<T>& adjoints)
      : tape_(tape), adjoints_(adjoints) {
    adjoints.Add(SlotOf(cursor<T>.id) - 1, T());
    data_ = adjoints.data();
  }

  TAPEFLOW_INLINE void OnSum(Slot slot, Slot a, Slot b) {
    const T adjoint = Take(slot);
    if (Active<T> && IsStructuralZero(adjoint)) return;
    Add(a, adjoint);
    Add(b, adjoint);
  }

  TAPEFLOW_INLINE void OnDifference(Slot slot, Slot a, Slot b) {
    const T adjoint = Take(slot);
    if (Active<T> && IsStructuralZero(adjoint)) return;
    Add(a, adjoint);
    data_[b] -= adjoint;
  }

  TAPEFLOW_INLINE void OnUnary(Slot slot, const T& slope, Slot a) {
    const T adjoint = Take(slot);
    if (IsPlain(adjoint)) [[likely]] {
      data_[a] += slope * adjoint;
    } else if (!IsStructuralZero(adjoint)) {
      Add(a, ChainTimes(slope, adjoint));
    }
  }

  TAPEFLOW_INLINE void OnBinary(Slot slot, const T& p, Slot a, const T& q,
                                Slot b) {
    const T adjoint = Take(slot);
    if (IsPlain(adjoint)) [[likely]] {
      data_[a] += p * adjoint;
      data_[b] += q * adjoint;
    } else if (!IsStructuralZero(adjoint)) {
      Add(a, ChainTimes(p, adjoint));
      Add(b, ChainTimes(q, adjoint));
    }
  }

  TAPEFLOW_INLINE void OnStep(Slot slot, Slot number) {
    Pull(tape_.step(number), slot, tape_, adjoints_);
    data_ = adjoints_.data();
  }

 private:
  // Whether the plain product by `adjoint` follows the zero rule.
  TAPEFLOW_INLINE static bool IsPlain(const T& adjoint) {
    if constexpr (Active<T>) {
      return false;
    } else {
      return IsOrdinary(adjoint);
    }
  }

  TAPEFLOW_INLINE void Add(Slot slot, const T& term) {
    if (Backward<T> && IsStructuralZero(data_[slot])) {
      data_[slot] = term;
    } else {
      data_[slot] += term;
    }
  }

  TAPEFLOW_INLINE T Take(Slot slot) {
    const T adjoint = data_[slot];
    data_[slot] = T();
    return adjoint;
  }

  [[gnu::noinline]] static void Pull(Step<T>& step, Slot slot,
                                     Recording<T>& tape,
                                     Adjoints<T>& adjoints) {
    std::vector<T> dy(step.num_outputs);
    bool is_used = false;
    for (T& adjoint : dy) {
      adjoint = adjoints.Take(++slot);
      is_used = is_used || !IsStructuralZero(adjoint);
    }
    if (!is_used) return;
    // A rule may record, but the sweep must find the tape as it left it.
    const Mark mark = tape.mark();
    step.Pull(dy, tape, adjoints);
    if (cursor<T>.at == mark.at) return;
    adjoints.Clear(mark.slot());
    tape.Rewind(mark);
  }

  Recording<T>& tape_;
  Adjoints<T>& adjoints_;
  T* data_;
};

// Takes the adjoints of the open tape back to `mark`.
template <class T>
[[gnu::noinline]] void Sweep(Recording<T>& tape, const Mark& mark,
                             Adjoints<T>& adjoints) {
  if (adjoints.end() <= mark.slot()) return;
  AdjointVisitor<T> visitor(tape, adjoints);
  tape.ReadBackTo(mark, visitor);
}

// Gives the inputs the gradient of `target`, and frees the tape on the way.
template <class T>
[[gnu::noinline]] void SweepOnce(Recording<T>& tape, Adjoints<T>& adjoints,
                                 Slot target) {
  if (target == 0) return;
  AdjointVisitor<T> visitor(tape, adjoints);
  adjoints.data()[target] = 1;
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
