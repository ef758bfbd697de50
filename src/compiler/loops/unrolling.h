// Which axes of a shape become loops, and which are written out in the body.

#ifndef TAPEFLOW_SRC_COMPILER_LOOPS_UNROLLING_H_
#define TAPEFLOW_SRC_COMPILER_LOOPS_UNROLLING_H_

#include <cstdint>

#include "tapeflow/core/shape.h"

namespace tapeflow::internal::loops {

// An axis that is unrolled is called short, and any other long. One of size 1
// is always short. By default no other is.
struct Unrolling {
  // A longer axis fills a good part of a vector by itself.
  static constexpr int64_t kMaxShort = 7;

  bool operator==(const Unrolling&) const = default;

  // How many times an op of this shape is written out.
  int64_t Copies(absl::Span<const int64_t> shape) const {
    int64_t copies = 1;
    int64_t points = 1;
    for (const int64_t size : shape)
      (size <= kMaxShort ? copies : points) *= size;
    return copies <= max_copies && points >= min_points ? copies : 1;
  }
  // The size of the longest axis of `shape` that could be short.
  int64_t ShortLimit(absl::Span<const int64_t> shape) const {
    return Copies(shape) > 1 ? kMaxShort : 1;
  }
  Dims LongSizes(absl::Span<const int64_t> shape) const {
    const int64_t limit = ShortLimit(shape);
    Dims sizes;
    for (const int64_t size : shape) {
      if (size > limit) sizes.push_back(size);
    }
    return sizes;
  }

  int64_t max_copies = 1;
  int64_t min_points = 1;  // A shape with fewer left for its loops stays whole.
};

}  // namespace tapeflow::internal::loops

#endif  // TAPEFLOW_SRC_COMPILER_LOOPS_UNROLLING_H_
