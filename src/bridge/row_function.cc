// One op serves every RowFunction, which is its attribute. Its inputs are those
// of Push or Pull, and the gradient of either is made of the two again.

#include "tapeflow/bridge/row_function.h"

#include <vector>

#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/core/boundary.h"
#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/core/level.h"
#include "src/core/placement.h"
#include "src/graph/graph_equality.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/tape/gradient_registry.h"

namespace tapeflow::internal {
namespace {

using Tensors = std::vector<Tensor>;

struct RowAttributes {
  const RowFunction* function;
  bool pull;
};

TensorType InferRowFunction(const OpCall& call, int /*output*/) {
  const Shape& shape = call.input(0).shape();
  Dims dims(shape.begin(), shape.end());
  const auto [f, pull] = AttributesOf<RowAttributes>(call);
  if (!pull) dims.back() = f->NumOutputs(dims.back());
  return {DType::kFloat64, Shape(dims)};
}

void RunRows(const OpCall& call) {
  const auto attributes = AttributesOf<RowAttributes>(call);
  const RowFunction& f = *attributes.function;
  const auto apply = attributes.pull ? &RowFunction::Pull : &RowFunction::Push;
  const Tensor output = cpu::Allocate(call.op.name, InferRowFunction(call, 0));
  Tensors dense;
  std::vector<absl::Span<const double>> rows;
  for (const Tensor* input : call.inputs) {
    dense.push_back(cpu::Dense(f.name(), *input));
    rows.emplace_back(cpu::Data<double>(dense.back()), input->shape()[-1]);
  }
  const int64_t width = output.shape()[-1];
  for (int64_t at = 0; at < output.size(); at += width) {
    (f.*apply)(rows, absl::MakeSpan(cpu::Data<double>(output) + at, width));
    for (auto& row : rows) row = absl::MakeConstSpan(row.end(), row.size());
  }
  call.outputs[0] = output;
}

constinit const Schema<RowAttributes> kScalarFunction({
    .name = "ScalarFunction",
    .num_inputs = kVariadic,

    .infer = InferRowFunction,
    .batch = BatchLeadingAxes,
    .run = RunRows,
    .linearity = Linearity::kUnknown,
});

Tensor ApplyRows(const RowFunction& f, bool pull, const Tensors& inputs) {
  if (std::ssize(inputs) - 1 > f.max_order()) {
    FailWith(
        ErrorCode::kUnimplemented, f.name(), "has derivatives up to order ",
        f.max_order(), ", and order ", inputs.size() - 1, " was asked for. ",
        f.max_order() == 1 ? "Make the function a template on the scalar type"
                           : "Write the function in tensor ops");
  }
  return Apply(kScalarFunction, Borrow(inputs), {&f, pull});
}

// The derivative calls the function again, which must still be the one that
// gave the result.
void CheckUnchanged(const ForwardOperation& op) {
  const Tensor& x = StripAllLevels(op.input(0));
  const Tensor& y = StripAllLevels(op.output());
  if (!x.defined() || !y.defined()) return;  // They are traced.
  const OutsideTransforms outside;
  const RowFunction& f = *AttributesOf<RowAttributes>(op).function;
  if (!AreSameConstant(ApplyRows(f, false, {x}), y))
    FailChangedCapture(f.name());
}

// Push or Pull, times dy, is the form u · Dᵏf(x)[v₁, ..., vₖ] with dy for u or
// for a further v. That is linear in u and in each v, and symmetric in the v.
Tensors GradientOfRows(const ForwardOperation& op,
                       absl::Span<const Tensor> dy) {
  const auto [f, pull] = AttributesOf<RowAttributes>(op);
  if (op.num_inputs() == 1) CheckUnchanged(op);
  Tensors form;  // {x, u, v₁, ..., vₖ}
  form.reserve(op.num_inputs() + 1);
  for (int i = 0; i < op.num_inputs(); ++i) form.push_back(op.input(i));
  form.insert(pull ? form.end() : form.begin() + 1, dy[0]);
  Tensors dx(op.num_inputs());
  for (int i = 0; i < op.num_inputs(); ++i) {
    if (!op.wants(i)) continue;
    Tensors others = form;
    if (i > 0) others.erase(others.begin() + (pull ? i : i + 1));
    dx[i] = ApplyRows(*f, !pull || i != 1, others);
  }
  return dx;
}

// On first use, so that only a program that has such a function has the op.
void RegisterOnce() {
  Singleton([] {
    AddUserOp(kScalarFunction);
    RegisterGradient(kScalarFunction.name, GradientOfRows);
    return true;
  });
}

}  // namespace

void RowFunction::ThrowWrongCount(int64_t returned, size_t expected) const {
  Fail(name_, "the function returned ", returned, " numbers where ", expected,
       " were expected; VectorOp(f, num_outputs) declares another count");
}

Tensor ApplyToRows(const std::shared_ptr<const RowFunction>& f, const Tensor& x,
                   bool drop_axis) {
  if (!IsFloating(x.dtype()))
    Fail(f->name(), "needs a floating tensor, got ", x.dtype());
  if (x.rank() == 0)
    Fail(f->name(), "needs a tensor with an axis, got ", x.type());
  RegisterOnce();
  const Tensor y =
      Cast(ApplyRows(*f, false, {Cast(x, DType::kFloat64)}), x.dtype());
  return drop_axis ? Squeeze(y, {-1}) : y;
}

Tensor ApplyToElements(const std::shared_ptr<const RowFunction>& f,
                       absl::Span<const Tensor> x) {
  if (x.size() == 1) return ApplyToRows(f, ExpandDims(x[0], -1), true);
  Shape shape;
  for (const Tensor& input : x) {
    CheckSameDType(f->name(), x[0], input);
    shape = BroadcastShapes(f->name(), shape, input.shape());
  }
  Tensors broadcast;
  for (const Tensor& input : x) broadcast.push_back(BroadcastTo(input, shape));
  return ApplyToRows(f, Stack(broadcast, -1), true);
}

}  // namespace tapeflow::internal
