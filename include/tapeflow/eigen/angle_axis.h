// AngleAxis of an active scalar. At a zero angle there is no axis, and Eigen
// puts constants in place of both. This gives them NaN for derivatives.

#ifndef TAPEFLOW_EIGEN_ANGLE_AXIS_H_
#define TAPEFLOW_EIGEN_ANGLE_AXIS_H_

#include <Eigen/Core>
#include <Eigen/Geometry>

#include "tapeflow/eigen/matrix_base.h"
#include "tapeflow/eigen/num_traits.h"
#include "tapeflow/eigen/singularity.h"

namespace Eigen {

template <internal::tf::Active A>
class AngleAxis<A> : public RotationBase<AngleAxis<A>, 3> {
 public:
  using Scalar = A;
  using Matrix3 = Matrix<A, 3, 3>;
  using Vector3 = Matrix<A, 3, 1>;
  using QuaternionType = Quaternion<A>;

  AngleAxis() = default;
  template <class Axis>
  AngleAxis(const A& angle, const MatrixBase<Axis>& axis)
      : axis_(axis), angle_(angle) {
    if (axis_.x() == 0 && axis_.y() == 0 && axis_.z() == 0) [[unlikely]]
      MarkNoAxis(axis_);
  }
  template <class Q>
  explicit AngleAxis(const QuaternionBase<Q>& q) {
    *this = q;
  }
  template <class M>
  explicit AngleAxis(const MatrixBase<M>& rotation) {
    *this = rotation;
  }
  template <class Other>
  explicit AngleAxis(const AngleAxis<Other>& other)
      : axis_(other.axis().template cast<A>()), angle_(other.angle()) {}

  static AngleAxis Identity() { return {A(0), Vector3::UnitX()}; }

  template <class Q>
  AngleAxis& operator=(const QuaternionBase<Q>& q) {
    const Vector3 v = q.vec();
    const A sine = v.stableNorm();
    angle_ = 0;
    axis_ = Vector3::UnitX();
    if (sine != 0) {
      angle_ = 2 * atan2(sine, q.w() < 0 ? -q.w() : q.w());
      axis_ = v / (q.w() < 0 ? -sine : sine);
    }
    // The product of angle and axis loses one power of the sine less than the
    // axis does.
    if (sine <= internal::tf::LeastGap(internal::tf::DerivativeOrder<A>() - 1))
      MarkNoAxis(v);
    return *this;
  }
  template <class M>
  AngleAxis& operator=(const MatrixBase<M>& rotation) {
    *this = QuaternionType(rotation);
    return *this;
  }
  template <class M>
  AngleAxis& fromRotationMatrix(const MatrixBase<M>& rotation) {
    return *this = rotation;
  }

  A angle() const { return angle_; }
  A& angle() { return angle_; }
  const Vector3& axis() const { return axis_; }
  Vector3& axis() { return axis_; }

  using RotationBase<AngleAxis, 3>::operator*;
  QuaternionType operator*(const AngleAxis& other) const {
    return QuaternionType(*this) * QuaternionType(other);
  }
  QuaternionType operator*(const QuaternionType& other) const {
    return QuaternionType(*this) * other;
  }
  friend QuaternionType operator*(const QuaternionType& a, const AngleAxis& b) {
    return a * QuaternionType(b);
  }

  AngleAxis inverse() const { return {-angle_, axis_}; }

  // Rodrigues's formula.
  Matrix3 toRotationMatrix() const {
    const A sine = sin(angle_);
    const A cosine = cos(angle_);
    const A versine = 1 - cosine;
    Matrix3 rotation;
    for (int i = 0; i < 3; ++i) {
      const int j = (i + 1) % 3;
      const A along = versine * axis_[i];
      const A even = along * axis_[j];
      const A odd = sine * axis_[(i + 2) % 3];
      rotation.coeffRef(i, i) = along * axis_[i] + cosine;
      rotation.coeffRef(i, j) = even - odd;
      rotation.coeffRef(j, i) = even + odd;
    }
    return rotation;
  }

  template <class New>
  AngleAxis<New> cast() const {
    return AngleAxis<New>(*this);
  }
  bool isApprox(const AngleAxis& other,
                const A& precision = NumTraits<A>::dummy_precision()) const {
    return axis_.isApprox(other.axis_, precision) &&
           internal::isApprox(angle_, other.angle_, precision);
  }

 private:
  // `v` is the zero vector that was to give the axis.
  void MarkNoAxis(const Vector3& v) {
    A singular = 0;
    for (const A& x : v) singular += internal::tf::Singularity(x);
    angle_ += singular;
    for (A& x : axis_) x += singular;
  }

  Vector3 axis_;
  A angle_;
};

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_ANGLE_AXIS_H_
