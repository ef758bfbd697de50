// Special functions of each element, on floating dtypes.

#ifndef TAPEFLOW_OPS_SPECIAL_H_
#define TAPEFLOW_OPS_SPECIAL_H_

#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/map.h"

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

// The names of <cmath>, so that one template runs on double and on Tensor.
inline Tensor erf(const Tensor& x) { return Erf(x); }
inline Tensor erfc(const Tensor& x) { return Erfc(x); }
inline Tensor lgamma(const Tensor& x) { return Lgamma(x); }
inline Tensor tgamma(const Tensor& x) { return Tgamma(x); }

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_SPECIAL_H_
