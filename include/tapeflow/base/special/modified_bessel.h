// The modified Bessel functions I and K, of any real order.

#ifndef TAPEFLOW_BASE_SPECIAL_MODIFIED_BESSEL_H_
#define TAPEFLOW_BASE_SPECIAL_MODIFIED_BESSEL_H_

#include <cmath>
#include <cstdint>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/special/bessel_expansions.h"
#include "tapeflow/base/special/elementary.h"
#include "tapeflow/base/special/series.h"
#include "tapeflow/base/special/taylor.h"

namespace tapeflow::internal::special {

enum class BesselForm : uint8_t {
  kPlain,
  kScaled,  // I exp(-|x|), or K exp(x).
  kLog,
};

// Debye's series is exact to rounding from here on.
inline bool IsFarFromOrigin(double nu, double x) {
  return nu * nu + x * x >= 25 * 25;
}

// √(ν² + x²), without overflow.
template <class T>
T Radius(const T& nu, const T& x) {
  const double unit = std::fmax(std::fabs(Value(nu)), Value(x));
  const T u = nu / unit;
  const T v = x / unit;
  return unit * sqrt(u * u + v * v);
}

// I if `growth` is 1, and K if it is -1, by Debye's series. It is even in ν.
template <class T>
Exponential<T> ModifiedByDebye(double growth, bool is_scaled, const T& nu,
                               const T& x) {
  // s - ν asinh(ν / x), less x if it is scaled.
  const auto exponent = [&]<class U>(const U& n, const U& z) -> U {
    const U s = Radius(n, z);
    const U gap = n * (n / (s + z));
    const U angle = Value(z) > 1 ? log1p((n + gap) / z) : log(n + s) - log(z);
    return is_scaled ? gap - n * angle : gap - n * angle + z;
  };
  const T s = Radius(nu, x);
  const auto [even, odd] = DebyeSeries(1, nu, s);
  return {growth * WithWideValue(nu, x, exponent),
          (even + growth * odd) *
              (growth > 0 ? 1 / sqrt(2 * kPi) : sqrt(kPi / 2)) / sqrt(s)};
}

// The same at x = ∞.
template <class T>
Exponential<T> ModifiedAtInfinity(double growth, bool is_scaled, const T& x) {
  if (is_scaled) return {-ieee::Infinity()};
  return {growth * x};
}

// For ν ≥ 0 and x ≥ 0.
template <class T>
Exponential<T> KOfPositive(bool is_scaled, const T& nu, const T& x) {
  if (ieee::IsInfinite(Value(x))) return ModifiedAtInfinity(-1, is_scaled, x);
  if (Value(x) == 0 || ieee::IsInfinite(Value(nu)))
    return {PoleExponent(nu, x)};
  if (IsFarFromOrigin(Value(nu), Value(x)))
    return ModifiedByDebye(-1, is_scaled, nu, x);
  // K grows with its order, so the recurrence is stable upwards.
  const double steps = std::round(Value(nu));
  const T mu = nu - steps;
  const double scale = std::fmin(Value(x), 1);
  Neighbours<T> start;
  T exponent = -steps * log(scale);
  if (Value(x) <= 2) {
    const TemmeSeries<T> series(1, mu, x);
    start = {
        -series.odd / series.sinc,
        (series.mirrored + series.weighted_odd) / (series.sinc * (x / scale))};
    if (is_scaled) exponent = exponent + x;
  } else {
    const int depth = 12 + static_cast<int>(170 / Value(x));
    const Neighbours<T> k = ScaledKByRecurrence(mu, x, depth, Degree(mu + x));
    const T size = sqrt(kPi / 2 / x);
    start = {k.lower * size, k.upper * size};
    if (!is_scaled) exponent = -x;
  }
  return {exponent, RaiseOrder(1, mu, x, scale, start, steps)};
}

template <class T>
Exponential<T> IOfPositive(BesselForm form, const T& nu, const T& x) {
  const bool is_scaled = form == BesselForm::kScaled;
  if (ieee::IsInfinite(Value(x))) return ModifiedAtInfinity(1, is_scaled, x);
  if (ieee::IsInfinite(Value(nu))) return {-PoleExponent(nu, x)};
  if (IsFarFromOrigin(Value(nu), Value(x)))
    return ModifiedByDebye(1, is_scaled, nu, x);
  const Exponential<T> i = PowerSeries(1, form == BesselForm::kLog, nu, x);
  return is_scaled ? Exponential<T>{-x, i.factor} : i;
}

// Where both ν and x are infinite, the limit depends on the path.
inline bool IsInBesselDomain(double nu, double x) {
  return !ieee::IsNan(nu) && IsNonnegative(x) &&
         (ieee::IsFinite(nu) || ieee::IsFinite(x));
}

template <class T>
T InForm(BesselForm form, const Exponential<T>& y) {
  return form == BesselForm::kLog ? y.exponent + log(y.factor) : y.Expanded();
}

template <class T>
T BesselK(BesselForm form, const T& nu, const T& x) {
  if (!IsInBesselDomain(Value(nu), Value(x))) return ieee::Nan();
  return InForm(form, KOfPositive(form == BesselForm::kScaled,
                                  Value(nu) < 0 ? -nu : nu, x));
}

// I is an even function of ν, less K sin πν / π. That gives the negative
// orders. Near ν = 0 it also gives the slope by ν, which may be far below I's
// rounding.
template <class T>
T BesselI(BesselForm form, const T& nu, const T& x) {
  if (Value(x) < 0 && IsFixedWholeOrder(nu)) {
    const T mirrored = BesselI(form, nu, -x);
    if (ieee::IsInfinite(Value(nu)) || std::fmod(Value(nu), 2) == 0)
      return mirrored;
    return form == BesselForm::kLog ? ieee::Nan() : -mirrored;
  }
  if (!IsInBesselDomain(Value(nu), Value(x))) return ieee::Nan();
  if (Value(nu) < 0 && ieee::IsInfinite(Value(nu))) return ieee::Nan();
  // Here the power series serves a negative order too.
  if (Value(nu) >= -0.5 && Value(x) <= 2)
    return InForm(form, IOfPositive(form, nu, x));
  const bool is_scaled = form == BesselForm::kScaled;
  const T size = Value(nu) < 0 ? -nu : nu;
  const bool is_near_zero =
      !IsConstant(nu) && Value(size) < 0.05 && ieee::IsFinite(Value(x));
  Exponential<T> i;
  if (is_near_zero && !IsFarFromOrigin(Value(nu), Value(x))) {
    i = {is_scaled ? -x : 0, TemmeSeries<T>(1, nu, x).even};
  } else {
    i = IOfPositive(form, size, x);
  }
  if (!is_near_zero &&
      (Value(nu) >= 0 || IsFixedWholeOrder(nu) || ieee::IsInfinite(Value(x))))
    return InForm(form, i);

  Exponential<T> k = KOfPositive(false, size, x);
  k.factor = k.factor * HalfTurns(nu).imag * ((is_near_zero ? -1 : -2) / kPi);
  if (is_scaled) k.exponent = k.exponent - x;
  if (form != BesselForm::kLog) return i.Expanded() + k.Expanded();
  const bool k_leads =
      Value(k.factor) != 0 && Value(k.exponent) > Value(i.exponent);
  const Exponential<T>& large = k_leads ? k : i;
  const Exponential<T>& small = k_leads ? i : k;
  const Exponential<T> rest = {small.exponent - large.exponent, small.factor};
  return large.exponent + log(large.factor + rest.Expanded());
}

}  // namespace tapeflow::internal::special

#endif  // TAPEFLOW_BASE_SPECIAL_MODIFIED_BESSEL_H_
