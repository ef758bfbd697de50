// Eigen's own code for complex numbers, where it tests a part for zero.

#ifndef TAPEFLOW_EIGEN_COMPLEX_H_
#define TAPEFLOW_EIGEN_COMPLEX_H_

#include <Eigen/Core>
#include <complex>

#include "tapeflow/eigen/blocks.h"
#include "tapeflow/eigen/num_traits.h"
#include "tapeflow/scalar/cmath.h"
#include "tapeflow/scalar/complex.h"
#include "tapeflow/scalar/complex_math.h"
#include "tapeflow/scalar/complex_rules.h"

// NOLINTBEGIN(readability-identifier-naming)
namespace tapeflow::internal::scalar {

// What Eigen asks of a triangular solver. Its own skips an unknown that is
// zero.
template <class Lhs, class Rhs, int kSide, int kMode>
struct ComplexTriangularSolver {
  static void run(const Lhs& lhs, Rhs& rhs) {
    constexpr bool kIsLower = (kMode & Eigen::Lower) != 0;
    const auto& a = InMemory(lhs);
    if constexpr (kSide == Eigen::OnTheLeft) {
      Substitute(kIsLower, a, rhs);
    } else {
      Eigen::Transpose<Rhs> x(rhs);
      Substitute(!kIsLower, a.transpose(), x);
    }
  }

  template <class Square, class Unknowns>
  static void Substitute(bool is_lower, const Square& a, Unknowns& x) {
    const Eigen::Index n = a.rows();
    for (Eigen::Index j = 0; j < x.cols(); ++j) {
      for (Eigen::Index done = 0; done < n; ++done) {
        const Eigen::Index k = is_lower ? done : n - 1 - done;
        if ((kMode & Eigen::UnitDiag) == 0) x.coeffRef(k, j) /= a.coeff(k, k);
        const auto known = x.coeff(k, j);
        for (Eigen::Index i = is_lower ? k + 1 : 0; i < (is_lower ? n : k); ++i)
          x.coeffRef(i, j) -= a.coeff(i, k) * known;
      }
    }
  }
};

}  // namespace tapeflow::internal::scalar

namespace Eigen::internal {

template <class Lhs, class Rhs, int kSide, int kMode>
  requires tapeflow::internal::scalar::ActiveComplex<typename Rhs::Scalar>
struct triangular_solver_selector<Lhs, Rhs, kSide, kMode, NoUnrolling, 1>
    : tapeflow::internal::scalar::ComplexTriangularSolver<Lhs, Rhs, kSide,
                                                          kMode> {};

template <class Lhs, class Rhs, int kSide, int kMode>
  requires tapeflow::internal::scalar::ActiveComplex<typename Rhs::Scalar>
struct triangular_solver_selector<Lhs, Rhs, kSide, kMode, NoUnrolling, Dynamic>
    : tapeflow::internal::scalar::ComplexTriangularSolver<Lhs, Rhs, kSide,
                                                          kMode> {};

template <tapeflow::internal::scalar::Active A>
struct sqrt_impl<std::complex<A>> {
  static std::complex<A> run(const std::complex<A>& z) { return std::sqrt(z); }
};

template <tapeflow::internal::scalar::Active A>
struct rsqrt_impl<std::complex<A>> {
  static std::complex<A> run(const std::complex<A>& z) {
    return 1.0 / std::sqrt(z);
  }
};

template <tapeflow::internal::scalar::Active A>
struct log_impl<std::complex<A>> {
  static std::complex<A> run(const std::complex<A>& z) { return std::log(z); }
};

// Eigen's gives z itself where 1 + z is 1, and so has no second derivative.
template <tapeflow::internal::scalar::Active A>
struct log1p_impl<std::complex<A>> {
  static std::complex<A> run(const std::complex<A>& z) {
    namespace scalar = tapeflow::internal::scalar;
    const std::complex<A> y = std::log(z + 1.0);
    const auto accurate = numext::log1p(scalar::ComplexValue(z));
    return {scalar::WithValue(y.real(), accurate.real()),
            scalar::WithValue(y.imag(), accurate.imag())};
  }
};

}  // namespace Eigen::internal
// NOLINTEND(readability-identifier-naming)

#endif  // TAPEFLOW_EIGEN_COMPLEX_H_
