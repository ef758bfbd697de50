// NumPy's ways to add, drop, cut, repeat and reorder axes. They take any dtype,
// and a negative axis counts from the end.

#ifndef TAPEFLOW_OPS_REARRANGE_H_
#define TAPEFLOW_OPS_REARRANGE_H_

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/operand.h"
#include "tapeflow/ops/reduction.h"

namespace tapeflow {

// Drops `axes`, which must have size 1; by default, all that have.
Tensor Squeeze(const Tensor& x, absl::Span<const int64_t> axes = kAllAxes);
// Adds an axis of size 1, which is `axis` of the result.
Tensor ExpandDims(const Tensor& x, int64_t axis);
// Exchanges two axes. SwapAxes(x, -2, -1) transposes a batch of matrices.
Tensor SwapAxes(const Tensor& x, int64_t first, int64_t second);

// Joins tensors of one shape and dtype along a new `axis`, and the inverse.
Tensor Stack(absl::Span<const Tensor> tensors, int64_t axis = 0);
std::vector<Tensor> Unstack(const Tensor& x, int64_t axis = 0);

// Cuts `axis` into `count` equal parts.
std::vector<Tensor> Split(const Tensor& x, int64_t count, int64_t axis = 0);
// Cuts `axis` into parts of `sizes`, which must add up to its size.
std::vector<Tensor> Split(const Tensor& x, absl::Span<const int64_t> sizes,
                          int64_t axis = 0);
// Keeps `{n}` from being taken as a count.
inline std::vector<Tensor> Split(const Tensor& x,
                                 std::initializer_list<int64_t> sizes,
                                 int64_t axis = 0) {
  return Split(x, absl::MakeConstSpan(sizes.begin(), sizes.size()), axis);
}

// Lays out `repeats[i]` copies along axis i. The shorter of the shape and
// `repeats` gets leading ones.
Tensor Tile(const Tensor& x, absl::Span<const int64_t> repeats);

// How many places Pad adds at each end of one axis.
struct PadWidth {
  int64_t before;
  int64_t after;
};

// What two places after [a, b, c] hold.
enum class PadMode : uint8_t {
  kConstant,  // value, value
  kEdge,      // c, c
  kReflect,   // b, a
  kWrap,      // a, b
};

// What Pad fills them with. Only PadMode::kConstant reads `value`.
struct PadOptions {
  PadMode mode = PadMode::kConstant;
  internal::Number value = 0;
};

// Extends the axes, as in Pad(x, {{1, 2}}). It takes a width for each axis, or
// one for all, which may exceed the size of the axis.
Tensor Pad(const Tensor& x, absl::Span<const PadWidth> widths,
           PadOptions options = {});

// Reverses the order of the elements along `axes`.
Tensor Flip(const Tensor& x, absl::Span<const int64_t> axes = kAllAxes);
// Moves element i of `axis` to place i + shift, modulo its size.
Tensor Roll(const Tensor& x, int64_t shift, int64_t axis);

// Slice on each of the leading axes. With no `steps`, all are 1.
Tensor StridedSlice(const Tensor& x, absl::Span<const int64_t> starts,
                    absl::Span<const int64_t> stops,
                    absl::Span<const int64_t> steps = {});

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_REARRANGE_H_
