// Numbers that tell the values of one tape or transform from all others.

#ifndef TAPEFLOW_SCALAR_TAGS_H_
#define TAPEFLOW_SCALAR_TAGS_H_

#include <atomic>
#include <cstdint>

#include "tapeflow/scalar/active.h"

namespace tapeflow::internal::scalar {

using Tag = uint32_t;

// The tags up to this one have fixed meanings.
inline constexpr Tag kNoTape = 2;

// Threads take tags in batches, to stay off each other's cache lines.
inline constexpr Tag kTagBatch = 256;

// Spreads numbers that are close together over the whole range.
constexpr uint32_t FibonacciHash(uint64_t number) {
  return static_cast<uint32_t>(number * 0x9e3779b97f4a7c15 >> 32);
}

// A shared library may have a counter of its own. So each counter starts at a
// place that its address picks, and two of them do not give the same tags.
[[gnu::noinline]] inline Tag NewTagBatch() {
  static constinit std::atomic<Tag> count = 0;
  const Tag start = FibonacciHash(reinterpret_cast<uintptr_t>(&count));
  return (start + count.fetch_add(1, std::memory_order_relaxed)) * kTagBatch;
}

inline Tag NewTag() {
  static constinit thread_local Tag next = 0;
  if (next % kTagBatch == 0) [[unlikely]]
    next = NewTagBatch() + kNoTape + 1;
  return next++;
}

// A perturbation tag: it says which transform's tangents a Dual carries. A
// result gets the bitwise OR of its operands', and a constant has 0. A tag is a
// number beside its complement, so the OR of two that differ is no valid tag.
using Origin = uint64_t;

// The lowest bit marks a value as tainted: it has passed a singular point.
inline constexpr Origin kTainted = 1;

constexpr Origin OriginNumber(uint32_t number) {
  return Origin{number} << 32 | ~number << 1;
}
constexpr bool IsMixed(Origin origin) {
  return (origin >> 32 & static_cast<uint32_t>(origin) >> 1) != 0;
}

// The Origin of tangents that were set while no transform was running.
inline constexpr Origin kByHand = OriginNumber(0);

// Each thread counts up from a place of its own, among numbers of 31 bits.
[[gnu::noinline, gnu::cold]] inline Origin FirstOrigin() {
  return OriginNumber(FibonacciHash(NewTagBatch()) >> 2);
}

TAPEFLOW_INLINE Origin NewOrigin() {
  static constinit thread_local Origin last = 0;
  if (static_cast<uint32_t>(last) == 0) [[unlikely]]
    last = FirstOrigin();
  return last += OriginNumber(1) - OriginNumber(0);
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_TAGS_H_
