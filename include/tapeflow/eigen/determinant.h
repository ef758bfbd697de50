// The determinant of active scalars, whose derivatives are right at singular
// matrices too.

#ifndef TAPEFLOW_EIGEN_DETERMINANT_H_
#define TAPEFLOW_EIGEN_DETERMINANT_H_

#include <Eigen/Core>
#include <Eigen/LU>
#include <cmath>
#include <limits>
#include <utility>

#include "tapeflow/base/float_class.h"
#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/lu.h"
#include "tapeflow/eigen/matrix_step.h"
#include "tapeflow/eigen/singularity.h"

namespace tapeflow::internal::scalar {

// The determinant of the block from (k, k) on, by minors and so with no
// division.
template <class A>
A ExpandMinors(Dense<A> a, Eigen::Index k) {
  if (k == a.rows()) return 1;
  A sum = 0;
  for (Eigen::Index i = k; i < a.rows(); ++i) {
    SwapRow(a, k, i);
    const A term = a.coeff(k, k) * ExpandMinors(a, k + 1);
    sum += (i - k) % 2 == 0 ? term : -term;
  }
  return sum;
}

// Complete pivoting leaves all that is singular in a last block of zeros.
template <class A>
A DeterminantAtAnyRank(Dense<A> a) {
  const Eigen::Index n = a.rows();
  A product = 1;
  for (Eigen::Index k = 0; k < n; ++k) {
    Eigen::Index row = k;
    Eigen::Index column = k;
    double largest = 0;
    for (Eigen::Index j = k; j < n; ++j) {
      for (Eigen::Index i = k; i < n; ++i) {
        const double size = SizeOf(a.coeff(i, j));
        if (ieee::IsNan(size)) return NanMatrix<A>(a, 1, 1).value();
        if (size <= largest) continue;
        largest = size;
        row = i;
        column = j;
      }
    }
    // A product of more zero factors than the order has no nonzero derivative.
    if (largest == 0)
      return n - k > kOrderOf<A> ? A(0) : product * ExpandMinors(a, k);
    SwapRow(a, k, row);
    for (Eigen::Index i = k; i < n; ++i)
      std::swap(a.coeffRef(i, k), a.coeffRef(i, column));
    product *= (row == k) == (column == k) ? a.coeff(k, k) : -a.coeff(k, k);
    EliminateColumn(a, k);
  }
  return product;
}

// Whether the product of the pivots has accurate derivatives. Those of the
// factors divide by the pivots, so none may be far smaller than another.
template <class Packed>
bool HasEvenPivots(const Packed& factors) {
  constexpr double kLeastPivotRatio = 1e-6;
  using std::fmax, std::fmin;
  decltype(Magnitude(factors.coeff(0, 0))) least =
      std::numeric_limits<double>::max();
  decltype(least) most = 0;
  for (Eigen::Index k = 0; k < factors.rows(); ++k) {
    least = fmin(least, Magnitude(factors.coeff(k, k)));
    most = fmax(most, Magnitude(factors.coeff(k, k)));
  }
  return least > kLeastPivotRatio * most;
}

template <class A>
A DeterminantOf(const Dense<A>& a) {
  if constexpr (Symbolic<A>) {
    Dense<A> upper = a;
    A product = TriangulateWithoutBranches(upper);
    for (Eigen::Index k = 0; k < a.rows(); ++k) product *= upper.coeff(k, k);
    if (IsFinite(Filled(product, 1, 1)) && HasEvenPivots(upper)) return product;
  } else if constexpr (!kIsComplex<A>) {
    if (a.rows() >= kLargeOrder) {
      Pivots pivots;
      const Dense<A> lu = FactorLu(a, pivots);
      A product = SignOf(pivots);
      for (Eigen::Index k = 0; k < lu.rows(); ++k) product *= lu.coeff(k, k);
      if (!Active<A> || HasEvenPivots(lu)) return product;
    }
  }
  return DeterminantAtAnyRank(a);
}

// The sign of the determinant, and the logarithm of its magnitude.
template <class A>
std::pair<A, A> LogDeterminantOf(const Dense<A>& a) {
  using std::fabs, std::log;
  if (!IsFinite(a)) {
    const A nan = NanMatrix<A>(a, 1, 1).value();
    return {nan, nan};
  }
  Dense<A> lu = a;
  A sign = 1;
  if constexpr (Symbolic<A>) {
    sign = TriangulateWithoutBranches(lu);
  } else {
    Pivots pivots;
    lu = FactorLu(std::move(lu), pivots);
    sign = SignOf(pivots);
  }
  if (HasZeroPivot(lu)) {
    // There is no derivative here, and a finite one would mislead.
    return {0, WithValue(NanMatrix<A>(a, 1, 1).value(), -ieee::Infinity())};
  }
  A log_abs = 0;
  for (Eigen::Index k = 0; k < lu.rows(); ++k) {
    sign = Where(lu(k, k) < 0, -sign, sign);
    log_abs += log(fabs(lu(k, k)));
  }
  return {sign, log_abs};
}

}  // namespace tapeflow::internal::scalar

namespace Eigen::internal {

// Up to 4 x 4 Eigen has polynomials, which are right as they are.
template <class Square, int kSize>
  requires(tf::ActiveCoefficient<typename Square::Scalar> &&
           (kSize == Dynamic || kSize > 4))
struct determinant_impl<Square, kSize> {
  static typename Square::Scalar run(const Square& a) {
    return tf::DeterminantOf<typename Square::Scalar>(a);
  }
};

}  // namespace Eigen::internal

#endif  // TAPEFLOW_EIGEN_DETERMINANT_H_
