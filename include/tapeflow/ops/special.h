// Special functions of each element, on floating dtypes.

#ifndef TAPEFLOW_OPS_SPECIAL_H_
#define TAPEFLOW_OPS_SPECIAL_H_

#include "tapeflow/core/tensor.h"

namespace tapeflow {

// The error function.
Tensor Erf(const Tensor& x);
// 1 - Erf(x), accurate for large x.
Tensor Erfc(const Tensor& x);

// Φ, the standard normal distribution function; its logarithm, accurate in both
// tails; and its inverse, which is NaN outside [0, 1].
Tensor NormalCdf(const Tensor& x);
Tensor LogNormalCdf(const Tensor& x);
Tensor InverseNormalCdf(const Tensor& p);

// Γ(x) and log |Γ(x)|.
Tensor Tgamma(const Tensor& x);
Tensor Lgamma(const Tensor& x);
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
