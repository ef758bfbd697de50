#include "src/ops/optimizer.h"

#include "src/core/variable_handle.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {
namespace {

TensorType InferAdamUpdate(const OpCall& call, int /*output*/) {
  const Tensor& gradient = call.input(3);
  CheckFloating(call.op.name, gradient);
  for (int i = 0; i < call.op.num_variables; ++i) {
    CheckVariable(call, i);
    if (call.input(i).type() != gradient.type() ||
        &call.input(i).handle() == &call.input((i + 1) % 3).handle()) {
      Fail(call.op.name, "needs three different ", gradient.type(),
           " variables, got ", call.input(i).type());
    }
  }
  if (call.input(4).type() != TensorType{DType::kFloat64, {}} ||
      call.input(5).type() != TensorType{DType::kInt64, {}}) {
    Fail(call.op.name, "needs a float64[] rate and an int64[] step, got ",
         call.input(4).type(), " and ", call.input(5).type());
  }
  return gradient.type();
}

void ExpandAdamUpdate(const OpCall& call) {
  InferAdamUpdate(call, 0);
  const Tensor& gradient = call.input(3);
  const Tensor& rate = call.input(4);
  const Tensor step = Cast(call.input(5), DType::kFloat64);
  const double beta1 = call.attribute<double>(0);
  const double beta2 = call.attribute<double>(1);
  const auto narrow = [&](const Tensor& x) {
    return Cast(x, gradient.dtype());
  };
  const Tensor m = beta1 * call.input(1) + (1 - beta1) * gradient;
  const Tensor v = beta2 * call.input(2) + (1 - beta2) * gradient * gradient;
  const Tensor size = Sqrt(v) * narrow(1 / Sqrt(1 - Pow(beta2, step))) +
                      call.attribute<double>(2);
  Assign(call.input(0),
         narrow(1 - rate * call.attribute<double>(3)) * call.input(0) -
             narrow(rate / (1 - Pow(beta1, step))) * m / size);
  Assign(call.input(1), m);
  Assign(call.input(2), v);
}

TensorType InferCountFiniteStep(const OpCall& call, int /*output*/) {
  const TensorType& count = call.input(0).type();
  if (count.dtype != DType::kInt64 || !count.shape.empty())
    Fail(call.op.name, "needs an int64[] count, got ", count);
  for (const Tensor* input : call.inputs.subspan(1))
    CheckFloating(call.op.name, *input);
  return count;
}

constexpr const char* kCheckAttributes[] = {"caller", "labels"};
constexpr const char* kAdamAttributes[] = {"beta1", "beta2", "epsilon",
                                           "weight_decay"};

}  // namespace

constinit const OpDef kAdamUpdate = {
    .name = "AdamUpdate",
    .num_inputs = 6,
    .num_outputs = 0,
    .attribute_names = kAdamAttributes,
    .infer = InferAdamUpdate,
    .batch = RefuseBatchedUpdate,
    .expand = ExpandAdamUpdate,
    .num_variables = 3,
};

constinit const OpDef kCountFiniteStep = {
    .name = "CountFiniteStep",
    .num_inputs = kVariadic,
    .attribute_names = kCheckAttributes,
    .infer = InferCountFiniteStep,
};

OpDefs OptimizerOps() { return {&kAdamUpdate, &kCountFiniteStep}; }

}  // namespace tapeflow::internal
