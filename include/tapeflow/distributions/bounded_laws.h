// The continuous laws on a half line or an interval. support.h says what a law
// is.

#ifndef TAPEFLOW_DISTRIBUTIONS_BOUNDED_LAWS_H_
#define TAPEFLOW_DISTRIBUTIONS_BOUNDED_LAWS_H_

#include <cmath>
#include <utility>

#include "tapeflow/distributions/beta_tail.h"
#include "tapeflow/distributions/gamma_terms.h"
#include "tapeflow/distributions/operands.h"
#include "tapeflow/distributions/real_laws.h"
#include "tapeflow/distributions/support.h"
#include "tapeflow/special.h"

namespace tapeflow::internal::distribution {

// log(1 - e⁻ʰ), for a cumulative hazard h that may have underflowed.
template <class T>
T LogCdfOfHazard(const T& hazard, const T& log_hazard) {
  const auto is_tiny = hazard < 1e-4;
  const T tiny = Where(is_tiny, hazard, 0);
  return Where(is_tiny, log_hazard - tiny * (0.5 - tiny / 24),
               LogComplement<T>(-Where(is_tiny, 1, hazard)));
}

template <class T>
T LogGammaTail(const T& a, const T& x, Tail tail) {
  return tail == Tail::kLower ? LogGammaP(a, x) : LogGammaQ(a, x);
}

// A quotient below this, or above its reciprocal, may be out of float32's
// range.
inline constexpr double kTinyRatio = 1e-30;

// The same at an x that may have underflowed. Near 0 the lower tail is a
// multiple of xᵃ, so it follows from that at kTinyRatio.
template <class T>
T LogGammaTail(const T& a, const T& x, const T& log_x, Tail tail) {
  const auto is_tiny = AllOf(x < kTinyRatio, IsFinite(log_x));
  const T log_tail = LogGammaTail<T>(a, Where(is_tiny, kTinyRatio, x), tail);
  const T fall = a * Where(is_tiny, log_x - std::log(kTinyRatio), 0);
  if (tail == Tail::kLower) return log_tail + fall;
  // Where the lower tail is tiny too, the upper one's logarithm is its
  // negative.
  const auto is_sizeable = AllOf(is_tiny, log_tail < -kTinyRatio);
  const T lower = LogComplement<T>(Where(is_sizeable, log_tail, -1)) + fall;
  return Where(is_sizeable, LogComplement(lower), log_tail * Exp(fall));
}

template <class T>
struct LogNormalLaw {
  T location;
  T scale;

  NormalLaw<T> OfLog() const { return {location, scale}; }
  auto IsValid() const { return OfLog().IsValid(); }
  Support<T> Bounds() const { return HalfLine(scale, /*has_zero=*/false); }
  T LogDensity(const T& x) const {
    const T log_x = Log(x);
    return OfLog().LogDensity(log_x) - log_x;
  }
  T LogTail(const T& x, Tail tail) const {
    return OfLog().LogTail(Log(x), tail);
  }
};

template <class T>
struct ExponentialLaw {
  T rate;

  auto IsValid() const { return IsPositive(rate); }
  Support<T> Bounds() const { return HalfLine(rate, /*has_zero=*/true); }
  T LogDensity(const T& x) const { return Log(rate) - rate * x; }
  T LogTail(const T& x, Tail tail) const {
    if (tail == Tail::kUpper) return -rate * x;
    return LogCdfOfHazard<T>(rate * x, Log(rate) + Log(x));
  }
};

template <class T>
struct WeibullLaw {
  T shape;
  T scale;

  auto IsValid() const { return AllOf(IsPositive(shape), IsPositive(scale)); }
  Support<T> Bounds() const { return HalfLine(scale, /*has_zero=*/true); }
  T LogDensity(const T& x) const {
    const auto [log_z, hazard] = LogRatioAndHazard(x);
    return (Log(shape) - Log(scale)) + ChainMul(shape - 1, log_z) - hazard;
  }
  T LogTail(const T& x, Tail tail) const {
    const auto [log_z, hazard] = LogRatioAndHazard(x);
    if (tail == Tail::kUpper) return -hazard;
    return LogCdfOfHazard<T>(hazard, shape * log_z);
  }

  // log z and z to the power of the shape, for a z = x / scale that may be out
  // of range.
  std::pair<T, T> LogRatioAndHazard(const T& x) const {
    const T z = x / scale;
    const auto is_extreme =
        AllOf(x > 0, AnyOf(z < kTinyRatio, z > 1 / kTinyRatio));
    const T log_z = Either<T>(
        is_extreme, [&] { return Log(x) - Log(scale); },
        [&] { return Log(z); });
    return {log_z, Either<T>(
                       is_extreme, [&] { return Exp(shape * log_z); },
                       [&] { return Pow(z, shape); })};
  }
};

template <class T>
struct GammaLaw {
  T shape;
  T rate;

  auto IsValid() const { return AllOf(IsPositive(shape), IsPositive(rate)); }
  Support<T> Bounds() const { return HalfLine(rate, /*has_zero=*/true); }
  T LogDensity(const T& x) const {
    const T log_rate = Log(rate);
    return log_rate + LogGammaDensity<T>(shape, {rate * x, log_rate + Log(x),
                                                 Fma(-rate, x, shape) - 1});
  }
  T LogTail(const T& x, Tail tail) const {
    return LogGammaTail<T>(shape, rate * x, Log(rate) + Log(x), tail);
  }
};

template <class T>
struct ChiSquaredLaw : GammaLaw<T> {
  explicit ChiSquaredLaw(const T& degrees)
      : GammaLaw<T>{0.5 * degrees, Like(degrees, 0.5)} {}
};

template <class T>
struct InverseGammaLaw {
  T shape;
  T scale;

  auto IsValid() const { return AllOf(IsPositive(shape), IsPositive(scale)); }
  Support<T> Bounds() const { return HalfLine(scale, /*has_zero=*/false); }
  T LogDensity(const T& x) const {
    const T y = scale / x;
    const T log_x = Log(x);
    const T log_y = Log(scale) - log_x;
    return (log_y - log_x) +
           LogGammaDensity<T>(shape, {y, log_y, shape - y - 1});
  }
  T LogTail(const T& x, Tail tail) const {
    return LogGammaTail<T>(shape, scale / x, Log(scale) - Log(x),
                           OtherTail(tail));
  }
};

template <class T>
struct BetaLaw {
  T a;
  T b;

  auto IsValid() const { return AllOf(IsPositive(a), IsPositive(b)); }
  Support<T> Bounds() const { return {Like(a, 0), Like(a, 1), Like(a, 0.5)}; }
  T LogDensity(const T& x) const { return LogBetaDensity(a, b, x); }
  T LogTail(const T& x, Tail tail) const {
    return LogBetaTail<T>(a, b, x, 1 - x, tail);
  }
};

template <class T>
struct UniformLaw {
  T low;
  T high;

  auto IsValid() const { return IsPositive(high - low); }
  Support<T> Bounds() const { return {low, high, low + 0.5 * (high - low)}; }
  T LogDensity(const T& x) const {
    return Where(IsNan(x), x, -Log(high - low));
  }
  T LogTail(const T& x, Tail tail) const {
    const T below = (x - low) / (high - low);
    const T above = (high - x) / (high - low);
    const T& share = tail == Tail::kLower ? below : above;
    const T& rest = tail == Tail::kLower ? above : below;
    return Where(share < 0.5, Log(share), Log1p(-Where(share < 0.5, 0, rest)));
  }
};

}  // namespace tapeflow::internal::distribution

#endif  // TAPEFLOW_DISTRIBUTIONS_BOUNDED_LAWS_H_
