// The coefficients of a matrix that have derivatives: active scalars, and
// complex numbers of them.

#ifndef TAPEFLOW_EIGEN_COEFFICIENTS_H_
#define TAPEFLOW_EIGEN_COEFFICIENTS_H_

#include <Eigen/Core>
#include <complex>
#include <type_traits>

#include "tapeflow/eigen/num_traits.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/complex.h"
#include "tapeflow/scalar/complex_rules.h"

namespace tapeflow::internal::scalar {

template <class X>
concept ActiveCoefficient = Active<X> || ActiveComplex<X>;

template <class X>
using ColumnOf = Eigen::Matrix<X, Eigen::Dynamic, 1>;

// What a coefficient is without its derivatives.
template <class X>
using PlainCoefficient =
    std::conditional_t<kIsComplex<X>, std::complex<double>, double>;

template <class X>
PlainCoefficient<X> PlainValue(const X& x) {
  if constexpr (kIsComplex<X>) {
    return ComplexValue(x);
  } else {
    return ToDouble(x);
  }
}

// Whether `x` has a derivative at any level.
template <class X>
bool HasDerivative(const X& x) {
  if constexpr (kIsComplex<X>) {
    return HasDerivative(x.real()) || HasDerivative(x.imag());
  } else if constexpr (Symbolic<X>) {
    // Only the tape knows, and the read sends the call there.
    (void)x.value();
    return false;
  } else if constexpr (Active<X>) {
    return !Layer<X>::IsConstant(x) || HasDerivative(x.value());
  } else {
    return false;
  }
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_COEFFICIENTS_H_
