#include "tapeflow/ops/softmax.h"

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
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

void AddSoftmaxOps(OpRegistry& ops) {
  ops.Add({&kSoftmax, &kLogSoftmax, &kLogSumExp});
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
