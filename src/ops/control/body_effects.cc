#include "src/ops/control/body_effects.h"

#include <algorithm>
#include <utility>

#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/ops/control/branch_ops.h"
#include "src/ops/control/effect_journal.h"
#include "src/ops/control/loop_ops.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "src/tape/tape_level.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

// Answers an effect that has already happened.
class KnownOutputs final : public AmbientLevel {
 public:
  explicit KnownOutputs(Tensors outputs) : outputs_(std::move(outputs)) {}

  void Apply(const OpCall& call) override {
    SetOutputs(call, std::move(outputs_));
  }

 private:
  Tensors outputs_;
};

// Answers the first effect with zeros of the right types, until SupplyOutputs.
class PostponedOutputs final : public AmbientLevel {
 public:
  void Apply(const OpCall& call) override {
    if (std::exchange(answered_, true)) return ApplyBeneath(call);
    outputs_ = call.outputs;
    const auto types = InferTypes(call);
    for (size_t i = 0; i < types.size(); ++i) outputs_[i] = Filled(types[i], 0);
  }

  void Supply(Tensors outputs) {
    std::ranges::move(outputs, outputs_.begin());
    supplied_ = true;
  }
  bool supplied() const { return supplied_; }

 private:
  bool answered_ = false;
  bool supplied_ = false;
  absl::Span<Tensor> outputs_;
};

bool HoldsUnboundedWhile(const OpDef& op, Attributes attributes) {
  if (!HoldsEffects(op)) return false;
  if (IsWhile(op) && !FromList<WhileAttributes>(attributes).is_bounded())
    return true;
  return std::ranges::any_of(
      BodiesIn(op, attributes), [](const Attribute& body) {
        return std::ranges::any_of(
            SubgraphOf(body).graph().nodes, [](const Graph::Node& node) {
              return HoldsUnboundedWhile(*node.op, node.attributes);
            });
      });
}

// A journal has room for max_iterations steps of a While. Where its predicate
// can be read, the steps that it does take are better put on the tape.
bool IsBetterOpByOp(const OpCall& call) {
  return (IsWhile(call.op) || HoldsUnboundedWhile(call.op, call.attributes)) &&
         CanRunEagerly(call);
}

// Runs the op beneath the tape with a journal of its effects, and then shows
// the tape a call that has the journal as further inputs. A watched variable
// gives way there to a zero that has its gradient.
void RecordWithJournal(TapeLevel& tape, const OpCall& call) {
  InputList beneath;
  Tensors inputs = Copy(call.inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = call.input(i);
    beneath.push_back(&tape.Unwrap(input));
    if (!input.handle().assignable() || tape.IdOf(input) == kUntracked)
      continue;
    // Adding -0 changes no number, whereas adding 0 changes -0.
    Tensor zero = BroadcastTo(-Filled({input.dtype(), {}}, 0), input.shape());
    inputs[i] =
        Tensor(new TapedHandle(tape, std::move(zero), tape.IdOf(input)));
  }
  Tensors recorded;
  {
    // With nothing of its own among the inputs, the tape only hands them on.
    EffectRecorder recorder(JournalLayout::kFixed);
    tape.Apply(call.With(beneath));
    recorded = Join({inputs, recorder.outputs()});
  }
  Tensors outputs;
  for (const Tensor& output : call.outputs)
    outputs.push_back(tape.Unwrap(output));
  KnownOutputs known(std::move(outputs));
  tape.Apply(call.With(Borrow(recorded)));
}

// The forward pass runs the op and then its rule. The first is put off, since
// the second does both, unless the pass has no tangents to give the rule.
void PushThroughEffects(Level& forward, const OpCall& call) {
  {
    PostponedOutputs postponed;
    forward.Apply(call);
    if (postponed.supplied()) return;
  }
  forward.Apply(call);
}

}  // namespace

void AddControlFlowOps(OpRegistry& ops) {
  ops.Add({&kCheckpoint, &kCond, &kScan, &kWhile, &kCheckpointWithEffects,
           &kCondWithEffects, &kScanWithEffects, &kWhileWithEffects});
}

void SupplyOutputs(Tensors outputs) {
  static_cast<PostponedOutputs*>(thread_state.ambient)
      ->Supply(std::move(outputs));
}

void Reissue(const OpCall& call) {
  const Tensors inputs = Copy(call.inputs);
  if (call.op.control == Control::kBranch) {
    const auto branch = [&](bool holds) {
      return [&, holds](Leaves) {
        return BranchOf(call.attributes, holds)(Leaves(inputs).subspan(1));
      };
    };
    SetOutputs(call, FlatCond(inputs[0], branch(true), branch(false)));
  } else if (IsScan(call.op)) {
    const auto parts = AttributesOf<ScanAttributes>(call);
    const auto step = [&](Leaves rest) {
      return (*parts.body)(Join({parts.Captures(inputs), rest}));
    };
    SetOutputs(call, FlatScan(step, parts.Carry(inputs), parts.Xs(inputs),
                              {parts.reverse}));
  } else if (IsWhile(call.op)) {
    const auto parts = AttributesOf<WhileAttributes>(call);
    const Leaves captures = parts.Captures(inputs);
    SetOutputs(call, FlatWhile(
                         [&](Leaves carry) {
                           return Tensors{parts.Holds(captures, carry)};
                         },
                         [&](Leaves carry) {
                           return (*parts.body)(Join({captures, carry}));
                         },
                         parts.Carry(inputs), parts.options()));
  } else {
    ReplayBody(call);
  }
}

bool CanRunEagerly(const OpCall& call) {
  if (thread_state.tracer != nullptr) return false;
  if (IsWhile(call.op)) {
    const Subgraph& condition = *AttributesOf<WhileAttributes>(call).condition;
    return Decision(condition(Copy(call.inputs)).back()).has_value();
  }
  return call.op.control != Control::kBranch ||
         Decision(call.input(0)).has_value();
}

void ThrowComponentsDisagree(const char* who) {
  FailWith(ErrorCode::kFailedPrecondition, who,
           "the components of the parallel device differ in the condition, so "
           "each must run the functions by itself. These then cannot hold a "
           "collective or a copy, or assign or draw on another device: make "
           "their variables there, and their generator with MakeGenerator");
}

void DifferentiateEffects(const OpCall& call) {
  const Tensor& top = **std::ranges::max_element(
      call.inputs, {},
      [](const Tensor* input) { return input->handle().level(); });
  if (top.handle().level() == 0) return call.op.run(call);
  Level& level = *As<LevelHandle>(top).LiveLevel(call.op.name);
  if (std::ranges::none_of(InferTypes(call), IsDifferentiable,
                           &TensorType::dtype))
    return level.Apply(call);
  if (top.handle().kind() == HandleKind::kForward)
    return PushThroughEffects(level, call);

  auto& tape = static_cast<TapeLevel&>(level);
  if (std::ranges::all_of(call.inputs, [&](const Tensor* input) {
        return tape.IdOf(*input) == kUntracked;
      }))
    return tape.Apply(call);
  IsBetterOpByOp(call) ? Reissue(call) : RecordWithJournal(tape, call);
}

}  // namespace tapeflow::internal
