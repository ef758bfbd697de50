// The derivative of a branch or a loop is a branch or a loop of the derivative
// of its body. Only the op's inputs are saved, and the body runs again. If it
// has effects, which must happen once, the gradient answers them from a
// journal, and the tangents are computed together with the values.

#include <algorithm>
#include <functional>
#include <tuple>
#include <utility>

#include "gradients/control/body_sweep.h"
#include "gradients/families.h"
#include "src/core/level.h"
#include "src/core/ragged.h"
#include "src/core/read.h"
#include "src/ops/collective/placement.h"
#include "src/ops/composite.h"
#include "src/ops/control/body_effects.h"
#include "src/ops/control/branch_ops.h"
#include "src/ops/control/effect_journal.h"
#include "src/ops/control/loop_ops.h"
#include "src/ops/math/narrow.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/transforms/checkpoint.h"

namespace tapeflow::internal {
namespace {

Tensors InputTensorsOf(const ForwardOperation& op) {
  return Copy(InputsOf(op));
}

// Zeros for each input that is wanted, and undefined for the others.
Tensors WantedZeros(const ForwardOperation& op) {
  Tensors zeros(op.num_inputs());
  for (int i = 0; i < op.num_inputs(); ++i) {
    if (op.wants(i)) zeros[i] = Filled(op.input_type(i), 0);
  }
  return zeros;
}

BodyAdjoints CheckpointGradient(const ForwardOperation& op,
                                const BodyAdjoints& dy,
                                const BodySweep& sweep) {
  return sweep.Pull(BodyOf(op.attributes()), InputTensorsOf(op),
                    WantedZeros(op), dy);
}

// Values beside their tangents.
using Dual = std::pair<Tensors, Tensors>;

// The tangents, after the values if those are wanted too.
template <bool kWithValues>
Tensors Given(const Dual& y) {
  return kWithValues ? Join({y.first, y.second}) : y.second;
}

template <bool kWithValues>
Tensors CheckpointTangent(const ForwardOperation& op, Leaves dx,
                          bool singular) {
  const auto push = [&](Leaves x, Leaves tangents) {
    return Given<kWithValues>(PushForward(BodyOf(op.attributes()), x, tangents,
                                          GradOptionsOf(op), singular));
  };
  return Checkpoint(push)(InputTensorsOf(op), dx);
}

// In a Checkpoint of its own, or a compiler would keep its values for the
// gradient.
Tensor MeetsInCheckpoint(const ForwardOperation& op, FlatBody body) {
  const auto meets = [&](Leaves x) {
    return RunAndSearch(op.rules(), body, x, WantedZeros(op)).meets;
  };
  return Checkpoint(meets)(InputTensorsOf(op));
}

Tensor CheckpointMeets(const ForwardOperation& op) {
  return MeetsInCheckpoint(op, BodyOf(op.attributes()));
}

// `derive(branch)` for the branch that was taken, as a function of all inputs.
template <class Derive>
auto InTakenBranch(const ForwardOperation& op, Derive derive) {
  const auto branch = [&](bool holds) {
    return [&, holds] {
      return derive([&](Leaves inputs) {
        return BranchOf(op.attributes(), holds)(inputs.subspan(1));
      });
    };
  };
  return Cond(op.input(0), branch(true), branch(false));
}

BodyAdjoints CondGradient(const ForwardOperation& op, const BodyAdjoints& dy,
                          const BodySweep& sweep) {
  return InTakenBranch(op, [&](FlatBody body) {
    return sweep.Pull(body, InputTensorsOf(op), WantedZeros(op), dy);
  });
}

template <bool kWithValues>
Tensors CondTangent(const ForwardOperation& op, Leaves dx, bool singular) {
  return InTakenBranch(op, [&](FlatBody body) {
    return Given<kWithValues>(
        PushForward(body, InputTensorsOf(op), dx, GradOptionsOf(op), singular));
  });
}

Tensor CondMeets(const ForwardOperation& op) {
  return InTakenBranch(op, [&](FlatBody body) {
    return RunAndSearch(op.rules(), body, InputTensorsOf(op), WantedZeros(op))
        .meets;
  });
}

// What a scan's body is differentiated by, which includes its whole carry.
Tensors WantedInStep(const ForwardOperation& op, const ScanAttributes& parts) {
  const Tensors inputs = InputTensorsOf(op);
  const Tensors wanted = WantedZeros(op);
  return Join({parts.Captures(wanted),
               FillFloating(Tensors(parts.num_carried), parts.Carry(inputs)),
               parts.Xs(wanted)});
}

// One scan finds the carry that went into each step. A second runs the other
// way, carrying the carry's adjoint and the sums of the captures'. Those are
// rounded to a narrow dtype only at the end, or they would stop growing.
BodyAdjoints ScanGradient(const ForwardOperation& op, const BodyAdjoints& dy,
                          const BodySweep& sweep) {
  const auto parts = AttributesOf<ScanAttributes>(op);
  const Tensors inputs = InputTensorsOf(op);
  const Tensors wanted = WantedInStep(op, parts);
  const Leaves captures = parts.Captures(inputs);
  const Tensors xs = Copy(parts.Xs(inputs));

  const auto replay = [&](const Tensors& carry, const Tensors& x) {
    return std::pair(
        Copy(parts.NextCarry((*parts.body)(Join({captures, carry, x})))),
        carry);
  };
  const Tensors carries =
      Scan(replay, Copy(parts.Carry(inputs)), xs, {parts.reverse}).second;

  const auto retreat = [&](const BodyAdjoints& sums,
                           const std::tuple<Tensors, Tensors, BodyAdjoints>&
                               step) {
    const auto& [carry, x, step_dy] = step;
    const BodyAdjoints dx = sweep.Pull(
        *parts.body, Join({captures, carry, x}), wanted,
        ByPart([&](Leaves s, Leaves y) { return Join({parts.Carry(s), y}); },
               sums, step_dy));
    const auto add = [&](Leaves s, Leaves d) {
      return Join({MapTree(AddAdjoints, parts.Captures(s), parts.Captures(d)),
                   parts.Carry(d)});
    };
    return std::pair(ByPart(add, sums, dx),
                     ByPart([&](Leaves d) { return Copy(parts.Xs(d)); }, dx));
  };
  const auto start = [&](Leaves zeros, Leaves y) {
    Tensors all =
        Join({MapTree(Widen, parts.Captures(zeros)), parts.Carry(zeros)});
    for (size_t i = 0; i < parts.num_carried; ++i) {
      if (y[i].defined()) all[parts.num_captures + i] = y[i];
    }
    return all;
  };
  auto [sums, dxs] =
      Scan(retreat, ByPart(start, sweep.ZerosLike(wanted), dy),
           std::tuple(carries, xs,
                      ByPart([&](Leaves y) { return Copy(parts.Ys(y)); }, dy)),
           {!parts.reverse});
  for (size_t i = 0; i < captures.size(); ++i) {
    Tensor& sum = sums.gradients[i];
    if (sum.defined()) sum = UncheckedCast(sum, captures[i].dtype());
  }
  // Stacked with the others, a first carry from the host became parallel.
  if (parts.body->sums_components()) {
    Tensors& gradients = sums.gradients;
    for (int i = parts.num_captures; i < std::ssize(gradients); ++i) {
      if (op.wants(i)) gradients[i] = CopyBack(gradients[i], inputs[i]);
    }
  }
  return ByPart([](Leaves a, Leaves b) { return Join({a, b}); }, sums, dxs);
}

Tensor ScanMeets(const ForwardOperation& op) {
  const auto parts = AttributesOf<ScanAttributes>(op);
  const Tensors inputs = InputTensorsOf(op);
  const Tensors wanted = WantedInStep(op, parts);
  using State = std::pair<Tensors, Tensor>;
  const auto step = [&](const State& state, const Tensors& x) {
    const auto [y, meets] =
        RunAndSearch(op.rules(), *parts.body,
                     Join({parts.Captures(inputs), state.first, x}), wanted);
    return std::pair(State(Copy(parts.NextCarry(y)), state.second || meets),
                     std::tuple());
  };
  return Scan(step, State(Copy(parts.Carry(inputs)), Scalar(false)),
              Copy(parts.Xs(inputs)), {parts.reverse})
      .first.second;
}

template <bool kWithValues>
Tensors ScanTangent(const ForwardOperation& op, Leaves dx, bool singular) {
  const auto parts = AttributesOf<ScanAttributes>(op);
  const Tensors inputs = InputTensorsOf(op);
  const auto advance = [&](const Dual& carry, const Dual& x) {
    const auto [y, dy] = PushForward(
        *parts.body, Join({parts.Captures(inputs), carry.first, x.first}),
        Join({parts.Captures(dx), carry.second, x.second}), GradOptionsOf(op),
        singular);
    return std::pair(
        Dual(Copy(parts.NextCarry(y)), Copy(parts.NextCarry(dy))),
        Dual(kWithValues ? Copy(parts.Ys(y)) : Tensors(), Copy(parts.Ys(dy))));
  };
  const Dual first(Copy(parts.Carry(inputs)),
                   FillFloating(parts.Carry(dx), parts.Carry(inputs)));
  const auto [last, ys] =
      Scan(advance, first, Dual(Copy(parts.Xs(inputs)), Copy(parts.Xs(dx))),
           {parts.reverse});
  return Given<kWithValues>(
      {Join({last.first, ys.first}), Join({last.second, ys.second})});
}

template <bool kWithValues>
Tensors WhileTangent(const ForwardOperation& op, Leaves dx, bool singular) {
  const auto parts = AttributesOf<WhileAttributes>(op);
  const Tensors inputs = InputTensorsOf(op);
  const auto holds = [&](const Dual& carry) {
    return parts.Holds(parts.Captures(inputs), carry.first);
  };
  const auto advance = [&](const Dual& carry) {
    return PushForward(*parts.body, Join({parts.Captures(inputs), carry.first}),
                       Join({parts.Captures(dx), carry.second}),
                       GradOptionsOf(op), singular);
  };
  return Given<kWithValues>(
      While(holds, advance,
            Dual(Copy(parts.Carry(inputs)),
                 FillFloating(parts.Carry(dx), parts.Carry(inputs))),
            parts.options()));
}

// With values at hand the loop is run on a tape. Otherwise it is a scan of
// max_iterations steps. The op itself, which is never dropped, has checked that
// those are enough.
BodyAdjoints WhileGradient(const ForwardOperation& op, const BodyAdjoints& dy,
                           const BodySweep& sweep) {
  const auto parts = AttributesOf<WhileAttributes>(op);
  const Tensors inputs = InputTensorsOf(op);
  const bool readable =
      thread_state.tracer == nullptr && std::ranges::all_of(inputs, HasValues);
  if (!readable && !parts.is_bounded()) ThrowUnboundedLoop();
  const std::function<Tensors(Leaves)> loop = [&](Leaves all) {
    if (!readable) return WhileAsScan(parts, all);
    // Components may differ in their number of steps.
    if (ParallelDeviceOf(Borrow(all)) != nullptr)
      return MapComponents(Borrow(all), loop);
    const auto holds = [&](const Tensors& carry) {
      return parts.Holds(parts.Captures(all), carry);
    };
    const auto step = [&](const Tensors& carry) {
      return (*parts.body)(Join({parts.Captures(all), carry}));
    };
    return While(holds, step, Copy(parts.Carry(all)), parts.options());
  };
  return sweep.Pull(loop, inputs, WantedZeros(op), dy);
}

// The sweep of the loop looks more closely.
Tensor WhileMeets(const ForwardOperation& /*op*/) { return Scalar(true); }

// An op with effects as a pure function of what the tape has saved of it: its
// inputs, and then its journal.
auto FromJournal(const ForwardOperation& op) {
  return [&op](Leaves inputs) {
    return RunFromJournal(op.op(), op.attributes(), inputs);
  };
}

BodyAdjoints JournalGradient(const ForwardOperation& op, const BodyAdjoints& dy,
                             const BodySweep& sweep) {
  return sweep.Pull(FromJournal(op), InputTensorsOf(op), WantedZeros(op), dy);
}

Tensor JournalMeets(const ForwardOperation& op) {
  return MeetsInCheckpoint(op, FromJournal(op));
}

template <auto kValuesAndTangents>
Tensors TangentWithEffects(const ForwardOperation& op, Leaves dx,
                           bool singular) {
  const Tensors both = kValuesAndTangents(op, dx, singular);
  SupplyOutputs(Copy(Leaves(both).first(both.size() / 2)));
  return Copy(Leaves(both).last(both.size() / 2));
}

template <auto kValuesAndTangents>
Rule RuleWithEffects() {
  return RerunningRule(
      {JournalGradient, TangentWithEffects<kValuesAndTangents>, JournalMeets});
}

}  // namespace

void AddControlFlowRules(RuleTable& rules) {
  rules.Add(kCheckpoint,
            RerunningRule({CheckpointGradient, CheckpointTangent<false>,
                           CheckpointMeets}));
  rules.Add(kCond,
            RerunningRule({CondGradient, CondTangent<false>, CondMeets}));
  rules.Add(kScan,
            RerunningRule({ScanGradient, ScanTangent<false>, ScanMeets}));
  rules.Add(kWhile,
            RerunningRule({WhileGradient, WhileTangent<false>, WhileMeets}));
  rules.Add(kCheckpointWithEffects, RuleWithEffects<CheckpointTangent<true>>());
  rules.Add(kCondWithEffects, RuleWithEffects<CondTangent<true>>());
  rules.Add(kScanWithEffects, RuleWithEffects<ScanTangent<true>>());
  rules.Add(kWhileWithEffects, RuleWithEffects<WhileTangent<true>>());
}

}  // namespace tapeflow::internal
