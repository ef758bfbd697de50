// Cond(predicate, operands...), whose two bodies map the operands to the
// outputs.

#include "src/core/fail.h"
#include "src/graph/closure.h"
#include "src/ops/batching.h"
#include "src/ops/registry.h"
#include "src/transforms/flat.h"

namespace tapeflow::internal {
namespace {

void BatchCond(const BatchedCall& batch) {
  const Tensor& predicate = *batch.values[0];
  const Tensors values = Copy(batch.values);
  // The predicate goes along unused, in case nothing else is batched.
  const auto mapped = [&](size_t branch) {
    const Subgraph& body = SubgraphOf(batch.call.attributes[branch]);
    return MapOver([&](Leaves all) { return body(all.subspan(1)); }, values,
                   batch.batched);
  };
  SetOutputs(batch.call, batch.batched[0]
                             ? SelectExamples(predicate, mapped(0), mapped(1))
                             : FlatCond(
                                   predicate, [&](Leaves) { return mapped(0); },
                                   [&](Leaves) { return mapped(1); }));
}

constexpr const char* kCondAttributes[] = {"if_true", "if_false"};

constinit const OpDef kCond = {
    .name = "Cond",
    .num_inputs = kVariadic,
    .num_outputs = kVariadic,
    .attribute_names = kCondAttributes,
    .infer = InferFromBody,
    .batch = BatchCond,
    .run =
        [](const OpCall& call) {
          SetOutputs(
              call,
              SubgraphOf(call.attributes[call.input(0).item<bool>() ? 0 : 1])(
                  Copy(call.inputs.subspan(1))));
        },
    .linearity = Linearity::kUnknown,
    .control = Control::kBranch,
};

}  // namespace

OpDefs CondOps() { return {&kCond}; }

Tensors FlatCond(const Tensor& predicate, FlatBody if_true, FlatBody if_false) {
  const Tensor condition = CheckedPredicate("Cond", predicate);
  if (const std::optional<bool> holds = Decision(condition))
    return Snapshots(*holds ? if_true({}) : if_false({}));
  const Closure closure({if_true, if_false}, {});
  const Subgraph& first = *closure.body(0);
  const Subgraph& second = *closure.body(1);
  for (size_t i = closure.num_states(); i < first.num_outputs(); ++i) {
    if (first.output_type(i) != second.output_type(i)) {
      Fail("Cond", "tensor ", i - closure.num_states(), " of the result is ",
           first.output_type(i), " in one branch and ", second.output_type(i),
           " in the other");
    }
  }
  return closure.Call(kCond, {condition}, {},
                      {closure.body(0), closure.body(1)}, first.num_outputs());
}

}  // namespace tapeflow::internal
