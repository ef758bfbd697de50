#include "src/transforms/custom_gradient.h"

#include <memory>

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/registry.h"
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
    .takes_complex = true,
    .takes_narrow = true,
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

}  // namespace tapeflow::internal
