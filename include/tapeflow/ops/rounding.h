// Rounding, remainders and the parts of a floating-point number. The dtypes are
// floating unless a comment says otherwise.

#ifndef TAPEFLOW_OPS_ROUNDING_H_
#define TAPEFLOW_OPS_ROUNDING_H_

#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/map.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow {

// These have slope 0 everywhere, and leave an integer tensor as it is.
Tensor Floor(const Tensor& x);
Tensor Ceil(const Tensor& x);
Tensor Trunc(const Tensor& x);
// Halves go to the even neighbour, as in NumPy.
Tensor Round(const Tensor& x);
// Halves go away from 0, as with C's round.
Tensor RoundHalfAway(const Tensor& x);

// As in NumPy, on integers too: the quotient is rounded down, so the remainder
// has the sign of b. An integer divisor of 0 is an error, and so is a quotient
// that overflows.
Tensor FloorDiv(const Operand& a, const Operand& b);
Tensor Mod(const Operand& a, const Operand& b);
// As in C: what is left by the quotient rounded towards 0, and to the nearest.
inline Tensor Fmod(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::Fmod>(a, b);
}
inline Tensor Remainder(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::Remainder>(a, b);
}

// |magnitude| with the sign bit of `sign`.
inline Tensor CopySign(const Operand& magnitude, const Operand& sign) {
  return internal::Map<internal::formula::CopySign>(magnitude, sign);
}
// x 2ⁿ. A tensor n has an integer dtype or that of x; a fraction is dropped.
Tensor Ldexp(const Operand& x, const Operand& n);
// a b + c, rounded once.
inline Tensor Fma(const Operand& a, const Operand& b, const Operand& c) {
  return internal::Map<internal::formula::Fma>(a, b, c);
}
// a - b where that is positive, and otherwise 0.
inline Tensor Fdim(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::Fdim>(a, b);
}
// Maximum and Minimum, except that a NaN loses to a number.
inline Tensor Fmax(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::Fmax>(a, b);
}
inline Tensor Fmin(const Operand& a, const Operand& b) {
  return internal::Map<internal::formula::Fmin>(a, b);
}

// These give bool tensors.
inline Tensor IsInf(const Tensor& x) {
  return internal::Map<internal::formula::IsInf>(x);
}
inline Tensor IsFinite(const Tensor& x) {
  return internal::Map<internal::formula::IsFinite>(x);
}
inline Tensor SignBit(const Tensor& x) {
  return internal::Map<internal::formula::SignBit>(x);
}

// The names of <cmath>, so that one template runs on double and on Tensor.
inline Tensor ceil(const Tensor& x) { return Ceil(x); }
inline Tensor floor(const Tensor& x) { return Floor(x); }
inline Tensor isfinite(const Tensor& x) { return IsFinite(x); }
inline Tensor isinf(const Tensor& x) { return IsInf(x); }
inline Tensor nearbyint(const Tensor& x) { return Round(x); }
inline Tensor rint(const Tensor& x) { return Round(x); }
inline Tensor round(const Tensor& x) { return RoundHalfAway(x); }
inline Tensor signbit(const Tensor& x) { return SignBit(x); }
inline Tensor trunc(const Tensor& x) { return Trunc(x); }
inline Tensor copysign(const Operand& magnitude, const Operand& sign) {
  return CopySign(magnitude, sign);
}
inline Tensor fdim(const Operand& a, const Operand& b) { return Fdim(a, b); }
inline Tensor fmax(const Operand& a, const Operand& b) { return Fmax(a, b); }
inline Tensor fmin(const Operand& a, const Operand& b) { return Fmin(a, b); }
inline Tensor fmod(const Operand& a, const Operand& b) { return Fmod(a, b); }
inline Tensor remainder(const Operand& a, const Operand& b) {
  return Remainder(a, b);
}
inline Tensor ldexp(const Operand& x, const Operand& n) { return Ldexp(x, n); }
inline Tensor fma(const Operand& a, const Operand& b, const Operand& c) {
  return Fma(a, b, c);
}

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_ROUNDING_H_
