// Linear systems whose entries move with a parameter, and their solutions by
// an elimination that looks at no value, to compare Eigen's solvers with.

#ifndef TAPEFLOW_TESTS_EIGEN_LINEAR_SYSTEMS_H_
#define TAPEFLOW_TESTS_EIGEN_LINEAR_SYSTEMS_H_

#include <Eigen/Core>
#include <Eigen/SparseCore>
#include <cmath>
#include <complex>

#include "tapeflow/eigen.h"
#include "tests/support/catch.h"

namespace linear_systems {

using Eigen::Index;
template <class X>
using Matrix = Eigen::MatrixX<X>;
template <class X>
using Vector = Eigen::VectorX<X>;
template <class X>
using Sparse = Eigen::SparseMatrix<X>;

// A number of order 1, which is complex if X is.
template <class X>
X Scattered(Index i, Index j) {
  const auto x = static_cast<double>(3 * i + 7 * j + 1);
  if constexpr (Eigen::NumTraits<X>::IsComplex) {
    return {std::sin(x * x), std::cos(x * x * x)};
  } else {
    return std::sin(x * x);
  }
}

// At t = 0 it is diagonal, and every entry is about to move.
template <class X, class T>
Matrix<X> NearlyDiagonal(const T& t, Index rows, Index cols) {
  Matrix<X> a(rows, cols);
  for (Index j = 0; j < cols; ++j) {
    for (Index i = 0; i < rows; ++i)
      a(i, j) = Scattered<X>(i, j) * (t + t * t) + (i == j ? 2 + i : 0);
  }
  return a;
}

// At t = 0 only its last entry is not zero.
template <class X, class T>
Vector<X> NearlyAxis(const T& t, Index size) {
  Vector<X> b(size);
  for (Index i = 0; i < size; ++i)
    b[i] = Scattered<X>(i, 11) * t + (i + 1 == size ? 1 : 0);
  return b;
}

// `a` with its upper triangle copied from its lower.
template <class T>
Matrix<T> Mirrored(Matrix<T> a) {
  for (Index j = 0; j < a.cols(); ++j) {
    for (Index i = 0; i < j; ++i) a(i, j) = a(j, i);
  }
  return a;
}

// The matrix of -(k u')' on a line, where k has a bump of height t.
template <class T>
Sparse<T> Diffusion(const T& t, int n) {
  Sparse<T> a(n, n);
  a.reserve(Eigen::VectorXi::Constant(n, 3));
  const auto k = [&](int i) { return i == 3 ? 1 + t : T(1); };
  for (int i = 0; i < n; ++i) {
    if (i > 0) a.insert(i - 1, i) = -k(i);
    a.insert(i, i) = k(i) + k(i + 1);
    if (i + 1 < n) a.insert(i + 1, i) = -k(i + 1);
  }
  return a;
}

// The least-squares solution, from the normal equations.
template <class X>
Vector<X> Reference(const Matrix<X>& a, const Vector<X>& b) {
  const Index n = a.cols();
  Matrix<X> m(n, n + 1);
  for (Index i = 0; i < n; ++i) {
    for (Index j = 0; j <= n; ++j) {
      for (Index k = 0; k < a.rows(); ++k)
        m(i, j) += Eigen::numext::conj(a(k, i)) * (j < n ? a(k, j) : b[k]);
    }
  }
  for (Index k = 0; k < n; ++k) {
    for (Index j = n; j >= k; --j) {
      m(k, j) /= m(k, k);
      for (Index i = 0; i < n; ++i) {
        if (i != k && j != k) m(i, j) -= m(i, k) * m(k, j);
      }
    }
  }
  Vector<X> x(n);
  for (Index i = 0; i < n; ++i) x[i] = m(i, n);
  return x;
}

// One real number that depends on every part of every entry.
template <class X>
auto Digest(const Vector<X>& x) {
  X sum = 0;
  for (Index i = 0; i < x.size(); ++i) sum += x[i] * Scattered<X>(i, 5);
  return Eigen::numext::real(sum);
}

// `error` is a function of t that is zero everywhere.
template <class F>
void ExpectFlatInReverse(const F& error) {
  const auto [value, slope] = tapeflow::ValueAndGrad(error)(0.0);
  CHECK(std::fabs(value) < 1e-10);
  CHECK(std::fabs(slope) < 1e-10);
}

// The same for the slope in forward mode, and the second derivative.
template <class F>
void ExpectFlatToSecondOrder(const F& error) {
  const auto slope = [&](tapeflow::Real t) {
    return tapeflow::Jvp(error, t, tapeflow::Real(1)).second;
  };
  ExpectFlatInReverse(slope);
}

}  // namespace linear_systems

#endif  // TAPEFLOW_TESTS_EIGEN_LINEAR_SYSTEMS_H_
