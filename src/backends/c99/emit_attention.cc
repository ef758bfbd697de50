// Attention and its gradient, as the ordinary ops that they stand for.

#include <vector>

#include "src/backends/c99/emit.h"
#include "src/core/schema.h"
#include "src/graph/tracer.h"
#include "src/ops/nn/attention.h"

namespace tapeflow::internal::c99 {
namespace {

Views EmitUnfused(const Site& site) {
  std::vector<Graph::Value> inputs;
  for (const View& input : site.inputs)
    inputs.push_back({{input.dtype, Shape(input.shape)}});
  const auto unfused = [&](absl::Span<const Tensor> x) {
    std::vector<Tensor> outputs(site.types.size());
    site.node.op->run({*site.node.op, Borrow(x), site.node.attributes,
                       absl::MakeSpan(outputs)});
    return outputs;
  };
  return EmitBody(site.out, TraceGraph(inputs, unfused), site.inputs);
}

}  // namespace

void AddAttentionEmitters(Emitters& emitters) {
  emitters.insert(
      {{&kAttention, EmitUnfused}, {&kAttentionGradient, EmitUnfused}});
}

}  // namespace tapeflow::internal::c99
