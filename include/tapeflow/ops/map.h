// Applies an elementwise op by its formula, so that a plain function needs no
// definition beyond its header.

#ifndef TAPEFLOW_OPS_MAP_H_
#define TAPEFLOW_OPS_MAP_H_

#include <utility>

#include "tapeflow/base/elementwise.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow::internal {

// `position` is the formula's in formula::ElementwiseOps.
Tensor ApplyFormula(int position, const Tensor& x);
Tensor ApplyFormula(int position, const Operand& a, const Operand& b);
Tensor ApplyFormula(int position, const Operand& a, const Operand& b,
                    const Operand& c);

// A derivative of BetaInc that is beyond the list.
Tensor ApplyBetaIncDerivative(formula::BetaIncMember member, const Tensor& x,
                              const Tensor& a, const Tensor& b);

template <class Formula>
inline constexpr int kPositionOf = formula::ElementwiseOps::IndexOf<Formula>();

template <class Formula, class... Operands>
Tensor Map(Operands&&... operands) {
  static_assert(sizeof...(operands) == Formula::kSignature.arity);
  if constexpr (kPositionOf<Formula> < formula::ElementwiseOps::kSize) {
    return ApplyFormula(kPositionOf<Formula>,
                        std::forward<Operands>(operands)...);
  } else {
    static_assert(
        requires { Formula::kMember; },
        "add the formula to the list at the end of its header");
    return ApplyBetaIncDerivative(Formula::kMember, operands...);
  }
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_OPS_MAP_H_
