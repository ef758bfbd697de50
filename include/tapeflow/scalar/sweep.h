// Reading a scalar tape backward: for adjoints, and for what depends on what.

#ifndef TAPEFLOW_SCALAR_SWEEP_H_
#define TAPEFLOW_SCALAR_SWEEP_H_

#include "tapeflow/scalar/adjoint_visitor.h"
#include "tapeflow/scalar/adjoints.h"
#include "tapeflow/scalar/careful_sweep.h"
#include "tapeflow/scalar/entries.h"
#include "tapeflow/scalar/recording.h"

namespace tapeflow::internal::scalar {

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
