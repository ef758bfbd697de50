// An elementwise op's Jacobian is diagonal, so one function serves both modes:
// it scales an adjoint or a tangent by the partials in base/.

#include "tapeflow/ops/elementwise.h"

#include <utility>

#include "gradients/families.h"
#include "src/ops/elementwise_def.h"
#include "src/ops/primitives.h"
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

Rule FormulaRule(const formula::Signature& signature, UnitSlopes slopes) {
  Rule rule;
  for (size_t i = 0; i < rule.reads.size(); ++i) {
    const Reads reads = signature.reads[i];
    rule.reads[i] = (reads & ~Reads{formula::kY}) |
                    ((reads & formula::kY) != 0 ? kReadsOutputs : 0);
  }
  rule.backward = [slopes](const ForwardOperation& op, absl::Span<Tensor> dy,
                           absl::Span<Tensor> dx) {
    int first = 0;
    while (!op.wants(first)) ++first;
    for (int i = op.num_inputs() - 1; i > first; --i) {
      if (op.wants(i)) dx[i] = Scale(op, i, slopes[i], dy[0]);
    }
    // The last use of the adjoint may take its memory.
    dx[first] = Scale(op, first, slopes[first], std::move(dy[0]));
  };
  rule.forward = [slopes](const ForwardOperation& op,
                          absl::Span<const Tensor> dx, absl::Span<Tensor> dy) {
    for (int i = 0; i < op.num_inputs(); ++i) {
      if (dx[i].defined()) AddTo(dy[0], Scale(op, i, slopes[i], dx[i]));
    }
    dy[0] = BroadcastTo(dy[0], op.output_type().shape);
  };
  return rule;
}

}  // namespace

void AddElementwiseRules(RuleTable& rules) {
  formula::ElementwiseOps::ForEach([&]<class Op>(Op) {
    if constexpr (formula::HasPartials<Op>) {
      rules.Add(Op::kSignature.name,
                FormulaRule(Op::kSignature,
                            {UnitSlopeOf<Op, 0>(), UnitSlopeOf<Op, 1>(),
                             UnitSlopeOf<Op, 2>()}));
    } else {
      rules.Add(Op::kSignature.name, {});
    }
  });
  rules.Add("Where",
            MakeRule({kReadsNothing, ReadsInput(0), ReadsInput(0)},
                     [](const ForwardOperation& op, const Tensor& g, int i) {
                       return i == 1 ? Where(op.input(0), g, 0)
                                     : Where(op.input(0), 0, g);
                     }));
  rules.Add("Cast", MakeRule(kReadsNothing,
                             [](const ForwardOperation& op, const Tensor& g) {
                               return Cast(g, op.input_type(0).dtype);
                             }));
}

}  // namespace tapeflow::internal
