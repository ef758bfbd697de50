// The control-flow ops again, with bodies that are programs. Under a transform
// each expands to the op that it came from.

#include <algorithm>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "src/backends/cpu/interpreter/compiled_body.h"
#include "src/backends/cpu/interpreter/scan_runner.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/compiler/known_ops.h"
#include "src/compiler/passes.h"
#include "src/core/cancellation.h"
#include "src/core/fork.h"
#include "src/ops/control/branch_ops.h"
#include "src/ops/control/loop_ops.h"
#include "src/ops/registry.h"

namespace tapeflow::internal {
namespace {

void RunCheckpoint(const OpCall& call) {
  CompiledBodyOf(call.attributes[0]).Run(call.inputs, call.outputs);
}

void RunCond(const OpCall& call) {
  CompiledBodyOf(call.attributes[*cpu::Data<bool>(call.input(0)) ? 0 : 1])
      .Run(call.inputs.subspan(1), call.outputs);
}

// The inputs of a body: the op's captures, and then `rest`.
BodyInputs WithCaptures(const OpCall& call, size_t num_captures,
                        const BodyTensors& rest) {
  BodyInputs inputs(call.inputs.begin(), call.inputs.begin() + num_captures);
  for (const Tensor& tensor : rest) inputs.push_back(&tensor);
  return inputs;
}

BodyTensors AfterCaptures(const OpCall& call, size_t num_captures) {
  BodyTensors rest;
  for (const Tensor* input : call.inputs.subspan(num_captures))
    rest.push_back(*input);
  return rest;
}

void RunScan(const OpCall& call) {
  RunCompiledScan(
      static_cast<const Program&>(CompiledBodyOf(call.attributes[0]).program()),
      call);
}

void RunWhile(const OpCall& call) {
  const WhileParts parts(call.attributes);
  BodyTensors carry = AfterCaptures(call, parts.num_captures);
  BodyTensors verdict(parts.condition.num_outputs());
  const BodyInputs inputs = WithCaptures(call, parts.num_captures, carry);
  for (int64_t step = 0;; ++step) {
    ThrowIfCancelled("While");
    CompiledBodyOf(call.attributes[0]).Run(inputs, absl::MakeSpan(verdict));
    if (!*cpu::Data<bool>(verdict.back())) break;
    if (step == parts.options.max_iterations) ThrowUnfinishedLoop();
    CompiledBodyOf(call.attributes[1]).Run(inputs, call.outputs);
    std::ranges::move(call.outputs, carry.begin());
  }
  std::ranges::move(carry, call.outputs.begin());
}

struct CompiledOp : OpDef {
  CompiledOp(const OpDef* of, void (*kernel)(const OpCall&))
      : OpDef(*of), original(of) {
    run = kernel;
    expand = [](const OpCall& call) {
      Apply({*static_cast<const CompiledOp&>(call.op).original, call.inputs,
             call.attributes, call.outputs});
    };
  }

  const OpDef* original;
};

}  // namespace

void CompileBodies(Graph& graph, const OptimizeOptions& options) {
  const auto& compiled_ops = Singleton([] {
    std::vector<CompiledOp> all;
    const auto add = [&](const OpDef& op, void (*run)(const OpCall&)) {
      all.emplace_back(&op, run);
      all.emplace_back(op.with_effects, run);
    };
    add(kCheckpoint, RunCheckpoint);
    add(kCond, RunCond);
    add(kScan, RunScan);
    add(kWhile, RunWhile);
    return all;
  });
  // The checkpoints of a loop share one body.
  std::map<std::shared_ptr<const Function>, std::shared_ptr<const Function>>
      compiled;
  for (Node& node : graph.nodes) {
    const auto op =
        std::ranges::find(compiled_ops, node.op, &CompiledOp::original);
    if (op == compiled_ops.end()) continue;
    node.op = &*op;
    for (Attribute& attribute : node.attributes) {
      auto* body = std::get_if<std::shared_ptr<const Function>>(&attribute);
      if (body == nullptr) continue;
      const Graph& source = SubgraphOf(attribute).graph();
      if (IsScan(*op)) {
        *body =
            std::make_shared<const CompiledBody>(CompileStep(source, options));
        continue;
      }
      auto& program = compiled[*body];
      if (program == nullptr)
        program =
            std::make_shared<const CompiledBody>(Compile(source, options));
      *body = program;
    }
  }
}

}  // namespace tapeflow::internal
