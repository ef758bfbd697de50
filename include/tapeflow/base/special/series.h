// Infinite sums and fractions, and the derivatives of an algorithm.

#ifndef TAPEFLOW_BASE_SPECIAL_SERIES_H_
#define TAPEFLOW_BASE_SPECIAL_SERIES_H_

#include <array>
#include <cstddef>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/special/taylor.h"
#include "tapeflow/base/special_families.h"

namespace tapeflow::internal::special {

// The longest sum is that of a Bessel function at its turning point, which
// takes about 80,000 terms at the highest order. All others take under 300.
inline constexpr int kMaxTerms = 200'000;

// sum + term(1) + term(2) + ..., called in that order. A term that is zero at a
// whole parameter does not end the sum while its derivatives still count.
template <class T, class Term>
T SumSeries(T sum, Term term) {
  for (int n = 1; n < kMaxTerms; ++n) {
    const T next = term(static_cast<double>(n));
    sum = sum + next;
    if (IsNegligible(next, sum)) return sum;
  }
  return ieee::Nan();
}

template <class T>
struct Fraction {
  T numerator;
  T denominator;
};

// first + a₁ / (b₁ + a₂ / (b₂ + ...)), where level(n) is {aₙ, bₙ}. Steed's
// method sums the differences between its convergents.
template <class T, class Level>
T ContinuedFraction(const T& first, Level level) {
  T ratio = 0;
  T change = 0;
  return SumSeries(first, [&](double n) {
    const Fraction<T> next = level(n);
    const T carried = next.numerator * ratio;
    ratio = 1 / (next.denominator + carried);
    change = n == 1 ? next.numerator * ratio : -(carried * ratio) * change;
    return change;
  });
}

// Σ coefficients[k] xᵏ.
template <class T, size_t kCount>
T Polynomial(const T& x, const double (&coefficients)[kCount]) {
  T sum = coefficients[kCount - 1];
  for (size_t k = kCount - 1; k-- > 0;) sum = sum * x + coefficients[k];
  return sum;
}

// An argument, and the unit in which a series measures its change. A unit near
// the argument's own size keeps the coefficients of a power of it in range.
struct Argument {
  double value = 0;
  double step = 1;
};

// A parameter in which the function varies as a power does when it is large.
inline Argument Large(double x) {
  return {x, ieee::IsFinite(x) && x > 1 ? x : 1};
}

// An argument in which the function has a pole at 0.
inline Argument Small(double x) { return {x, x > 0 && x < 1 ? x : 1}; }

// A mixed derivative of f(x, a, b), which takes any of the three number types.
// It is NaN where the value is, and past the highest order.
template <class F>
double Derivative(F f, const Orders& orders, std::array<Argument, 3> at) {
  // The limits at 0 are those from above.
  for (Argument& x : at) x.value = ieee::IsZero(x.value) ? 0 : x.value;
  const int total = orders[0] + orders[1] + orders[2];
  if (total == 0) return f(at[0].value, at[1].value, at[2].value);
  if (total > kMaxOrder) return ieee::Nan();
  const auto unscaled = [&](double coefficient) {
    for (int i = 0; i < 3; ++i) {
      for (int n = 1; n <= orders[i]; ++n)
        coefficient = coefficient / at[i].step * n;
    }
    return coefficient;
  };
  if (total == 1) {
    const auto seed = [&](int i) {
      return FirstOrder(at[i].value, orders[i] * at[i].step);
    };
    const FirstOrder y = f(seed(0), seed(1), seed(2));
    if (!ieee::IsNan(y.value) && !ieee::IsNan(y.slope))
      return unscaled(y.slope);
  }
  const auto seed = [&](int i) {
    return Taylor(at[i].value, at[i].step, i, orders);
  };
  const Taylor y = f(seed(0), seed(1), seed(2));
  return ieee::IsNan(Value(y)) ? ieee::Nan() : unscaled(y.last());
}

// Whether `x` is a number from 0 to ∞.
inline bool IsNonnegative(double x) { return !ieee::IsNan(x) && x >= 0; }

// The orders that a family's last operand names. If it names none, they are too
// high, and so give NaN.
inline Orders OrdersOf(double member) {
  constexpr int kBase = formula::kOrderBase;
  if (!IsNonnegative(member) || member >= kBase * kBase)
    return {kMaxOrder + 1, 0, 0};
  const int code = static_cast<int>(member);
  return {code % kBase, code / kBase, 0};
}

}  // namespace tapeflow::internal::special

#endif  // TAPEFLOW_BASE_SPECIAL_SERIES_H_
