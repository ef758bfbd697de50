#include "tapeflow/ops/shape.h"

#include <algorithm>
#include <utility>

#include "src/core/variable_handle.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/reduction.h"

namespace tapeflow {
namespace internal {
namespace {

TensorType InferReshape(const OpCall& call, int /*output*/) {
  const Tensor& x = call.input(0);
  Shape shape(AttributesOf<ShapeAttributes>(call).shape, "Reshape");
  if (!MayEqual(shape.num_elements(), x.size())) {
    Fail("Reshape", "shape ", x.shape(), " has ", x.size(),
         " elements and cannot become ", shape, ", which has ",
         shape.num_elements());
  }
  return {x.dtype(), std::move(shape)};
}

TensorType InferBroadcastTo(const OpCall& call, int /*output*/) {
  const Shape& from = call.input(0).shape();
  Shape to(AttributesOf<ShapeAttributes>(call).shape, "BroadcastTo");
  if (from.size() > to.size() ||
      !std::equal(
          from.begin(), from.end(), to.end() - from.size(),
          [](int64_t a, int64_t b) { return a == 1 || MayEqual(a, b); })) {
    Fail("BroadcastTo", "shape ", from, " does not broadcast to ", to,
         "; from the last axis on, each size must be 1 or the target's");
  }
  return {call.input(0).dtype(), std::move(to)};
}

TensorType InferTranspose(const OpCall& call, int /*output*/) {
  const Shape& shape = call.input(0).shape();
  const auto permutation = AttributesOf<TransposeAttributes>(call).permutation;
  Dims dims;
  uint32_t seen = 0;
  for (const int64_t axis : permutation) {
    if (axis < 0 || axis >= std::ssize(shape) || (seen >> axis & 1) != 0) break;
    seen |= 1U << axis;
    dims.push_back(shape[axis]);
  }
  if (dims.size() != shape.size() || permutation.size() != shape.size()) {
    Fail("Transpose", "permutation ", Listed{permutation},
         " must name each axis of shape ", shape, " once");
  }
  return {call.input(0).dtype(), Shape(dims)};
}

// The shape rule of Slice, which `gathers` the places, and of Unslice, which
// scatters to them. The output has the size `after` on their axis.
TensorType InferStrided(const OpCall& call, const StridedPlaces& places,
                        int64_t after, bool gathers) {
  const auto [axis, start, step] = places;
  CheckedAxis(call, axis);
  Dims dims = DimsOf(call.input(0).shape());
  const int64_t before = std::exchange(dims[axis], after);
  const int64_t count = gathers ? dims[axis] : before;
  const int64_t size = gathers ? before : dims[axis];
  if (count > 0 && size != kUnknownDim) {
    int64_t last = 0;
    if (step == 0 || start < 0 || start >= size ||
        __builtin_mul_overflow(count - 1, step, &last) || last < -start ||
        last >= size - start) {
      Fail(call.op.name, count, " places from ", start, " by ", step,
           " do not fit an axis of size ", size);
    }
  }
  return {call.input(0).dtype(), Shape(dims, call.op.name)};
}

TensorType InferConcat(const OpCall& call, int /*output*/) {
  const int64_t axis =
      CheckedAxis(call, AttributesOf<ConcatAttributes>(call).axis);
  const Tensor& first = call.input(0);
  Dims dims = DimsOf(first.shape());
  dims[axis] = kUnknownDim;
  int64_t total = 0;
  for (const Tensor* part : call.inputs) {
    CheckSameDType("Concat", first, *part);
    if (!MayEqual(part->shape(), dims)) {
      Fail("Concat", "shapes ", first.shape(), " and ", part->shape(),
           " must agree on every axis but ", axis);
    }
    const int64_t size = part->shape()[axis];
    if (size == kUnknownDim || total == kUnknownDim) {
      total = kUnknownDim;
    } else if (__builtin_add_overflow(total, size, &total)) {
      FailWith(ErrorCode::kResourceExhausted, "Concat",
               "the joined size overflows");
    }
  }
  dims[axis] = total;
  return {first.dtype(), Shape(dims, "Concat")};
}

void CheckSplitSizes(const OpCall& call) {
  const Shape& shape = call.input(0).shape();
  const auto [axis, sizes] = AttributesOf<SplitAttributes>(call);
  CheckedAxis(call, axis);
  int64_t total = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || __builtin_add_overflow(total, size, &total)) {
      total = -1;
      break;
    }
  }
  if (total < 0 || !MayEqual(total, shape.size_or_unknown(axis))) {
    Fail("Split", "sizes ", Listed{sizes}, " must be 0 or more and add up to ",
         shape.size_or_unknown(axis), ", the size of axis ", axis, " of shape ",
         shape);
  }
  if (sizes.size() != call.outputs.size())
    Fail("Split", "has ", sizes.size(), " outputs, got ", call.outputs.size());
}

TensorType InferSplitPart(const OpCall& call, int output) {
  if (output == 0) CheckSplitSizes(call);
  Dims dims = DimsOf(call.input(0).shape());
  const auto split = AttributesOf<SplitAttributes>(call);
  dims[split.axis] = split.sizes[output];
  return {call.input(0).dtype(), Shape(dims, "Split")};
}

void TakeSlices(const OpCall& call) {
  CheckSplitSizes(call);
  int64_t start = 0;
  Tensor* part = call.outputs.data();
  const auto split = AttributesOf<SplitAttributes>(call);
  for (const int64_t size : split.sizes) {
    *part++ = SliceCount(call.input(0), split.axis, start, 1, size);
    start += size;
  }
}

// C has no overloads, and leaves the permutation unset to reverse the axes.
Tensor TransposeOrReverse(const Tensor& x,
                          absl::Span<const int64_t> permutation) {
  return permutation == kAllAxes ? Transpose(x) : Transpose(x, permutation);
}

// The other axes in order, and then `axes`.
Dims PermutationToEnd(int64_t rank, absl::Span<const int64_t> axes) {
  Dims permutation;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (!std::ranges::binary_search(axes, axis)) permutation.push_back(axis);
  }
  permutation.insert(permutation.end(), axes.begin(), axes.end());
  return permutation;
}

}  // namespace

constinit const Schema<ShapeAttributes> kReshape({
    .name = "Reshape",
    .infer = InferReshape,
    .batch =
        [](const BatchedCall& batch) {
          const Dims shape = Prepend(
              batch.size, AttributesOf<ShapeAttributes>(batch.call).shape);
          batch.ApplyToLeading(ToList(ShapeAttributes{shape}));
        },
    .linearity = Linearity::kLinear,
    .view = true,
    .may_fail = false,
});

constinit const Schema<ShapeAttributes> kBroadcastTo({
    .name = "BroadcastTo",
    .infer = InferBroadcastTo,
    .batch =
        [](const BatchedCall& batch) {
          const auto dims = AttributesOf<ShapeAttributes>(batch.call).shape;
          batch.call.outputs[0] = BroadcastTo(
              batch.Aligned(0, std::ssize(dims)), Prepend(batch.size, dims));
        },
    .linearity = Linearity::kLinear,
    .view = true,
    .may_fail = false,
});

constinit const Schema<TransposeAttributes> kTranspose({
    .name = "Transpose",
    .infer = InferTranspose,
    .batch =
        [](const BatchedCall& batch) {
          Dims permutation = Prepend(
              -1, AttributesOf<TransposeAttributes>(batch.call).permutation);
          for (int64_t& axis : permutation) ++axis;
          batch.ApplyToLeading(ToList(TransposeAttributes{permutation}));
        },
    .linearity = Linearity::kLinear,
    .view = true,
    .may_fail = false,
});

constinit const Schema<SliceAttributes> kSlice({
    .name = "Slice",
    .infer =
        [](const OpCall& call, int) {
          const auto slice = AttributesOf<SliceAttributes>(call);
          return InferStrided(call, slice.places, slice.count, true);
        },
    .batch = BatchAlongAxes,
    .linearity = Linearity::kLinear,
    .view = true,
    .may_fail = false,
});

constinit const Schema<UnsliceAttributes> kUnslice({
    .name = "Unslice",
    .infer =
        [](const OpCall& call, int) {
          const auto unslice = AttributesOf<UnsliceAttributes>(call);
          return InferStrided(call, unslice.places, unslice.size, false);
        },
    .batch = BatchAlongAxes,
    .linearity = Linearity::kLinear,
    .takes_narrow = true,
});

constinit const Schema<ConcatAttributes> kConcat({
    .name = "Concat",
    .num_inputs = kVariadic,
    .infer = InferConcat,
    .batch = BatchAlongAxes,
    .linearity = Linearity::kLinear,
    .may_fail = false,
    .takes_narrow = true,
});

constinit const Schema<SplitAttributes> kSplit({
    .name = "Split",
    .num_outputs = kVariadic,
    .infer = InferSplitPart,
    .batch = BatchAlongAxes,
    .run = TakeSlices,
    .linearity = Linearity::kLinear,
    .may_fail = false,
    .only_for_gradients = true,
    .takes_narrow = true,
});

void AddShapeOps(OpRegistry& ops) {
  ops.Add({&kReshape, &kBroadcastTo, &kTranspose, &kSlice, &kUnslice, &kConcat,
           &kSplit});
  ops.AddFunction("Reshape", Reshape, {"shape"});
  ops.AddFunction("BroadcastTo", BroadcastTo, {"shape"});
  ops.AddFunction("Transpose", TransposeOrReverse, {{"permutation", kAllAxes}});
  ops.AddFunction("Slice", Slice, {"axis", "start", "stop", {"step", 1}});
  ops.AddFunction("Concat", Concat, {{"axis", 0}});
}

Tensor SliceCount(const Tensor& x, int64_t axis, int64_t start, int64_t step,
                  int64_t count) {
  return Apply(kSlice, {&x}, {{axis, start, step}, count});
}

Tensor Unslice(const Tensor& x, int64_t axis, int64_t start, int64_t step,
               int64_t size) {
  return Apply(kUnslice, {&x}, {{axis, start, step}, size});
}

Tensor Shift(const Tensor& x, int64_t axis, bool reverse, int fill) {
  if (x.size() == 0) return x;
  const Tensor edge =
      Filled({x.dtype(), Shape(KeptDims(x.shape(), {axis}))}, fill);
  const Tensor rest =
      SliceCount(x, axis, reverse ? 1 : 0, 1, x.shape()[axis] - 1);
  return reverse ? Concat({rest, edge}, axis) : Concat({edge, rest}, axis);
}

Tensor MergeAxes(const Tensor& x, absl::Span<const int64_t> axes) {
  const Tensor moved = Transpose(x, PermutationToEnd(x.rank(), axes));
  const absl::Span<const int64_t> shape = moved.shape();
  Dims dims = DimsOf(shape.first(shape.size() - axes.size()));
  dims.push_back(Shape(shape.last(axes.size())).num_elements());
  return Reshape(moved, dims);
}

Tensor UnmergeAxes(const Tensor& merged, absl::Span<const int64_t> axes,
                   const Shape& shape) {
  const Dims permutation = PermutationToEnd(std::ssize(shape), axes);
  Dims dims;
  Dims inverse(shape.size());
  for (const int64_t axis : permutation) {
    inverse[axis] = std::ssize(dims);
    dims.push_back(shape[axis]);
  }
  return Transpose(Reshape(merged, dims), inverse);
}

}  // namespace internal

using internal::AllAxes;
using internal::Fail;
using internal::Listed;
using internal::NormalizeAxis;
using internal::Snapshot;

Tensor Reshape(const Tensor& x, absl::Span<const int64_t> shape) {
  return internal::Composite(x, [&](const Tensor& x) {
    if (shape == absl::MakeConstSpan(x.shape())) return Snapshot(x);
    Dims dims = internal::DimsOf(shape);
    auto* const rest = std::ranges::find(dims, -1);
    if (rest != dims.end() && x.size() != kUnknownDim) {
      *rest = 1;
      if (std::count(dims.begin(), dims.end(), -1) > 0) {
        Fail("Reshape", "shape ", Listed{shape}, " may have only one -1");
      }
      const int64_t others = Shape(dims, "Reshape").num_elements();
      if (others == 0 || x.size() % others != 0) {
        Fail("Reshape", "shape ", x.shape(), " has ", x.size(),
             " elements, which do not settle the -1 in ", Listed{shape});
      }
      *rest = x.size() / others;
    }
    return Apply(internal::kReshape, {&x}, {dims});
  });
}

Tensor Transpose(const Tensor& x) {
  Dims permutation = AllAxes(x.rank());
  std::reverse(permutation.begin(), permutation.end());
  return Transpose(x, permutation);
}

Tensor Transpose(const Tensor& x, absl::Span<const int64_t> permutation) {
  Dims axes;
  for (const int64_t axis : permutation)
    axes.push_back(NormalizeAxis("Transpose", axis, x.shape()));
  if (axes == AllAxes(x.rank())) return Snapshot(x);
  return Apply(internal::kTranspose, {&x}, {axes});
}

Tensor MoveAxis(const Tensor& x, int64_t from, int64_t to) {
  from = NormalizeAxis("MoveAxis", from, x.shape());
  to = NormalizeAxis("MoveAxis", to, x.shape());
  Dims permutation = AllAxes(x.rank());
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + to, from);
  return Transpose(x, permutation);
}

Tensor BroadcastTo(const Tensor& x, absl::Span<const int64_t> shape) {
  return internal::Composite(x, [&](const Tensor& x) {
    if (shape == absl::MakeConstSpan(x.shape())) return Snapshot(x);
    internal::RequestedShape("BroadcastTo", shape);
    return Apply(internal::kBroadcastTo, {&x}, {shape});
  });
}

Tensor Slice(const Tensor& x, int64_t axis, int64_t start, int64_t stop,
             int64_t step) {
  axis = NormalizeAxis("Slice", axis, x.shape());
  if (step == 0) Fail("Slice", "the step must not be 0");
  return internal::Composite(x, [&](const Tensor& x) {
    const int64_t size = x.shape()[axis];
    if (size == kUnknownDim)
      return internal::SliceCount(x, axis, start, step, kUnknownDim);
    // Going backward, the bounds run from size - 1 down to -1.
    const int64_t shift = step < 0 ? -1 : 0;
    const auto clip = [&](int64_t bound) {
      return std::clamp(bound < 0 ? bound + size : bound, shift, size + shift);
    };
    const int64_t stride = std::clamp(step, -size - 1, size + 1);
    const int64_t first = clip(start);
    const int64_t distance = step < 0 ? first - clip(stop) : clip(stop) - first;
    if (distance <= 0) return internal::SliceCount(x, axis, 0, 1, 0);
    return internal::SliceCount(x, axis, first, stride,
                                (distance - 1) / std::abs(stride) + 1);
  });
}

Tensor Concat(absl::Span<const Tensor> tensors, int64_t axis) {
  if (tensors.empty()) Fail("Concat", "needs at least one tensor");
  return Apply(internal::kConcat, internal::Borrow(tensors),
               {NormalizeAxis("Concat", axis, tensors[0].shape())});
}

}  // namespace tapeflow
