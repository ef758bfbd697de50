// The elementary functions beyond those of elementwise.h, on floating dtypes.

#ifndef TAPEFLOW_OPS_ELEMENTARY_H_
#define TAPEFLOW_OPS_ELEMENTARY_H_

#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/map.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow {

// 2ˣ.
inline Tensor Exp2(const Tensor& x) {
  return internal::Map<internal::formula::Exp2>(x);
}
// eˣ - 1, accurate near 0.
inline Tensor Expm1(const Tensor& x) {
  return internal::Map<internal::formula::Expm1>(x);
}
// Logarithms to the bases 2 and 10.
inline Tensor Log2(const Tensor& x) {
  return internal::Map<internal::formula::Log2>(x);
}
inline Tensor Log10(const Tensor& x) {
  return internal::Map<internal::formula::Log10>(x);
}
// log(eᵃ + eᵇ), without overflow. An operand of -∞ gets no gradient.
inline Tensor LogAddExp(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::LogAddExp>(a, b);
}

// 1 / x.
Tensor Reciprocal(const Tensor& x);
// 1 / √x.
inline Tensor Rsqrt(const Tensor& x) {
  return internal::Map<internal::formula::Rsqrt>(x);
}
// ∛x, for negative x too.
inline Tensor Cbrt(const Tensor& x) {
  return internal::Map<internal::formula::Cbrt>(x);
}
// √(a² + b²), without overflow. Its gradient at the origin is 0.
inline Tensor Hypot(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::Hypot>(a, b);
}

// Angles are in radians. Asin and Acos are NaN outside [-1, 1].
inline Tensor Tan(const Tensor& x) {
  return internal::Map<internal::formula::Tan>(x);
}
inline Tensor Asin(const Tensor& x) {
  return internal::Map<internal::formula::Asin>(x);
}
inline Tensor Acos(const Tensor& x) {
  return internal::Map<internal::formula::Acos>(x);
}
inline Tensor Atan(const Tensor& x) {
  return internal::Map<internal::formula::Atan>(x);
}
// The angle of the point (x, y), in [-π, π]. Its gradient at the origin is 0.
inline Tensor Atan2(const Operand& y, const Operand& x) {
  return internal::Map<internal::formula::Atan2>(y, x);
}

// The hyperbolic functions, and their inverses, which are NaN outside their
// domains.
inline Tensor Sinh(const Tensor& x) {
  return internal::Map<internal::formula::Sinh>(x);
}
inline Tensor Cosh(const Tensor& x) {
  return internal::Map<internal::formula::Cosh>(x);
}
inline Tensor Asinh(const Tensor& x) {
  return internal::Map<internal::formula::Asinh>(x);
}
inline Tensor Acosh(const Tensor& x) {
  return internal::Map<internal::formula::Acosh>(x);
}
inline Tensor Atanh(const Tensor& x) {
  return internal::Map<internal::formula::Atanh>(x);
}

// The names of <cmath>, so that one template runs on double and on Tensor.
inline Tensor acos(const Tensor& x) { return Acos(x); }
inline Tensor acosh(const Tensor& x) { return Acosh(x); }
inline Tensor asin(const Tensor& x) { return Asin(x); }
inline Tensor asinh(const Tensor& x) { return Asinh(x); }
inline Tensor atan(const Tensor& x) { return Atan(x); }
inline Tensor atanh(const Tensor& x) { return Atanh(x); }
inline Tensor cbrt(const Tensor& x) { return Cbrt(x); }
inline Tensor cosh(const Tensor& x) { return Cosh(x); }
inline Tensor exp2(const Tensor& x) { return Exp2(x); }
inline Tensor expm1(const Tensor& x) { return Expm1(x); }
inline Tensor log10(const Tensor& x) { return Log10(x); }
inline Tensor log2(const Tensor& x) { return Log2(x); }
inline Tensor sinh(const Tensor& x) { return Sinh(x); }
inline Tensor tan(const Tensor& x) { return Tan(x); }
inline Tensor atan2(const Operand& y, const Operand& x) { return Atan2(y, x); }
inline Tensor hypot(const Operand& a, const Operand& b) { return Hypot(a, b); }
inline Tensor hypot(const Operand& a, const Operand& b, const Operand& c) {
  // Two numbers alone would make a tensor of their own dtype.
  return c.tensor() != nullptr ? Hypot(a, Hypot(b, c)) : Hypot(Hypot(a, b), c);
}

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_ELEMENTARY_H_
