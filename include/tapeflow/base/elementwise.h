// The list from which elementwise ops, their rules and their kernels are made.
// Each header of formulas ends with a list of its own.

#ifndef TAPEFLOW_BASE_ELEMENTWISE_H_
#define TAPEFLOW_BASE_ELEMENTWISE_H_

#include "tapeflow/base/activation.h"
#include "tapeflow/base/arithmetic.h"
#include "tapeflow/base/elementary.h"
#include "tapeflow/base/formula.h"
#include "tapeflow/base/piecewise.h"
#include "tapeflow/base/rounding.h"
#include "tapeflow/base/special.h"
#include "tapeflow/base/special_families.h"
#include "tapeflow/base/transcendental.h"

namespace tapeflow::internal::formula {

using BasicOps =
    decltype(ArithmeticOps{} + PiecewiseOps{} + TranscendentalOps{});

// With the basic ops, these are the ones on which networks spend their time.
using NetworkOps = decltype(OpList<Rsqrt>{} + ActivationOps{});

using ElementwiseOps = decltype(BasicOps{} + NetworkOps{} + RoundingOps{} +
                                ElementaryOps{} + SpecialOps{} + CostlyOps{});

}  // namespace tapeflow::internal::formula

#endif  // TAPEFLOW_BASE_ELEMENTWISE_H_
