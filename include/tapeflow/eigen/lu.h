// The LU factorisation of active scalars, which is one step when it is large.

#ifndef TAPEFLOW_EIGEN_LU_H_
#define TAPEFLOW_EIGEN_LU_H_

#include <Eigen/Core>
#include <Eigen/LU>
#include <cmath>
#include <memory>
#include <utility>
#include <vector>

#include "tapeflow/eigen/matrix_step.h"
#include "tapeflow/eigen/num_traits.h"
#include "tapeflow/eigen/products.h"
#include "tapeflow/eigen/solves.h"

namespace tapeflow::internal::scalar {

// Row k changed places with row pivots[k], for each k in turn.
using Pivots = std::vector<Eigen::Index>;

template <class Block>
void SwapRow(Block& a, Eigen::Index i, Eigen::Index other) {
  for (Eigen::Index j = 0; j < a.cols(); ++j)
    std::swap(a.coeffRef(i, j), a.coeffRef(other, j));
}

template <class X>
void SwapRows(const Pivots& pivots, Dense<X>& a) {
  for (Eigen::Index k = 0; k < a.rows(); ++k) SwapRow(a, k, pivots[k]);
}

template <class X>
void UnswapRows(const Pivots& pivots, Dense<X>& a) {
  for (Eigen::Index k = a.rows(); k-- > 0;) SwapRow(a, k, pivots[k]);
}

template <class X>
bool HasZeroPivot(const Dense<X>& lu) {
  for (Eigen::Index k = 0; k < lu.rows(); ++k) {
    if (lu.coeff(k, k) == 0) return true;
  }
  return false;
}

// Clears column k beneath its pivot, and leaves the multipliers there.
template <class Square>
void EliminateColumn(Square& a, Eigen::Index k) {
  const Eigen::Index n = a.rows();
  for (Eigen::Index i = k + 1; i < n; ++i) a.coeffRef(i, k) /= a.coeff(k, k);
  for (Eigen::Index j = k + 1; j < n; ++j) {
    const auto above = a.coeff(k, j);
    for (Eigen::Index i = k + 1; i < n; ++i)
      a.coeffRef(i, j) -= a.coeff(i, k) * above;
  }
}

// Replaces `a` by L and U, one operation at a time.
template <class Square, class Pivot>
void Eliminate(Square& a, Pivot* pivots) {
  for (Eigen::Index k = 0; k < a.rows(); ++k) {
    Eigen::Index best = k;
    for (Eigen::Index i = k + 1; i < a.rows(); ++i) {
      if (Magnitude(a.coeff(i, k)) > Magnitude(a.coeff(best, k))) best = i;
    }
    pivots[k] = static_cast<Pivot>(best);
    SwapRow(a, k, best);
    if (a.coeff(k, k) != 0) EliminateColumn(a, k);
  }
}

// With P a = L U, and triangles taken as L and U lie in one matrix,
// P ā = L⁻ᵀ (lower(Lᵀ L̄) + upper(Ū Uᵀ)) U⁻ᵀ.
template <class T>
struct LuRule {
  void Pull(const Dense<T>& dy, Dense<T>* da, Dense<T>* /*db*/) const {
    const Dense<T> both = Transposed(lu);
    const Dense<T> dl = kUnitLower.Mask(dy);
    const Dense<T> middle =
        Added(kUnitLower.Mask(
                  Added(dl, Multiply(kUnitLower.Transposed().Mask(both), dl))),
              kUpper.Mask(Multiply(kUpper.Mask(dy), kLower.Mask(both))));
    *da = Transposed(
        SolveBy(kUpper, lu,
                Transposed(SolveBy(kUnitLower.Transposed(), both, middle))));
    UnswapRows(pivots, *da);
  }

  Dense<T> lu;
  Pivots pivots;
};

// L and U in one matrix, by partial pivoting.
template <class A>
Dense<A> FactorLu(Dense<A> a, Pivots& pivots) {
  pivots.resize(a.rows());
  if (a.rows() >= kLargeOrder) {
    if constexpr (!Active<A>) {
      Eigen::Transpositions<Eigen::Dynamic> swaps(a.rows());
      int num_swaps = 0;
      Eigen::internal::partial_lu_inplace(a, swaps, num_swaps);
      for (Eigen::Index k = 0; k < a.rows(); ++k) pivots[k] = swaps.coeff(k);
      return a;
    } else if constexpr (Backward<A>) {
      using T = typename A::Value;
      const Dense<T> lu = FactorLu(MatrixBeneath<A>(a), pivots);
      if (!HasZeroPivot(lu))
        return ChainMatrices<A>(lu, LuRule<T>{lu, pivots}, a);
    }
  }
  Eliminate(a, pivots.data());
  return a;
}

// Makes the square part of `a` upper triangular by partial pivoting, and takes
// any further columns along. Rows change places by Where, so that one compiled
// path serves every order of pivots. Gives the sign of the permutation.
template <Symbolic A>
A TriangulateWithoutBranches(Dense<A>& a) {
  A sign = 1;
  for (Eigen::Index k = 0; k < a.rows(); ++k) {
    for (Eigen::Index i = k + 1; i < a.rows(); ++i) {
      const auto swaps = Magnitude(a.coeff(i, k)) > Magnitude(a.coeff(k, k));
      sign = Where(swaps, -sign, sign);
      for (Eigen::Index j = k; j < a.cols(); ++j) {
        const A upper = a.coeff(k, j);
        a.coeffRef(k, j) = Where(swaps, a.coeff(i, j), upper);
        a.coeffRef(i, j) = Where(swaps, upper, a.coeff(i, j));
      }
    }
    for (Eigen::Index i = k + 1; i < a.rows(); ++i) {
      const A multiplier = a.coeff(i, k) / a.coeff(k, k);
      for (Eigen::Index j = k + 1; j < a.cols(); ++j)
        a.coeffRef(i, j) -= multiplier * a.coeff(k, j);
    }
  }
  return sign;
}

// The determinant of the permutation.
inline double SignOf(const Pivots& pivots) {
  double sign = 1;
  Eigen::Index k = 0;
  for (const Eigen::Index pivot : pivots) sign = pivot == k++ ? sign : -sign;
  return sign;
}

// The method of solving by the factors of a matrix's values, which then serve
// every derivative.
template <class Double>
struct LuMethod {
  struct Factors {
    Dense<Double> lu;
    Pivots pivots;
  };

  LuMethod Transposed() const { return {factors, !is_transposed}; }

  template <class X>
  Dense<X> Mask(Dense<X> a) const {
    return a;
  }

  Dense<Double> Solve(const Dense<Double>& /*a*/, Dense<Double> b,
                      Arithmetic arithmetic) const {
    if (!is_transposed) {
      SwapRows(factors->pivots, b);
      return kUpper.Solve(factors->lu,
                          kUnitLower.Solve(factors->lu, b, arithmetic),
                          arithmetic);
    }
    const Dense<Double> both = scalar::Transposed(factors->lu);
    b = kUnitLower.Transposed().Solve(both, kLower.Solve(both, b, arithmetic),
                                      arithmetic);
    UnswapRows(factors->pivots, b);
    return b;
  }

  std::shared_ptr<const Factors> factors;
  bool is_transposed = false;
};

}  // namespace tapeflow::internal::scalar

namespace Eigen::internal {

template <tf::Active A, int kOrder, class Pivot, int kSize>
struct partial_lu_impl<A, kOrder, Pivot, kSize> {
  static void blocked_lu(Index rows, Index cols, A* data, Index stride,
                         Pivot* pivots, Pivot& num_swaps) {
    using Square = Matrix<A, Dynamic, Dynamic, kOrder>;
    Map<Square, Unaligned, OuterStride<>> a(data, rows, cols,
                                            OuterStride<>(stride));
    if constexpr (kSize == Dynamic || kSize >= tf::kLargeOrder) {
      tf::Pivots found;
      a = tf::FactorLu<A>(a, found);
      for (Index k = 0; k < rows; ++k) pivots[k] = static_cast<Pivot>(found[k]);
    } else {
      tf::Eliminate(a, pivots);
    }
    num_swaps = 0;
    for (Index k = 0; k < rows; ++k) num_swaps += pivots[k] == k ? 0 : 1;
  }
};

}  // namespace Eigen::internal

#endif  // TAPEFLOW_EIGEN_LU_H_
