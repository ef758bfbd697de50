// The Bessel functions J and Y, of any real order. They oscillate for x > ν,
// and below that turning point J falls and -Y grows steeply.

#ifndef TAPEFLOW_BASE_SPECIAL_BESSEL_H_
#define TAPEFLOW_BASE_SPECIAL_BESSEL_H_

#include <cmath>
#include <concepts>
#include <numbers>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/special/bessel_expansions.h"
#include "tapeflow/base/special/elementary.h"
#include "tapeflow/base/special/modified_bessel.h"
#include "tapeflow/base/special/series.h"
#include "tapeflow/base/special/taylor.h"

namespace tapeflow::internal::special {

// Past this order the phase has few digits left, and the turning point takes a
// millisecond to cross.
inline constexpr double kMaxBesselOrder = 1e12;

// Debye's series is exact to rounding this far from a turning point at `place`.
inline double TurningWidth(double place) { return 9 * std::cbrt(place); }

// Hankel's function J + iY by Debye's series, for x well above ν.
template <class T>
Cartesian<T> HankelByDebye(const T& nu, const T& x) {
  // The phase is x - (ν / 2 + ¼) π + this lag. The C library reduces x exactly.
  const auto lag = []<class U>(const U& n, const U& z) -> U {
    const U w = sqrt(z - n) * sqrt(z + n);
    const U angle = n * atan(n / w) - n * (n / (z + w));
    if constexpr (std::same_as<U, long double>) {
      constexpr U kTurn = 2 * std::numbers::pi_v<U>;
      return angle - kTurn * std::rint(angle / kTurn);
    }
    return angle;
  };
  const T shift = WithWideValue(nu, x, lag);
  const double rest = Value(shift) - kPi * (std::fmod(Value(nu), 4) / 2 + 0.25);
  const Cartesian<double> turn =
      Cartesian<double>{std::cos(Value(x)), std::sin(Value(x))} *
      Cartesian<double>{std::cos(rest), std::sin(rest)};
  const T w = sqrt(x - nu) * sqrt(x + nu);
  const auto [even, odd] = DebyeSeries(-1, nu, w);
  return Phasor(x - kPi / 2 * nu + shift, turn) * Cartesian<T>{even, -odd} *
         (sqrt(2 / kPi) / sqrt(w));
}

// Y or J by Debye's series, for x well below ν.
template <class T>
Exponential<T> SteepByDebye(bool is_y, const T& nu, const T& x) {
  // ν acosh(ν / x) - w.
  const T exponent =
      WithWideValue(nu, x, []<class U>(const U& n, const U& z) -> U {
        const U w = sqrt(n - z) * sqrt(n + z);
        return n * (Value(z) > 1 ? log1p((n - z + w) / z)
                                 : log(n + w) - log(z)) -
               w;
      });
  const T w = sqrt(nu - x) * sqrt(nu + x);
  const auto [even, odd] = DebyeSeries(1, nu, w);
  if (is_y) return {exponent, (odd - even) * sqrt(2 / kPi) / sqrt(w)};
  return {-exponent, (even + odd) / sqrt(2 * kPi) / sqrt(w)};
}

// Y for a small x, from Temme's series.
template <class T>
Exponential<T> YBySeries(const T& nu, const T& x) {
  const double steps = std::round(Value(nu));
  const T mu = nu - steps;
  const TemmeSeries<T> series(-1, mu, x);
  // Y = μ cot(πμ / 2) odd - tan(πμ / 2) even, and the next order is μY / x -
  // Y′.
  const Cartesian<T> turn = HalfTurns(mu);
  const T tangent = turn.imag / (1 + turn.real);
  const T cotangent = (1 + turn.real) / (kPi * series.sinc);
  const double scale = std::fmin(Value(x), 1);
  const Neighbours<T> start = {
      cotangent * series.odd - tangent * series.even,
      (tangent * (series.weighted_even - mu * series.mirrored) -
       cotangent * (series.mirrored + series.weighted_odd)) /
          (x / scale)};
  return {-steps * log(scale), RaiseOrder(-1, mu, x, scale, start, steps)};
}

// Y or J near the turning point, by recurrence from a lower order.
template <class T>
T ByRecurrence(bool is_y, const T& nu, const T& x) {
  const bool starts_near_zero = Value(x) < 100;
  const double steps =
      starts_near_zero
          ? std::round(Value(nu))
          : std::ceil(Value(nu) - Value(x) + TurningWidth(Value(x))) + 1;
  const T mu = nu - steps;
  Neighbours<Cartesian<T>> hankel;
  if (starts_near_zero) {
    // Hankel's function is K at -ix, but for a constant factor.
    const int depth = 12 + static_cast<int>(340 / Value(x));
    const auto [lower, upper] =
        ScaledKByRecurrence(mu, Cartesian<T>{0, -x}, depth, Degree(mu + x));
    const Cartesian<T> wave =
        Phasor(x, {std::cos(Value(x)), std::sin(Value(x))}) *
        HalfTurns(-0.5 * mu - 0.25) * sqrt(2 / kPi / x);
    hankel = {wave * lower, wave * Cartesian<T>{upper.imag, -upper.real}};
  } else {
    hankel = {HankelByDebye(mu, x), HankelByDebye(mu + 1, x)};
  }
  // Past the turning point the recurrence is stable only for Y.
  const bool raises_y = is_y || Value(nu) > Value(x);
  const auto part = raises_y ? &Cartesian<T>::imag : &Cartesian<T>::real;
  // Near the turning point neighbours differ little, so their difference is
  // carried in its own right.
  const T half = 0.5 * x;
  T y = hankel.lower.*part;
  T rise = hankel.upper.*part - y;
  for (double n = 1; n <= steps; ++n) {
    y = y + rise;
    rise = rise + (mu + n - x) / half * y;
  }
  if (is_y == raises_y) return y;
  // There J comes from its ratio to the next order, and the Wronskian.
  const T ratio = ContinuedFraction((nu + 1) / half, [&](double n) {
    return Fraction<T>{-1, (nu + (n + 1)) / half};
  });
  return 1 / (kPi * half * (y / ratio - y - rise));
}

// Y or J, for ν ≥ 0 and x ≥ 0.
template <class T>
Exponential<T> YOrJOfPositive(bool is_y, const T& nu, const T& x) {
  const double order = Value(nu);
  const double place = Value(x);
  if (ieee::IsInfinite(place)) return {0, 0};
  if (is_y && (place == 0 || ieee::IsInfinite(order)))
    return {PoleExponent(nu, x), -1};
  if (ieee::IsInfinite(order)) return {0, 0};
  if (order > kMaxBesselOrder && place > 0.99999 * order)
    return {0, ieee::Nan()};
  // The width is at least 27 wherever it can be exceeded.
  const double distance = std::fabs(place - order);
  if (distance >= 27 && distance >= TurningWidth(std::fmax(place, order))) {
    if (place < order) return SteepByDebye(is_y, nu, x);
    const Cartesian<T> hankel = HankelByDebye(nu, x);
    return {0, is_y ? hankel.imag : hankel.real};
  }
  // The series alternate, and up to here they lose under two digits.
  if (is_y && place <= 5) return YBySeries(nu, x);
  if (!is_y && place * place <= 25 + 6 * order)
    return PowerSeries(-1, false, nu, x);
  return {0, ByRecurrence(is_y, nu, x)};
}

// Y if `is_y`, and otherwise J. At the order -ν, J + iY is turned by πν.
template <class T>
T BesselYOrJ(bool is_y, const T& nu, const T& x) {
  if (!is_y && Value(x) < 0 && IsFixedWholeOrder(nu)) {
    const T mirrored = BesselYOrJ(false, nu, -x);
    return std::fabs(std::fmod(Value(nu), 2)) == 1 ? -mirrored : mirrored;
  }
  if (!IsInBesselDomain(Value(nu), Value(x))) return ieee::Nan();
  if (Value(nu) >= 0) return YOrJOfPositive(is_y, nu, x).Expanded();
  if (ieee::IsInfinite(Value(nu))) return ieee::Nan();
  const auto weighted = [&](bool takes_y, const T& weight) -> T {
    if (IsConstant(weight) && Value(weight) == 0) return 0;
    const auto [exponent, factor] = YOrJOfPositive(takes_y, -nu, x);
    return Exponential<T>{exponent, weight * factor}.Expanded();
  };
  const Cartesian<T> turn = HalfTurns(-nu);
  return weighted(is_y, turn.real) +
         weighted(!is_y, is_y ? turn.imag : -turn.imag);
}

}  // namespace tapeflow::internal::special

#endif  // TAPEFLOW_BASE_SPECIAL_BESSEL_H_
