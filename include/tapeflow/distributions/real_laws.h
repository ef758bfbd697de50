// The laws on the whole line. Each shifts and scales a symmetric standard one.
// support.h says what a law is.

#ifndef TAPEFLOW_DISTRIBUTIONS_REAL_LAWS_H_
#define TAPEFLOW_DISTRIBUTIONS_REAL_LAWS_H_

#include <numbers>

#include "tapeflow/distributions/beta_tail.h"
#include "tapeflow/distributions/operands.h"
#include "tapeflow/distributions/support.h"
#include "tapeflow/special.h"

namespace tapeflow::internal::distribution {

// From here on z² + 1 is z², and its derivatives still fit in float32.
inline constexpr double kFarOut = 1e8;

// log(1 + z²), without overflow.
template <class T>
T Log1pSquare(const T& z) {
  const auto is_far = Abs(z) > kFarOut;
  return Either<T>(
      is_far, [&] { return 2 * Log(Where(is_far, Abs(z), 1)); },
      [&] { return Log1p(Square(Where(is_far, 0, z))); });
}

// A symmetric law's log CDF at z, from that at -|z|. Where gives |z| a slope at
// 0, which Abs would not.
template <class T, class LowerHalf>
T LogCdfBySymmetry(const T& z, LowerHalf log_tail_beyond) {
  const auto is_right = z > 0;
  const T log_tail = log_tail_beyond(Where(is_right, z, -z));
  return Where(is_right, Log1p(-Exp(log_tail)), log_tail);
}

struct StandardNormal {
  template <class T>
  TAPEFLOW_INLINE static T LogDensity(const T& z) {
    return -0.5 * z * z - kHalfLogTwoPi;
  }
  template <class T>
  static T LogCdf(const T& z) {
    return LogNormalCdf(z);
  }
};

struct StandardCauchy {
  template <class T>
  static T LogDensity(const T& z) {
    return -kLogPi - Log1pSquare(z);
  }
  template <class T>
  static T LogCdf(const T& z) {
    return LogCdfBySymmetry(z, [](const T& t) -> T {
      // Far out the angle is 1 / t, whose slope would underflow.
      const auto is_far = t > kFarOut;
      return Where(is_far, -1, Like(t, 1)) *
                 Log(Where(is_far, t, Atan2(Like(t, 1), t))) -
             kLogPi;
    });
  }
};

struct StandardLaplace {
  template <class T>
  static T LogDensity(const T& z) {
    return -std::numbers::ln2 - Abs(z);
  }
  template <class T>
  static T LogCdf(const T& z) {
    return LogCdfBySymmetry(
        z, [](const T& t) -> T { return -std::numbers::ln2 - t; });
  }
};

struct StandardLogistic {
  template <class T>
  static T LogDensity(const T& z) {
    return -Softplus(z) - Softplus(-z);
  }
  template <class T>
  static T LogCdf(const T& z) {
    return -Softplus(-z);
  }
};

template <class Standard, class T>
struct LocationScale {
  T location;
  T scale;

  auto IsValid() const { return AllOf(IsFinite(location), IsPositive(scale)); }
  TAPEFLOW_INLINE T Standardized(const T& x, Tail tail = Tail::kLower) const {
    return (tail == Tail::kLower ? x - location : location - x) / scale;
  }
  TAPEFLOW_INLINE T LogDensity(const T& x) const {
    return Standard::LogDensity(Standardized(x)) - Log(scale);
  }
  T LogTail(const T& x, Tail tail) const {
    return Standard::LogCdf(Standardized(x, tail));
  }
};

template <class T>
using NormalLaw = LocationScale<StandardNormal, T>;
template <class T>
using CauchyLaw = LocationScale<StandardCauchy, T>;
template <class T>
using LaplaceLaw = LocationScale<StandardLaplace, T>;
template <class T>
using LogisticLaw = LocationScale<StandardLogistic, T>;

template <class T>
struct StudentTLaw {
  T degrees;
  T location;
  T scale;

  auto IsValid() const {
    return AllOf(IsPositive(degrees), IsFinite(location), IsPositive(scale));
  }

  T LogDensity(const T& x) const {
    const T w = (x - location) / scale / Sqrt(degrees);
    return -0.5 * (degrees + 1) * Log1pSquare(w) -
           (LogNormalizer() + 0.5 * Log(degrees) + Log(scale));
  }

  T LogTail(const T& x, Tail tail) const {
    const T z = (tail == Tail::kLower ? x - location : location - x) / scale;
    return LogCdfBySymmetry(z / Sqrt(degrees),
                            [&](const T& w) { return LogTailBeyond(w); });
  }

  // The density of w = z / √ν is (1 + w²)^-(ν+1)/2 over B(ν / 2, ½).
  T LogNormalizer() const { return Lbeta(0.5 * degrees, Like(degrees, 0.5)); }

  // The tail is half that of a beta law at w² / (1 + w²). That has no slope at
  // w = 0, and rounds to 1 far out, so both ends have forms of their own.
  T LogTailBeyond(const T& w) const {
    const T half = 0.5 * degrees;
    const T log_normalizer = LogNormalizer();
    const auto is_near = w * Sqrt(degrees + 1) < 0.1;
    const auto is_far = w > kFarOut;

    // The binomial series of the density, integrated term by term.
    const T near = Where(is_near, w, 0);
    T term = near;
    T area = near;
    for (int k = 1; k <= 7; ++k) {
      term = term * near * ((0.5 - k - half) / k * near);
      area = area + term / (2 * k + 1);
    }

    const T square = Square(Where(AnyOf(is_near, is_far), 1, w));
    const T middle = LogBetaTail<T>(half, Like(half, 0.5), 1 / (1 + square),
                                    square / (1 + square), Tail::kLower) -
                     std::numbers::ln2;
    const T far =
        -degrees * Log(Where(is_far, w, 1)) - (Log(degrees) + log_normalizer);
    return Where(is_near, Log(0.5 - area * Exp(-log_normalizer)),
                 Where(is_far, far, middle));
  }
};

}  // namespace tapeflow::internal::distribution

#endif  // TAPEFLOW_DISTRIBUTIONS_REAL_LAWS_H_
