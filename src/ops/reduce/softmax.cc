#include "tapeflow/ops/softmax.h"

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/primitives.h"
#include "src/ops/reduce/log_softmax_at.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

TensorType InferRows(const OpCall& call, int /*output*/) {
  CheckFloating(call.op.name, call.input(0));
  NormalizeAxis(call.op.name, -1, call.input(0).shape());
  return call.input(0).type();
}

void CheckOneForEachRow(const OpCall& call, size_t input, DType dtype) {
  const Shape& shape = call.input(0).shape();
  const TensorType rows = {
      dtype, Shape({shape.data(), shape.size() - 1}, call.op.name)};
  const TensorType& given = call.input(input).type();
  if (given.dtype != dtype || !MayEqual(given.shape, rows.shape))
    Fail(call.op.name, "logits of shape ", shape, " need ", rows, ", got ",
         given);
}

TensorType InferAt(const OpCall& call, int /*output*/) {
  const DType dtype = InferRows(call, 0).dtype;
  CheckOneForEachRow(call, 1, DType::kInt64);
  return {dtype, call.input(1).shape()};
}

TensorType InferAtGradient(const OpCall& call, int /*output*/) {
  CheckOneForEachRow(call, 2, InferAt(call, 0).dtype);
  return call.input(0).type();
}

// A fully masked row, in which the softmax is all 0, is constant.
void ExpandAtGradient(const OpCall& call) {
  const Tensor& g = call.input(2);
  const Tensor p = Softmax(call.input(0));
  const Tensor one_hot =
      BatchScatterAdd(g, call.input(1), g.rank(), g.rank(), p.shape()[-1]);
  call.outputs[0] = Where(Sum(p, {-1}, {.keep_dims = true}) == 0, 0,
                          one_hot - ChainMul(p, ExpandDims(g, -1)));
}

Tensor AlongAxis(const OpDef& op, const Tensor& x, int64_t axis) {
  if (NormalizeAxis(op.name, axis, x.shape()) == x.rank() - 1)
    return Apply(op, {&x});
  const Tensor rows = MoveAxis(x, axis, -1);
  return MoveAxis(Apply(op, {&rows}), -1, axis);
}

}  // namespace

constinit const OpDef kSoftmax = {
    .name = "Softmax", .infer = InferRows, .batch = BatchLeadingAxes};
constinit const OpDef kLogSoftmax = {
    .name = "LogSoftmax", .infer = InferRows, .batch = BatchLeadingAxes};
constinit const OpDef kLogSumExp = {
    .name = "LogSumExp", .infer = InferRowReduction, .batch = BatchLeadingAxes};

constinit const OpDef kLogSoftmaxAt = {.name = "LogSoftmaxAt",
                                       .num_inputs = 2,
                                       .infer = InferAt,
                                       .batch = BatchLeadingAxes};
constinit const OpDef kLogSoftmaxAtGradient = {.name = "LogSoftmaxAtGradient",
                                               .num_inputs = 3,
                                               .infer = InferAtGradient,
                                               .expand = ExpandAtGradient};

Tensor ComposeLogSoftmaxAt(const Tensor& x, const Tensor& places) {
  return BatchGather(LogSoftmax(x), places, places.rank(), places.rank());
}

void AddSoftmaxOps(OpRegistry& ops) {
  ops.Add({&kSoftmax, &kLogSoftmax, &kLogSumExp, &kLogSoftmaxAt,
           &kLogSoftmaxAtGradient});
  ops.AddFunction("Softmax", Softmax, {{"axis", -1}});
  ops.AddFunction("LogSoftmax", LogSoftmax, {{"axis", -1}});
  ops.AddFunction("LogSumExp", LogSumExp, {{"axes", kAllAxes}});
}

}  // namespace internal

Tensor Softmax(const Tensor& logits, int64_t axis) {
  return internal::AlongAxis(internal::kSoftmax, logits, axis);
}

Tensor LogSoftmax(const Tensor& logits, int64_t axis) {
  return internal::AlongAxis(internal::kLogSoftmax, logits, axis);
}

Tensor LogSumExp(const Tensor& x, absl::Span<const int64_t> axes,
                 ReduceOptions options) {
  return internal::Composite(x, [&](const Tensor& x) {
    internal::CheckFloating("LogSumExp", x);
    const Dims sorted = internal::NormalizeAxes("LogSumExp", axes, x.shape());
    const Tensor rows = internal::MergeAxes(x, sorted);
    Tensor result = internal::Apply(internal::kLogSumExp, {&rows});
    return options.keep_dims
               ? Reshape(result, internal::KeptDims(x.shape(), sorted))
               : std::move(result);
  });
}

}  // namespace tapeflow
