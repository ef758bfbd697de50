#include "gradients/control/body_sweep.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>
#include <variant>
#include <vector>

#include "gradients/families.h"
#include "src/core/boundary.h"
#include "src/core/placement.h"
#include "src/graph/subgraph.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/math/narrow.h"
#include "src/tape/reach.h"
#include "src/tape/tape_level.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

using Carries = BodySweep::Carries;

// A call of a body on a tape that gives no gradient.
struct TapedCall {
  TapedCall(const RuleTable& rules, FlatBody f, Leaves x, Leaves wanted)
      : tape(rules) {
    Tensors inputs = Copy(x);
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!wanted[i].defined()) continue;
      inputs[i] = tape.Watch(StripClosed(x[i], "Vjp"));
      sources.push_back(tape.IdOf(inputs[i]));
    }
    for (const Tensor& output : f(inputs)) {
      const Tensor result = ResultWithin(tape, output, "Vjp");
      targets.push_back(tape.IdOf(result));
      outputs.push_back(tape.Unwrap(result));
    }
    tape.Close();
  }

  TapeLevel tape;
  std::vector<TensorId> sources;
  std::vector<TensorId> targets;
  Tensors outputs;
};

// Bools for each wanted input, from a set for each of those.
Tensors DenseSets(const std::vector<Reach>& sets, Leaves x, Leaves wanted) {
  Tensors dense(x.size());
  auto next = sets.begin();
  for (size_t i = 0; i < x.size(); ++i) {
    if (wanted[i].defined()) dense[i] = (next++)->Dense(x[i].type());
  }
  return dense;
}

Tensors DenseOutputSets(const ForwardOperation& op,
                        absl::Span<const Reach> sets) {
  Tensors dense(sets.size());
  for (int i = 0; i < op.num_outputs(); ++i) {
    if (!sets[i].empty() && IsDifferentiable(op.output_type(i).dtype))
      dense[i] = sets[i].Dense(op.output_type(i));
  }
  return dense;
}

// What is known of a value's elements that are not NaN, from least to most.
enum class LowerBound : uint8_t { kNone, kZero, kPositive };

LowerBound BoundOf(const Graph::Node& node,
                   const std::vector<LowerBound>& bounds) {
  const auto is = [&](const auto&... ops) {
    return ((node.op == &ops) || ...);
  };
  if (node.inputs.empty()) return LowerBound::kNone;
  const LowerBound a = bounds[node.inputs.front()];
  const LowerBound b = bounds[node.inputs.back()];
  if (is(DefOf<formula::Square>(), DefOf<formula::Abs>(),
         DefOf<formula::Exp>()) ||
      (is(DefOf<formula::Mul>()) && node.inputs[0] == node.inputs[1]))
    return LowerBound::kZero;
  if (is(DefOf<formula::Maximum>())) return std::max(a, b);
  if (is(DefOf<formula::Add>()) && std::min(a, b) != LowerBound::kNone)
    return std::max(a, b);
  if (is(kReshape, kBroadcastTo)) return a;
  // A sum may be empty, and a product or a quotient may underflow.
  if (is(kSum, DefOf<formula::Mul>(), DefOf<formula::Div>()))
    return std::min({a, b, LowerBound::kZero});
  return LowerBound::kNone;
}

// A root of squares plus a positive constant is common, and is never singular.
bool HasOpThatMayBeSingular(const RuleTable& rules, const Graph& graph) {
  std::vector<LowerBound> bounds(graph.values.size());
  for (const auto& [value, constant] : graph.captures) {
    if (!IsFloating(constant.dtype()) || constant.rank() != 0) continue;
    const double number =
        VisitFloating(ComputedDTypeOf(constant.dtype()),
                      [&]<class T>(T) -> double { return constant.item<T>(); });
    if (number >= 0)
      bounds[value] = number > 0 ? LowerBound::kPositive : LowerBound::kZero;
  }
  for (const Graph::Node& node : graph.nodes) {
    if (node.outputs.size() == 1)
      bounds[node.outputs[0]] = BoundOf(node, bounds);
    if (node.op == &DefOf<formula::Sqrt>() &&
        bounds[node.inputs[0]] == LowerBound::kPositive)
      continue;
    const Rule* rule = rules.Find(*node.op);
    if (rule != nullptr && MayBeSingular(rules, *rule, node.attributes))
      return true;
  }
  return false;
}

class RerunningBodyRules final : public BodyRules {
 public:
  explicit RerunningBodyRules(const BodyDerivatives& derivatives)
      : derivatives_(derivatives) {}

  bool MayBeSingular(const RuleTable& rules,
                     Attributes attributes) const override {
    return std::ranges::any_of(attributes, [&](const Attribute& attribute) {
      return std::holds_alternative<std::shared_ptr<const Function>>(
                 attribute) &&
             HasOpThatMayBeSingular(rules, SubgraphOf(attribute).graph());
    });
  }

  // The answer could differ between the devices or ranks that run one body.
  Tensor MeetsSingularPoint(const ForwardOperation& op) const override {
    if (DevicesInUse() || HoldsCrossingFunction(op.attributes()))
      return Scalar(true);
    return AnyInBatch(derivatives_.meets(op));
  }

  std::vector<Reach> PullReach(const ForwardOperation& op,
                               absl::Span<const Reach> outputs) const override {
    std::vector<Reach> inputs(op.num_inputs(), Reach::Whole());
    // Other ranks may not be running the body again.
    if (HoldsCrossingFunction(op.attributes())) return inputs;
    const BodyAdjoints dx = derivatives_.gradient(
        op, {Tensors(outputs.size()), DenseOutputSets(op, outputs)},
        {op.rules(), Carries::kReach});
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = Reach(dx.reach[i]);
    return inputs;
  }

  Tensors Backward(const ForwardOperation& op, Leaves dy) const {
    return derivatives_
        .gradient(op, {Copy(dy), Tensors(dy.size())},
                  {op.rules(), Carries::kGradients})
        .gradients;
  }

  Tensors SingularBackward(const ForwardOperation& op, Leaves dy,
                           absl::Span<const Reach> reach,
                           const Tensor& meets) const override {
    const auto careful = [&] {
      return derivatives_
          .gradient(op, {Copy(dy), DenseOutputSets(op, reach)},
                    {op.rules(), Carries::kBoth})
          .gradients;
    };
    return Cond(meets, careful, [&] { return Backward(op, dy); });
  }

  Tensors SingularForward(const ForwardOperation& op,
                          Leaves dx) const override {
    return derivatives_.tangent(op, dx, /*singular=*/true);
  }

 private:
  BodyDerivatives derivatives_;
};

}  // namespace

Tensor AddAdjoints(const Tensor& a, const Tensor& b) {
  return a.dtype() == DType::kBool ? a || b : a + Widen(b);
}

BodyAdjoints BodySweep::Pull(FlatBody f, Leaves x, Leaves wanted,
                             const BodyAdjoints& dy) const {
  BodyAdjoints dx = {Tensors(x.size()), Tensors(x.size())};
  std::vector<Reach> sets;
  if (carries_ == Carries::kReach) {
    for (const Tensor& mask : dy.reach) sets.emplace_back(mask);
    const TapedCall call(rules_, f, x, wanted);
    dx.reach = DenseSets(call.tape.ReachOf(call.sources, call.targets, sets), x,
                         wanted);
    return dx;
  }
  for (size_t i = 0; carries_ == Carries::kBoth && i < dy.reach.size(); ++i) {
    if (dy.gradients[i].defined()) sets.emplace_back(dy.reach[i]);
  }
  BodyReach reach = {sets};
  dx.gradients = PullBack(f, x, wanted, dy.gradients,
                          {.registry = &rules_.registry()}, &reach);
  if (!sets.empty()) dx.reach = DenseSets(reach.sources, x, wanted);
  return dx;
}

BodyAdjoints BodySweep::ZerosLike(Leaves wanted) const {
  BodyAdjoints zeros = {Tensors(wanted.size()), Tensors(wanted.size())};
  if (carries_ != Carries::kReach) zeros.gradients = Copy(wanted);
  for (size_t i = 0; carries_ != Carries::kGradients && i < wanted.size();
       ++i) {
    if (wanted[i].defined()) zeros.reach[i] = Reach().Dense(wanted[i].type());
  }
  return zeros;
}

SearchedCall RunAndSearch(const RuleTable& rules, FlatBody f, Leaves x,
                          Leaves wanted) {
  TapedCall call(rules, f, x, wanted);
  const Tensor meets = call.tape.MeetsSingularPoint(call.sources);
  return {std::move(call.outputs), meets.defined() ? meets : Scalar(false)};
}

Rule RerunningRule(const BodyDerivatives& derivatives) {
  const auto body = std::make_shared<const RerunningBodyRules>(derivatives);
  return {
      .backward =
          [body](const ForwardOperation& op, Adjoints dy, Adjoints dx) {
            std::ranges::move(body->Backward(op, dy), dx.begin());
          },
      .reads = kEachReadsInputs,
      .forward =
          [tangent = derivatives.tangent](const ForwardOperation& op, Leaves dx,
                                          absl::Span<Tensor> dy) {
            std::ranges::move(tangent(op, dx, /*singular=*/false), dy.begin());
          },
      .body = body};
}

}  // namespace tapeflow::internal
