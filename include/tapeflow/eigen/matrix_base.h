// The members of Eigen's matrices that treat a zero as a special case. A member
// cannot be specialised, so every matrix expression of active scalars gets one
// more base class, whose members hide those of Eigen's.

#ifndef TAPEFLOW_EIGEN_MATRIX_BASE_H_
#define TAPEFLOW_EIGEN_MATRIX_BASE_H_

#include <Eigen/Core>
#include <algorithm>
#include <cmath>

#include "tapeflow/base/float_class.h"
#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/householder.h"
#include "tapeflow/eigen/num_traits.h"
#include "tapeflow/eigen/singularity.h"

namespace tapeflow::internal::scalar {

// The largest magnitude of a coefficient, or 1 if that is zero or not finite.
template <class Plain>
auto ScaleOf(const Plain& x) {
  using std::max;
  decltype(Magnitude(*x.data())) largest = 0;
  for (Eigen::Index i = 0; i < x.size(); ++i)
    largest = max(largest, Magnitude(x.data()[i]));
  if constexpr (Symbolic<decltype(largest)>) {
    return StopGradient(Where((largest > 0) & isfinite(largest), largest, 1));
  } else {
    return largest > 0 && ieee::IsFinite(largest) ? largest : 1;
  }
}

// A zero vector stays zero, and its direction has no derivative.
template <class Vector>
void Normalize(Vector& x) {
  using S = typename Vector::Scalar;
  const auto square = x.squaredNorm();
  if (square > 0) [[likely]] {
    x /= S(sqrt(square));
    return;
  }
  S singular = 0;
  for (Eigen::Index j = 0; j < x.cols(); ++j) {
    for (Eigen::Index i = 0; i < x.rows(); ++i)
      singular += Singularity(x.coeff(i, j));
  }
  for (Eigen::Index j = 0; j < x.cols(); ++j) {
    for (Eigen::Index i = 0; i < x.rows(); ++i) x.coeffRef(i, j) += singular;
  }
}

// In gimbal lock the last axis has turned onto the first, and the angles have
// no derivatives in a direction that parts them.
template <class A>
Eigen::Matrix<A, 3, 1> MarkGimbalLock(const Eigen::Matrix<A, 3, 3>& rotation,
                                      Eigen::Index first, Eigen::Index last,
                                      Eigen::Matrix<A, 3, 1> angles) {
  const A& x = rotation.coeff((first + 1) % 3, last);
  const A& y = rotation.coeff((first + 2) % 3, last);
  using std::hypot;
  if (hypot(Magnitude(x), Magnitude(y)) <= LeastGap(DerivativeOrder<A>())) {
    const A singular = Singularity(x) + Singularity(y);
    for (A& angle : angles) angle += singular;
  }
  return angles;
}

}  // namespace tapeflow::internal::scalar

// Argument-dependent lookup searches the namespace of a base, so this one is
// where Eigen's own are.
namespace Eigen {

// NOLINTBEGIN(readability-identifier-naming, bugprone-crtp-constructor-*)
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
template <class Derived>
class TapeflowMatrixBase : public MatrixBase<Derived> {
 public:
  using typename MatrixBase<Derived>::PlainObject;
  using typename MatrixBase<Derived>::RealScalar;
  using typename MatrixBase<Derived>::Scalar;

  using MatrixBase<Derived>::operator=;
  // NOLINTNEXTLINE(misc-unconventional-assign-operator)
  Derived& operator=(const TapeflowMatrixBase& other) {
    return MatrixBase<Derived>::operator=(
        static_cast<const MatrixBase<Derived>&>(other));
  }

  void normalize() { internal::tf::Normalize(this->derived()); }
  PlainObject normalized() const {
    PlainObject x = this->derived();
    x.normalize();
    return x;
  }
  void stableNormalize() {
    const PlainObject x = stableNormalized();
    this->derived() = x;
  }
  PlainObject stableNormalized() const {
    PlainObject x = this->derived();
    x /= Scalar(internal::tf::ScaleOf(x));
    x.normalize();
    return x;
  }

  // Eigen's versions of these three use abs, which has no curvature at zero.
  RealScalar stableNorm() const {
    PlainObject x = this->derived();
    const auto scale = internal::tf::ScaleOf(x);
    x /= Scalar(scale);
    return x.norm() * scale;
  }
  RealScalar blueNorm() const { return stableNorm(); }
  RealScalar hypotNorm() const { return stableNorm(); }

  void makeHouseholderInPlace(Scalar& tau, RealScalar& beta) {
    internal::tf::MakeReflection(
        [this](Index i) -> Scalar& { return this->derived().coeffRef(i); },
        this->size(), tau, beta);
  }
  template <class Essential>
  void makeHouseholder(Essential& essential, Scalar& tau,
                       RealScalar& beta) const {
    PlainObject x = this->derived();
    x.makeHouseholderInPlace(tau, beta);
    essential = x.tail(x.size() - 1);
  }
  template <class Essential>
  void applyHouseholderOnTheLeft(const Essential& essential, const Scalar& tau,
                                 Scalar* /*workspace*/) {
    for (Index j = 0; j < this->cols(); ++j) {
      internal::tf::ReflectVector(
          [&](Index i) -> Scalar& { return this->derived().coeffRef(i, j); },
          this->rows(), [&](Index i) { return essential.coeff(i - 1); }, tau);
    }
  }
  template <class Essential>
  void applyHouseholderOnTheRight(const Essential& essential, const Scalar& tau,
                                  Scalar* /*workspace*/) {
    for (Index i = 0; i < this->rows(); ++i) {
      internal::tf::ReflectVector(
          [&](Index j) -> Scalar& { return this->derived().coeffRef(i, j); },
          this->cols(),
          [&](Index j) { return numext::conj(essential.coeff(j - 1)); }, tau);
    }
  }

  // These ask about the values alone. Eigen's share their test with the sparse
  // prune, for which a zero that varies is not zero.
  bool isZero(const RealScalar& precision =
                  NumTraits<double>::dummy_precision()) const {
    return Values().isZero(tapeflow::ToDouble(precision));
  }
  bool isIdentity(const RealScalar& precision =
                      NumTraits<double>::dummy_precision()) const {
    return Values().isIdentity(tapeflow::ToDouble(precision));
  }

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  auto eulerAngles(Index a0, Index a1, Index a2) const {
    return internal::tf::MarkGimbalLock<Scalar>(
        *this, a0, a2, MatrixBase<Derived>::eulerAngles(a0, a1, a2));
  }
#pragma GCC diagnostic pop
  auto canonicalEulerAngles(Index a0, Index a1, Index a2) const {
    return internal::tf::MarkGimbalLock<Scalar>(
        *this, a0, a2, MatrixBase<Derived>::canonicalEulerAngles(a0, a1, a2));
  }

 protected:
  TapeflowMatrixBase() = default;
  TapeflowMatrixBase(const TapeflowMatrixBase&) = default;
  ~TapeflowMatrixBase() = default;

 private:
  auto Values() const {
    return this->unaryExpr(
        [](const Scalar& x) { return internal::tf::PlainValue(x); });
  }
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)
// NOLINTEND(readability-identifier-naming, bugprone-crtp-constructor-*)

template <class Derived>
  requires internal::tf::ActiveCoefficient<
      typename internal::traits<Derived>::Scalar>
struct internal::dense_xpr_base<Derived, MatrixXpr> {
  using type = TapeflowMatrixBase<Derived>;
};

// numext::hypot, which also starts from absolute values.
template <internal::tf::Active A>
struct internal::hypot_impl<A> {
  static A run(const A& x, const A& y) { return tapeflow::hypot(x, y); }
};

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_MATRIX_BASE_H_
