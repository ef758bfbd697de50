// The format of a scalar tape: one entry for each slot, in chunks, read
// backward. An entry is the slopes that it needs and then two operands, whose
// top bits give its kind. For doubles a sum takes 8 bytes, a function of one
// value 16 and a product 24.

#ifndef TAPEFLOW_SCALAR_ENTRIES_H_
#define TAPEFLOW_SCALAR_ENTRIES_H_

#include <cstddef>
#include <cstdint>
#include <new>
#include <vector>

#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/adjoints.h"
#include "tapeflow/scalar/slope_kind.h"
#include "tapeflow/scalar/tape_memory.h"

namespace tapeflow::internal::scalar {

inline constexpr Slot kFlag = Slot{1} << 31;

struct Operands {
  Slot a;
  Slot b;
};

template <class T, int kSlopes>
struct Entry {
  T slopes[kSlopes];
  Operands operands;
};

// The flag on `a` marks a sum, or with one on `b` too a difference. With no
// flag, an entry is binary, and both slopes are kFactor. Otherwise `b` is one
// of these tags, where kUnary has the SlopeKind added to it.
inline constexpr Slot kUnary = kFlag;
inline constexpr Slot kInput = kFlag + 3;  // Also an output of a step.
inline constexpr Slot kStep = kFlag + 4;   // `a` numbers the step.

constexpr Operands UnaryOperands(Slot a, SlopeKind kind) {
  return {a, kUnary + static_cast<Slot>(kind)};
}
constexpr Operands SumOperands(Slot a, Slot b) { return {a | kFlag, b}; }
constexpr Operands DifferenceOperands(Slot a, Slot b) {
  return {a | kFlag, b | kFlag};
}

// Reads the entries from `end` down to `begin`; the last has slot `slot - 1`.
// Gives the slot of the first. The visitor has
//   OnBinary(slot, slope_a, a, slope_b, b)   OnUnary(slot, slope, a)
//   OnSum(slot, a, b)   OnDifference(slot, a, b)   OnStep(slot, number)
// Its OnUnary may take the SlopeKind too.
template <class T, class Visitor>
TAPEFLOW_INLINE Slot ReadBackward(const std::byte* begin, const std::byte* end,
                                  Slot end_slot, Visitor& visitor) {
  size_t slot = end_slot;
  while (end != begin) {
    --slot;
    end -= sizeof(Operands);
    const auto [a, b] = *reinterpret_cast<const Operands*>(end);
    Prefetch(end, -kPrefetchBytes);
    if (__builtin_expect((a | b) < kFlag, 1)) {
      end -= 2 * sizeof(T);
      const T* slopes = reinterpret_cast<const T*>(end);
      visitor.OnBinary(slot, slopes[0], a, slopes[1], b);
    } else if (b < kFlag) {
      visitor.OnSum(slot, a - kFlag, b);
    } else if (a >= kFlag) {
      visitor.OnDifference(slot, a - kFlag, b - kFlag);
    } else if (b < kInput) {
      end -= sizeof(T);
      const T& slope = *reinterpret_cast<const T*>(end);
      if constexpr (requires { visitor.OnUnary(slot, slope, slot); }) {
        visitor.OnUnary(slot, slope, a);
      } else {
        visitor.OnUnary(slot, slope, a, static_cast<SlopeKind>(b - kUnary));
      }
    } else if (b == kStep) [[unlikely]] {
      visitor.OnStep(slot, a);
    }
  }
  return static_cast<Slot>(slot);
}

template <ScalarType T>
class Recording;

// An external function: many operations that a tape holds as one entry, with a
// pullback of their own. Its outputs have the slots that follow its own.
template <class T>
struct Step {
  virtual ~Step() = default;
  // Adds to the adjoints of the inputs, given those of the outputs. A careful
  // sweep says which outputs are `reached`, and must be told which inputs are.
  // In any other, `reached` is empty.
  virtual void Pull(const std::vector<T>& dy, const std::vector<char>& reached,
                    Recording<T>& tape, Adjoints<T>& adjoints) = 0;
  // A hash that tells it from a step with the same values and other slopes.
  virtual uint64_t SlopeDigest() { return 0; }

  std::vector<Slot> inputs;  // 0 for a constant.
  Slot num_outputs = 0;
  bool may_be_singular = true;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_ENTRIES_H_
