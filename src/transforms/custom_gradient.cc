#include "src/transforms/custom_gradient.h"

#include <algorithm>
#include <utility>

#include "src/core/variable_handle.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "src/transforms/effect_journal.h"
#include "tapeflow/transforms/vmap.h"

namespace tapeflow::internal {
namespace {

constexpr const char* kName = "CustomGradient";

// StopGradient, except that a pullback may apply it to dy: the gradient that it
// stops goes round by the CustomGradient op.
constinit const OpDef kDetach = {
    .name = "Detach",
    .infer = LikeFirstInput,
    .batch = BatchElementwise,
    .run = [](const OpCall& call) { call.outputs[0] = call.input(0); },
    .linearity = Linearity::kUnknown,
};

// The rule of a batch is the Vmap of the rule.
void BatchCustomGradient(const BatchedCall& batch) {
  const CustomRule& rule = CustomRuleIn(batch.call.attributes);
  const auto each = [pull = rule.pull](Leaves x, Leaves effects, Leaves y,
                                       Leaves dy) {
    return pull({x, effects, y, dy});
  };
  const auto pull = [mapped = Vmap(each)](const CustomRule::Values& all) {
    return mapped(all.x, all.effects, all.y, all.dy);
  };
  batch.ApplyToLeading(
      {std::make_shared<const CustomRule>(rule.num_arguments, pull)});
}

const Tensor& ResultInput(const OpCall& call, size_t i) {
  return call.input(CustomRuleIn(call.attributes).num_arguments + i);
}

constexpr const char* kCustomGradientAttributes[] = {"rule"};

constinit const OpDef kCustomGradient = {
    .name = kName,
    .num_inputs = kVariadic,
    .num_outputs = kVariadic,
    .attribute_names = kCustomGradientAttributes,
    .infer = [](const OpCall& call,
                int i) { return ResultInput(call, i).type(); },
    .batch = BatchCustomGradient,
    .run =
        [](const OpCall& call) {
          for (size_t i = 0; i < call.outputs.size(); ++i)
            call.outputs[i] = ResultInput(call, i);
        },
    .linearity = Linearity::kUnknown,
    .control = Control::kRuleOnly,
};

std::vector<Tensor> Pull(const std::function<FlatPullback(Leaves)>& linearize,
                         const CustomRule::Values& values) {
  EffectReplayer replayer(kName, values.effects);
  const FlatPullback pullback = linearize(values.x);
  replayer.Finish();
  std::vector<Tensor> dx = pullback(values.dy, values.y);
  // An undefined gradient is a zero, unless it matches an undefined argument.
  if (dx.size() > values.x.size())
    std::erase_if(dx, [](const Tensor& leaf) { return !leaf.defined(); });
  if (dx.size() != values.x.size()) {
    Fail(kName, "the pullback returned ", dx.size(), " gradients for ",
         values.x.size(),
         " tensors; it needs one for each, with an undefined Tensor for zero");
  }
  for (Tensor& gradient : dx) {
    if (gradient.defined()) gradient = Snapshot(gradient);
  }
  return dx;
}

}  // namespace

OpDefs CustomRuleOps() { return {&kDetach, &kCustomGradient}; }

std::vector<Tensor> ApplyCustomGradient(
    Leaves x, absl::FunctionRef<std::vector<Tensor>(Leaves)> body,
    std::function<FlatPullback(Leaves x)> linearize) {
  std::vector<Tensor> inputs;
  std::vector<Tensor> detached;
  for (const Tensor& argument : x) {
    inputs.push_back(Snapshot(argument));
    detached.push_back(Apply(kDetach, {&inputs.back()}));
  }
  std::vector<Tensor> y;
  {
    EffectRecorder recorder;
    y = body(detached);
    inputs.insert(inputs.end(), y.begin(), y.end());
    inputs.insert(inputs.end(), recorder.outputs().begin(),
                  recorder.outputs().end());
  }
  if (y.empty()) return y;
  const auto pull =
      [linearize = std::move(linearize)](const CustomRule::Values& values) {
        return Pull(linearize, values);
      };
  Apply({kCustomGradient,
         Borrow(inputs),
         {std::make_shared<const CustomRule>(x.size(), pull)},
         absl::MakeSpan(y)});
  return y;
}

}  // namespace tapeflow::internal
