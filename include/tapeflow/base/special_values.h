// The values of the special functions that the C library lacks.

#ifndef TAPEFLOW_BASE_SPECIAL_VALUES_H_
#define TAPEFLOW_BASE_SPECIAL_VALUES_H_

#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "tapeflow/base/float_class.h"

namespace tapeflow::internal {

// The Bernoulli numbers B₂, B₄ and so on.
inline constexpr long double kBernoulli[] = {
    1.0L / 6,       -1.0L / 30,      1.0L / 42, -1.0L / 30,
    5.0L / 66,      -691.0L / 2730,  7.0L / 6,  -3617.0L / 510,
    43867.0L / 798, -174611.0L / 330};

// Derivative n of the digamma function for finite x > 0. The recurrence
// ψ(x) = ψ(x + 1) - 1 / x moves x up to where Stirling's series is accurate.
inline long double PolygammaOfPositive(int n, long double x) {
  // n! / atⁿ⁺¹.
  const auto pole = [n](long double at) {
    const long double inverse = 1 / at;
    long double product = inverse;
    for (int k = 1; k <= n; ++k) product *= k * inverse;
    return product;
  };
  long double poles = 0;
  for (; x < 12 + 2 * n; x += 1) poles += pole(x);

  long double series = 0.5L;
  long double factor = (n + 1) / (2 * x);
  int k = 2;
  for (const long double bernoulli : kBernoulli) {
    series += bernoulli * factor;
    factor *= (n + k) / ((k + 1) * x) * (n + k + 1) / ((k + 2) * x);
    k += 2;
  }
  if (n == 0) return std::log(x) - series / x - poles;
  const long double size = poles + pole(x) * (x / n + series);
  return n % 2 == 0 ? -size : size;
}

// A number as the sum of two doubles, which has more digits than one.
struct DoubleDouble {
  double high;
  double low;
};

// a + b and its rounding error, by Knuth's method.
inline DoubleDouble TwoSum(double a, double b) {
  const double sum = a + b;
  const double from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

// The first `bits` significant bits of `x`. A product of such parts is exact if
// they have 53 bits together.
inline double LeadingBits(double x, int bits) {
  return std::bit_cast<double>(std::bit_cast<uint64_t>(x) & ~uint64_t{0}
                                                                << (53 - bits));
}

// 1 / x, with 17 bits in the high part.
inline DoubleDouble WideReciprocal(double x) {
  const double inverse = 1 / x;
  const double high = LeadingBits(inverse, 17);
  const double head = LeadingBits(x, 26);
  return {high, (1 - high * head - high * (x - head)) * inverse};
}

// Digamma (kOrder 0) or trigamma (1) from 1 to 16, as Taylor polynomials on 16
// intervals between each power of two and the next. The two leading terms are
// summed with extra digits, so the result is in effect rounded once.
template <int kOrder>
class PolygammaTable {
 public:
  static constexpr double kEnd = 16;

  // The function at x + shift, a sum that need not be a double.
  static DoubleDouble At(double x, double shift) {
    static const PolygammaTable table;
    const Piece& piece = table.pieces_[IndexOf(x + shift)];
    const double t = x - (piece.centre - shift);
    const double square = t * t;
    double even = piece.higher[kHigherTerms - 2];
    double odd = piece.higher[kHigherTerms - 1];
#pragma GCC unroll 8
    for (int k = kHigherTerms - 4; k >= 0; k -= 2) {
      even = piece.higher[k] + even * square;
      odd = piece.higher[k + 1] + odd * square;
    }
    const double head = LeadingBits(t, 26);
    const auto [high, low] = TwoSum(piece.value.high, piece.slope.high * head);
    return {high, low + piece.value.low + piece.slope.high * (t - head) +
                      piece.slope.low * t + square * (even + t * odd)};
  }

 private:
  static constexpr int kPieces = 64;
  static constexpr int kHigherTerms = 12;
  static constexpr int kIndexShift = 48;
  static constexpr uint64_t kOne = std::bit_cast<uint64_t>(1.0);
  // The double nearest to digamma's positive root, and digamma there.
  static constexpr double kRoot = 1.4616321449683622;
  static constexpr double kAtRoot = -9.241265521729427e-17;

  struct Piece {
    double centre;
    DoubleDouble value;
    DoubleDouble slope;
    double higher[kHigherTerms];  // The coefficients of t², t³ and so on.
  };

  // The exponent of `x`, and the first four bits of its fraction.
  static uint64_t IndexOf(double x) {
    return (std::bit_cast<uint64_t>(x) - kOne) >> kIndexShift;
  }

  // The coefficient of tᵏ in the function at centre + t.
  static long double Coefficient(int k, double centre) {
    long double coefficient = PolygammaOfPositive(kOrder + k, centre);
    for (; k > 1; --k) coefficient /= k;
    return coefficient;
  }

  // Near its root digamma's terms cancel, and its series about the root does
  // not.
  static long double ValueAt(double centre) {
    const double t = centre - kRoot;
    if (kOrder > 0 || std::fabs(t) > 0.25) return Coefficient(0, centre);
    long double sum = 0;
    for (int k = 26; k > 0; --k) sum = (sum + Coefficient(k, kRoot)) * t;
    return kAtRoot + sum;
  }

  static DoubleDouble Split(long double x, int bits) {
    const double high = LeadingBits(static_cast<double>(x), bits);
    return {high, static_cast<double>(x - high)};
  }

  [[gnu::noinline, gnu::cold]] PolygammaTable() {
    for (uint64_t i = 0; i < kPieces; ++i) {
      Piece& piece = pieces_[i];
      piece.centre = kOrder == 0 && i == IndexOf(kRoot)
                         ? kRoot
                         : std::bit_cast<double>(
                               kOne + ((2 * i + 1) << (kIndexShift - 1)));
      piece.value = Split(ValueAt(piece.centre), 53);
      piece.slope = Split(Coefficient(1, piece.centre), 26);
      for (int k = 0; k < kHigherTerms; ++k)
        piece.higher[k] = static_cast<double>(Coefficient(k + 2, piece.centre));
    }
  }

  Piece pieces_[kPieces];
};

// Σ B₂ₖ yᵏ / (2k) for digamma and Σ B₂ₖ yᵏ for trigamma: the tail of Stirling's
// series at y = 1 / x², with enough terms for x ≥ 16.
template <int kOrder, int kTerm = 1>
double StirlingTail(double y) {
  constexpr auto kCoefficient = static_cast<double>(
      kBernoulli[kTerm - 1] / (kOrder == 0 ? 2 * kTerm : 1));
  if constexpr (kTerm == 6 + kOrder) {
    return y * kCoefficient;
  } else {
    return y * (kCoefficient + StirlingTail<kOrder, kTerm + 1>(y));
  }
}

// These two are for x > 0 whose square neither overflows nor underflows. Below
// 1 they take one step of the recurrence.
inline double DigammaOfPositive(double x) {
  using Table = PolygammaTable<0>;
  if (x < 1) {
    const DoubleDouble next = Table::At(x, 1);
    const DoubleDouble pole = WideReciprocal(x);
    const auto [high, low] = TwoSum(next.high, -pole.high);
    return high + (low + next.low - pole.low);
  }
  if (x < Table::kEnd) {
    const auto [high, low] = Table::At(x, 0);
    return high + low;
  }
  // With x = 2ᵉ m and m near 1, the rounding of log m is far below the
  // result's.
  constexpr DoubleDouble kLog2 = {0x1.62e42feep-1, 0x1.a39ef35793c76p-33};
  constexpr auto kLeast = std::bit_cast<uint64_t>(std::numbers::sqrt2 / 2);
  const auto bits = std::bit_cast<uint64_t>(x);
  const uint64_t exponent = (bits - kLeast) >> 52;
  const double e = static_cast<int>(exponent);
  const auto [high, low] = TwoSum(
      e * kLog2.high, std::log(std::bit_cast<double>(bits - (exponent << 52))));
  const double inverse = 1 / x;
  return high + (low + (e * kLog2.low - StirlingTail<0>(inverse * inverse) -
                        inverse / 2));
}

inline double TrigammaOfPositive(double x) {
  using Table = PolygammaTable<1>;
  if (x >= 1 && x < Table::kEnd) {
    const auto [high, low] = Table::At(x, 0);
    return high + low;
  }
  const DoubleDouble inverse = WideReciprocal(x);
  const DoubleDouble square = {inverse.high * inverse.high,
                               inverse.low * (2 * inverse.high + inverse.low)};
  if (x < 1) {
    const DoubleDouble next = Table::At(x, 1);
    const auto [high, low] = TwoSum(next.high, square.high);
    return high + (low + next.low + square.low);
  }
  const auto [high, low] = TwoSum(inverse.high, square.high / 2);
  return high + (low + inverse.low + square.low / 2 +
                 StirlingTail<1>(square.high + square.low) / x);
}

// The highest order that Polygamma takes.
inline constexpr int kMaxPolygammaOrder = 1000;

// At a pole it is the limit where both sides agree, and NaN where they do not;
// the sign of a zero picks a side.
inline double PolygammaValue(int n, double x) {
  if (ieee::IsNan(x)) return x;
  if (n <= 1 && x > 1e-100 && x < 1e100) [[likely]]
    return n == 0 ? DigammaOfPositive(x) : TrigammaOfPositive(x);
  if (ieee::IsInfinite(x))
    return std::signbit(x) ? ieee::Nan() : n == 0 ? x : 0;
  if (x > 0) return static_cast<double>(PolygammaOfPositive(n, x));
  const bool is_even = n % 2 == 0;
  const long double wide = x;
  if (x == std::floor(x)) {
    if (x == 0 && is_even) return -1 / x;
    return is_even ? ieee::Nan() : ieee::Infinity();
  }
  // The reflection formula. Its periodic term is found at the fractional part.
  const int sign = is_even ? 1 : -1;
  const long double periodic =
      PolygammaOfPositive(n, wide - std::floor(wide)) -
      sign * PolygammaOfPositive(n, std::ceil(wide) - wide);
  return static_cast<double>(periodic +
                             sign * PolygammaOfPositive(n, 1 - wide));
}

// Derivative n of sin(πx) / (πx). With t = πx and f = sin t / t, Leibniz's rule
// gives t f⁽ᵏ⁾ + k f⁽ᵏ⁻¹⁾ = sin⁽ᵏ⁾ t. That is stable upwards while k < |t|, and
// downwards, from any start, while k > |t|.
inline double SincValue(int n, double x) {
  constexpr double kPi = std::numbers::pi;
  if (ieee::IsInfinite(x)) return 0;
  if (n == 0 && std::fabs(x) < 1e-9) return 1;
  const double offset = std::remainder(x, 1.0);
  const double sign = std::fabs(std::remainder(x, 2.0)) > 0.5 ? -1 : 1;
  const double sine = sign * std::sin(kPi * offset);
  const double cosine =
      n == 0 ? 0 : sign * std::sin(kPi * (0.5 - std::fabs(offset)));
  const double sine_derivative[] = {sine, cosine, -sine, -cosine};
  const long double t = std::numbers::pi_v<long double> * x;
  long double f = 0;
  if (std::fabs(t) > n) {
    for (int k = 0; k <= n; ++k) f = (sine_derivative[k % 4] - k * f) / t;
  } else {
    for (int k = 2 * n + 24; k > n; --k)
      f = (sine_derivative[k % 4] - t * f) / k;
  }
  for (int k = 0; k < n; ++k) f *= kPi;
  return static_cast<double>(f);
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_BASE_SPECIAL_VALUES_H_
