#include "src/ops/nn/optimizer.h"

#include <cstddef>
#include <string>

#include "src/core/variable_handle.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/complex/parts.h"
#include "src/ops/math/narrow.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {
namespace {

// The inputs after the variables.
const Tensor& GradientIn(const OpCall& call) {
  return call.input(call.inputs.size() - 3);
}
const Tensor& RateIn(const OpCall& call) {
  return call.input(call.inputs.size() - 2);
}
const Tensor& StepIn(const OpCall& call) { return *call.inputs.back(); }

// Only the ops for mixed precision take narrow inputs as they are.
bool HasMaster(const OpCall& call) { return call.op.takes_narrow; }

TensorType InferUpdate(const OpCall& call, int /*output*/) {
  const Tensor& gradient = GradientIn(call);
  CheckFloatingOrComplex(call.op.name, gradient);
  const DType stored =
      HasMaster(call) ? call.input(0).dtype() : gradient.dtype();
  const DType computed = HasMaster(call) ? DType::kFloat32 : stored;
  if (HasMaster(call) &&
      (!IsNarrow(stored) ||
       (gradient.dtype() != stored && gradient.dtype() != computed))) {
    Fail(call.op.name,
         "needs a float16 or bfloat16 parameter, with a gradient of that dtype "
         "or float32, got ",
         call.input(0).type(), " and ", gradient.type());
  }
  for (int i = 0; i < call.op.num_variables; ++i) {
    CheckVariable(call, i);
    const DType dtype = i == 0 ? stored : computed;
    bool fits = call.input(i).dtype() == dtype &&
                call.input(i).shape() == gradient.shape();
    for (int j = 0; j < i; ++j)
      fits &= &call.input(i).handle() != &call.input(j).handle();
    if (!fits) {
      Fail(call.op.name, "needs different ",
           TensorType{dtype, gradient.shape()}, " variables, got ",
           call.input(i).type());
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
TensorList AllNewValues(const OpCall& call, const Update& update) {
  if (!HasMaster(call)) return NewValues(call, update);
  const Tensor master = CurrentMaster(call.input(0), call.input(1));
  const Tensor gradient = Widen(GradientIn(call));
  InputList inputs(call.inputs.begin() + 1, call.inputs.end());
  inputs[0] = &master;
  inputs[inputs.size() - 3] = &gradient;
  TensorList values = NewValues(call.With(inputs), update);
  values.insert(values.begin(), Cast(values[0], call.input(0).dtype()));
  return values;
}

template <class Update>
void ExpandUpdate(const OpCall& call) {
  InferUpdate(call, 0);
  const TensorList values = AllNewValues(call, AttributesOf<Update>(call));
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
  const TensorList values = AllNewValues(call, preparation.update);
  TensorList inputs = {StepIn(call) - 1, GradientIn(call)};
  std::string labels = GradientLabel(path) + '\n';
  for (size_t i = HasMaster(call) ? 2 : 1; i < values.size(); ++i) {
    inputs.push_back(values[i]);
    labels += NewStateLabel(path) + '\n';
  }
  inputs.push_back(Where(IsFinite(call.input(0)), values[0], 0));
  labels += NewValueLabel(path);
  call.outputs[0] = Apply(kCountFiniteStep, Borrow(inputs),
                          {preparation.caller, labels.c_str()});
}

constexpr OpDef StepOp(const char* name, int num_variables, int num_outputs,
                       decltype(OpDef::expand) expand, bool is_mixed) {
  return {.name = name,
          .num_inputs = num_variables + 3,
          .num_outputs = num_outputs,
          .infer = InferUpdate,
          .batch = RefuseBatchedUpdate,
          .expand = expand,
          .num_variables = num_variables,
          .expand_complex = expand,
          .takes_narrow = is_mixed};
}

// The names are in the order of the members.
template <class Update>
constexpr UpdateOps<Update> MakeUpdateOps(int num_states,
                                          const char* const (&names)[4]) {
  using Prepare = Schema<Preparation<Update>>;
  const auto update = ExpandUpdate<Update>;
  const auto prepare = ExpandPreparation<Update>;
  return {Schema<Update>(StepOp(names[0], 1 + num_states, 0, update, false)),
          Prepare(StepOp(names[1], 1 + num_states, 1, prepare, false)),
          Schema<Update>(StepOp(names[2], 2 + num_states, 0, update, true)),
          Prepare(StepOp(names[3], 2 + num_states, 1, prepare, true))};
}

template <class Update>
void AddUpdateOps(OpRegistry& ops, const UpdateOps<Update>& method) {
  ops.Add({&method.update, &method.prepare, &method.update_mixed,
           &method.prepare_mixed});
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

constinit const UpdateOps<SgdAttributes> kSgdOps = MakeUpdateOps<SgdAttributes>(
    0, {"SgdUpdate", "PrepareSgdUpdate", "MixedSgdUpdate",
        "PrepareMixedSgdUpdate"});
constinit const UpdateOps<MomentumAttributes> kMomentumOps =
    MakeUpdateOps<MomentumAttributes>(
        1, {"MomentumUpdate", "PrepareMomentumUpdate", "MixedMomentumUpdate",
            "PrepareMixedMomentumUpdate"});
constinit const UpdateOps<AdamAttributes> kAdamOps =
    MakeUpdateOps<AdamAttributes>(
        2, {"AdamUpdate", "PrepareAdamUpdate", "MixedAdamUpdate",
            "PrepareMixedAdamUpdate"});
constinit const UpdateOps<LazyAdamAttributes> kLazyAdamOps =
    MakeUpdateOps<LazyAdamAttributes>(
        2, {"LazyAdamUpdate", "PrepareLazyAdamUpdate", "MixedLazyAdamUpdate",
            "PrepareMixedLazyAdamUpdate"});

constinit const Schema<CountStepAttributes> kCountFiniteStep({
    .name = "CountFiniteStep",
    .num_inputs = kVariadic,
    .infer = InferCountFiniteStep,
    .expand_complex = ExpandComplexCount,
});

void AddOptimizerOps(OpRegistry& ops) {
  AddUpdateOps(ops, kSgdOps);
  AddUpdateOps(ops, kMomentumOps);
  AddUpdateOps(ops, kAdamOps);
  AddUpdateOps(ops, kLazyAdamOps);
  ops.Add({&kCountFiniteStep});
}

bool PreparesUpdate(const OpDef& op) {
  return op.infer == InferUpdate && op.num_outputs == 1;
}

Tensor CurrentMaster(const Tensor& parameter, const Tensor& master) {
  const Tensor wide = Widen(parameter);
  return Where(Equal(Widen(Cast(master, parameter.dtype())), wide), master,
               wide);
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
