// The continuous laws on a half line or an interval. support.h says what a law
// is.

#ifndef TAPEFLOW_DISTRIBUTIONS_BOUNDED_LAWS_H_
#define TAPEFLOW_DISTRIBUTIONS_BOUNDED_LAWS_H_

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
    const T z = x / scale;
    return Log(shape / scale) + ChainMul(shape - 1, Log(z)) - Pow(z, shape);
  }
  T LogTail(const T& x, Tail tail) const {
    const T z = x / scale;
    if (tail == Tail::kUpper) return -Pow(z, shape);
    return LogCdfOfHazard<T>(Pow(z, shape), shape * Log(z));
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
    return LogGammaTail<T>(shape, rate * x, tail);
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
    return LogGammaTail<T>(shape, scale / x, Opposite(tail));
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
