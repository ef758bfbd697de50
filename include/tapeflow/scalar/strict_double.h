// A double that keeps to IEEE 754 in a program built with -ffast-math.
//
// That flag lets the compiler reorder a formula until it overflows, compare
// with a NaN in any way, and drop code that it sees produce an infinity. Slopes
// need all three done right, so they are computed on numbers whose origin is
// hidden from the compiler. That costs no instruction, but for comparisons.

#ifndef TAPEFLOW_SCALAR_STRICT_DOUBLE_H_
#define TAPEFLOW_SCALAR_STRICT_DOUBLE_H_

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/formula.h"
#include "tapeflow/scalar/active.h"

namespace tapeflow::internal::scalar {

#if __FINITE_MATH_ONLY__ || defined(__ASSOCIATIVE_MATH__)
inline constexpr bool kFastMath = true;
#else
inline constexpr bool kFastMath = false;
#endif

// An optimisation barrier for `x` under -ffast-math, and otherwise nothing.
TAPEFLOW_INLINE double Hidden(double x) {
  if constexpr (kFastMath) {
#if defined(__x86_64__)
    asm("" : "+x"(x));
#elif defined(__aarch64__)
    asm("" : "+w"(x));
#else
    asm("" : "+m"(x));
#endif
  }
  return x;
}

// As Hidden, but a literal stays visible, so that pow(x, 2) is still x * x.
TAPEFLOW_INLINE double HiddenUnlessLiteral(double x) {
  return kFastMath && !(__builtin_constant_p(x) && x != 0) ? Hidden(x) : x;
}

// Whether `x` is finite and not zero, so that the plain product with anything
// is also the chain rule's.
TAPEFLOW_INLINE bool IsOrdinary(double x) {
  constexpr uint64_t kInfinity = uint64_t{0x7ff} << 53;
  return (std::bit_cast<uint64_t>(Hidden(x)) << 1) - 1 < kInfinity - 1;
}

// Whether `x` is from 2⁻¹²⁷ to 2¹²⁹ in size, so that a product of a few such
// numbers neither overflows nor vanishes.
TAPEFLOW_INLINE bool IsWellScaled(double x) {
  const uint64_t exponent = std::bit_cast<uint64_t>(Hidden(x)) >> 52;
  return ((exponent - 0x380) & 0x700) == 0;
}

// Whether each is zero or from 2⁻⁵¹¹ to 2⁵¹³ in size, so that a product with a
// well scaled number is in range. Such an exponent starts with 01 or 10. Zeros
// come at random, so they get no branch of their own.
TAPEFLOW_INLINE bool AreMidRange(double x, double y) {
  using Pair [[gnu::vector_size(16)]] = double;
  using Bits [[gnu::vector_size(16)]] = uint64_t;
  const Pair pair = {Hidden(x), Hidden(y)};
  const Bits in_top_bit =
      (std::bit_cast<Bits>(pair) * 2 + (uint64_t{1} << 62)) |
      std::bit_cast<Bits>(pair == 0);
  return (in_top_bit[0] & in_top_bit[1]) >> 63 != 0;
}

// Whether the two are unordered, and this program's comparisons may miss that.
TAPEFLOW_INLINE constexpr bool MayCompareWrongly(double a, double b) {
  return kFastMath && !std::is_constant_evaluated() &&
         (ieee::IsNan(a) || ieee::IsNan(b));
}

// It has the operations that base/'s formulas use, as hidden friends.
class StrictDouble {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor)
  TAPEFLOW_INLINE StrictDouble(double x) : x_(HiddenUnlessLiteral(x)) {}

  TAPEFLOW_INLINE double value() const { return x_; }

 private:
  using S = StrictDouble;

  friend S operator-(S a) { return -a.x_; }
  friend S operator+(S a, S b) { return a.x_ + b.x_; }
  friend S operator-(S a, S b) { return a.x_ - b.x_; }
  friend S operator*(S a, S b) { return a.x_ * b.x_; }
  friend S operator/(S a, S b) { return a.x_ / b.x_; }

  friend bool operator==(S a, S b) {
    return !MayCompareWrongly(a.x_, b.x_) && a.x_ == b.x_;
  }
  friend bool operator<(S a, S b) {
    return !MayCompareWrongly(a.x_, b.x_) && a.x_ < b.x_;
  }
  friend bool operator<=(S a, S b) {
    return !MayCompareWrongly(a.x_, b.x_) && a.x_ <= b.x_;
  }
  friend bool operator>(S a, S b) { return b < a; }
  friend bool operator>=(S a, S b) { return b <= a; }

  friend bool isnan(S a) { return ieee::IsNan(a.x_); }
  friend S sign(S a) { return a > 0 ? 1 : a < 0 ? -1 : a; }
  friend S abs(S a) { return std::fabs(a.x_); }
  friend S sqrt(S a) { return std::sqrt(a.x_); }
  friend S exp(S a) { return std::exp(a.x_); }
  friend S log(S a) { return std::log(a.x_); }
  friend S sigmoid(S a) { return formula::sigmoid(a.x_); }
  friend S sin(S a) { return std::sin(a.x_); }
  friend S cos(S a) { return std::cos(a.x_); }
  friend S pow(S a, S b) { return std::pow(a.x_, b.x_); }

  double x_;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_STRICT_DOUBLE_H_
