#include "src/ops/control/effect_journal.h"

#include <algorithm>
#include <cstddef>
#include <tuple>
#include <utility>

#include "src/core/fail.h"
#include "src/core/variable_handle.h"
#include "src/graph/replay.h"
#include "src/ops/batching.h"
#include "src/ops/control/body_checks.h"
#include "src/ops/control/body_effects.h"
#include "src/ops/control/branch_ops.h"
#include "src/ops/control/loop_ops.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/transforms/checkpoint.h"
#include "tapeflow/transforms/custom_gradient.h"

namespace tapeflow::internal {
namespace {

// A While as a function whose journal has a fixed size.
Subgraph BoundedWhile(const WhileAttributes& parts) {
  const auto loop = [&](Leaves inputs) {
    Tensors carry = WhileAsScan(parts, inputs);
    // A loop that may take no step fails if its condition holds.
    FlatWhile([](Leaves holds) { return Copy(holds); },
              [](Leaves holds) { return Copy(holds); },
              {parts.Holds(parts.Captures(inputs), carry)},
              {.max_iterations = 0});
    return carry;
  };
  return Subgraph(TraceLike(parts.body->graph(), loop, Folding::kHarmless));
}

Types EntriesOf(const Subgraph& body);

// `rows` is the size of the first axis of the op's last input.
Types EntriesOf(const OpDef& op, Attributes attributes, int64_t rows) {
  if (IsWhile(op)) {
    const auto parts = FromList<WhileAttributes>(attributes);
    if (parts.is_bounded()) return EntriesOf(BoundedWhile(parts));
    return TypesIn(parts.body->graph(), parts.body->graph().outputs);
  }
  Types types;
  for (const Attribute& body : BodiesIn(op, attributes)) {
    for (TensorType& type : EntriesOf(SubgraphOf(body))) {
      if (IsScan(op)) type.shape = Shape(Prepend(rows, type.shape), op.name);
      types.push_back(std::move(type));
    }
  }
  return types;
}

int64_t RowsIn(const Shape& shape) { return shape.empty() ? 0 : shape[0]; }

Types EntriesOf(const Subgraph& body) {
  const Graph& graph = body.graph();
  Types types;
  for (const Graph::Node& node : graph.nodes) {
    if (HoldsEffects(*node.op)) {
      const Types inner =
          EntriesOf(*node.op, node.attributes,
                    RowsIn(graph.values[node.inputs.back()].type.shape));
      types.insert(types.end(), inner.begin(), inner.end());
    } else if (node.op->num_variables > 0) {
      for (const ValueId id : node.outputs)
        types.push_back(graph.values[id].type);
    }
  }
  return types;
}

// The body's results, and then its journal.
Tensors RunAndRecord(const Subgraph& body, Leaves inputs) {
  EffectRecorder recorder(JournalLayout::kFixed);
  const Tensors results = body(inputs);
  return Join({results, recorder.outputs()});
}

// The body's results. `all` has its inputs, and then its journal.
Tensors RunFromEntries(const Subgraph& body, Leaves all) {
  const size_t count = body.graph().inputs.size();
  EffectReplayer replayer("Gradient", all.subspan(count),
                          JournalLayout::kFixed);
  return body(all.first(count));
}

Tensors RecordCond(Attributes attributes, Leaves inputs) {
  const auto branch = [&](bool taken) {
    return [&, taken](Leaves) {
      const Subgraph& body = BranchOf(attributes, taken);
      Tensors all = RunAndRecord(body, inputs.subspan(1));
      Tensors zeros;
      for (const TensorType& type : EntriesOf(BranchOf(attributes, !taken)))
        zeros.push_back(Filled(type, 0));
      all.insert(taken ? all.end() : all.begin() + body.num_outputs(),
                 zeros.begin(), zeros.end());
      return all;
    };
  };
  return FlatCond(inputs[0], branch(true), branch(false));
}

Tensors ReplayCond(Attributes attributes, Leaves all) {
  const Subgraph& if_true = BranchOf(attributes, true);
  const size_t count = if_true.graph().inputs.size();
  const Leaves operands = all.subspan(1, count);
  const Leaves if_false_entries =
      all.subspan(1 + count + EntriesOf(if_true).size());
  return FlatCond(
      all[0], [&](Leaves) { return RunFromEntries(if_true, all.subspan(1)); },
      [&](Leaves) {
        return RunFromEntries(BranchOf(attributes, false),
                              Join({operands, if_false_entries}));
      });
}

// No journal can hold the steps of a While that has no limit, so it holds the
// results. They are an error only for a gradient that reaches them.
Tensors WithoutGradient(Leaves results, Leaves inputs) {
  Tensors values = Copy(inputs);
  std::erase_if(values,
                [](const Tensor& x) { return x.handle().assignable(); });
  const auto rule = [](const Tensors& /*inputs*/, const Tensors& known) {
    return std::pair(known, [](const Tensors&) -> std::tuple<Tensors, Tensors> {
      ThrowUnboundedLoop();
    });
  };
  return CustomGradient(rule)(values, Copy(results));
}

// The op's outputs, and then its journal.
Tensors RecordBodies(const OpCall& call) {
  const Tensors inputs = Copy(call.inputs);
  if (call.op.control == Control::kBranch)
    return RecordCond(call.attributes, inputs);
  if (IsScan(call.op)) {
    const auto parts = AttributesOf<ScanAttributes>(call);
    const auto step = [&](Leaves rest) {
      return RunAndRecord(*parts.body, Join({parts.Captures(inputs), rest}));
    };
    return StagedScan(step, parts.Carry(inputs), parts.Xs(inputs),
                      {parts.reverse});
  }
  if (IsWhile(call.op))
    return RunAndRecord(BoundedWhile(AttributesOf<WhileAttributes>(call)),
                        inputs);
  const auto body = [&](Leaves x) {
    return RunAndRecord(BodyOf(call.attributes), x);
  };
  // Only a further transform has any use for the checkpoint.
  const bool is_seen = thread_state.tracer != nullptr ||
                       std::ranges::any_of(inputs, [](const Tensor& input) {
                         return input.handle().level() != 0;
                       });
  return is_seen ? FlatCheckpoint(body, inputs) : body(inputs);
}

bool GoesOpByOp(const OpCall& call, JournalLayout layout) {
  if (layout == JournalLayout::kFixed || !HoldsEffects(call.op)) return false;
  // A checkpoint of plain effects has the same journal either way.
  const bool stays = call.op.control == Control::kCall &&
                     std::ranges::none_of(BodyOf(call.attributes).graph().nodes,
                                          [](const Graph::Node& node) {
                                            return HoldsEffects(*node.op);
                                          });
  return !stays && CanRunEagerly(call);
}

// Applies an effect, and gives its entries of a journal.
Tensors RunWithJournal(const OpCall& call) {
  if (!HoldsEffects(call.op) ||
      (IsWhile(call.op) && !AttributesOf<WhileAttributes>(call).is_bounded())) {
    Apply(call);
    return Copy(Leaves(call.outputs));
  }
  Tensors all = RecordBodies(call);
  const auto journal = all.begin() + std::ssize(call.outputs);
  std::move(all.begin(), journal, call.outputs.begin());
  all.erase(all.begin(), journal);
  return all;
}

}  // namespace

Tensors RunFromJournal(const OpDef& op, Attributes attributes, Leaves inputs) {
  if (op.control == Control::kBranch) return ReplayCond(attributes, inputs);
  if (IsScan(op)) {
    const auto parts = FromList<ScanAttributes>(attributes);
    const auto step = [&](Leaves rest) {
      return RunFromEntries(*parts.body, Join({parts.Captures(inputs), rest}));
    };
    return StagedScan(step, parts.Carry(inputs), parts.Xs(inputs),
                      {parts.reverse});
  }
  if (!IsWhile(op)) return RunFromEntries(BodyOf(attributes), inputs);
  const auto parts = FromList<WhileAttributes>(attributes);
  if (parts.is_bounded()) return RunFromEntries(BoundedWhile(parts), inputs);
  const size_t count = parts.body->graph().inputs.size();
  return WithoutGradient(inputs.subspan(count), inputs.first(count));
}

void EffectRecorder::Apply(const OpCall& call) {
  if (GoesOpByOp(call, layout_)) return Reissue(call);
  const ScopedLevel hidden = Hide();
  for (Tensor& entry : RunWithJournal(call))
    outputs_.push_back(std::move(entry));
}

void EffectReplayer::Apply(const OpCall& call) {
  if (finished_) return ApplyAfterReplay(call);
  if (GoesOpByOp(call, layout_)) return Reissue(call);
  const ScopedLevel hidden = Hide();
  if (HoldsEffects(call.op)) {
    const Leaves entries = Take(EntriesOf(call.op, call.attributes,
                                          RowsIn(call.inputs.back()->shape())));
    if (call.outputs.empty()) return;
    const auto run = [&](Leaves all) {
      return RunFromJournal(call.op, call.attributes, all);
    };
    const Tensors all = Join({Copy(call.inputs), entries});
    SetOutputs(call, call.op.control == Control::kCall
                         ? FlatCheckpoint(run, all)
                         : run(all));
  } else if (&call.op == &kReadVariable) {
    const Tensor& variable = call.input(0);
    call.outputs[0] = Take({variable.type()})[0];
    if (variable.handle().assignable()) {
      ForgetRead(variable);
      reads_.push_back({StripTransparent(variable), call.outputs[0]});
    } else {
      call.outputs[0] = call.outputs[0] + variable;
    }
  } else if (!call.outputs.empty()) {
    SetOutputs(call, Copy(Take(InferTypes(call))));
  }
}

void EffectReplayer::Finish() {
  if (!left_.empty()) ThrowMismatch();
  finished_ = true;
}

void EffectReplayer::ThrowMismatch() const {
  FailWith(ErrorCode::kFailedPrecondition, who_,
           "called again for its gradient, the function read other "
           "variables or drew other random tensors than before");
}

Leaves EffectReplayer::Take(absl::Span<const TensorType> types) {
  const Leaves entries = left_.subspan(0, types.size());
  if (!std::ranges::equal(entries, types, {}, &Tensor::type)) ThrowMismatch();
  left_.remove_prefix(types.size());
  return entries;
}

std::vector<EffectReplayer::Read>::iterator EffectReplayer::FindRead(
    const Tensor& variable) {
  return std::ranges::find(
      reads_, &StripTransparent(variable).handle(),
      [](const Read& read) { return &read.variable.handle(); });
}

void EffectReplayer::ForgetRead(const Tensor& variable) {
  if (const auto read = FindRead(variable); read != reads_.end())
    reads_.erase(read);
}

void EffectReplayer::ApplyAfterReplay(const OpCall& call) {
  if (&call.op == &kReadVariable) {
    const auto read = FindRead(call.input(0));
    if (read == reads_.end()) return ApplyBeneath(call);
    call.outputs[0] = read->value;
    return;
  }
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (WritesInput(call.op, call.attributes, i)) ForgetRead(call.input(i));
  }
  ApplyBeneath(call);
}

}  // namespace tapeflow::internal
