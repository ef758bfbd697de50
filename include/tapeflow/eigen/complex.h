// Eigen's own code for complex numbers, where it tests a part for zero.

#ifndef TAPEFLOW_EIGEN_COMPLEX_H_
#define TAPEFLOW_EIGEN_COMPLEX_H_

#include <Eigen/Core>
#include <complex>

#include "tapeflow/eigen/num_traits.h"
#include "tapeflow/scalar/cmath.h"
#include "tapeflow/scalar/complex.h"
#include "tapeflow/scalar/complex_math.h"
#include "tapeflow/scalar/complex_rules.h"

namespace Eigen::internal {

template <tf::Active A>
struct sqrt_impl<std::complex<A>> {
  static std::complex<A> run(const std::complex<A>& z) { return std::sqrt(z); }
};

template <tf::Active A>
struct rsqrt_impl<std::complex<A>> {
  static std::complex<A> run(const std::complex<A>& z) {
    return 1.0 / std::sqrt(z);
  }
};

template <tf::Active A>
struct log_impl<std::complex<A>> {
  static std::complex<A> run(const std::complex<A>& z) { return std::log(z); }
};

// Eigen's gives z itself where 1 + z is 1, and so has no second derivative.
template <tf::Active A>
struct log1p_impl<std::complex<A>> {
  static std::complex<A> run(const std::complex<A>& z) {
    const std::complex<A> y = std::log(z + 1.0);
    const auto accurate = numext::log1p(tf::ComplexValue(z));
    return {tf::WithValue(y.real(), accurate.real()),
            tf::WithValue(y.imag(), accurate.imag())};
  }
};

}  // namespace Eigen::internal

#endif  // TAPEFLOW_EIGEN_COMPLEX_H_
