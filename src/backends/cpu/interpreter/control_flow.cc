#include "src/backends/cpu/interpreter/control_flow.h"

#include <algorithm>
#include <vector>

#include "src/backends/cpu/interpreter/program.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/compiler/compiler.h"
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

void RunWhile(const OpCall& call) {
  const auto parts = AttributesOf<WhileAttributes>(call);
  BodyInputs inputs(call.inputs.begin(), call.inputs.end());
  BodyTensors carry(call.outputs.size());
  for (size_t i = 0; i < carry.size(); ++i) {
    carry[i] = call.input(parts.num_captures() + i);
    inputs[parts.num_captures() + i] = &carry[i];
  }
  BodyTensors verdict(parts.condition->num_outputs());
  // A body that is the only holder of its carry can update that in place.
  const auto* body =
      dynamic_cast<const Program*>(&AsCompiled(*parts.body).program());
  for (int64_t step = 0;; ++step) {
    ThrowIfCancelled("While");
    AsCompiled(*parts.condition).Run(inputs, absl::MakeSpan(verdict));
    if (!*cpu::Data<bool>(verdict.back())) break;
    if (step == parts.max_iterations) ThrowUnfinishedLoop();
    body != nullptr
        ? body->RunAndSpend(inputs, absl::MakeSpan(carry), call.outputs)
        : AsCompiled(*parts.body).Run(inputs, call.outputs);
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
    add(kScan, RunCompiledScan);
    add(kWhile, RunWhile);
    return all;
  });
  const auto found = std::ranges::find(compiled_ops, op, &CompiledOp::original);
  return found == compiled_ops.end() ? op : &*found;
}

Tensor RowsOf(const Tensor& x, int64_t first, int64_t count, bool drop_axis) {
  const Dims strides = cpu::StridesOf(x);
  Dims dims(x.shape().begin(), x.shape().end());
  dims[0] = count;
  const size_t skipped = drop_axis ? 1 : 0;
  return cpu::View(
      x, {x.dtype(), Shape(absl::MakeConstSpan(dims).subspan(skipped))},
      first * strides[0], strides.data() + skipped);
}

void StoreRows(const Tensor& rows, const Tensor& whole, int64_t first) {
  cpu::CopyElements(rows, cpu::Host(whole).data() +
                              first * (whole.size() / whole.shape()[0]) *
                                  SizeOf(whole.dtype()));
}

}  // namespace tapeflow::internal
