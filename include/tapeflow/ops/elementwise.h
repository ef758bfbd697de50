// Ops on each element. Operands broadcast as in NumPy and must have one dtype.

#ifndef TAPEFLOW_OPS_ELEMENTWISE_H_
#define TAPEFLOW_OPS_ELEMENTWISE_H_

#include <utility>

#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/map.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow {

// Arithmetic on any dtype but bool. Integers wrap.
inline Tensor Neg(const Tensor& x) {
  return internal::Map<internal::formula::Neg>(x);
}
inline Tensor Add(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::Add>(a, b);
}
inline Tensor Sub(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::Sub>(a, b);
}
inline Tensor Mul(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::Mul>(a, b);
}
inline Tensor Square(const Tensor& x) {
  return internal::Map<internal::formula::Square>(x);
}

// Arithmetic on floating dtypes.
inline Tensor Div(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::Div>(a, b);
}
inline Tensor Sqrt(const Tensor& x) {
  return internal::Map<internal::formula::Sqrt>(x);
}
// x⁰ has slope 0 in x, and 0ʸ has slope 0 in y.
Tensor Pow(const Operand& x, const Operand& y);
// a * b, but an exact zero on either side gives zero even against ∞ or NaN.
// Use it in a gradient function to multiply by the incoming gradient.
inline Tensor ChainMul(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::ChainMul>(a, b);
}

// eˣ and the natural logarithm. These, down to Softplus, take floating dtypes.
inline Tensor Exp(const Tensor& x) {
  return internal::Map<internal::formula::Exp>(x);
}
inline Tensor Log(const Tensor& x) {
  return internal::Map<internal::formula::Log>(x);
}
// log(1 + x), accurate near 0.
inline Tensor Log1p(const Tensor& x) {
  return internal::Map<internal::formula::Log1p>(x);
}
// Angles are in radians.
inline Tensor Sin(const Tensor& x) {
  return internal::Map<internal::formula::Sin>(x);
}
inline Tensor Cos(const Tensor& x) {
  return internal::Map<internal::formula::Cos>(x);
}
inline Tensor Tanh(const Tensor& x) {
  return internal::Map<internal::formula::Tanh>(x);
}
// 1 / (1 + e⁻ˣ).
inline Tensor Sigmoid(const Tensor& x) {
  return internal::Map<internal::formula::Sigmoid>(x);
}
// log(1 + eˣ), without overflow.
inline Tensor Softplus(const Tensor& x) {
  return internal::Map<internal::formula::Softplus>(x);
}

// These pass NaN on. Abs and Relu have slope 0 at 0.
inline Tensor Sign(const Tensor& x) {
  return internal::Map<internal::formula::Sign>(x);
}
inline Tensor Abs(const Tensor& x) {
  return internal::Map<internal::formula::Abs>(x);
}
inline Tensor Relu(const Tensor& x) {
  return internal::Map<internal::formula::Relu>(x);
}
// At a tie each operand gets half of the gradient.
inline Tensor Maximum(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::Maximum>(a, b);
}
inline Tensor Minimum(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::Minimum>(a, b);
}
// Minimum(Maximum(x, low), high), but on a bound x gets the whole gradient.
Tensor Clamp(const Operand& x, const Operand& low, const Operand& high);

// These give bool tensors.
inline Tensor Equal(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::Equal>(a, b);
}
inline Tensor NotEqual(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::NotEqual>(a, b);
}
inline Tensor Less(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::Less>(a, b);
}
inline Tensor LessEqual(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::LessEqual>(a, b);
}
Tensor Greater(const Operand& a, const Operand& b);
Tensor GreaterEqual(const Operand& a, const Operand& b);
inline Tensor IsNan(const Tensor& x) {
  return internal::Map<internal::formula::IsNan>(x);
}

// These take only bool tensors.
inline Tensor LogicalAnd(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::LogicalAnd>(a, b);
}
inline Tensor LogicalOr(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::LogicalOr>(a, b);
}
inline Tensor LogicalXor(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::LogicalXor>(a, b);
}
inline Tensor LogicalNot(const Tensor& x) {
  return internal::Map<internal::formula::LogicalNot>(x);
}

// Chooses by a bool tensor. An ∞ or NaN in the branch that is not chosen
// reaches neither the value nor any derivative.
Tensor Where(const Tensor& condition, const Operand& if_true,
             const Operand& if_false);

// Converts to `dtype`. Floating values go to integers by truncation,
// saturating. A NaN is an error, as is an integer that does not fit. Gradients
// pass between the floating dtypes.
Tensor Cast(const Tensor& x, DType dtype);

// The value of `x`, which every derivative treats as a constant.
Tensor StopGradient(const Tensor& x);

// The ops above as operators. Comparisons give tensors, and && and || evaluate
// both sides.
inline Tensor operator-(const Tensor& x) { return Neg(x); }
inline Tensor operator+(const Tensor& x) { return Cast(x, x.dtype()); }
inline Tensor operator+(const Operand& a, const Operand& b) {
  return Add(a, b);
}
inline Tensor operator-(const Operand& a, const Operand& b) {
  return Sub(a, b);
}
inline Tensor operator*(const Operand& a, const Operand& b) {
  return Mul(a, b);
}
inline Tensor operator/(const Operand& a, const Operand& b) {
  return Div(a, b);
}
inline Tensor operator==(const Operand& a, const Operand& b) {
  return Equal(a, b);
}
inline Tensor operator!=(const Operand& a, const Operand& b) {
  return NotEqual(a, b);
}
inline Tensor operator<(const Operand& a, const Operand& b) {
  return Less(a, b);
}
inline Tensor operator<=(const Operand& a, const Operand& b) {
  return LessEqual(a, b);
}
inline Tensor operator>(const Operand& a, const Operand& b) {
  return Greater(a, b);
}
inline Tensor operator>=(const Operand& a, const Operand& b) {
  return GreaterEqual(a, b);
}
inline Tensor operator&&(const Tensor& a, const Tensor& b) {
  return LogicalAnd(a, b);
}
inline Tensor operator||(const Tensor& a, const Tensor& b) {
  return LogicalOr(a, b);
}
inline Tensor operator!(const Tensor& x) { return LogicalNot(x); }

// These rebind `x`, as `x = x + y` does. Copies of `x` keep their values, and a
// variable changes only by Assign.
inline Tensor& operator+=(Tensor& x, const Operand& y) {
  return x = Add(std::move(x), y);
}
inline Tensor& operator-=(Tensor& x, const Operand& y) {
  return x = Sub(std::move(x), y);
}
inline Tensor& operator*=(Tensor& x, const Operand& y) {
  return x = Mul(std::move(x), y);
}
inline Tensor& operator/=(Tensor& x, const Operand& y) {
  return x = Div(std::move(x), y);
}

// The names of <cmath>, so that one template runs on double and on Tensor.
inline Tensor abs(const Tensor& x) { return Abs(x); }
inline Tensor cos(const Tensor& x) { return Cos(x); }
inline Tensor exp(const Tensor& x) { return Exp(x); }
inline Tensor fabs(const Tensor& x) { return Abs(x); }
inline Tensor isnan(const Tensor& x) { return IsNan(x); }
inline Tensor log(const Tensor& x) { return Log(x); }
inline Tensor log1p(const Tensor& x) { return Log1p(x); }
inline Tensor pow(const Operand& x, const Operand& y) { return Pow(x, y); }
inline Tensor sigmoid(const Tensor& x) { return Sigmoid(x); }
inline Tensor sign(const Tensor& x) { return Sign(x); }
inline Tensor sin(const Tensor& x) { return Sin(x); }
inline Tensor sqrt(const Tensor& x) { return Sqrt(x); }
inline Tensor tanh(const Tensor& x) { return Tanh(x); }

namespace internal {

struct CastAttributes {
  DType dtype;
};
extern const Schema<CastAttributes> kCast;
extern const OpDef kWhere, kStopGradient;

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_ELEMENTWISE_H_
