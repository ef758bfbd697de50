// How a result says that it has no derivative, and when numbers are too close
// for one to be had.

#ifndef TAPEFLOW_EIGEN_SINGULARITY_H_
#define TAPEFLOW_EIGEN_SINGULARITY_H_

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstddef>
#include <limits>
#include <vector>

#include "tapeflow/base/float_class.h"
#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/scalar.h"
#include "tapeflow/scalar/slope_kind.h"

namespace tapeflow::internal::scalar {

template <class S>
inline constexpr int kOrderOf = DerivativeOrder<S>();
template <class A>
inline constexpr int kOrderOf<std::complex<A>> = DerivativeOrder<A>();

// |x|, without its derivatives.
template <class S>
double SizeOf(const S& x) {
  return std::abs(PlainValue(x));
}

// The same for a comparison, which on a Symbol is then a guard.
template <class A>
double Magnitude(const std::complex<A>& z) {
  return SizeOf(z);
}

// WithValue, for complex numbers too.
template <class S>
S Revalued(const S& x, const PlainCoefficient<S>& value) {
  if constexpr (kIsComplex<S>) {
    return {WithValue(x.real(), value.real()),
            WithValue(x.imag(), value.imag())};
  } else {
    return WithValue(x, value);
  }
}

// Zero, with the derivatives of `x`.
template <class S>
S Variation(const S& x) {
  return Revalued(x, 0);
}

// Zero, as a function of `x` whose slope is NaN. Adding it to a result says
// that the result has no derivative in any direction that moves `x`.
template <class S>
S Singularity(const S& x) {
  if constexpr (kIsComplex<S>) {
    const auto both = Singularity(x.real()) + Singularity(x.imag());
    return {both, both};
  } else if constexpr (Active<S>) {
    return Layer<S>::Chain(Singularity(x.value()),
                           typename S::Value(ieee::Nan()), x,
                           SlopeKind::kSingular);
  } else {
    return 0;
  }
}

// As Singularity, one order later: slope 0, and a second derivative of NaN.
template <class S>
S Kink(const S& x) {
  if constexpr (kIsComplex<S>) {
    return Kink(x.real()) + Kink(x.imag());
  } else if constexpr (Active<S>) {
    return Layer<S>::Chain(Kink(x.value()), Singularity(x.value()), x,
                           SlopeKind::kSingular);
  } else {
    return 0;
  }
}

// Zero with a zero slope, but tainted as a singular point of `x`. A factor that
// it is added to is then no mask, even where that is zero.
template <class A>
A Taint(const A& x) {
  if constexpr (Active<A>) {
    return Layer<A>::Chain(Taint(x.value()), typename A::Value(0), x,
                           SlopeKind::kSingular);
  } else {
    return 0;
  }
}

// A derivative of order k across a relative gap g has a rounding error of about
// ε / gᵏ. This is the gap at which seven digits are left.
inline double LeastGap(int order) {
  return order < 1 ? 0 : std::pow(1e-9, 1.0 / order);
}

// The error that a stable algorithm leaves in a number, when its matrix has
// `size` rows and numbers as large as `largest`.
inline double RoundingNoise(std::ptrdiff_t size, double largest) {
  return 4 * static_cast<double>(size) *
         std::numeric_limits<double>::epsilon() * largest;
}

// Which eigenvalues or singular values count as equal.
class Ties {
 public:
  // For derivatives up to `order` of the `size` numbers at `values`.
  Ties(const double* values, std::ptrdiff_t size, int order)
      : least_gap_(LeastGap(order)) {
    for (std::ptrdiff_t i = 0; i < size; ++i)
      noise_ = std::max(noise_, RoundingNoise(size, std::fabs(values[i])));
    for (std::ptrdiff_t i = 0; i < size; ++i) {
      const bool is_tied = i > 0 && AreTied(values[i - 1], values[i]);
      starts_.push_back(is_tied ? starts_.back() : i);
      any_ = any_ || is_tied;
    }
  }

  bool AreTied(double x, double y) const {
    return std::fabs(x - y) <=
           noise_ + least_gap_ * std::max(std::fabs(x), std::fabs(y));
  }
  bool any() const { return any_; }

  // A run is a stretch of values, each tied to the next.
  bool ShareRun(std::ptrdiff_t i, std::ptrdiff_t j) const {
    return starts_[i] == starts_[j];
  }
  std::ptrdiff_t EndOfRun(std::ptrdiff_t i) const {
    return std::upper_bound(starts_.begin(), starts_.end(), starts_[i]) -
           starts_.begin();
  }
  // Leaves two runs: the first `count` values, and the rest.
  void SplitOnlyAt(std::ptrdiff_t count) {
    std::fill(starts_.begin(), starts_.begin() + count, 0);
    std::fill(starts_.begin() + count, starts_.end(), count);
  }

 private:
  double least_gap_;
  double noise_ = 0;
  bool any_ = false;
  std::vector<std::ptrdiff_t> starts_;  // Of each value's run.
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_SINGULARITY_H_
