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

template <class Formula>
inline constexpr int kPositionOf = formula::ElementwiseOps::IndexOf<Formula>();

template <class Formula, class... Operands>
Tensor Map(Operands&&... operands) {
  static_assert(kPositionOf<Formula> < formula::ElementwiseOps::kSize,
                "add the formula to the list at the end of its header");
  static_assert(sizeof...(operands) == Formula::kSignature.arity);
  return ApplyFormula(kPositionOf<Formula>,
                      std::forward<Operands>(operands)...);
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_OPS_MAP_H_
