// Matrix products of active scalars. A large one runs on the values and records
// one step. Eigen's own kernels would record each operation, and cannot mix
// scalar types.

#ifndef TAPEFLOW_EIGEN_PRODUCTS_H_
#define TAPEFLOW_EIGEN_PRODUCTS_H_

#include <Eigen/Core>
#include <type_traits>
#include <utility>

#include "tapeflow/base/float_class.h"
#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/matrix_step.h"

namespace tapeflow::internal::scalar {

template <class X, class Y>
Dense<Deepest<X, Y>> Multiply(const Dense<X>& a, const Dense<Y>& b,
                              Arithmetic arithmetic = Arithmetic::kChainRule);

// Row i of `a` times column j of `b`, which are not empty.
template <class X, class Y>
Deepest<X, Y> RowTimesColumn(const Dense<X>& a, Eigen::Index i,
                             const Dense<Y>& b, Eigen::Index j,
                             Arithmetic arithmetic) {
  const X* row = a.data() + i;
  const Y* column = b.data() + j * b.rows();
  Deepest<X, Y> sum = Times(arithmetic, *row, *column);
  for (Eigen::Index k = 1, depth = a.cols(), stride = a.rows(); k < depth; ++k)
    sum += Times(arithmetic, row[k * stride], column[k]);
  return sum;
}

// d(a b) = da b + a db.
template <class X, class Y>
struct ProductRule {
  using T = Deepest<X, Y>;

  Dense<T> Push(const Dense<T>& da, const Dense<T>& db) const {
    if (db.size() == 0) return Multiply(da, b);
    if (da.size() == 0) return Multiply(a, db);
    return Added(Multiply(da, b), Multiply(a, db));
  }
  void Pull(const Dense<T>& dy, Dense<T>* da, Dense<T>* db) const {
    if (da != nullptr) *da = Multiply(dy, Transposed(b));
    if (db != nullptr) *db = Transposed(Multiply(Transposed(dy), a));
  }
  // A constant factor of zero is a mask.
  void Reach(const Dense<double>& read, Dense<double>* in_a,
             Dense<double>* in_b) const {
    const auto factors = [](const auto& x, bool varies) {
      return Transposed(Each(x, [&](const auto& factor) {
        return varies || !IsStructuralZero(factor) ? 1.0 : 0.0;
      }));
    };
    if (in_a != nullptr) *in_a = Multiply(read, factors(b, in_b != nullptr));
    if (in_b != nullptr) *in_b = Multiply(factors(a, in_a != nullptr), read);
  }

  Dense<X> a;
  Dense<Y> b;
};

// Whether a product saves more as one step than it costs to take the active
// coefficients apart.
template <class A, class X, class Y>
bool IsLargeProduct(const Dense<X>& a, const Dense<Y>& b) {
  constexpr Eigen::Index kLeastWork = 256;
  const Eigen::Index work = a.size() * b.cols();
  const Eigen::Index moved = (std::is_same_v<X, A> ? a.size() : 0) +
                             (std::is_same_v<Y, A> ? b.size() : 0) +
                             a.rows() * b.cols();
  return !Symbolic<A> && work >= kLeastWork &&
         (Backward<A> ? a.cols() >= 4 : work >= 4 * moved) &&
         !IsTainted<A>(a) && !IsTainted<A>(b);
}

template <class X, class Y>
Dense<Deepest<X, Y>> Multiply(const Dense<X>& a, const Dense<Y>& b,
                              Arithmetic arithmetic) {
  using A = Deepest<X, Y>;
  if constexpr (Active<A>) {
    if (IsLargeProduct<A>(a, b)) {
      ProductRule<typename decltype(MatrixBeneath<A>(a))::Scalar,
                  typename decltype(MatrixBeneath<A>(b))::Scalar>
          rule = {MatrixBeneath<A>(a), MatrixBeneath<A>(b)};
      const auto y = Multiply(rule.a, rule.b, arithmetic);
      return ChainMatrices<A>(y, std::move(rule), a, b);
    }
  }
  Dense<A> y(a.rows(), b.cols());
  if constexpr (!Active<A>) {
    y.noalias() = a * b;
    if (arithmetic == Arithmetic::kValues) return y;
  }
  if (a.cols() == 0) return y;
  A* entry = y.data();
  for (Eigen::Index j = 0; j < y.cols(); ++j) {
    for (Eigen::Index i = 0; i < y.rows(); ++i, ++entry) {
      // The kernel's result stands unless a zero may have met ∞ or NaN.
      if (Active<A> || ieee::IsNan(ToDouble(*entry)))
        *entry = RowTimesColumn(a, i, b, j, arithmetic);
    }
  }
  return y;
}

// a b, among values that are real or complex.
template <class X, class Y>
auto Product(const Dense<X>& a, const Dense<Y>& b) {
  if constexpr (kIsComplex<X> || kIsComplex<Y>) {
    Dense<Wider<X, Y>> y(a.rows(), b.cols());
    for (Eigen::Index j = 0; j < b.cols(); ++j) {
      for (Eigen::Index k = 0; k < b.rows(); ++k) {
        for (Eigen::Index i = 0; i < a.rows(); ++i)
          y.coeffRef(i, j) += a.coeff(i, k) * b.coeff(k, j);
      }
    }
    return y;
  } else {
    return Multiply(a, b, Arithmetic::kValues);
  }
}

template <class Lhs, class Rhs>
concept ActiveOperands = ActiveCoefficient<typename Lhs::Scalar> ||
                         ActiveCoefficient<typename Rhs::Scalar>;

// What Eigen asks of a product's implementation.
template <class Lhs, class Rhs>
struct ActiveProduct {
  using Scalar = Wider<typename Lhs::Scalar, typename Rhs::Scalar>;

  static Dense<Scalar> Of(const Lhs& lhs, const Rhs& rhs) {
    return Product<typename Lhs::Scalar, typename Rhs::Scalar>(lhs, rhs);
  }

  template <class Target>
  static void evalTo(Target& target, const Lhs& lhs, const Rhs& rhs) {
    CopyInto(target, Of(lhs, rhs));
  }
  template <class Target>
  static void addTo(Target& target, const Lhs& lhs, const Rhs& rhs) {
    target += Of(lhs, rhs);
  }
  template <class Target>
  static void subTo(Target& target, const Lhs& lhs, const Rhs& rhs) {
    target -= Of(lhs, rhs);
  }
  template <class Target>
  static void scaleAndAddTo(Target& target, const Lhs& lhs, const Rhs& rhs,
                            const Scalar& factor) {
    target += factor * Of(lhs, rhs);
  }
};

}  // namespace tapeflow::internal::scalar

namespace Eigen::internal {

template <class Lhs, class Rhs>
  requires tf::ActiveOperands<Lhs, Rhs>
struct generic_product_impl<Lhs, Rhs, DenseShape, DenseShape, GemmProduct>
    : tf::ActiveProduct<Lhs, Rhs> {};

template <class Lhs, class Rhs>
  requires tf::ActiveOperands<Lhs, Rhs>
struct generic_product_impl<Lhs, Rhs, DenseShape, DenseShape, GemvProduct>
    : tf::ActiveProduct<Lhs, Rhs> {};

#define TAPEFLOW_VIEW_PRODUCT(LhsShape, RhsShape)                 \
  template <class Lhs, class Rhs, int kTag>                       \
    requires tf::ActiveOperands<Lhs, Rhs>                         \
  struct generic_product_impl<Lhs, Rhs, LhsShape, RhsShape, kTag> \
      : tf::ActiveProduct<Lhs, Rhs> {}

TAPEFLOW_VIEW_PRODUCT(TriangularShape, DenseShape);
TAPEFLOW_VIEW_PRODUCT(DenseShape, TriangularShape);
TAPEFLOW_VIEW_PRODUCT(SelfAdjointShape, DenseShape);
TAPEFLOW_VIEW_PRODUCT(DenseShape, SelfAdjointShape);

#undef TAPEFLOW_VIEW_PRODUCT

}  // namespace Eigen::internal

#endif  // TAPEFLOW_EIGEN_PRODUCTS_H_
