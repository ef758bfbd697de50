#include "src/ops/nn/taps.h"

#include <limits>

#include "src/core/axis_split.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

TensorType InferTapPart(const OpCall& call, int /*output*/) {
  const char* const op = call.op.name;
  const TapPart made = TapPartMadeBy(call.op);
  const Tensor& rows = call.input(made == kTapTable ? 1 : 0);
  const Tensor& places = call.input(2);
  CheckFloating(op, rows);
  CheckSameDType(op, call.input(0), call.input(1));
  if (rows.rank() != 4 || places.rank() != 3 ||
      places.dtype() != DType::kInt32) {
    Fail(op, "needs rows of rank 4 and int32 places of rank 3, got ",
         rows.type(), " and ", places.type());
  }
  const int64_t batch = places.shape()[0];
  const int64_t lanes = rows.shape()[1];
  const int64_t channels = rows.shape()[3];
  const Dims shapes[] = {
      {batch, lanes, AttributesOf<TapAttributes>(call).size, channels},
      DimsOf(places.shape()),
      {batch, lanes, places.shape()[2], channels}};
  for (const int i : {0, 1}) {
    const Dims& expected = shapes[TapPartTaken(made, i)];
    if (!MayEqual(call.input(i).shape(), expected)) {
      Fail(op, "input ", i, " must have shape ", Listed{expected}, ", got ",
           call.input(i).shape());
    }
  }
  return {rows.dtype(), Shape(shapes[made], op)};
}

// Vmap's axis joins the lanes if the examples share their taps, the points if
// they share their table, and otherwise the batch. So nothing large is
// repeated.
void BatchTapPart(const BatchedCall& batch) {
  const OpCall& call = batch.call;
  const TapPart made = TapPartMadeBy(call.op);
  const auto is_shared = [&](TapPart part) {
    return part != made && !batch.batched[part < made ? part : part - 1];
  };
  int64_t axis = is_shared(kTapTable) ? 2 : 0;
  if (is_shared(kTapWeights) && !batch.batched[2]) axis = 1;
  TensorList inputs;
  for (int i = 0; i < 3; ++i) {
    const TapPart part = i == 2 ? kTapWeights : TapPartTaken(made, i);
    if ((axis == 1 && part == kTapWeights) ||
        (axis == 2 && part == kTapTable)) {
      inputs.push_back(*batch.values[i]);
      continue;
    }
    Dims dims = DimsOf(call.input(i).shape());
    dims[axis] = Shape({dims[axis], batch.size}, call.op.name).num_elements();
    inputs.push_back(Reshape(MoveAxis(batch.Leading(i), 0, axis), dims));
  }
  Dims split = DimsOf(InferTapPart(call, 0).shape);
  split.insert(split.begin() + axis, batch.size);
  call.outputs[0] = MoveAxis(
      Reshape(Apply(call.op, Borrow(inputs), call.attributes), split), axis, 0);
}

constexpr Schema<TapAttributes> TapOp(const char* name) {
  return Schema<TapAttributes>({.name = name,
                                .num_inputs = 3,
                                .infer = InferTapPart,
                                .batch = BatchTapPart,
                                .linearity = Linearity::kBilinear});
}

}  // namespace

constinit const std::array<Schema<TapAttributes>, 3> kTapOps = {
    TapOp("SpreadTaps"), TapOp("TapProducts"), TapOp("SumTaps")};

void AddTapOps(OpRegistry& ops) {
  for (const OpDef& op : kTapOps) ops.Add({&op});
}

bool IsTapOp(const OpDef& op) { return op.infer == InferTapPart; }

// The terms are [batch, lanes, taps, points, channels].
Tensor ComposeTapPart(const OpCall& call) {
  const TapPart made = TapPartMadeBy(call.op);
  const auto [size, chain] = AttributesOf<TapAttributes>(call);
  const Tensor& places = call.input(2);
  const auto terms_of = [&](int i) {
    const TapPart part = TapPartTaken(made, i);
    const Tensor& x = call.input(i);
    if (part == kTapTable) return BatchGather(x, places, 2, 1);
    return part == kTapResult ? ExpandDims(x, 2)
                              : ExpandDims(ExpandDims(x, 1), 4);
  };
  const Tensor a = terms_of(0);
  const Tensor b = terms_of(1);
  if (made == kTapWeights) return Sum(chain ? ChainMul(a, b) : a * b, {1, 4});
  const Tensor terms = chain
                           ? ChainMul(a, b)
                           : Where((made == kTapTable ? a : b) == 0, 0, a * b);
  return made == kTapResult ? Sum(terms, {2})
                            : BatchScatterAdd(terms, places, 2, 1, size);
}

Taps JoinTaps(const Taps& outer, const Taps& inner, int64_t inner_size) {
  Dims dims = DimsOf(outer.places.shape());
  dims[1] *= inner.places.shape()[1];
  return {Reshape(ExpandDims(outer.weights, 2) * ExpandDims(inner.weights, 1),
                  dims),
          Reshape(ExpandDims(outer.places * inner_size, 2) +
                      ExpandDims(inner.places, 1),
                  dims)};
}

Tensor SumTaps(const char* op, const Tensor& table, const Taps& taps) {
  const int64_t size = table.shape()[2];
  if (size > std::numeric_limits<int32_t>::max())
    Fail(op, "can read from at most 2³¹ - 1 places, got ", size);
  return Apply(kTapOps[kTapResult], {&table, &taps.weights, &taps.places},
               {size});
}

Tensor SumTapsAlong(const char* op, const Tensor& x, int64_t axis,
                    const Tensor& weights, const Tensor& places) {
  // The taps are added one by one, so a long float32 sum would lose digits.
  constexpr int64_t kMaxFloat32Taps = 1024;
  if (x.dtype() == DType::kFloat32 && weights.shape()[0] > kMaxFloat32Taps) {
    return Cast(
        SumTapsAlong(op, Cast(x, DType::kFloat64), axis, weights, places),
        x.dtype());
  }
  const AxisSplit split(x.shape(), axis);
  const Tensor inside = Clamp(places, 0, split.size - 1);
  const Taps taps = {ExpandDims(Cast(weights, x.dtype()), 0),
                     ExpandDims(UncheckedCast(inside, DType::kInt32), 0)};
  Dims dims = DimsOf(x.shape());
  dims[axis] = places.shape()[1];
  return Reshape(
      SumTaps(op, Reshape(x, {1, split.outer, split.size, split.inner}), taps),
      dims);
}

}  // namespace tapeflow::internal
