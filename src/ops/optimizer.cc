#include "src/ops/optimizer.h"

#include "src/core/variable_handle.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/registry.h"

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

constexpr const char* kAttributes[] = {"beta1", "beta2", "epsilon",
                                       "weight_decay"};

}  // namespace

constinit const OpDef kAdamUpdate = {
    .name = "AdamUpdate",
    .num_inputs = 6,
    .num_outputs = 0,
    .attribute_names = kAttributes,
    .infer = InferAdamUpdate,
    .batch = RefuseBatchedUpdate,
    .num_variables = 3,
};

OpDefs OptimizerOps() { return {&kAdamUpdate}; }

}  // namespace tapeflow::internal
