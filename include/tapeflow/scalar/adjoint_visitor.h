// The chain rule on the entries of a scalar tape, where zero times anything is
// zero.

#ifndef TAPEFLOW_SCALAR_ADJOINT_VISITOR_H_
#define TAPEFLOW_SCALAR_ADJOINT_VISITOR_H_

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/adjoints.h"
#include "tapeflow/scalar/entries.h"
#include "tapeflow/scalar/evaluate.h"
#include "tapeflow/scalar/operators.h"
#include "tapeflow/scalar/recording.h"

namespace tapeflow::internal::scalar {

// The anchor of the tape that adjoints of type T record on.
template <class T>
TAPEFLOW_INLINE Id AnchorOf() {
  if constexpr (Backward<T>) {
    if (const auto* outer = cursor<typename T::Value>.tape)
      return outer->anchor();
  }
  return kConstantId;
}

// A sweep skips an adjoint that is a constant zero, which would make a sparsity
// pattern depend on the values. So while a pattern is recorded, a constant
// adjoint is made to depend on the anchor, and with it all of its products.
template <class T>
TAPEFLOW_INLINE T Anchored(const T& adjoint) {
  if constexpr (Backward<T>) {
    if (Layer<T>::IsConstant(adjoint) && !IsStructuralZero(adjoint))
      return Layer<T>::Make(adjoint.value(), {AnchorOf<T>()});
  }
  return adjoint;
}

// Moves each entry's adjoint to its operands. An input keeps its adjoint.
template <class T>
class AdjointVisitor {
 public:
  AdjointVisitor(Recording<T>& tape, Adjoints<T>& adjoints)
      : tape_(tape), adjoints_(adjoints) {
    adjoints.Cover(SlotOf(cursor<T>.id) - 1);
    data_ = adjoints.data();
  }

  TAPEFLOW_INLINE const T& at(Slot slot) const { return data_[slot]; }

  TAPEFLOW_INLINE void OnSum(size_t slot, Slot a, Slot b) {
    T adjoint = Take(slot);
    if (Active<T> && IsStructuralZero(adjoint)) return;
    Add(a, adjoint);
    Add(b, adjoint);
  }

  TAPEFLOW_INLINE void OnDifference(size_t slot, Slot a, Slot b) {
    T adjoint = Take(slot);
    if (Active<T> && IsStructuralZero(adjoint)) return;
    Add(a, adjoint);
    data_[b] -= adjoint;
  }

  TAPEFLOW_INLINE void OnUnary(size_t slot, const T& slope, Slot a) {
    T adjoint = Take(slot);
    if (IsPlain(adjoint)) [[likely]] {
      data_[a] += slope * adjoint;
    } else if (!IsStructuralZero(adjoint)) {
      Add(a, ChainTimes(slope, adjoint));
    }
  }

  TAPEFLOW_INLINE void OnBinary(size_t slot, const T& p, Slot a, const T& q,
                                Slot b) {
    T adjoint = Take(slot);
    if (IsPlain(adjoint)) [[likely]] {
      data_[a] += p * adjoint;
      data_[b] += q * adjoint;
    } else if (!IsStructuralZero(adjoint)) {
      Add(a, ChainTimes(p, adjoint));
      Add(b, ChainTimes(q, adjoint));
    }
  }

  TAPEFLOW_INLINE void OnStep(Slot slot, Slot number,
                              const std::vector<char>& reached = {}) {
    Pull(tape_.step(number), slot, reached, tape_, adjoints_);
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

  TAPEFLOW_INLINE T Take(size_t slot) {
    if constexpr (Active<T>) {
      return Anchored(TakeAdjoint(data_[slot]));
    } else {
      return std::exchange(data_[slot], 0);
    }
  }

  [[gnu::noinline]] static void Pull(Step<T>& step, Slot slot,
                                     const std::vector<char>& reached,
                                     Recording<T>& tape,
                                     Adjoints<T>& adjoints) {
    std::vector<T> dy(step.num_outputs);
    bool is_used =
        std::find(reached.begin(), reached.end(), 1) != reached.end();
    for (T& adjoint : dy) {
      adjoint = Anchored(adjoints.Take(++slot));
      is_used = is_used || !IsStructuralZero(adjoint);
    }
    if (!is_used) return;
    // A rule may record, but the sweep must find the tape as it left it.
    const Mark mark = tape.mark();
    step.Pull(dy, reached, tape, adjoints);
    if (cursor<T>.at == mark.at) return;
    adjoints.Clear(mark.slot());
    tape.Rewind(mark);
  }

  Recording<T>& tape_;
  Adjoints<T>& adjoints_;
  T* data_;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_ADJOINT_VISITOR_H_
