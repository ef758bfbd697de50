// The product of the chain rule, on plain numbers. It holds in a program that
// is built with -ffast-math.

#ifndef TAPEFLOW_BASE_ZERO_RULE_H_
#define TAPEFLOW_BASE_ZERO_RULE_H_

#include "tapeflow/base/float_class.h"

namespace tapeflow::internal {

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
