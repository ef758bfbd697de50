#include "src/ops/nn/optimizer.h"

#include <cstddef>
#include <string>

#include "absl/types/span.h"
#include "src/core/variable_handle.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {
namespace {

// The inputs after the variables.
const Tensor& GradientIn(const OpCall& call) {
  return call.input(call.op.num_variables);
}
const Tensor& RateIn(const OpCall& call) {
  return call.input(call.op.num_variables + 1);
}
const Tensor& StepIn(const OpCall& call) { return *call.inputs.back(); }

TensorType InferUpdate(const OpCall& call, int /*output*/) {
  const Tensor& gradient = GradientIn(call);
  CheckFloating(call.op.name, gradient);
  for (int i = 0; i < call.op.num_variables; ++i) {
    CheckVariable(call, i);
    bool fits = call.input(i).type() == gradient.type();
    for (int j = 0; j < i; ++j)
      fits &= &call.input(i).handle() != &call.input(j).handle();
    if (!fits) {
      Fail(call.op.name, "needs different ", gradient.type(),
           " variables, got ", call.input(i).type());
    }
  }
  const Tensor& rate = RateIn(call);
  const Tensor& step = StepIn(call);
  if (rate.dtype() != DType::kFloat64 || rate.rank() != 0 ||
      step.dtype() != DType::kInt64 || step.rank() != 0) {
    Fail(call.op.name, "needs a float64[] rate and an int64[] step, got ",
         rate.type(), " and ", step.type());
  }
  return step.type();
}

// Each of these gives the new values of an update's variables.

TensorList AfterSgd(const OpCall& call) {
  const Tensor& gradient = GradientIn(call);
  return {call.input(0) - Cast(RateIn(call), gradient.dtype()) * gradient};
}

TensorList AfterMomentum(const OpCall& call) {
  const Tensor& gradient = GradientIn(call);
  const double momentum = call.attribute<double>(0);
  const Tensor velocity = momentum * call.input(1) + gradient;
  const Tensor direction =
      call.attribute<bool>(1) ? momentum * velocity + gradient : velocity;
  return {call.input(0) - Cast(RateIn(call), gradient.dtype()) * direction,
          velocity};
}

TensorList AfterAdam(const OpCall& call) {
  const Tensor& gradient = GradientIn(call);
  const Tensor& rate = RateIn(call);
  const Tensor step = Cast(StepIn(call), DType::kFloat64);
  const double beta1 = call.attribute<double>(0);
  const double beta2 = call.attribute<double>(1);
  const auto narrow = [&](const Tensor& x) {
    return Cast(x, gradient.dtype());
  };
  const Tensor m = beta1 * call.input(1) + (1 - beta1) * gradient;
  const Tensor v = beta2 * call.input(2) + (1 - beta2) * gradient * gradient;
  const Tensor size = Sqrt(v) * narrow(1 / Sqrt(1 - Pow(beta2, step))) +
                      call.attribute<double>(2);
  return {narrow(1 - rate * call.attribute<double>(3)) * call.input(0) -
              narrow(rate / (1 - Pow(beta1, step))) * m / size,
          m, v};
}

template <TensorList (*kAfter)(const OpCall&)>
void ExpandUpdate(const OpCall& call) {
  InferUpdate(call, 0);
  const TensorList values = kAfter(call);
  for (size_t i = 0; i < values.size(); ++i) Assign(call.input(i), values[i]);
}

template <TensorList (*kAfter)(const OpCall&)>
void ExpandPreparation(const OpCall& call) {
  InferUpdate(call, 0);
  const size_t last = call.attributes.size() - 1;
  if (!call.attribute<bool>(last)) {
    call.outputs[0] = StepIn(call);
    return;
  }
  const auto& path = call.attribute<std::string>(last - 1);
  const TensorList values = kAfter(call);
  TensorList inputs = {StepIn(call) - 1, GradientIn(call)};
  std::string labels = GradientLabel(path) + '\n';
  for (size_t i = 1; i < values.size(); ++i) {
    inputs.push_back(values[i]);
    labels += NewStateLabel(path) + '\n';
  }
  inputs.push_back(Where(IsFinite(call.input(0)), values[0], 0));
  call.outputs[0] =
      Apply(kCountFiniteStep, Borrow(inputs),
            {call.attributes[last - 2], labels + NewValueLabel(path)});
}

// The attributes of a preparation, of which its update has all but the last
// three.
using Names = absl::Span<const char* const>;

template <TensorList (*kAfter)(const OpCall&)>
constexpr OpDef UpdateOp(const char* name, int num_variables, Names names) {
  return {.name = name,
          .num_inputs = num_variables + 3,
          .num_outputs = 0,
          .attribute_names = {names.data(), names.size() - 3},
          .infer = InferUpdate,
          .batch = RefuseBatchedUpdate,
          .expand = ExpandUpdate<kAfter>,
          .num_variables = num_variables};
}

template <TensorList (*kAfter)(const OpCall&)>
constexpr OpDef PreparationOp(const char* name, int num_variables,
                              Names names) {
  return {.name = name,
          .num_inputs = num_variables + 3,
          .attribute_names = names,
          .infer = InferUpdate,
          .batch = RefuseBatchedUpdate,
          .expand = ExpandPreparation<kAfter>,
          .num_variables = num_variables};
}

std::string LabelAt(const char* what, const std::string& path) {
  return path.empty() ? what : what + (" of '" + path + "'");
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
constexpr const char* kSgdAttributes[] = {"caller", "path", "checks"};
constexpr const char* kMomentumAttributes[] = {"momentum", "nesterov", "caller",
                                               "path", "checks"};
constexpr const char* kAdamAttributes[] = {
    "beta1", "beta2", "epsilon", "weight_decay", "caller", "path", "checks"};

}  // namespace

constinit const OpDef kSgdUpdate =
    UpdateOp<AfterSgd>("SgdUpdate", 1, kSgdAttributes);
constinit const OpDef kMomentumUpdate =
    UpdateOp<AfterMomentum>("MomentumUpdate", 2, kMomentumAttributes);
constinit const OpDef kAdamUpdate =
    UpdateOp<AfterAdam>("AdamUpdate", 3, kAdamAttributes);

constinit const OpDef kPrepareSgdUpdate =
    PreparationOp<AfterSgd>("PrepareSgdUpdate", 1, kSgdAttributes);
constinit const OpDef kPrepareMomentumUpdate = PreparationOp<AfterMomentum>(
    "PrepareMomentumUpdate", 2, kMomentumAttributes);
constinit const OpDef kPrepareAdamUpdate =
    PreparationOp<AfterAdam>("PrepareAdamUpdate", 3, kAdamAttributes);

constinit const OpDef kCountFiniteStep = {
    .name = "CountFiniteStep",
    .num_inputs = kVariadic,
    .attribute_names = kCheckAttributes,
    .infer = InferCountFiniteStep,
};

OpDefs OptimizerOps() {
  return {&kSgdUpdate,        &kMomentumUpdate,        &kAdamUpdate,
          &kPrepareSgdUpdate, &kPrepareMomentumUpdate, &kPrepareAdamUpdate,
          &kCountFiniteStep};
}

std::string GradientLabel(const std::string& path) {
  return LabelAt("the gradient", path);
}
std::string NewValueLabel(const std::string& path) {
  return LabelAt("the new value", path);
}
std::string NewStateLabel(const std::string& path) {
  return LabelAt("the new state", path);
}

}  // namespace tapeflow::internal
