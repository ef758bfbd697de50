#include "src/ops/nn/optimizer.h"

#include <cstddef>
#include <string>

#include "src/core/variable_handle.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/complex/parts.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"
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
  CheckFloatingOrComplex(call.op.name, gradient);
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

TensorList After(const OpCall& call, SgdAttributes /*sgd*/) {
  const Tensor& gradient = GradientIn(call);
  return {call.input(0) - Cast(RateIn(call), gradient.dtype()) * gradient};
}

TensorList After(const OpCall& call, const MomentumAttributes& sgd) {
  const Tensor& gradient = GradientIn(call);
  const Tensor velocity = sgd.momentum * call.input(1) + gradient;
  const Tensor direction =
      sgd.nesterov ? sgd.momentum * velocity + gradient : velocity;
  return {call.input(0) - Cast(RateIn(call), gradient.dtype()) * direction,
          velocity};
}

TensorList After(const OpCall& call, const AdamAttributes& adam) {
  const Tensor& gradient = GradientIn(call);
  const Tensor& rate = RateIn(call);
  const Tensor step = Cast(StepIn(call), DType::kFloat64);
  const auto [beta1, beta2, epsilon, weight_decay] = adam;
  const auto narrow = [&](const Tensor& x) {
    return Cast(x, gradient.dtype());
  };
  const Tensor m = beta1 * call.input(1) + (1 - beta1) * gradient;
  const Tensor v = beta2 * call.input(2) + (1 - beta2) * gradient * gradient;
  const Tensor size =
      Sqrt(v) * narrow(1 / Sqrt(1 - Pow(beta2, step))) + epsilon;
  return {narrow(1 - rate * weight_decay) * call.input(0) -
              narrow(rate / (1 - Pow(beta1, step))) * m / size,
          m, v};
}

// The two parts of a complex parameter are two real parameters.
template <class Update>
TensorList NewValues(const OpCall& call, const Update& update) {
  if (!IsComplex(GradientIn(call).dtype())) return After(call, update);
  const auto [re, im] = PartsOfEach(call.inputs);
  TensorList values = After(call.With(Borrow(re)), update);
  const TensorList imaginary = After(call.With(Borrow(im)), update);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = MakeComplex(values[i], imaginary[i]);
  return values;
}

TensorList NewValues(const OpCall& call, const LazyAdamAttributes& lazy) {
  const Tensor& gradient = GradientIn(call);
  Tensor moves = !Equal(gradient, 0);
  for (int64_t axis = 1; axis < gradient.rank(); ++axis)
    moves = Any(moves, {axis}, {.keep_dims = true});
  TensorList values = NewValues(call, lazy.adam);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = Where(moves, values[i], call.input(i));
  return values;
}

template <class Update>
void ExpandUpdate(const OpCall& call) {
  InferUpdate(call, 0);
  const TensorList values = NewValues(call, AttributesOf<Update>(call));
  for (size_t i = 0; i < values.size(); ++i) Assign(call.input(i), values[i]);
}

template <class Update>
void ExpandPreparation(const OpCall& call) {
  InferUpdate(call, 0);
  const auto preparation = AttributesOf<Preparation<Update>>(call);
  if (!preparation.checks) {
    call.outputs[0] = StepIn(call);
    return;
  }
  const std::string path = preparation.path;
  const TensorList values = NewValues(call, preparation.update);
  TensorList inputs = {StepIn(call) - 1, GradientIn(call)};
  std::string labels = GradientLabel(path) + '\n';
  for (size_t i = 1; i < values.size(); ++i) {
    inputs.push_back(values[i]);
    labels += NewStateLabel(path) + '\n';
  }
  inputs.push_back(Where(IsFinite(call.input(0)), values[0], 0));
  labels += NewValueLabel(path);
  call.outputs[0] = Apply(kCountFiniteStep, Borrow(inputs),
                          {preparation.caller, labels.c_str()});
}

constexpr OpDef StepOp(const char* name, int num_variables, int num_outputs,
                       decltype(OpDef::expand) expand) {
  return {.name = name,
          .num_inputs = num_variables + 3,
          .num_outputs = num_outputs,
          .infer = InferUpdate,
          .batch = RefuseBatchedUpdate,
          .expand = expand,
          .num_variables = num_variables,
          .expand_complex = expand};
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

// A complex number is finite if the larger of its parts is.
void ExpandComplexCount(const OpCall& call) {
  TensorList inputs;
  for (const Tensor* input : call.inputs) {
    inputs.push_back(*input);
    if (!IsComplex(input->dtype())) continue;
    const auto [re, im] = PartsOf(*input);
    inputs.back() = Maximum(Abs(re), Abs(im));
  }
  Apply(call.With(Borrow(inputs)));
}

}  // namespace

constinit const Schema<SgdAttributes> kSgdUpdate(
    StepOp("SgdUpdate", 1, 0, ExpandUpdate<SgdAttributes>));
constinit const Schema<MomentumAttributes> kMomentumUpdate(
    StepOp("MomentumUpdate", 2, 0, ExpandUpdate<MomentumAttributes>));
constinit const Schema<AdamAttributes> kAdamUpdate(
    StepOp("AdamUpdate", 3, 0, ExpandUpdate<AdamAttributes>));
constinit const Schema<LazyAdamAttributes> kLazyAdamUpdate(
    StepOp("LazyAdamUpdate", 3, 0, ExpandUpdate<LazyAdamAttributes>));

constinit const Schema<Preparation<SgdAttributes>> kPrepareSgdUpdate(
    StepOp("PrepareSgdUpdate", 1, 1, ExpandPreparation<SgdAttributes>));
constinit const Schema<Preparation<MomentumAttributes>> kPrepareMomentumUpdate(
    StepOp("PrepareMomentumUpdate", 2, 1,
           ExpandPreparation<MomentumAttributes>));
constinit const Schema<Preparation<AdamAttributes>> kPrepareAdamUpdate(
    StepOp("PrepareAdamUpdate", 3, 1, ExpandPreparation<AdamAttributes>));
constinit const Schema<Preparation<LazyAdamAttributes>> kPrepareLazyAdamUpdate(
    StepOp("PrepareLazyAdamUpdate", 3, 1,
           ExpandPreparation<LazyAdamAttributes>));

constinit const Schema<CountStepAttributes> kCountFiniteStep({
    .name = "CountFiniteStep",
    .num_inputs = kVariadic,
    .infer = InferCountFiniteStep,
    .expand_complex = ExpandComplexCount,
});

void AddOptimizerOps(OpRegistry& ops) {
  ops.Add({&kSgdUpdate, &kMomentumUpdate, &kAdamUpdate, &kLazyAdamUpdate,
           &kPrepareSgdUpdate, &kPrepareMomentumUpdate, &kPrepareAdamUpdate,
           &kPrepareLazyAdamUpdate, &kCountFiniteStep});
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
