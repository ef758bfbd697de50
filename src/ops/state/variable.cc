#include "tapeflow/ops/variable.h"

#include "src/core/device.h"
#include "src/core/host.h"
#include "src/core/placement.h"
#include "src/core/read.h"
#include "src/core/variable_handle.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/registry.h"
#include "src/ops/state/freezing_level.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

TensorType InferAssign(const OpCall& call, int /*output*/) {
  CheckVariable(call, 0);
  const TensorType& type = call.input(0).type();
  if (call.input(1).type() != type) {
    Fail("Assign", "a ", type, " variable cannot take a ", call.input(1).type(),
         " value; the shape and dtype must match");
  }
  return type;
}

void RunAssign(const OpCall& call) {
  InferAssign(call, 0);
  const auto& variable = As<VariableHandle>(call.input(0));
  const Tensor& given = call.input(1);
  if (given.handle().kind() == HandleKind::kView) {
    bool is_done = false;
    variable.Modify(
        [&](Tensor& held) { is_done = As<HostHandle>(given).AssignTo(held); });
    if (is_done) return;
  }
  Tensor value = Compact(given);
  variable.Modify([&](Tensor& held) { std::swap(held, value); });
}

}  // namespace

constinit const OpDef kAssign = {
    .name = "Assign",
    .num_inputs = 2,
    .num_outputs = 0,
    .infer = InferAssign,
    .batch = RefuseBatchedUpdate,
    .run = RunAssign,
    .num_variables = 1,
    .takes_complex = true,
    .takes_narrow = true,
};

void AddVariableOps(OpRegistry& ops) { ops.Add({&kReadVariable, &kAssign}); }

Tensor NewVariable(const Tensor& initial) {
  if (thread_state.tracer != nullptr) {
    FailWith(
        ErrorCode::kFailedPrecondition, "Variable",
        "a variable made while tracing would be shared by every call. Make it "
        "outside the traced function, and capture it or pass it in");
  }
  const Tensor value = ConcreteValue(initial, "Variable");
  AbstractDevice& device = DeviceFor({&value});
  const WithoutDeviceScope no_scope;
  return device.NewVariable(value);
}

void AssignAll(absl::Span<const Tensor> variables,
               absl::Span<const Tensor> values) {
  std::vector<Tensor> snapshots;
  for (size_t i = 0; i < variables.size(); ++i) {
    InferAssign({kAssign, {&variables[i], &values[i]}, {}, {}}, 0);
    snapshots.push_back(Snapshot(values[i]));
  }
  for (size_t i = 0; i < variables.size(); ++i)
    Assign(variables[i], snapshots[i]);
}

}  // namespace internal

void Assign(const Tensor& variable, const Operand& value) {
  if (value.tensor() == nullptr) {
    const Tensor number = ScalarOf("Assign", value.number(), variable.dtype());
    return Assign(variable, BroadcastTo(number, variable.shape()));
  }
  if (internal::FreezingLevel::Freezes(variable)) return;
  internal::Apply({internal::kAssign, {&variable, value.tensor()}, {}, {}});
}

}  // namespace tapeflow
