// HouseholderQR of active scalars. Eigen does not reflect a column that is zero
// beneath its diagonal, which loses the derivatives of those zeros. This always
// reflects, as Eigen does at every matrix nearby.

#ifndef TAPEFLOW_EIGEN_QR_H_
#define TAPEFLOW_EIGEN_QR_H_

#include <Eigen/Core>
#include <Eigen/QR>
#include <algorithm>
#include <cmath>

#include "tapeflow/eigen/num_traits.h"

namespace tapeflow::internal::scalar {

// Replaces `a` by its triangular factor. Reflection k is I - taus[k] v vᵀ,
// where v is 1 and then what is left beneath the diagonal in column k.
template <class Packed, class Factors>
void Reflect(Packed& a, Factors& taus) {
  using A = typename Packed::Scalar;
  using std::sqrt;
  const Eigen::Index rows = a.rows();
  for (Eigen::Index k = 0; k < std::min(rows, a.cols()); ++k) {
    const A first = a.coeff(k, k);
    A square = 0;
    for (Eigen::Index i = k; i < rows; ++i)
      square += a.coeff(i, k) * a.coeff(i, k);
    taus.coeffRef(k) = 0;
    if (k + 1 == rows || square == 0) continue;
    const A image = first >= 0 ? -sqrt(square) : sqrt(square);
    const A gap = first - image;
    const A tau = taus.coeffRef(k) = -gap / image;
    a.coeffRef(k, k) = image;
    for (Eigen::Index i = k + 1; i < rows; ++i) a.coeffRef(i, k) /= gap;
    for (Eigen::Index j = k + 1; j < a.cols(); ++j) {
      A along = a.coeff(k, j);
      for (Eigen::Index i = k + 1; i < rows; ++i)
        along += a.coeff(i, k) * a.coeff(i, j);
      along *= tau;
      a.coeffRef(k, j) -= along;
      for (Eigen::Index i = k + 1; i < rows; ++i)
        a.coeffRef(i, j) -= along * a.coeff(i, k);
    }
  }
}

}  // namespace tapeflow::internal::scalar

namespace Eigen::internal {

template <class Packed, class Factors, tapeflow::internal::scalar::Active A,
          bool kIsContiguous>
struct householder_qr_inplace_blocked<Packed, Factors, A, kIsContiguous> {
  // NOLINTNEXTLINE(readability-identifier-naming)
  static void run(Packed& a, Factors& taus, Index /*block_size*/ = 0,
                  A* /*workspace*/ = nullptr) {
    tapeflow::internal::scalar::Reflect(a, taus);
  }
};

}  // namespace Eigen::internal

#endif  // TAPEFLOW_EIGEN_QR_H_
