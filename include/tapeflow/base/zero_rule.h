// The product of the chain rule, on plain numbers. All of this holds in a
// program that is built with -ffast-math.

#ifndef TAPEFLOW_BASE_ZERO_RULE_H_
#define TAPEFLOW_BASE_ZERO_RULE_H_

#include <bit>
#include <cstdint>

#include "tapeflow/base/float_class.h"

namespace tapeflow::internal {
namespace ieee {

// With -ffast-math, x == 0 can hold for a NaN.
[[gnu::always_inline]] inline bool IsZero(double x) {
#if __FINITE_MATH_ONLY__
  return MagnitudeBits(x) == 0;
#else
  return x == 0;
#endif
}

// The double with these bits, of which the compiler knows nothing. With
// -ffast-math it may drop the code around a NaN or an infinity that it can see.
[[gnu::always_inline]] inline double FromHiddenBits(uint64_t bits) {
  asm("" : "+r"(bits));
  return std::bit_cast<double>(bits);
}
inline double Infinity() { return FromHiddenBits(uint64_t{0x7ff} << 52); }
inline double Nan() { return FromHiddenBits(uint64_t{0xfff} << 51); }

}  // namespace ieee

// a b, except that an exact zero on either side gives zero even against an
// infinity or a NaN.
[[gnu::always_inline]] inline double ChainProduct(double a, double b) {
  const double product = a * b;
  if (!ieee::IsNan(product)) [[likely]]
    return product;
  return ieee::IsZero(a) || ieee::IsZero(b) ? 0 : product;
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_BASE_ZERO_RULE_H_
