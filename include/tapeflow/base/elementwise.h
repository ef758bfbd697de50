// The list from which elementwise ops, their rules and their kernels are made.

#ifndef TAPEFLOW_BASE_ELEMENTWISE_H_
#define TAPEFLOW_BASE_ELEMENTWISE_H_

#include "tapeflow/base/arithmetic.h"
#include "tapeflow/base/formula.h"
#include "tapeflow/base/piecewise.h"
#include "tapeflow/base/transcendental.h"

namespace tapeflow::internal::formula {

using ElementwiseOps =
    OpList<Neg, Add, Sub, Mul, ChainMul, Div, Square, Sqrt, Pow, Sign, Abs,
           Relu, Maximum, Minimum, Clamp, Equal, NotEqual, Less, LessEqual,
           IsNan, LogicalAnd, LogicalOr, LogicalNot, Exp, Log, Log1p, Sin, Cos,
           Tanh, Sigmoid, Softplus>;

}  // namespace tapeflow::internal::formula

#endif  // TAPEFLOW_BASE_ELEMENTWISE_H_
