#include "tapeflow/ops/mask.h"

#include <algorithm>
#include <vector>

#include "src/core/level.h"
#include "src/core/read.h"
#include "src/core/variable_handle.h"
#include "src/ops/array/mask.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "src/ops/state/require.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/cumulative.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

void CheckIsMask(const char* op, const Tensor& mask) {
  if (mask.dtype() != DType::kBool)
    Fail(op, "the mask must be bool, got ", mask.type());
}

TensorType InferTruePlaces(const OpCall& call, int /*output*/) {
  const Tensor& mask = call.input(0);
  CheckIsMask(call.op.name, mask);
  Dims dims = DimsOf(mask.shape());
  dims[NormalizeAxis(call.op.name, -1, mask.shape())] =
      AttributesOf<TruePlacesAttributes>(call).count;
  return {DType::kInt64, Shape(dims, call.op.name)};
}

// Each true element sends its place to the slot that a running count gives it,
// and the others send theirs to one more slot, which is dropped.
void ExpandTruePlaces(const OpCall& call) {
  const TensorType type = InferTruePlaces(call, 0);
  const Tensor& mask = call.input(0);
  const int64_t axis = mask.rank() - 1;
  const int64_t count = type.shape[axis];
  const Tensor slots = Where(mask, Minimum(CumSum(mask) - 1, count), count);
  // Only InferTypes leaves a size unknown, and that runs nothing.
  if (HasUnknownSize(mask.shape()) || count == kUnknownDim) {
    call.outputs[0] =
        Apply(kScatterAdd, {&slots, &slots}, {{axis, axis}, count});
    return;
  }
  const Tensor places = BroadcastTo(Arange(mask.shape()[axis]), mask.shape());
  call.outputs[0] = SliceCount(
      BatchScatterAdd(places, slots, axis, axis, count + 1), axis, 0, 1, count);
}

// The places that a mask selects. With a fixed size, `is_selected` tells them
// from those that are there to be filled.
struct MaskPlaces {
  MaskPlaces(const char* op, const Tensor& mask, const MaskOptions& options) {
    if (!options.size) {
      places = PlacesOfMask(op, mask);
      return;
    }
    const int64_t size = *options.size;
    if (size < 0) Fail(op, "the size must be 0 or more, got ", size);
    const Tensor flat = Reshape(mask, {mask.size()});
    const Tensor count = Sum(flat);
    places = Apply(kTruePlaces, {&flat}, {size});
    is_selected =
        Arange(size) < Require(op, count, count <= size,
                               Text("at most ", size, " selected entries"));
  }

  // `picked` has an entry for each place along `axis`.
  Tensor WithFill(const char* op, const Tensor& picked, int64_t axis,
                  const MaskOptions& options) const {
    if (!is_selected.defined()) return picked;
    Dims dims(picked.rank() - axis, 1);
    dims[0] = is_selected.size();
    return Where(Reshape(is_selected, dims), picked,
                 ScalarOf(op, options.fill, picked.dtype()));
  }

  Tensor places;
  Tensor is_selected;
};

Tensor SelectAlong(const char* op, const Tensor& x, const Tensor& mask,
                   int64_t axis, const MaskOptions& options) {
  const MaskPlaces selected(op, mask, options);
  // An empty axis has no place 0 to stand in for the fill.
  const Tensor table =
      x.shape()[axis] == 0
          ? Concat(
                {x, Filled({x.dtype(), Shape(KeptDims(x.shape(), {axis}))}, 0)},
                axis)
          : x;
  return selected.WithFill(op, Gather(table, selected.places, axis), axis,
                           options);
}

}  // namespace

constinit const Schema<TruePlacesAttributes> kTruePlaces({
    .name = "TruePlaces",
    .infer = InferTruePlaces,
    .expand = ExpandTruePlaces,
});

void AddMaskOps(OpRegistry& ops) {
  ops.Add({&kTruePlaces});
  ops.AddFunction("MaskedSelect", MaskedSelect);
  ops.AddFunction("Compress", Compress, {{"axis", 0}});
  ops.AddFunction("NonZero", NonZero);
}

Tensor PlacesOfMask(const char* op, const Tensor& mask) {
  const Tensor flat = Reshape(mask, {mask.size()});
  ForEachLevelHandle(flat, [&](const LevelHandle& handle) {
    if (handle.kind() != HandleKind::kBatched) return;
    FailWith(ErrorCode::kFailedPrecondition, op,
             "inside Vmap, each example's mask may select another number of "
             "entries. Give MaskedSelect, Compress or NonZero a fixed "
             "{.size = n}, or use Where");
  });
  return Apply(kTruePlaces, {&flat},
               {KnownValue(Sum(flat), op).item<int64_t>()});
}

Tensor CompositeOfValues(Inputs inputs, bool reads_values,
                         absl::FunctionRef<Tensor(Inputs)> body) {
  if (!reads_values || !DevicesInUse() || ParallelDeviceOf(inputs) == nullptr)
    return Composite(inputs, body);
  return MapComponents(inputs, [&](absl::Span<const Tensor> parts) {
    return std::vector{CompositeOfValues(Borrow(parts), true, body)};
  })[0];
}

}  // namespace internal

using internal::Inputs;

Tensor MaskedSelect(const Tensor& x, const Tensor& mask,
                    const MaskOptions& options) {
  constexpr const char* kName = "MaskedSelect";
  internal::CheckIsMask(kName, mask);
  return internal::CompositeOfValues(
      {&x, &mask}, !options.size, [&](Inputs own) {
        const Shape shape =
            internal::BroadcastShapes(kName, own[0]->shape(), own[1]->shape());
        return internal::SelectAlong(
            kName, Reshape(BroadcastTo(*own[0], shape), {shape.num_elements()}),
            BroadcastTo(*own[1], shape), 0, options);
      });
}

Tensor Compress(const Tensor& x, const Tensor& mask, int64_t axis,
                const MaskOptions& options) {
  constexpr const char* kName = "Compress";
  internal::CheckIsMask(kName, mask);
  axis = internal::NormalizeAxis(kName, axis, x.shape());
  return internal::CompositeOfValues(
      {&x, &mask}, !options.size, [&](Inputs own) {
        const int64_t size = own[0]->shape()[axis];
        if (!internal::MayEqual(own[1]->shape(), Dims{size})) {
          internal::Fail(kName, "axis ", axis, " of shape ", own[0]->shape(),
                         " needs a mask of shape [", size, "], got ",
                         own[1]->shape());
        }
        return internal::SelectAlong(kName, *own[0], *own[1], axis, options);
      });
}

Tensor NonZero(const Tensor& x, const MaskOptions& options) {
  constexpr const char* kName = "NonZero";
  const Tensor mask =
      x.dtype() == DType::kBool ? internal::Snapshot(x) : x != 0;
  return internal::CompositeOfValues({&mask}, !options.size, [&](Inputs own) {
    const internal::MaskPlaces selected(kName, *own[0], options);
    const Shape& shape = own[0]->shape();
    Tensor rest = ExpandDims(selected.places, 1);
    if (shape.empty()) return internal::SliceCount(rest, 1, 0, 1, 0);
    std::vector<Tensor> columns(shape.size());
    for (int64_t axis = std::ssize(shape) - 1; axis > 0; --axis) {
      const int64_t size = std::max<int64_t>(shape[axis], 1);
      const Tensor quotient = FloorDiv(rest, size);
      columns[axis] = rest - quotient * size;
      rest = quotient;
    }
    columns[0] = rest;
    return selected.WithFill(kName, Concat(columns, 1), 0, options);
  });
}

}  // namespace tapeflow
