// One run of a function on active scalars, in either mode.

#ifndef TAPEFLOW_SCALAR_PASSES_H_
#define TAPEFLOW_SCALAR_PASSES_H_

#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/error.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/scalar/dual.h"
#include "tapeflow/scalar/reverse.h"
#include "tapeflow/scalar/scalar_tree.h"
#include "tapeflow/scalar/sweep.h"

namespace tapeflow::internal::scalar {

// f(x) on A, whose result is all of type A and refers to nothing in `x`.
template <class A, class F, class Tree>
TAPEFLOW_INLINE auto CallActive(F& f, const Tree& x) {
  if constexpr (!std::is_same_v<LeafOf<Tree>, A>)
    Explain<Mistake::kNotDifferentiable, Tree>();
  if constexpr (std::is_same_v<decltype(f(x)), decltype(Lift<A>(f(x)))>) {
    return f(x);
  } else {
    return Lift<A>(f(x));
  }
}

// A tape whose inputs are the scalars of one tree, in slots from 1 on.
template <class T>
class ReversePass {
 public:
  using Scope = typename Recording<T>::Scope;

  Recording<T>& tape() { return tape_; }

  // The members below need a Scope on the tape.

  template <class Tree>
  auto Watch(const Tree& x) {
    auto inputs = MapScalars(x, [this](const auto& value) {
      return WithId(T(value), tape_.AppendInput());
    });
    first_computed_ = SlotOf(cursor<T>.id);
    return inputs;
  }

  // Throws if an output is another tape's, whose derivative would be lost.
  template <class Tree>
  void CheckOutputs(const Tree& y) const {
    VisitScalars(
        "",
        [this](const Reverse<T>& output) {
          tape_.CheckedSlot(LinkOf(output).id);
        },
        y);
  }

  // Throws if no output is computed from some input.
  template <class Tree>
  [[gnu::noinline]] void CheckAllUsed(const char* who, const Tree& y) const {
    std::vector<char> is_used(SlotOf(cursor<T>.id));
    VisitScalars(
        "",
        [&](const Reverse<T>& output) {
          is_used[SlotOf(LinkOf(output).id)] = 1;
        },
        y);
    ForEachDependence(tape_, tape_.start(), [&](Slot slot, Slot operand) {
      is_used[operand] |= is_used[slot];
    });
    for (Slot input = 1; input < first_computed_; ++input) {
      if (is_used[input] != 0) continue;
      ThrowError(ErrorCode::kInvalidArgument, who,
                 "the output does not depend on scalar ", input - 1,
                 " of the argument, and `strict` is set");
    }
  }

  static void Seed(Adjoints<T>& adjoints, const Reverse<T>& output,
                   const T& adjoint) {
    const Link<T> link = LinkOf(output);
    if (link.id != kConstantId)
      adjoints.Add(SlotOf(link.id), link.Pull(adjoint));
  }

  // After a sweep to the start: the inputs' adjoints, as a tree like `x`.
  template <class Tree>
  auto TakeGradient(Adjoints<T>& adjoints, const Tree& x) const {
    adjoints.Forget(first_computed_);
    Slot slot = 0;
    auto gradient =
        MapScalars(x, [&](const auto& /*x*/) { return adjoints.Take(++slot); });
    adjoints.Forget(0);
    return gradient;
  }

 private:
  Recording<T> tape_;
  Slot first_computed_ = 1;
};

// f(x), with the inputs that `pass` has seeded.
template <Forward A, class F, class Tree>
TAPEFLOW_INLINE auto CallInPass(const ForwardPass<A>& pass, F& f,
                                const Tree& x) {
  auto y = CallActive<A>(f, x);
  VisitScalars(
      "", [&](const A& output) { pass.Check(output); }, std::as_const(y));
  return y;
}

// f(x) on the Dual type A, along the axes of x's scalars from `first` on.
template <Forward A, class F, class Tree>
TAPEFLOW_INLINE auto PushAxes(F& f, const Tree& x, int64_t first) {
  const ForwardPass<A> pass;
  int64_t direction = -first;
  return CallInPass(pass, f, MapScalars(x, [&](const auto& value) {
                      return Layer<A>::AlongAxis(value, direction++,
                                                 pass.origin());
                    }));
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_PASSES_H_
