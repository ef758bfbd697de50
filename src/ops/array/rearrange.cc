#include "tapeflow/ops/rearrange.h"

#include <algorithm>
#include <utility>

#include "src/core/variable_handle.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

// The place of a new axis, counted from the front of the result.
int64_t NormalizeNewAxis(const char* op, int64_t axis, const Tensor& x) {
  const int64_t rank = x.rank() + 1;
  if (axis < -rank || axis >= rank) {
    Fail(op, "axis ", axis, " is out of range for a new axis of shape ",
         x.shape(), "; it must be from ", -rank, " to ", rank - 1);
  }
  return axis < 0 ? axis + rank : axis;
}

Shape Resized(const char* op, const Shape& shape, int64_t axis, int64_t size) {
  Dims dims = DimsOf(shape);
  dims[axis] = size;
  return Shape(dims, op);
}

Tensor Range(const Tensor& x, int64_t axis, int64_t start, int64_t count) {
  return SliceCount(x, axis, start, 1, count);
}

Tensor Reversed(const Tensor& x, int64_t axis) {
  const int64_t size = x.shape()[axis];
  return size <= 1 ? x : SliceCount(x, axis, size - 1, -1, size);
}

std::vector<Tensor> CutEvenly(const char* op, const Tensor& x, int64_t axis,
                              int64_t count, int64_t size) {
  try {
    return Split(x, std::vector<int64_t>(count, size), axis);
  } catch (const std::bad_alloc&) {
    FailWith(ErrorCode::kResourceExhausted, op, "has no memory for ", count,
             " parts");
  }
}

Tensor TileAxis(const char* op, const Tensor& x, int64_t axis, int64_t copies) {
  if (copies == 1) return x;
  const absl::Span<const int64_t> dims = x.shape();
  const int64_t outer = Shape(dims.first(axis)).num_elements();
  const int64_t inner = Shape(dims.subspan(axis)).num_elements();
  const int64_t size = Shape({dims[axis], copies}, op).num_elements();
  const Shape shape = Resized(op, x.shape(), axis, size);
  return Reshape(
      BroadcastTo(Reshape(x, {outer, 1, inner}), {outer, copies, inner}),
      shape);
}

// The first `count` elements of `period` repeated without end.
Tensor Cycle(const Tensor& period, int64_t axis, int64_t count) {
  const int64_t copies = (count - 1) / period.shape()[axis] + 1;
  return Range(TileAxis("Pad", period, axis, copies), axis, 0, count);
}

// The `count` elements that follow the end of `axis`.
Tensor Margin(const Tensor& x, int64_t axis, int64_t count,
              const PadOptions& options) {
  const Shape shape = Resized("Pad", x.shape(), axis, count);
  if (options.mode == PadMode::kConstant) {
    return BroadcastTo(ScalarOf("Pad", options.value, x.dtype()), shape);
  }
  const int64_t size = x.shape()[axis];
  if (size == 0) {
    Fail("Pad", "axis ", axis, " of shape ", x.shape(),
         " is empty, so only a constant can pad it");
  }
  if (options.mode == PadMode::kEdge || size == 1) {
    return BroadcastTo(Range(x, axis, size - 1, 1), shape);
  }
  if (options.mode == PadMode::kWrap) return Cycle(x, axis, count);
  Tensor back = SliceCount(x, axis, size - 2, -1, std::min(count, size - 1));
  if (count < size) return back;
  return Cycle(Concat({back, Range(x, axis, 1, size - 1)}, axis), axis, count);
}

// C has no list of pairs, and gives the widths one after another.
Tensor PadWithZeros(const Tensor& x, absl::Span<const int64_t> flat) {
  if (flat.size() % 2 != 0) {
    Fail("Pad",
         "attribute 'widths' needs a width before and after each axis, got ",
         Listed{flat});
  }
  std::vector<PadWidth> widths;
  for (size_t i = 0; i < flat.size(); i += 2)
    widths.push_back({flat[i], flat[i + 1]});
  return Pad(x, widths);
}

}  // namespace

void AddRearrangeOps(OpRegistry& ops) {
  using SplitBySizes = std::vector<Tensor> (*)(
      const Tensor&, absl::Span<const int64_t>, int64_t);
  ops.AddFunction("Split", SplitBySizes{Split}, {"sizes", {"axis", 0}});
  ops.AddFunction("Pad", PadWithZeros, {"widths"});
  ops.AddFunction("Squeeze", Squeeze, {{"axes", kAllAxes}});
  ops.AddFunction("Flip", Flip, {{"axes", kAllAxes}});
  ops.AddFunction("ExpandDims", ExpandDims, {"axis"});
  ops.AddFunction("Tile", Tile, {"repeats"});
  ops.AddFunction("Roll", Roll, {"shift", "axis"});
  ops.AddFunction("Stack", Stack, {{"axis", 0}});
  ops.AddFunction("Unstack", Unstack, {{"axis", 0}});
}

}  // namespace internal

using internal::DimsOf;
using internal::Fail;
using internal::Listed;
using internal::NormalizeAxes;
using internal::NormalizeAxis;
using internal::Snapshot;

Tensor Squeeze(const Tensor& x, absl::Span<const int64_t> axes) {
  return internal::Composite(x, [&](const Tensor& x) {
    const Dims dropped = NormalizeAxes("Squeeze", axes, x.shape());
    Dims dims;
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      const int64_t size = x.shape()[axis];
      const bool named = std::ranges::binary_search(dropped, axis);
      if (size == kUnknownDim && axes == kAllAxes)
        Fail("Squeeze", "needs axes, as shape ", x.shape(),
             " is not all known");
      if (named && internal::MayEqual(size, 1)) continue;
      if (named && axes != kAllAxes) {
        Fail("Squeeze", "axis ", axis, " of shape ", x.shape(),
             " must have size 1");
      }
      dims.push_back(size);
    }
    return Reshape(x, dims);
  });
}

Tensor ExpandDims(const Tensor& x, int64_t axis) {
  return internal::Composite(x, [&](const Tensor& x) {
    Dims dims = DimsOf(x.shape());
    dims.insert(
        dims.begin() + internal::NormalizeNewAxis("ExpandDims", axis, x), 1);
    return Reshape(x, Shape(dims, "ExpandDims"));
  });
}

Tensor SwapAxes(const Tensor& x, int64_t first, int64_t second) {
  first = NormalizeAxis("SwapAxes", first, x.shape());
  second = NormalizeAxis("SwapAxes", second, x.shape());
  Dims permutation = internal::AllAxes(x.rank());
  std::swap(permutation[first], permutation[second]);
  return Transpose(x, permutation);
}

Tensor Stack(absl::Span<const Tensor> tensors, int64_t axis) {
  if (tensors.empty()) Fail("Stack", "needs at least one tensor");
  axis = internal::NormalizeNewAxis("Stack", axis, tensors[0]);
  std::vector<Tensor> parts;
  parts.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    if (tensor.type() != tensors[0].type()) {
      Fail("Stack", "needs tensors of one shape and dtype, got ",
           tensors[0].type(), " and ", tensor.type());
    }
    parts.push_back(ExpandDims(tensor, axis));
  }
  return Concat(parts, axis);
}

std::vector<Tensor> Unstack(const Tensor& x, int64_t axis) {
  axis = NormalizeAxis("Unstack", axis, x.shape());
  return internal::Composite(x, [&](const Tensor& x) {
    std::vector<Tensor> parts =
        internal::CutEvenly("Unstack", x, axis, x.shape()[axis], 1);
    for (Tensor& part : parts) part = Squeeze(part, {axis});
    return parts;
  });
}

std::vector<Tensor> Split(const Tensor& x, int64_t count, int64_t axis) {
  axis = NormalizeAxis("Split", axis, x.shape());
  return internal::Composite(x, [&](const Tensor& x) {
    const int64_t size = x.shape()[axis];
    if (count <= 0 || size % count != 0) {
      Fail("Split", "axis ", axis, " of shape ", x.shape(), " does not make ",
           count, " equal parts; the count must be positive and divide ", size);
    }
    internal::RequestedShape("Split", {count});
    return internal::CutEvenly("Split", x, axis, count, size / count);
  });
}

std::vector<Tensor> Split(const Tensor& x, absl::Span<const int64_t> sizes,
                          int64_t axis) {
  axis = NormalizeAxis("Split", axis, x.shape());
  std::vector<Tensor> parts(sizes.size());
  const auto attributes = ToList(internal::SplitAttributes{axis, sizes});
  const Tensor* const whole = &x;
  const internal::OpCall call = {
      internal::kSplit, {&whole, 1}, attributes, absl::MakeSpan(parts)};
  // With no part there is only the check that the axis is empty.
  parts.empty() ? internal::kSplit.run(call) : internal::Apply(call);
  return parts;
}

Tensor Tile(const Tensor& x, absl::Span<const int64_t> repeats) {
  return internal::Composite(x, [&](const Tensor& x) {
    if (std::ranges::any_of(repeats, [](int64_t n) { return n < 0; })) {
      Fail("Tile", "repeats ", Listed{repeats}, " must be 0 or more");
    }
    Dims dims = DimsOf(x.shape());
    if (repeats.size() > dims.size()) {
      dims.insert(dims.begin(), repeats.size() - dims.size(), 1);
    }
    Tensor tiled = Reshape(x, Shape(dims, "Tile"));
    for (int64_t i = 1; i <= std::ssize(repeats); ++i) {
      tiled = internal::TileAxis("Tile", tiled, tiled.rank() - i,
                                 repeats.end()[-i]);
    }
    return tiled;
  });
}

Tensor Pad(const Tensor& x, absl::Span<const PadWidth> widths,
           PadOptions options) {
  return internal::Composite(x, [&](const Tensor& x) {
    if (widths.size() != 1 && std::ssize(widths) != x.rank()) {
      Fail("Pad", "shape ", x.shape(), " needs one width for each axis or one ",
           "for all, got ", widths.size());
    }
    Tensor padded = Snapshot(x);
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      const auto [before, after] = widths[widths.size() == 1 ? 0 : axis];
      if (before < 0 || after < 0) {
        Fail("Pad", "widths must be 0 or more, got ", Listed{{before, after}},
             " for axis ", axis, "; Slice crops");
      }
      internal::TensorList parts;
      if (before > 0) {
        const Tensor mirrored = internal::Reversed(padded, axis);
        parts.push_back(internal::Reversed(
            internal::Margin(mirrored, axis, before, options), axis));
      }
      parts.push_back(padded);
      if (after > 0) {
        parts.push_back(internal::Margin(padded, axis, after, options));
      }
      if (parts.size() > 1) padded = Concat(parts, axis);
    }
    return padded;
  });
}

Tensor Flip(const Tensor& x, absl::Span<const int64_t> axes) {
  return internal::Composite(x, [&](const Tensor& x) {
    Tensor flipped = Snapshot(x);
    for (const int64_t axis : NormalizeAxes("Flip", axes, x.shape())) {
      flipped = internal::Reversed(flipped, axis);
    }
    return flipped;
  });
}

Tensor Roll(const Tensor& x, int64_t shift, int64_t axis) {
  axis = NormalizeAxis("Roll", axis, x.shape());
  return internal::Composite(x, [&](const Tensor& x) {
    const int64_t size = x.shape()[axis];
    if (size == 0 || shift % size == 0) return Snapshot(x);
    const int64_t wrapped = (shift % size + size) % size;
    const std::vector<Tensor> parts = Split(x, {size - wrapped, wrapped}, axis);
    return Concat({parts[1], parts[0]}, axis);
  });
}

Tensor StridedSlice(const Tensor& x, absl::Span<const int64_t> starts,
                    absl::Span<const int64_t> stops,
                    absl::Span<const int64_t> steps) {
  if (std::ssize(starts) > x.rank() || stops.size() != starts.size() ||
      (!steps.empty() && steps.size() != starts.size())) {
    Fail("StridedSlice", "starts ", Listed{starts}, ", stops ", Listed{stops},
         " and steps ", Listed{steps},
         " must have one length, at most the rank of shape ", x.shape());
  }
  if (std::count(steps.begin(), steps.end(), 0) > 0) {
    Fail("StridedSlice", "steps ", Listed{steps}, " must not be 0");
  }
  Tensor part = Snapshot(x);
  for (int64_t axis = 0; axis < std::ssize(starts); ++axis) {
    part = Slice(part, axis, starts[axis], stops[axis],
                 steps.empty() ? 1 : steps[axis]);
  }
  return part;
}

}  // namespace tapeflow
