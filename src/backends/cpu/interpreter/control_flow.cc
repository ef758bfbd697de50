#include "src/backends/cpu/interpreter/control_flow.h"

#include <algorithm>
#include <vector>

#include "src/backends/cpu/interpreter/row_blocks.h"
#include "src/backends/cpu/interpreter/rows.h"
#include "src/backends/cpu/interpreter/scan_runner.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/compiler/compiled_body.h"
#include "src/compiler/schedule/region_ops.h"
#include "src/core/cancellation.h"
#include "src/core/fork.h"
#include "src/ops/control/branch_ops.h"
#include "src/ops/control/loop_ops.h"

namespace tapeflow::internal {
namespace {

void RunCheckpoint(const OpCall& call) {
  AsCompiled(BodyOf(call.attributes)).Run(call.inputs, call.outputs);
}

void RunCond(const OpCall& call) {
  AsCompiled(BranchOf(call.attributes, *cpu::Data<bool>(call.input(0))))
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
  RunCompiledScan(static_cast<const Program&>(
                      AsCompiled(BodyOf(call.attributes)).program()),
                  call);
}

void RunWhile(const OpCall& call) {
  const auto parts = AttributesOf<WhileAttributes>(call);
  BodyTensors carry = AfterCaptures(call, parts.num_captures());
  BodyTensors verdict(parts.condition->num_outputs());
  const BodyInputs inputs = WithCaptures(call, parts.num_captures(), carry);
  for (int64_t step = 0;; ++step) {
    ThrowIfCancelled("While");
    AsCompiled(*parts.condition).Run(inputs, absl::MakeSpan(verdict));
    if (!*cpu::Data<bool>(verdict.back())) break;
    if (step == parts.max_iterations) ThrowUnfinishedLoop();
    AsCompiled(*parts.body).Run(inputs, call.outputs);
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

const OpDef* WithCompiledBodies(const OpDef* op) {
  const auto& compiled_ops = Singleton([] {
    std::vector<CompiledOp> all = {{&kRowBlocks, RunRowBlocks}};
    const auto add = [&](const OpDef& pure, void (*run)(const OpCall&)) {
      all.emplace_back(&pure, run);
      all.emplace_back(pure.with_effects, run);
    };
    add(kCheckpoint, RunCheckpoint);
    add(kCond, RunCond);
    add(kScan, RunScan);
    add(kWhile, RunWhile);
    return all;
  });
  const auto found = std::ranges::find(compiled_ops, op, &CompiledOp::original);
  return found == compiled_ops.end() ? op : &*found;
}

}  // namespace tapeflow::internal
