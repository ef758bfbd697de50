// Ops on each element. Operands broadcast as in NumPy and must have one dtype.

#ifndef TAPEFLOW_OPS_ELEMENTWISE_H_
#define TAPEFLOW_OPS_ELEMENTWISE_H_

#include <utility>

#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow {

// Arithmetic on any dtype but bool. Integers wrap.
Tensor Neg(const Tensor& x);
Tensor Add(const Operand& a, const Operand& b);
Tensor Sub(const Operand& a, const Operand& b);
Tensor Mul(const Operand& a, const Operand& b);
Tensor Square(const Tensor& x);

// Arithmetic on floating dtypes.
Tensor Div(const Operand& a, const Operand& b);
Tensor Sqrt(const Tensor& x);
// x⁰ has slope 0 in x, and 0ʸ has slope 0 in y.
Tensor Pow(const Operand& x, const Operand& y);
// a * b, but an exact zero on either side gives zero even against ∞ or NaN.
// Use it in a gradient function to multiply by the incoming gradient.
Tensor ChainMul(const Operand& a, const Operand& b);

// eˣ and the natural logarithm. These, down to Softplus, take floating dtypes.
Tensor Exp(const Tensor& x);
Tensor Log(const Tensor& x);
// log(1 + x), accurate near 0.
Tensor Log1p(const Tensor& x);
// Angles are in radians.
Tensor Sin(const Tensor& x);
Tensor Cos(const Tensor& x);
Tensor Tanh(const Tensor& x);
// 1 / (1 + e⁻ˣ).
Tensor Sigmoid(const Tensor& x);
// log(1 + eˣ), without overflow.
Tensor Softplus(const Tensor& x);

// These pass NaN on. Abs and Relu have slope 0 at 0.
Tensor Sign(const Tensor& x);
Tensor Abs(const Tensor& x);
Tensor Relu(const Tensor& x);
// At a tie each operand gets half of the gradient.
Tensor Maximum(const Operand& a, const Operand& b);
Tensor Minimum(const Operand& a, const Operand& b);
// Minimum(Maximum(x, low), high), but on a bound x gets the whole gradient.
Tensor Clamp(const Operand& x, const Operand& low, const Operand& high);

// These give bool tensors.
Tensor Equal(const Operand& a, const Operand& b);
Tensor NotEqual(const Operand& a, const Operand& b);
Tensor Less(const Operand& a, const Operand& b);
Tensor LessEqual(const Operand& a, const Operand& b);
Tensor Greater(const Operand& a, const Operand& b);
Tensor GreaterEqual(const Operand& a, const Operand& b);
Tensor IsNan(const Tensor& x);

// These take only bool tensors.
Tensor LogicalAnd(const Operand& a, const Operand& b);
Tensor LogicalOr(const Operand& a, const Operand& b);
Tensor LogicalXor(const Operand& a, const Operand& b);
Tensor LogicalNot(const Tensor& x);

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

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_ELEMENTWISE_H_
