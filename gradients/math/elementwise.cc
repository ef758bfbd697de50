// An elementwise op's Jacobian is diagonal, so one function serves both modes:
// it scales an adjoint or a tangent by the partials in base/.

#include "tapeflow/ops/elementwise.h"

#include <utility>

#include "gradients/families.h"
#include "gradients/math/special.h"
#include "src/core/read.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/primitives.h"
#include "src/tape/reach.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

// 1 or -1 where the partial is that constant, and otherwise 0.
using UnitSlopes = std::array<int, 3>;

template <class Op, int I>
constexpr int UnitSlopeOf() {
  if constexpr (I >= Op::kSignature.arity || Op::kSignature.reads[I] != 0) {
    return 0;
  } else {
    return formula::HasUnitSlope<Op, I, 1> ? 1 : -1;
  }
}

Tensor Scale(const ForwardOperation& op, int operand, int unit_slope,
             Tensor g) {
  if (unit_slope != 0) return unit_slope > 0 ? std::move(g) : -g;
  const auto& def = static_cast<const ElementwiseDef&>(op.op());
  const unsigned reads = def.signature.reads[operand];
  std::array<const Tensor*, 4> point = {};
  for (int i = 0; i < 3; ++i) {
    if ((reads >> i & 1) != 0) point[i] = &op.input(i);
  }
  if ((reads & formula::kY) != 0) point[3] = &op.output();
  return ScaleByPartial(def, operand, std::move(g), point);
}

Tensor ResultIsZero(const ForwardOperation& op, int /*output*/) {
  return op.output() == 0;
}

Tensor OperandIsUnit(const ForwardOperation& op, int /*output*/) {
  return Abs(op.input(0)) == 1;
}

// 0 to a power between 0 and 1.
Tensor IsRootOfZero(const ForwardOperation& op, int /*output*/) {
  if (!op.wants(0)) return {};
  const Tensor is_root = op.input(1) > 0 && op.input(1) < 1;
  if (HasValues(is_root) && !HoldsAnywhere(is_root)) return {};
  return is_root && op.input(0) == 0;
}

decltype(Rule::singular) FinderOf(formula::Singular points) {
  switch (points) {
    case formula::Singular::kAtZeroResult:
      return ResultIsZero;
    case formula::Singular::kAtUnitOperand:
      return OperandIsUnit;
    case formula::Singular::kAtRootOfZero:
      return IsRootOfZero;
    case formula::Singular::kAtEndOfDomain:
      return IsSingularEnd;
    case formula::Singular::kNowhere:
      break;
  }
  return nullptr;
}

// At the origin, Hypot's tangent is 0 times ∞ as Norm's is, and the factor that
// is zero is x · dx.
void AddCusp(const ForwardOperation& op, decltype(Rule::singular) singular,
             absl::Span<const Tensor> dx, Tensor& dy) {
  Tensor vanishing;
  if (&op.op() == &DefOf<formula::Hypot>()) {
    if (!MayBeDifferentiated(op.output())) return;
    for (int i = 0; i < 2; ++i) {
      if (dx[i].defined()) AddTo(vanishing, ChainMul(dx[i], op.input(i)));
    }
  } else if (dx[0].defined() && MayBeDifferentiated(dx[0])) {
    vanishing = dx[0];
  }
  if (!vanishing.defined()) return;
  if (const Tensor mask = singular(op, 0); mask.defined())
    dy += Cusp(mask, vanishing);
}

Rule FormulaRule(const formula::Signature& signature, UnitSlopes slopes) {
  const auto singular = FinderOf(signature.singular);
  Rule rule = {
      .masking = signature.selects ? Masking::kSelects : Masking::kByConstants,
      .singular = singular};
  for (size_t i = 0; i < rule.reads.size(); ++i) {
    const Reads reads = signature.reads[i];
    rule.reads[i] = (reads & ~Reads{formula::kY}) |
                    ((reads & formula::kY) != 0 ? kReadsOutputs : 0);
  }
  rule.backward = [slopes](const ForwardOperation& op, Adjoints dy,
                           Adjoints dx) {
    int first = 0;
    while (!op.wants(first)) ++first;
    for (int i = op.num_inputs() - 1; i > first; --i) {
      if (op.wants(i)) dx[i] = Scale(op, i, slopes[i], dy[0]);
    }
    // The last use of the adjoint may take its memory.
    dx[first] = Scale(op, first, slopes[first], std::move(dy[0]));
  };
  rule.forward = [slopes, singular](const ForwardOperation& op,
                                    absl::Span<const Tensor> dx,
                                    absl::Span<Tensor> dy) {
    for (int i = 0; i < op.num_inputs(); ++i) {
      if (dx[i].defined()) AddTo(dy[0], Scale(op, i, slopes[i], dx[i]));
    }
    if (singular != nullptr) AddCusp(op, singular, dx, dy[0]);
    dy[0] = BroadcastTo(dy[0], op.output_type().shape);
  };
  return rule;
}

Tensor WhereGradient(const ForwardOperation& op, const Tensor& g, int i) {
  return i == 1 ? Where(op.input(0), g, 0) : Where(op.input(0), 0, g);
}

Tensor CastGradient(const ForwardOperation& op, const Tensor& g) {
  return Cast(g, op.input_type(0).dtype);
}

}  // namespace

void AddElementwiseRules(RuleTable& rules) {
  formula::ElementwiseOps::ForEach([&]<class Op>(Op) {
    if constexpr (formula::HasPartials<Op>) {
      rules.Add(DefOf<Op>(),
                FormulaRule(Op::kSignature,
                            {UnitSlopeOf<Op, 0>(), UnitSlopeOf<Op, 1>(),
                             UnitSlopeOf<Op, 2>()}));
    } else {
      rules.Add(DefOf<Op>(), {});
    }
  });
  rules.Add(kStopGradient, {});
  rules.Add(kWhere, MakeRule({kReadsNothing, ReadsInput(0), ReadsInput(0)},
                             WhereGradient, Masking::kSelects));
  rules.Add(kCast, MakeRule(kReadsNothing, CastGradient));
}

}  // namespace tapeflow::internal
