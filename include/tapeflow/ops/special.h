// Special functions of each element, on floating dtypes.

#ifndef TAPEFLOW_OPS_SPECIAL_H_
#define TAPEFLOW_OPS_SPECIAL_H_

#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/map.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow {

// The error function.
inline Tensor Erf(const Tensor& x) {
  return internal::Map<internal::formula::Erf>(x);
}
// 1 - Erf(x), accurate for large x.
inline Tensor Erfc(const Tensor& x) {
  return internal::Map<internal::formula::Erfc>(x);
}

// Φ, the standard normal distribution function; its logarithm, accurate in both
// tails; and its inverse, which is NaN outside [0, 1].
inline Tensor NormalCdf(const Tensor& x) {
  return internal::Map<internal::formula::NormalCdf>(x);
}
inline Tensor LogNormalCdf(const Tensor& x) {
  return internal::Map<internal::formula::LogNormalCdf>(x);
}
inline Tensor InverseNormalCdf(const Tensor& p) {
  return internal::Map<internal::formula::InverseNormalCdf>(p);
}

// Γ(x) and log |Γ(x)|.
inline Tensor Tgamma(const Tensor& x) {
  return internal::Map<internal::formula::Tgamma>(x);
}
inline Tensor Lgamma(const Tensor& x) {
  return internal::Map<internal::formula::Lgamma>(x);
}
// The derivative of Lgamma.
Tensor Digamma(const Tensor& x);
// Derivative n of Digamma, for n from 0 to 1000.
Tensor Polygamma(int n, const Tensor& x);

// sin(πx) / (πx), which is 1 at 0 and smooth there.
Tensor Sinc(const Tensor& x);

// exp(x²) Erfc(x), which does not underflow.
Tensor Erfcx(const Tensor& x);
// The inverse of Erf, which is NaN outside [-1, 1].
inline Tensor InverseErf(const Tensor& x) {
  return internal::Map<internal::formula::InverseErf>(x);
}

// log(Γ(a) Γ(b) / Γ(a + b)), accurate when a and b differ greatly too.
Tensor Lbeta(const Operand& a, const Operand& b);

// The regularised incomplete gamma functions: the probabilities that a gamma
// variable of shape a is below x and above it. Their logarithms are accurate
// where they underflow, and where they round to 1.
Tensor GammaP(const Operand& a, const Operand& x);
Tensor GammaQ(const Operand& a, const Operand& x);
Tensor LogGammaP(const Operand& a, const Operand& x);
Tensor LogGammaQ(const Operand& a, const Operand& x);

// The regularised incomplete beta function, which is the probability that a
// beta variable is below x, and its logarithm.
Tensor BetaInc(const Operand& a, const Operand& b, const Operand& x);
Tensor LogBetaInc(const Operand& a, const Operand& b, const Operand& x);

// The Bessel functions, and the modified ones, of any real order.
Tensor BesselJ(const Operand& order, const Operand& x);
Tensor BesselY(const Operand& order, const Operand& x);
Tensor BesselI(const Operand& order, const Operand& x);
Tensor BesselK(const Operand& order, const Operand& x);
// I exp(-|x|) and K exp(x).
Tensor ScaledBesselI(const Operand& order, const Operand& x);
Tensor ScaledBesselK(const Operand& order, const Operand& x);
// log I and log K, without overflow or underflow.
Tensor LogBesselI(const Operand& order, const Operand& x);
Tensor LogBesselK(const Operand& order, const Operand& x);

// The names of <cmath>, so that one template runs on double and on Tensor.
inline Tensor erf(const Tensor& x) { return Erf(x); }
inline Tensor erfc(const Tensor& x) { return Erfc(x); }
inline Tensor lgamma(const Tensor& x) { return Lgamma(x); }
inline Tensor tgamma(const Tensor& x) { return Tgamma(x); }

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_SPECIAL_H_
