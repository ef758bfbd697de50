// Takes Eigen's large products of active scalars away from its kernels, which
// cannot mix scalar types.

#ifndef TAPEFLOW_EIGEN_PRODUCTS_H_
#define TAPEFLOW_EIGEN_PRODUCTS_H_

#include <Eigen/Core>

#include "tapeflow/eigen/num_traits.h"

namespace tapeflow::internal::scalar {

template <class Lhs, class Rhs>
concept ActiveOperands =
    Active<typename Lhs::Scalar> || Active<typename Rhs::Scalar>;

// NOLINTBEGIN(readability-identifier-naming)
template <class Lhs, class Rhs>
struct ActiveProduct {
  using Scalar = Mixed<typename Lhs::Scalar, typename Rhs::Scalar>;
  using Result = Eigen::Matrix<Scalar, Eigen::Dynamic, Eigen::Dynamic>;

  static Result Of(const Lhs& lhs, const Rhs& rhs) {
    return lhs.eval().lazyProduct(rhs.eval());
  }

  template <class Target>
  static void evalTo(Target& target, const Lhs& lhs, const Rhs& rhs) {
    target = Of(lhs, rhs);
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
// NOLINTEND(readability-identifier-naming)

}  // namespace tapeflow::internal::scalar

namespace Eigen::internal {

template <class Lhs, class Rhs>
  requires tapeflow::internal::scalar::ActiveOperands<Lhs, Rhs>
struct generic_product_impl<Lhs, Rhs, DenseShape, DenseShape, GemmProduct>
    : tapeflow::internal::scalar::ActiveProduct<Lhs, Rhs> {};

template <class Lhs, class Rhs>
  requires tapeflow::internal::scalar::ActiveOperands<Lhs, Rhs>
struct generic_product_impl<Lhs, Rhs, DenseShape, DenseShape, GemvProduct>
    : tapeflow::internal::scalar::ActiveProduct<Lhs, Rhs> {};

}  // namespace Eigen::internal

#endif  // TAPEFLOW_EIGEN_PRODUCTS_H_
