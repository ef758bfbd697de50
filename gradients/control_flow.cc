// The derivative of a branch or a loop is a branch or a loop of the derivative
// of its body. Only the op's inputs are saved, and the body runs again.

#include <algorithm>
#include <tuple>
#include <utility>

#include "gradients/families.h"
#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/core/ragged.h"
#include "src/core/read.h"
#include "src/ops/placement.h"
#include "src/ops/primitives.h"
#include "src/transforms/loop_ops.h"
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

Tensors CheckpointGradient(const ForwardOperation& op, Leaves dy) {
  return PullBack(SubgraphOf(op.attributes()[0]), InputTensorsOf(op),
                  WantedZeros(op), dy, GradOptionsOf(op));
}

Tensors CheckpointTangent(const ForwardOperation& op, Leaves dx) {
  const auto push = [&](Leaves x, Leaves tangents) {
    return PushForward(SubgraphOf(op.attributes()[0]), x, tangents,
                       GradOptionsOf(op))
        .second;
  };
  return Checkpoint(push)(InputTensorsOf(op), dx);
}

// `derive(branch)` for the branch that was taken, as a function of all inputs.
template <class Derive>
Tensors InTakenBranch(const ForwardOperation& op, Derive derive) {
  const auto branch = [&](size_t i) {
    return [&, i] {
      return derive([&](Leaves inputs) {
        return SubgraphOf(op.attributes()[i])(inputs.subspan(1));
      });
    };
  };
  return Cond(op.input(0), branch(0), branch(1));
}

Tensors CondGradient(const ForwardOperation& op, Leaves dy) {
  return InTakenBranch(op, [&](FlatBody body) {
    return PullBack(body, InputTensorsOf(op), WantedZeros(op), dy,
                    GradOptionsOf(op));
  });
}

Tensors CondTangent(const ForwardOperation& op, Leaves dx) {
  return InTakenBranch(op, [&](FlatBody body) {
    return PushForward(body, InputTensorsOf(op), dx, GradOptionsOf(op)).second;
  });
}

// One scan finds the carry that went into each step. A second runs the other
// way, carrying the carry's gradient and the sums of the captures'.
Tensors ScanGradient(const ForwardOperation& op, Leaves dy) {
  const ScanParts parts(op.attributes());
  const Tensors inputs = InputTensorsOf(op);
  const Tensors wanted = WantedZeros(op);
  const Leaves captures = parts.Captures(inputs);
  const Tensors xs = Copy(parts.Xs(inputs));

  const auto replay = [&](const Tensors& carry, const Tensors& x) {
    return std::pair(
        Copy(parts.NextCarry(parts.body(Join({captures, carry, x})))), carry);
  };
  const Tensors carries =
      Scan(replay, Copy(parts.Carry(inputs)), xs, {parts.reverse}).second;

  const auto retreat = [&](const Tensors& sums,
                           const std::tuple<Tensors, Tensors, Tensors>& step) {
    const auto& [carry, x, step_dy] = step;
    const Tensors dx = PullBack(
        parts.body, Join({captures, carry, x}), Join({sums, parts.Xs(wanted)}),
        Join({parts.Carry(sums), step_dy}), GradOptionsOf(op));
    const Tensors totals =
        MapTree([](const Tensor& a, const Tensor& b) { return a + b; },
                parts.Captures(sums), parts.Captures(dx));
    return std::pair(Join({totals, parts.Carry(dx)}), Copy(parts.Xs(dx)));
  };
  const Tensors last =
      Join({parts.Captures(wanted),
            FillFloating(parts.NextCarry(dy), parts.Carry(inputs))});
  auto [sums, dxs] =
      Scan(retreat, last, std::tuple(carries, xs, Copy(parts.Ys(dy))),
           {!parts.reverse});
  // Stacked with the others, a first carry from the host became parallel.
  if (parts.body.sums_components()) {
    for (int i = parts.num_captures; i < std::ssize(sums); ++i) {
      if (op.wants(i)) sums[i] = CopyBack(sums[i], inputs[i]);
    }
  }
  return Join({sums, dxs});
}

// A loop's carry beside its tangent.
using Dual = std::pair<Tensors, Tensors>;

Tensors ScanTangent(const ForwardOperation& op, Leaves dx) {
  const ScanParts parts(op.attributes());
  const Tensors inputs = InputTensorsOf(op);
  const auto advance = [&](const Dual& carry, const Dual& x) {
    const auto [y, dy] = PushForward(
        parts.body, Join({parts.Captures(inputs), carry.first, x.first}),
        Join({parts.Captures(dx), carry.second, x.second}), GradOptionsOf(op));
    return std::pair(Dual(Copy(parts.NextCarry(y)), Copy(parts.NextCarry(dy))),
                     Copy(parts.Ys(dy)));
  };
  const Dual first(Copy(parts.Carry(inputs)),
                   FillFloating(parts.Carry(dx), parts.Carry(inputs)));
  const auto [last, dys] =
      Scan(advance, first, Dual(Copy(parts.Xs(inputs)), Copy(parts.Xs(dx))),
           {parts.reverse});
  return Join({last.second, dys});
}

Tensors WhileTangent(const ForwardOperation& op, Leaves dx) {
  const WhileParts parts(op.attributes());
  const Tensors inputs = InputTensorsOf(op);
  const auto holds = [&](const Dual& carry) {
    return parts.Holds(parts.Captures(inputs), carry.first);
  };
  const auto advance = [&](const Dual& carry) {
    return PushForward(parts.body, Join({parts.Captures(inputs), carry.first}),
                       Join({parts.Captures(dx), carry.second}),
                       GradOptionsOf(op));
  };
  return While(holds, advance,
               Dual(Copy(parts.Carry(inputs)),
                    FillFloating(parts.Carry(dx), parts.Carry(inputs))),
               parts.options)
      .second;
}

// With values at hand the loop is run on a tape. Otherwise it is a scan of
// max_iterations steps, of which the last do nothing.
Tensors WhileGradient(const ForwardOperation& op, Leaves dy) {
  const WhileParts parts(op.attributes());
  const Tensors inputs = InputTensorsOf(op);
  const bool readable =
      thread_state.tracer == nullptr && std::ranges::all_of(inputs, HasValues);
  if (!readable && !parts.options.max_iterations) {
    FailWith(
        ErrorCode::kFailedPrecondition, "While",
        "reverse mode inside a trace or a Vmap must know how many steps to "
        "keep. Give the loop {.max_iterations = n}, or use forward mode");
  }
  const std::function<Tensors(Leaves)> loop = [&](Leaves all) {
    // Components may differ in their number of steps.
    if (readable && ParallelDeviceOf(Borrow(all)) != nullptr)
      return MapComponents(Borrow(all), loop);
    const auto holds = [&](const Tensors& carry) {
      return parts.Holds(parts.Captures(all), carry);
    };
    const auto step = [&](const Tensors& carry) {
      return parts.body(Join({parts.Captures(all), carry}));
    };
    if (readable)
      return While(holds, step, Copy(parts.Carry(all)), parts.options);
    const auto guarded = [&](const Tensors& carry, const Tensor& /*index*/) {
      return std::pair(Cond(
                           holds(carry), step,
                           [](const Tensors& same) { return same; }, carry),
                       std::tuple());
    };
    return Scan(guarded, Copy(parts.Carry(all)), *parts.options.max_iterations)
        .first;
  };
  return PullBack(loop, inputs, WantedZeros(op), dy, GradOptionsOf(op));
}

using Derivative = Tensors (*)(const ForwardOperation&, Leaves);

Rule RerunningRule(Derivative gradient, Derivative tangent) {
  return {.backward =
              [gradient](const ForwardOperation& op, absl::Span<Tensor> dy,
                         absl::Span<Tensor> dx) {
                std::ranges::move(gradient(op, dy), dx.begin());
              },
          .reads = kEachReadsInputs,
          .forward =
              [tangent](const ForwardOperation& op, Leaves dx,
                        absl::Span<Tensor> dy) {
                std::ranges::move(tangent(op, dx), dy.begin());
              }};
}

}  // namespace

void AddControlFlowRules(RuleTable& rules) {
  rules.Add("Checkpoint", RerunningRule(CheckpointGradient, CheckpointTangent));
  rules.Add("Cond", RerunningRule(CondGradient, CondTangent));
  rules.Add("Scan", RerunningRule(ScanGradient, ScanTangent));
  rules.Add("While", RerunningRule(WhileGradient, WhileTangent));
}

}  // namespace tapeflow::internal
