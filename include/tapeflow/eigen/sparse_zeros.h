// The places where Eigen's sparse code drops or skips a zero. An entry that is
// zero only for now has a derivative, and must stay.

#ifndef TAPEFLOW_EIGEN_SPARSE_ZEROS_H_
#define TAPEFLOW_EIGEN_SPARSE_ZEROS_H_

#include <Eigen/Core>
#include <Eigen/SparseCore>
#include <complex>
#include <new>

#include "tapeflow/base/float_class.h"
#include "tapeflow/eigen/coefficients.h"

namespace tapeflow::internal::scalar {

// Replaces column j of the dense `x` by a⁻¹ x, where `a` is a sparse triangle
// stored by columns.
template <int kMode, class Triangular, class Unknowns>
void SubstituteSparse(const Triangular& triangle, Unknowns& x, Eigen::Index j,
                      bool skips_constant_zeros) {
  constexpr bool kIsLower = (kMode & Eigen::Lower) != 0;
  using Evaluator = Eigen::internal::evaluator<Triangular>;
  using Entry = typename Evaluator::InnerIterator;
  const Evaluator a(triangle);
  const Eigen::Index n = triangle.cols();
  for (Eigen::Index done = 0; done < n; ++done) {
    const Eigen::Index k = kIsLower ? done : n - 1 - done;
    if (skips_constant_zeros && IsConstantZero(x.coeff(k, j))) continue;
    if constexpr ((kMode & Eigen::UnitDiag) == 0) {
      Entry diagonal(a, k);
      while (diagonal && diagonal.index() != k) ++diagonal;
      x.coeffRef(k, j) /=
          diagonal ? diagonal.value() : typename Triangular::Scalar(0);
    }
    const auto known = x.coeff(k, j);
    for (Entry entry(a, k); entry; ++entry) {
      if (kIsLower ? entry.index() > k : entry.index() < k)
        x.coeffRef(entry.index(), j) -= entry.value() * known;
    }
  }
}

// No zero is skipped, so that a sparsity pattern does not depend on `x`.
template <class Lhs, class Rhs, int kMode>
struct SparseTriangleOnDense {
  static void run(const Lhs& lhs, Rhs& x) {
    for (Eigen::Index j = 0; j < x.cols(); ++j)
      SubstituteSparse<kMode>(lhs, x, j, /*skips_constant_zeros=*/false);
  }
};

template <class Lhs, class Rhs, int kMode>
struct SparseTriangleOnSparse {
  static void run(const Lhs& lhs, Rhs& x) {
    using X = typename Rhs::Scalar;
    using Stored =
        Eigen::SparseMatrix<X, Eigen::ColMajor, typename Rhs::StorageIndex>;
    const Stored b = x;
    Stored result(b.rows(), b.cols());
    ColumnOf<X> column(b.rows());
    for (Eigen::Index j = 0; j < b.cols(); ++j) {
      for (typename Stored::InnerIterator entry(b, j); entry; ++entry)
        column.coeffRef(entry.index()) = entry.value();
      SubstituteSparse<kMode>(lhs, column, 0, /*skips_constant_zeros=*/true);
      result.startVec(j);
      for (Eigen::Index i = 0; i < b.rows(); ++i) {
        if (IsConstantZero(column.coeff(i))) continue;
        result.insertBack(i, j) = column.coeff(i);
        column.coeffRef(i) = X();
      }
    }
    result.finalize();
    x = result;
  }
};

}  // namespace tapeflow::internal::scalar

namespace Eigen::internal {

// prune drops the entries that pass this test. Under a threshold above zero an
// entry is dropped at the points nearby too, so it is rightly a constant. Under
// a threshold of zero it is not.
template <tf::ActiveCoefficient X>
struct scalar_fuzzy_impl<X>
    : scalar_fuzzy_default_impl<X, NumTraits<X>::IsComplex, false> {
  template <class Other>
  static bool isMuchSmallerThan(const X& x, const Other& reference,
                                const typename NumTraits<X>::Real& precision) {
    if (!scalar_fuzzy_default_impl<X, NumTraits<X>::IsComplex,
                                   false>::isMuchSmallerThan(x, reference,
                                                             precision))
      return false;
    const bool has_threshold = reference != Other(0) && precision != 0;
    return has_threshold || !tf::HasDerivative(x);
  }
};

// sparseView and pruned. A threshold up to Eigen's default precision is there
// to find zeros through rounding errors, so an entry that varies stays, with
// the value zero.
template <class Nested>
  requires tf::ActiveCoefficient<typename Nested::Scalar>
struct evaluator<SparseView<Nested>>
    : evaluator<typename SparseView<Nested>::PlainObject> {
  using XprType = SparseView<Nested>;
  using PlainObject = typename XprType::PlainObject;
  using Base = evaluator<PlainObject>;

  explicit evaluator(const XprType& view) : kept_(view.rows(), view.cols()) {
    using Entry =
        inner_iterator_selector<Nested,
                                typename evaluator_traits<Nested>::Kind>;
    const double noise = NumTraits<double>::dummy_precision();
    const double threshold = std::abs(tf::PlainValue(view.reference())) *
                             tapeflow::ToDouble(view.epsilon());
    const evaluator<Nested> nested(view.nestedExpression());
    for (Index outer = 0; outer < view.outerSize(); ++outer) {
      kept_.startVec(outer);
      for (Entry entry(nested, outer, view.innerSize()); entry; ++entry) {
        typename Nested::Scalar x = entry.value();
        const double size = std::abs(tf::PlainValue(x));
        if (!tapeflow::internal::ieee::IsNan(size) && size <= threshold) {
          if (threshold > noise || !tf::HasDerivative(x)) continue;
          x -= tf::PlainValue(x);
        }
        kept_.insertBackByOuterInnerUnordered(outer, entry.index()) = x;
      }
    }
    kept_.finalize();
    ::new (static_cast<Base*>(this)) Base(kept_);
  }

 private:
  PlainObject kept_;
};

template <class Lhs, class Rhs, int kMode>
  requires tf::ActiveCoefficient<typename Rhs::Scalar>
struct sparse_solve_triangular_selector<Lhs, Rhs, kMode, Lower, ColMajor>
    : tf::SparseTriangleOnDense<Lhs, Rhs, kMode> {};

template <class Lhs, class Rhs, int kMode>
  requires tf::ActiveCoefficient<typename Rhs::Scalar>
struct sparse_solve_triangular_selector<Lhs, Rhs, kMode, Upper, ColMajor>
    : tf::SparseTriangleOnDense<Lhs, Rhs, kMode> {};

template <class Lhs, class Rhs, int kMode, int kTriangle>
  requires tf::ActiveCoefficient<typename Rhs::Scalar>
struct sparse_solve_triangular_sparse_selector<Lhs, Rhs, kMode, kTriangle,
                                               ColMajor>
    : tf::SparseTriangleOnSparse<Lhs, Rhs, kMode> {};

}  // namespace Eigen::internal

#endif  // TAPEFLOW_EIGEN_SPARSE_ZEROS_H_
