// Plane rotations of active scalars. Eigen's are constant where there is
// nothing to rotate away, and these follow the formula that holds nearby.

#ifndef TAPEFLOW_EIGEN_GIVENS_H_
#define TAPEFLOW_EIGEN_GIVENS_H_

#include <Eigen/Core>
#include <Eigen/Jacobi>
#include <algorithm>
#include <cmath>
#include <limits>

#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/num_traits.h"
#include "tapeflow/eigen/singularity.h"
#include "tapeflow/scalar/complex.h"

namespace Eigen {

template <internal::tf::ActiveCoefficient S>
class JacobiRotation<S> {
 public:
  using RealScalar = typename NumTraits<S>::Real;

  JacobiRotation() = default;
  JacobiRotation(const S& c, const S& s) : c_(c), s_(s) {}

  S& c() { return c_; }
  S c() const { return c_; }
  S& s() { return s_; }
  // Eigen does not apply a rotation whose sine it finds to be zero, so one that
  // varies shows the least normal number.
  S s() const {
    const bool would_be_skipped =
        internal::tf::PlainValue(c_) == 1.0 &&
        internal::tf::PlainValue(s_) == 0.0 &&
        (internal::tf::HasDerivative(c_) || internal::tf::HasDerivative(s_));
    return would_be_skipped
               ? internal::tf::Revalued(s_, std::numeric_limits<double>::min())
               : s_;
  }

  JacobiRotation operator*(const JacobiRotation& other) const {
    return {c_ * other.c_ - Conj(s_) * other.s_,
            Conj(c_) * other.s_ + s_ * other.c_};
  }
  JacobiRotation transpose() const { return {c_, -Conj(s_)}; }
  JacobiRotation adjoint() const { return {Conj(c_), -s_}; }

  // The rotation that diagonalises [[x, y], [y*, z]]. False if it is the
  // identity and stays so.
  bool makeJacobi(const RealScalar& x, const S& y, const RealScalar& z) {
    const RealScalar half_gap = (x - z) / 2;
    const double scale = Largest(S(half_gap), y);
    if (scale == 0) {
      s_ = internal::tf::Singularity(y);
      c_ = s_ + RealScalar(1);
    } else {
      const RealScalar radius = Length(S(half_gap), y, scale);
      const S tangent =
          Conj(y) / (half_gap + (half_gap > 0 ? radius : -radius));
      c_ = 1 / sqrt(1 + numext::abs2(tangent));
      s_ = -tangent * c_;
    }
    return !internal::tf::IsConstantZero(y);
  }
  template <class Derived>
  bool makeJacobi(const MatrixBase<Derived>& m, Index p, Index q) {
    return makeJacobi(numext::real(m.coeff(p, p)), m.coeff(p, q),
                      numext::real(m.coeff(q, q)));
  }

  // The rotation whose adjoint takes (p, q) to (r, 0).
  void makeGivens(const S& p, const S& q, S* r = nullptr) {
    const double scale = Largest(p, q);
    S image;
    if (scale == 0) {
      s_ = image = internal::tf::Singularity(p) + internal::tf::Singularity(q);
      c_ = s_ + RealScalar(1);
    } else if constexpr (!internal::tf::kIsComplex<S>) {
      image = Length(p, q, scale);
      c_ = p / image;
      s_ = -q / image;
    } else {
      // The cosine is real, so r has the phase of p, up to its sign.
      const RealScalar length = Length(p, q, scale);
      const RealScalar size = p.real() < 0 ? -abs(p) : abs(p);
      const S phase =
          size == 0 ? internal::tf::Singularity(p) + RealScalar(1) : p / size;
      image = phase * length;
      c_ = Conj(phase) * p / length;
      s_ = -Conj(phase) * q / length;
    }
    if (r != nullptr) *r = image;
  }

 private:
  static S Conj(const S& x) { return numext::conj(x); }
  static double Largest(const S& x, const S& y) {
    return std::max(internal::tf::SizeOf(x), internal::tf::SizeOf(y));
  }
  static RealScalar Length(const S& x, const S& y, double scale) {
    return scale * sqrt(numext::abs2(S(x / RealScalar(scale))) +
                        numext::abs2(S(y / RealScalar(scale))));
  }

  S c_;
  S s_;
};

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_GIVENS_H_
