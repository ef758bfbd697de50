// The product of the chain rule, on plain numbers.

#ifndef TAPEFLOW_BASE_ZERO_RULE_H_
#define TAPEFLOW_BASE_ZERO_RULE_H_

#include <cmath>

namespace tapeflow::internal {

// a b, except that an exact zero on either side gives zero even against an
// infinity or a NaN.
[[gnu::always_inline]] inline double ChainProduct(double a, double b) {
  const double product = a * b;
  if (!std::isnan(product)) [[likely]]
    return product;
  return a == 0 || b == 0 ? 0 : product;
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_BASE_ZERO_RULE_H_
