// Quaternions of active scalars. They differ from Eigen's only in slerp, which
// there is linear between equal rotations, and so has no curvature.

#ifndef TAPEFLOW_EIGEN_QUATERNION_H_
#define TAPEFLOW_EIGEN_QUATERNION_H_

#include <Eigen/Core>
#include <Eigen/Geometry>
#include <cmath>

#include "tapeflow/eigen/angle_axis.h"
#include "tapeflow/eigen/matrix_base.h"
#include "tapeflow/eigen/num_traits.h"
#include "tapeflow/eigen/singularity.h"

namespace tapeflow::internal::scalar {

// sin(t θ) / sin θ, as the series t ₂F₁(1 + t, 1 - t; 3/2; y) in the small
// y = (1 - cos θ) / 2.
template <class A>
A SineRatio(const A& t, const A& y) {
  constexpr int kTerms = 8 + DerivativeOrder<A>();
  const A square = t * t;
  A sum = 1;
  for (int k = kTerms; k > 0; --k)
    sum = 1 + sum * y * (k * k - square) / (k * (k + 0.5));
  return t * sum;
}

template <class A, class From, class To>
Eigen::Quaternion<A> Slerp(const Eigen::QuaternionBase<From>& from, const A& t,
                           const Eigen::QuaternionBase<To>& to) {
  const A cosine = from.dot(to);
  const A y = (1 - abs(cosine)) / 2;
  const auto reach = 1 + Magnitude(t);
  if (y < -RoundingNoise(4, 1) || Magnitude(y) * reach * reach > 0.01)
    return from.slerp(t, to);
  const A weight = SineRatio(t, y);
  return Eigen::Quaternion<A>(SineRatio(1 - t, y) * from.coeffs() +
                              (cosine < 0 ? -weight : weight) * to.coeffs());
}

// An option of Map that Eigen ignores, and that selects Eigen's own class.
inline constexpr int kUnspecializedMap = 1 << 16;

template <class EigenMap>
class QuaternionMap : public EigenMap {
 public:
  using EigenMap::EigenMap;
  using EigenMap::operator=;

  template <class To>
  auto slerp(const typename EigenMap::Scalar& t,
             const Eigen::QuaternionBase<To>& to) const {
    return Slerp(*this, t, to);
  }
};

}  // namespace tapeflow::internal::scalar

namespace Eigen {

template <internal::tf::Active A, int kOptions>
class Quaternion<A, kOptions> : public QuaternionBase<Quaternion<A, kOptions>> {
 public:
  using Base = QuaternionBase<Quaternion>;
  using Scalar = A;
  using Coefficients = typename internal::traits<Quaternion>::Coefficients;

  Quaternion() = default;
  Quaternion(const Quaternion&) = default;
  Quaternion(const A& w, const A& x, const A& y, const A& z)
      : m_coeffs(x, y, z, w) {}
  template <class V>
  Quaternion(const A& w, const MatrixBase<V>& v)
      : m_coeffs(v.x(), v.y(), v.z(), w) {}
  explicit Quaternion(const A* data) : m_coeffs(data) {}
  template <class Q>
  Quaternion(const QuaternionBase<Q>& q)  // NOLINT(google-explicit-constructor)
      : m_coeffs(q.coeffs()) {}
  explicit Quaternion(const AngleAxis<A>& turn) { *this = turn; }
  template <class M>
  explicit Quaternion(const MatrixBase<M>& m) {
    *this = m;
  }
  template <class Other, int kOtherOptions>
  explicit Quaternion(const Quaternion<Other, kOtherOptions>& q)
      : m_coeffs(q.coeffs().template cast<A>()) {}

  using Base::operator=;
  Quaternion& operator=(const Quaternion& other) {
    m_coeffs = other.m_coeffs;
    return *this;
  }

  static Quaternion UnitRandom() {
    return Quaternion(Quaternion<typename A::Value>::UnitRandom());
  }
  static Quaternion FromCoeffsScalarFirst(const A& w, const A& x, const A& y,
                                          const A& z) {
    return {w, x, y, z};
  }
  static Quaternion FromCoeffsScalarLast(const A& x, const A& y, const A& z,
                                         const A& w) {
    return {w, x, y, z};
  }
  template <class From, class To>
  static Quaternion FromTwoVectors(const MatrixBase<From>& from,
                                   const MatrixBase<To>& to) {
    return Quaternion().setFromTwoVectors(from, to);
  }

  Coefficients& coeffs() { return m_coeffs; }
  const Coefficients& coeffs() const { return m_coeffs; }
  Coefficients coeffsScalarLast() const { return m_coeffs; }
  Coefficients coeffsScalarFirst() const {
    return {this->w(), this->x(), this->y(), this->z()};
  }

  template <class To>
  Quaternion<A> slerp(const A& t, const QuaternionBase<To>& to) const {
    return internal::tf::Slerp(*this, t, to);
  }

#ifdef EIGEN_QUATERNION_PLUGIN
#include EIGEN_QUATERNION_PLUGIN
#endif

 protected:
  Coefficients m_coeffs;
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TAPEFLOW_QUATERNION_MAP(Mapped)                                \
  template <internal::tf::Active A, int kOptions>                      \
    requires((kOptions & internal::tf::kUnspecializedMap) == 0)        \
  class Map<Mapped, kOptions>                                          \
      : public internal::tf::QuaternionMap<                            \
            Map<Mapped, kOptions | internal::tf::kUnspecializedMap>> { \
   public:                                                             \
    using Map::QuaternionMap::QuaternionMap;                           \
    using Map::QuaternionMap::operator=;                               \
  }
// NOLINTEND(bugprone-macro-parentheses)

TAPEFLOW_QUATERNION_MAP(Quaternion<A>);
TAPEFLOW_QUATERNION_MAP(const Quaternion<A>);

#undef TAPEFLOW_QUATERNION_MAP

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_QUATERNION_H_
