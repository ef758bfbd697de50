#include "src/transforms/custom_gradient.h"

#include <memory>
#include <utility>

#include "src/core/read.h"
#include "src/core/variable_handle.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/control/effect_journal.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "src/transforms/recalled_function.h"
#include "tapeflow/transforms/vmap.h"

namespace tapeflow::internal {
namespace {

constexpr const char* kCustomGradientName = "CustomGradient";

// The rule of a batch is the Vmap of the rule.
void BatchCustomGradient(const BatchedCall& batch) {
  const CustomRule& rule = CustomRuleIn(batch.call.attributes);
  const auto each = [pull = rule.pull](Leaves x, Leaves effects, Leaves y,
                                       Leaves dy) {
    return pull({x, effects, y, dy});
  };
  const auto pull = [f = Vmap(each)](const CustomRule::Values& all) {
    return f(all.x, all.effects, all.y, all.dy);
  };
  const auto mapped =
      std::make_shared<const CustomRule>(rule.num_arguments, pull);
  batch.ApplyToLeading(ToList(CustomGradientAttributes{mapped.get()}));
}

const Tensor& ResultInput(const OpCall& call, size_t i) {
  return call.input(CustomRuleIn(call.attributes).num_arguments + i);
}

TensorType InferCustomGradient(const OpCall& call, int output) {
  if (CustomRuleIn(call.attributes).num_arguments + call.outputs.size() >
      call.inputs.size())
    Fail(kCustomGradientName,
         "needs an input for each argument and each result");
  return ResultInput(call, output).type();
}

}  // namespace

constinit const OpDef kDetach = {
    .name = "Detach",
    .infer = LikeFirstInput,
    .batch = BatchElementwise,
    .run = [](const OpCall& call) { call.outputs[0] = call.input(0); },
    .linearity = Linearity::kUnknown,
    .only_for_gradients = true,
};

constinit const Schema<CustomGradientAttributes> kCustomGradient({
    .name = kCustomGradientName,
    .num_inputs = kVariadic,
    .num_outputs = kVariadic,
    .infer = InferCustomGradient,
    .batch = BatchCustomGradient,
    .run =
        [](const OpCall& call) {
          for (size_t i = 0; i < call.outputs.size(); ++i)
            call.outputs[i] = ResultInput(call, i);
        },
    .linearity = Linearity::kUnknown,
    .only_for_gradients = true,
    .control = Control::kRuleOnly,
});

void AddCustomRuleOps(OpRegistry& ops) {
  ops.Add({&kDetach, &kCustomGradient});
}

std::vector<Tensor> ApplyCustomGradient(
    Leaves x, absl::FunctionRef<Linearization(Leaves)> body,
    std::function<Linearization(Leaves x)> linearize) {
  std::vector<Tensor> inputs;
  std::vector<Tensor> detached;
  for (const Tensor& argument : x) {
    inputs.push_back(Snapshot(argument));
    // A pullback that kept a tape's handle could not run in that tape's sweep.
    const Tensor value = Apply(kDetach, {&inputs.back()});
    detached.push_back(HasValues(value) ? StripTransparent(value) : value);
  }
  Linearization first;
  {
    EffectRecorder recorder;
    first = body(detached);
    inputs.insert(inputs.end(), first.y.begin(), first.y.end());
    inputs.insert(inputs.end(), recorder.outputs().begin(),
                  recorder.outputs().end());
  }
  std::vector<Tensor> y = first.y;
  if (y.empty()) return y;
  const Leaves all = inputs;
  const auto function = std::make_shared<const RecalledFunction>(
      std::move(linearize), std::move(first),
      CustomRule::Values{.x = all.first(x.size()),
                         .effects = all.subspan(x.size() + y.size()),
                         .y = y,
                         .dy = y});
  const auto pull = [function](const CustomRule::Values& values) {
    return function->Pull(values);
  };
  const auto rule = std::make_shared<const CustomRule>(x.size(), pull);
  Apply({kCustomGradient, Borrow(inputs),
         ToList(CustomGradientAttributes{rule.get()}), absl::MakeSpan(y)});
  return y;
}

}  // namespace tapeflow::internal
