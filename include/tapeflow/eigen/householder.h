// Householder reflections of active scalars. Eigen does not reflect a vector
// that is zero after its first entry, which loses the derivatives of those
// zeros. These always reflect, as Eigen does at every vector nearby.

#ifndef TAPEFLOW_EIGEN_HOUSEHOLDER_H_
#define TAPEFLOW_EIGEN_HOUSEHOLDER_H_

#include <Eigen/Core>
#include <Eigen/QR>
#include <algorithm>
#include <cmath>
#include <limits>

#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/num_traits.h"
#include "tapeflow/eigen/singularity.h"

namespace tapeflow::internal::scalar {

// Finds the reflection I - tau v v* that takes a vector to `image` times the
// first axis. `x(i)` refers to entry i of the vector. The first entry of v is
// 1, and the others replace those of the vector.
template <class Entry, class S, class A>
void MakeReflection(Entry x, Eigen::Index size, S& tau, A& image) {
  using std::sqrt;
  const S first = x(0);
  const A along = Eigen::numext::real(first);
  if (size == 1 && !kIsComplex<S>) {
    tau = 0;
    image = along;
    return;
  }
  A square = 0;
  for (Eigen::Index i = 0; i < size; ++i) square += Eigen::numext::abs2(x(i));
  if (square <= std::numeric_limits<double>::min()) {
    // Any reflection serves, and the vectors nearby need all different ones.
    S singular = 0;
    for (Eigen::Index i = 0; i < size; ++i) singular += Singularity(x(i));
    for (Eigen::Index i = 1; i < size; ++i) x(i) = singular;
    tau = singular + A(2);
    image = Eigen::numext::real(singular) - along;
    return;
  }
  image = along >= 0 ? -sqrt(square) : sqrt(square);
  const S gap = first - image;
  for (Eigen::Index i = 1; i < size; ++i) x(i) /= gap;
  tau = Eigen::numext::conj(S(-gap / image));
}

// Multiplies a vector by I - tau v v*. `x(i)` refers to its entry i, and `v(i)`
// gives those of v after the first, which is 1.
template <class Entry, class Essential, class S>
void ReflectVector(Entry x, Eigen::Index size, Essential v, const S& tau) {
  auto along = x(0);
  for (Eigen::Index i = 1; i < size; ++i)
    along += Eigen::numext::conj(v(i)) * x(i);
  along *= tau;
  x(0) -= along;
  for (Eigen::Index i = 1; i < size; ++i) x(i) -= along * v(i);
}

// Applies reflection k of `packed` to the columns of `x` from `first` on.
template <class Packed, class S, class Target>
void ApplyReflection(const Packed& packed, Eigen::Index k, const S& tau,
                     Target& x, Eigen::Index first = 0) {
  for (Eigen::Index j = first; j < x.cols(); ++j) {
    ReflectVector([&](Eigen::Index i) -> S& { return x.coeffRef(k + i, j); },
                  packed.rows() - k,
                  [&](Eigen::Index i) { return packed.coeff(k + i, k); }, tau);
  }
}

// Replaces `a` by its triangular factor. Reflection k is I - taus[k] v v*,
// where v is 1 and then what is left beneath the diagonal in column k.
template <class Packed, class Factors>
void Reflect(Packed& a, Factors& taus) {
  using S = typename Packed::Scalar;
  for (Eigen::Index k = 0; k < std::min(a.rows(), a.cols()); ++k) {
    typename Packed::RealScalar image;
    MakeReflection([&](Eigen::Index i) -> S& { return a.coeffRef(k + i, k); },
                   a.rows() - k, taus.coeffRef(k), image);
    a.coeffRef(k, k) = image;
    ApplyReflection(a, k, taus.coeff(k), a, k + 1);
  }
}

}  // namespace tapeflow::internal::scalar

namespace Eigen::internal {

template <class Packed, class Factors, tf::ActiveCoefficient A,
          bool kIsContiguous>
struct householder_qr_inplace_blocked<Packed, Factors, A, kIsContiguous> {
  static void run(Packed& a, Factors& taus, Index /*block_size*/ = 0,
                  A* /*workspace*/ = nullptr) {
    tf::Reflect(a, taus);
  }
};

}  // namespace Eigen::internal

#endif  // TAPEFLOW_EIGEN_HOUSEHOLDER_H_
