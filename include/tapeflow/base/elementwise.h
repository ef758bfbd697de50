// The list from which elementwise ops, their rules and their kernels are made.

#ifndef TAPEFLOW_BASE_ELEMENTWISE_H_
#define TAPEFLOW_BASE_ELEMENTWISE_H_

#include "tapeflow/base/activation.h"
#include "tapeflow/base/arithmetic.h"
#include "tapeflow/base/elementary.h"
#include "tapeflow/base/formula.h"
#include "tapeflow/base/piecewise.h"
#include "tapeflow/base/rounding.h"
#include "tapeflow/base/special.h"
#include "tapeflow/base/transcendental.h"

namespace tapeflow::internal::formula {

using BasicOps =
    OpList<Neg, Add, Sub, Mul, ChainMul, Div, Square, Sqrt, Pow, Sign, Abs,
           Relu, Maximum, Minimum, Clamp, Equal, NotEqual, Less, LessEqual,
           IsNan, LogicalAnd, LogicalOr, LogicalXor, LogicalNot, Exp, Log,
           Log1p, Sin, Cos, Tanh, Sigmoid, Softplus>;

// With the basic ops, these are the ones on which networks spend their time.
using NetworkOps = OpList<Rsqrt, LeakyRelu, Silu, Gelu, GeluTanh>;

using RoundingOps = OpList<Floor, Ceil, Trunc, Round, RoundHalfAway, FloorDiv,
                           Fmod, Remainder, Mod, IsInf, IsFinite, SignBit,
                           CopySign, Ldexp, Fma, Fdim, Fmax, Fmin>;

using ElementaryOps =
    OpList<Exp2, Expm1, Log2, Log10, LogAddExp, Cbrt, Hypot, Tan, Asin, Acos,
           Atan, Atan2, Sinh, Cosh, Asinh, Acosh, Atanh>;

using SpecialOps = OpList<Erf, Erfc, NormalCdf, LogNormalCdf, InverseNormalCdf,
                          Polygamma, Lgamma, Tgamma, Sinc>;

using ElementwiseOps = decltype(BasicOps{} + NetworkOps{} + RoundingOps{} +
                                ElementaryOps{} + SpecialOps{});

}  // namespace tapeflow::internal::formula

#endif  // TAPEFLOW_BASE_ELEMENTWISE_H_
