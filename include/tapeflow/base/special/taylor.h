// Truncated Taylor series, which give the special functions their derivatives.
//
// Each algorithm is a template on its number type. On double it gives a value,
// on FirstOrder a slope too, and on Taylor any mixed derivative.

#ifndef TAPEFLOW_BASE_SPECIAL_TAYLOR_H_
#define TAPEFLOW_BASE_SPECIAL_TAYLOR_H_

#include <array>
#include <cmath>
#include <concepts>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/zero_rule.h"

namespace tapeflow::internal::special {

// The highest total order of a derivative.
inline constexpr int kMaxOrder = 12;

// A term of a series no longer matters once it is this small beside the sum.
inline constexpr double kNegligible = 0x1p-54;

// How often each of three variables is differentiated by.
using Orders = std::array<int, 3>;

// Each number type has the following functions.
//
// Compose(x, y, coefficient, unit) is y + Σ coefficient(n) hⁿ over n ≥ 1, where
// h is x less its value, over `unit`. That is f(x), given f's own series.
//
// WithSlope(f, slope, x) is f with the derivatives by x that `slope` implies.

template <std::floating_point T>
double Value(T x) {
  return static_cast<double>(x);
}
inline int Degree(double /*x*/) { return 0; }
inline double WithValue(double /*x*/, double value) { return value; }
inline bool IsNegligible(double term, double sum) {
  return ieee::IsNan(sum) || !(std::fabs(term) > kNegligible * std::fabs(sum));
}
template <class Coefficient>
double Compose(double /*x*/, double y, Coefficient /*coefficient*/,
               double /*unit*/ = 1) {
  return y;
}
inline double WithSlope(double f, double /*slope*/, double /*x*/) { return f; }

// A value and its slope in one variable. For speed it ignores the zero rule, so
// a result that is NaN is computed again on Taylor.
struct FirstOrder {
  // NOLINTNEXTLINE(google-explicit-constructor)
  FirstOrder(double y = 0, double dy = 0) : value(y), slope(dy) {}

  using F = FirstOrder;
  friend F operator-(F a) { return {-a.value, -a.slope}; }
  friend F operator+(F a, F b) {
    return {a.value + b.value, a.slope + b.slope};
  }
  friend F operator+(F a, double b) { return {a.value + b, a.slope}; }
  friend F operator+(double a, F b) { return b + a; }
  friend F operator-(F a, F b) {
    return {a.value - b.value, a.slope - b.slope};
  }
  friend F operator*(F a, double b) { return {a.value * b, a.slope * b}; }
  friend F operator*(double a, F b) { return b * a; }
  friend F operator*(F a, F b) {
    return {a.value * b.value, a.slope * b.value + a.value * b.slope};
  }
  friend F operator/(F a, double b) { return {a.value / b, a.slope / b}; }
  friend F operator/(F a, F b) {
    const double quotient = a.value / b.value;
    return {quotient, (a.slope - quotient * b.slope) / b.value};
  }

  friend double Value(F x) { return x.value; }
  friend int Degree(F x) { return ieee::IsZero(x.slope) ? 0 : 1; }
  friend F WithValue(F x, double y) { return {y, x.slope}; }
  friend bool IsNegligible(F term, F sum) {
    return IsNegligible(term.value, sum.value) &&
           IsNegligible(term.slope, sum.slope);
  }
  template <class Coefficient>
  friend F Compose(F x, double y, Coefficient coefficient, double unit = 1) {
    return {y, Degree(x) == 0 ? 0 : coefficient(1) * (x.slope / unit)};
  }
  friend F WithSlope(F f, F df, F x) {
    return Degree(x) == 0 ? f : F(f.value, df.value * x.slope);
  }

  double value;
  double slope;
};

// A series in three variables, with each cut off after an order of its own.
// Products follow the zero rule. A constant holds a single coefficient.
class Taylor {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor)
  Taylor(double value = 0) { terms_[0] = value; }
  // value + step t, where t is the variable numbered `axis`.
  Taylor(double value, double step, int axis, const Orders& orders)
      : Taylor(value) {
    if (orders[axis] == 0) return;
    Widen({orders[0] + 1, orders[1] + 1, orders[2] + 1});
    int stride = 1;
    for (int i = axis + 1; i < 3; ++i) stride *= extents_[i];
    terms_[stride] = step;
  }
  Taylor(const Taylor& other) { *this = other; }
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment)
  [[gnu::noinline]] Taylor& operator=(const Taylor& other) {
    extents_ = other.extents_;
    size_ = other.size_;
    for (int i = 0; i < size_; ++i) terms_[i] = other.terms_[i];
    return *this;
  }
  ~Taylor() = default;

  // The coefficient of the highest power of all three variables.
  double last() const { return size_ == 1 ? 0 : terms_[size_ - 1]; }

  friend Taylor operator-(const Taylor& a) { return Sum(0, -1, a); }
  friend Taylor operator+(const Taylor& a, const Taylor& b) {
    return Sum(a, 1, b);
  }
  friend Taylor operator-(const Taylor& a, const Taylor& b) {
    return Sum(a, -1, b);
  }
  [[gnu::noinline]] friend Taylor operator*(const Taylor& a, const Taylor& b) {
    Taylor product;
    product.Widen(a.size_ > 1 ? a.extents_ : b.extents_);
    for (int i = 0; i < a.size_; ++i) product.AddShifted(i, a.terms_[i], b);
    return product;
  }
  // Long division.
  [[gnu::noinline]] friend Taylor operator/(const Taylor& a, const Taylor& b) {
    Taylor rest = a;
    rest.Widen(b.extents_);
    for (int i = 0; i < rest.size_; ++i) {
      if (i > 0 && ieee::IsZero(rest.terms_[i])) continue;
      const double digit = rest.terms_[i] / b.terms_[0];
      rest.AddShifted(i, -digit, b);
      rest.terms_[i] = digit;
    }
    return rest;
  }

  friend double Value(const Taylor& x) { return x.terms_[0]; }
  friend int Degree(const Taylor& x) {
    return x.extents_[0] + x.extents_[1] + x.extents_[2] - 3;
  }
  friend Taylor WithValue(Taylor x, double value) {
    x.terms_[0] = value;
    return x;
  }
  // A series has converged only when each of its derivatives has.
  friend bool IsNegligible(const Taylor& term, const Taylor& sum) {
    for (int i = 0; i < term.size_; ++i) {
      if (!IsNegligible(term.terms_[i], sum.At(i))) return false;
    }
    return true;
  }
  template <class Coefficient>
  friend Taylor Compose(const Taylor& x, double y, Coefficient coefficient,
                        double unit = 1) {
    std::array<double, kMaxOrder + 1> series = {y};
    for (int n = Degree(x); n > 0; --n) series[n] = coefficient(n);
    return x.Substitute(series, unit);
  }
  // `x` must be the first variable, with a step of 1.
  friend Taylor WithSlope(Taylor f, const Taylor& slope, const Taylor& x) {
    f.Widen(x.extents_);
    const int stride = x.size_ / x.extents_[0];
    for (int i = stride; i < x.size_; ++i) {
      const int power = i / stride;
      f.terms_[i] = slope.At(i - stride) / power;
    }
    return f;
  }

 private:
  static constexpr int kEvenExtent = kMaxOrder / 3 + 1;

  double At(int i) const { return i < size_ ? terms_[i] : 0; }

  // Gives a constant the zero coefficients of a series with these extents.
  void Widen(const Orders& extents) {
    if (size_ > 1) return;
    extents_ = extents;
    size_ = extents[0] * extents[1] * extents[2];
    for (int i = 1; i < size_; ++i) terms_[i] = 0;
  }

  [[gnu::noinline]] static Taylor Sum(const Taylor& a, double sign,
                                      const Taylor& b) {
    Taylor sum = a;
    sum.Widen(b.extents_);
    for (int i = 0; i < b.size_; ++i) sum.terms_[i] += sign * b.terms_[i];
    return sum;
  }

  // Adds `factor` times b, times the powers that coefficient `shift` belongs
  // to.
  void AddShifted(int shift, double factor, const Taylor& b) {
    if (shift == 0 || b.size_ == 1) {
      for (int i = 0; i < b.size_; ++i)
        terms_[shift + i] += ChainProduct(factor, b.terms_[i]);
      return;
    }
    const auto [planes, rows, columns] = extents_;
    const int row = shift / columns;
    for (int i = 0; i < planes - row / rows; ++i) {
      for (int j = 0; j < rows - row % rows; ++j) {
        const int start = (i * rows + j) * columns;
        for (int k = start; k < start + columns - shift % columns; ++k)
          terms_[shift + k] += ChainProduct(factor, b.terms_[k]);
      }
    }
  }

  [[gnu::noinline]] Taylor Substitute(
      const std::array<double, kMaxOrder + 1>& series, double unit) const {
    const Taylor h = WithValue(*this / unit, 0);
    Taylor sum = series[Degree(*this)];
    for (int n = Degree(*this); n-- > 0;) sum = WithValue(sum * h, series[n]);
    return sum;
  }

  Orders extents_ = {1, 1, 1};
  int size_ = 1;
  // In row-major order. Orders with a given total need most when they are
  // equal.
  double terms_[kEvenExtent * kEvenExtent * kEvenExtent];
};

template <class T>
concept Series = std::same_as<T, FirstOrder> || std::same_as<T, Taylor>;

template <class T>
bool IsConstant(const T& x) {
  return Degree(x) == 0;
}

}  // namespace tapeflow::internal::special

#endif  // TAPEFLOW_BASE_SPECIAL_TAYLOR_H_
