// The ops that are made from formula::ElementwiseOps.

#ifndef TAPEFLOW_SRC_OPS_MATH_ELEMENTWISE_DEF_H_
#define TAPEFLOW_SRC_OPS_MATH_ELEMENTWISE_DEF_H_

#include <array>

#include "src/core/schema.h"
#include "tapeflow/base/elementwise.h"
#include "tapeflow/ops/map.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow::internal {

struct ElementwiseDef : OpDef {
  int position = 0;  // In formula::ElementwiseOps.
  formula::Signature signature;
};

extern const std::array<ElementwiseDef, formula::ElementwiseOps::kSize>
    kElementwiseDefs;

template <class Formula>
const ElementwiseDef& DefOf() {
  return kElementwiseDefs[kPositionOf<Formula>];
}

// Applies `op` after giving numbers the dtype of the first tensor among the
// operands from `first_typed` on.
Tensor ApplyToOperands(const OpDef& op,
                       absl::Span<const Operand* const> operands,
                       size_t first_typed = 0);

// The op of ScaleByPartial. Its inputs are g, and what the partial reads.
struct PartialAttributes {
  int64_t formula;  // A position in formula::ElementwiseOps.
  int64_t operand;
};
extern const Schema<PartialAttributes> kScaleByPartial;

// ChainMul(g, the partial of `op` in `operand`) as one op, which may reuse the
// memory of `g`. `point` is a, b, c and y; only those that the partial reads
// need be set.
Tensor ScaleByPartial(const ElementwiseDef& op, int operand, Tensor&& g,
                      const std::array<const Tensor*, 4>& point);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_MATH_ELEMENTWISE_DEF_H_
