// The beta function on active scalars. Its logarithm is a sum of three values
// of lgamma, but those cancel when one operand is far larger than the other,
// and so do their slopes.

#ifndef TAPEFLOW_SCALAR_BETA_H_
#define TAPEFLOW_SCALAR_BETA_H_

#include "tapeflow/base/formula.h"
#include "tapeflow/base/special.h"
#include "tapeflow/base/special_values.h"
#include "tapeflow/scalar/evaluate.h"

namespace tapeflow::internal::scalar {

// ψ⁽ⁿ⁾(a) - ψ⁽ⁿ⁾(a + b), for n = kOrder.
template <int kOrder>
struct PolygammaGap {
  template <int I, class T>
  static T Partial(const formula::Point<T>& p) {
    if constexpr (I == 0) {
      return formula::ValueOf<PolygammaGap<kOrder + 1>>(p.a, p.b);
    } else {
      return -formula::ValueOf<formula::Polygamma>(
          p.a + p.b, formula::Like(p.a, kOrder + 1));
    }
  }
};

template <int kOrder>
double Evaluate(PolygammaGap<kOrder> /*op*/, double a, double b) {
  return PolygammaGapValue(kOrder, a, b);
}

struct LogBeta {
  template <int I, class T>
  static T Partial(const formula::Point<T>& p) {
    return formula::ValueOf<PolygammaGap<0>>(I == 0 ? p.a : p.b,
                                             I == 0 ? p.b : p.a);
  }
};

inline double Evaluate(LogBeta /*op*/, double a, double b) {
  return static_cast<double>(LogBetaValue(a, b));
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_SCALAR_BETA_H_
