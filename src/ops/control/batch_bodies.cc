// A body runs on the whole batch, even if only some examples are meant to run
// it. It could fail or never end on the inputs of the others, so they repeat
// the work of one that does run it, and their results are dropped.

#include "src/ops/control/batch_bodies.h"

#include <algorithm>
#include <cstddef>

#include "absl/container/inlined_vector.h"
#include "src/core/fail.h"
#include "src/ops/control/branch_ops.h"
#include "src/ops/control/loop_ops.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/transforms/checkpoint.h"

namespace tapeflow::internal {
namespace {

// For each of a list of values, whether it may differ between examples.
using Varying = absl::InlinedVector<bool, 8>;
using VaryingSpan = absl::Span<const bool>;

Varying VaryingOutputs(const OpDef& op, Attributes attributes, Varying& inputs,
                       size_t num_outputs);

Varying VaryingResults(const Subgraph& body, VaryingSpan inputs) {
  const Graph& graph = body.graph();
  Varying values(graph.values.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    values[graph.inputs[i]] = inputs[i];
  const auto pick = [&](absl::Span<const ValueId> ids) {
    Varying picked;
    for (const ValueId id : ids) picked.push_back(values[id]);
    return picked;
  };
  for (const Graph::Node& node : graph.nodes) {
    Varying operands = pick(node.inputs);
    const Varying outputs = VaryingOutputs(*node.op, node.attributes, operands,
                                           node.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i)
      values[node.outputs[i]] = outputs[i];
  }
  return pick(graph.outputs);
}

// A carry varies if it does at any step. Marks those among `inputs`, where they
// start at `first`, and gives the body's results with the same marks.
Varying VaryingSteps(const Subgraph& body, Varying& inputs, size_t first,
                     size_t num_carried) {
  while (true) {
    Varying results = VaryingResults(body, inputs);
    bool grew = false;
    for (size_t i = 0; i < num_carried; ++i) {
      grew |= results[i] && !inputs[first + i];
      results[i] = inputs[first + i] = results[i] || inputs[first + i];
    }
    if (!grew) return results;
  }
}

// Also marks the carries of a loop that come to vary, among `inputs`.
Varying VaryingOutputs(const OpDef& op, Attributes attributes, Varying& inputs,
                       size_t num_outputs) {
  const bool any =
      Draws(op, attributes) || std::ranges::count(inputs, true) > 0;
  if (any && IsScan(op)) {
    const auto parts = FromList<ScanAttributes>(attributes);
    return VaryingSteps(*parts.body, inputs, parts.num_captures,
                        parts.num_carried);
  }
  if (any && IsWhile(op)) {
    const auto parts = FromList<WhileAttributes>(attributes);
    Varying carry =
        VaryingSteps(*parts.body, inputs, parts.num_captures(), num_outputs);
    if (!VaryingResults(*parts.condition, inputs).back()) return carry;
    std::fill(inputs.begin() + parts.num_captures(), inputs.end(), true);
  } else if (any && op.control == Control::kCall) {
    return VaryingResults(BodyOf(attributes), inputs);
  } else if (any && op.control == Control::kBranch && !inputs[0]) {
    const VaryingSpan operands = VaryingSpan(inputs).subspan(1);
    Varying either = VaryingResults(BranchOf(attributes, true), operands);
    const Varying other = VaryingResults(BranchOf(attributes, false), operands);
    for (size_t i = 0; i < num_outputs; ++i) either[i] |= other[i];
    return either;
  }
  return Varying(num_outputs, any);
}

class BodyBatcher {
 public:
  explicit BodyBatcher(const BatchedCall& batch)
      : call_(batch.call),
        size_(batch.size),
        batched_(batch.batched.begin(), batch.batched.end()),
        vary_(VaryingOutputs(call_.op, call_.attributes, batched_,
                             call_.outputs.size())) {
    for (size_t i = 0; i < batched_.size(); ++i)
      inputs_.push_back(batched_[i] ? batch.Leading(i) : *batch.values[i]);
  }

  Tensors Run() {
    if (call_.op.control == Control::kBranch) return OfCond();
    if (IsScan(call_.op)) return OfScan();
    if (IsWhile(call_.op)) return OfWhile();
    const auto body = [&](Leaves x) {
      return Mapped(BodyOf(call_.attributes), x);
    };
    return FlatCheckpoint(body, inputs_);
  }

 private:
  Tensors OfCond() const {
    const auto branch = [&](bool holds, Leaves x) {
      return Mapped(BranchOf(call_.attributes, holds), x.subspan(1));
    };
    if (!batched_[0]) {
      return FlatCond(
          inputs_[0], [&](Leaves) { return branch(true, inputs_); },
          [&](Leaves) { return branch(false, inputs_); });
    }
    RefuseAssignments();
    if (size_ == 0) return ZeroOutputs();
    const auto if_taken = [&](bool holds, const Tensor& takes) {
      if (BranchOf(call_.attributes, holds).graph().nodes.empty())
        return branch(holds, inputs_);
      return FlatCond(
          Any(takes),
          [&](Leaves) { return branch(holds, WithStandIn(takes, inputs_)); },
          [&](Leaves) { return ZeroOutputs(); });
    };
    const Tensors if_true = if_taken(true, inputs_[0]);
    return SelectExamples(inputs_[0], if_true, if_taken(false, !inputs_[0]));
  }

  Tensors OfScan() {
    const auto parts = AttributesOf<ScanAttributes>(call_);
    for (size_t i = parts.num_captures + parts.num_carried; i < inputs_.size();
         ++i) {
      if (batched_[i]) inputs_[i] = MoveAxis(inputs_[i], 0, 1);
    }
    const auto step = [&](Leaves rest) {
      return Mapped(*parts.body, Join({parts.Captures(inputs_), rest}));
    };
    Tensors outputs = FlatScan(step, parts.Carry(inputs_), parts.Xs(inputs_),
                               {parts.reverse});
    for (size_t i = parts.num_carried; i < outputs.size(); ++i) {
      if (vary_[i]) outputs[i] = MoveAxis(outputs[i], 1, 0);
    }
    return outputs;
  }

  // Runs until every example is done. Those that finish early keep their carry.
  Tensors OfWhile() const {
    const auto parts = AttributesOf<WhileAttributes>(call_);
    const Varying verdict = VaryingResults(*parts.condition, batched_);
    const bool differs = verdict.back();
    if (differs) RefuseAssignments();
    if (differs && size_ == 0) return ZeroOutputs();
    const auto holds = [&](Leaves carry) {
      return MapSome(*parts.condition, size_,
                     Join({parts.Captures(inputs_), carry}), batched_, verdict)
          .back();
    };
    const auto any_holds = [&](Leaves carry) {
      return Tensors{differs ? Any(holds(carry)) : holds(carry)};
    };
    const auto step = [&](Leaves carry) {
      const Tensors all = Join({parts.Captures(inputs_), carry});
      if (!differs) return Mapped(*parts.body, all);
      const Tensor runs = holds(carry);
      return SelectExamples(runs, Mapped(*parts.body, WithStandIn(runs, all)),
                            carry);
    };
    return FlatWhile(any_holds, step, parts.Carry(inputs_), parts.options());
  }

  // `x` is laid out like the last of the op's inputs.
  Tensors Mapped(const Subgraph& body, Leaves x) const {
    return MapSome(body, size_, x, VaryingSpan(batched_).last(x.size()), vary_);
  }

  // `inputs` with the values of the first example that `runs` in the place of
  // each that does not. No gradient flows back through those copies.
  Tensors WithStandIn(const Tensor& runs, Tensors inputs) const {
    const Tensor first = Reshape(ArgMax(runs), {1});
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!batched_[i]) continue;
      const Tensor stand_in = Gather(StopGradient(inputs[i]), first);
      inputs[i] = SelectExamples(runs, {inputs[i]}, {stand_in})[0];
    }
    return inputs;
  }

  Tensors ZeroOutputs() const {
    Tensors zeros;
    for (size_t i = 0; i < call_.outputs.size(); ++i) {
      const TensorType type = call_.op.infer(call_, static_cast<int>(i));
      zeros.push_back(RepeatAlongBatch(Filled(type, 0), size_));
    }
    return zeros;
  }

  void RefuseAssignments() const {
    if (!Assigns(call_.op, call_.attributes)) return;
    Fail(IsWhile(call_.op) ? "While" : "Cond",
         "inside Vmap a variable cannot be assigned for only some examples. "
         "Return the values, and assign their sum or mean outside");
  }

  const OpCall& call_;
  const int64_t size_;
  Varying batched_;  // Of the inputs, with the carries that come to vary.
  const Varying vary_;
  Tensors inputs_;
};

}  // namespace

void BatchBodies(const BatchedCall& batch) {
  SetOutputs(batch.call, BodyBatcher(batch).Run());
}

}  // namespace tapeflow::internal
