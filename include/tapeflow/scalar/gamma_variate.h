// Gamma draws for scalars and tensors, by inverting the distribution function.
//
// A draw is the x for which P(a, x) = u, for a uniform u. Unlike the result of
// rejection sampling that is a smooth function of a, so the implicit gradient
// is the true derivative of a seeded program.

#ifndef TAPEFLOW_SCALAR_GAMMA_VARIATE_H_
#define TAPEFLOW_SCALAR_GAMMA_VARIATE_H_

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/formula.h"
#include "tapeflow/base/special/log_gamma.h"
#include "tapeflow/base/special_families.h"
#include "tapeflow/scalar/cmath.h"
#include "tapeflow/scalar/evaluate_elementwise.h"
#include "tapeflow/scalar/special.h"

namespace tapeflow::internal::gamma_variate {

// Below this, the logarithm of a draw could overflow.
inline constexpr double kLeastConcentration = 1e-300;
inline constexpr const char* kRequirement =
    "finite concentrations of at least 1e-300";

// Uniform draws are multiples of 2⁻⁵². Half a step more keeps them from 0.
inline constexpr double kHalfStep = 0x1p-53;

// The members of the family GammaP that are its slopes.
inline constexpr double kByPoint = 1;
inline constexpr double kByShape = formula::kOrderBase;

// The x for which P(a, x) = u. Differentiating that equation gives its slope.
struct Quantile {
  template <int I, class T>
  static T Partial(const formula::Point<T>& p) {
    static_assert(I == 0, "u is a constant");
    const auto slope = [&](double member) {
      return formula::ValueOf<formula::GammaP>(p.y, p.a,
                                               formula::Like(p.a, member));
    };
    return -slope(kByShape) / slope(kByPoint);
  }
};

// Halley's method on the logarithm of the smaller tail, which is concave in
// log x. It starts from the larger of Wilson and Hilferty's approximation and
// the x that the first term of P's series gives, which is a lower bound.
inline double Evaluate(Quantile /*op*/, double a, double u) {
  if (!ieee::IsFinite(a) || ieee::IsNan(u) || a <= 0 || u <= 0 || u >= 1)
    return ieee::Nan();
  const double log_gamma = special::LogGamma(a);
  const double bound = std::exp((std::log(u) + special::LogGamma(a + 1)) / a);
  if (bound < 1e-17) return bound;
  const double root =
      1 - 1 / (9 * a) +
      Evaluate(formula::InverseNormalCdf{}, u) / (3 * std::sqrt(a));
  double x = std::max(bound, a * root * root * root);

  const bool is_lower = u < 0.5;
  const double target = std::log(is_lower ? u : 1 - u);
  for (int iteration = 0; iteration < 100; ++iteration) {
    const double log_tail = is_lower ? LogGammaP(a, x) : LogGammaQ(a, x);
    const double slope = (is_lower ? 1 : -1) *
                         std::exp(a * std::log(x) - x - log_gamma - log_tail);
    const double newton = (target - log_tail) / slope;
    const double damping =
        std::clamp(1 + newton * (a - x - slope) / 2, 0.5, 2.0);
    x += x * std::expm1(std::clamp(newton / damping, -2.0, 2.0));
    // The error after a step is about the cube of the one before it.
    if (std::fabs(target - log_tail) < 1e-5) return x;
  }
  return ieee::Nan();
}

// log x for the draw x that `u` gives. `apply(op, operands...)` runs an op on
// these types. Quantile serves all but two ends, which have closed forms.
template <class T, class Uniform, class Apply>
T LogVariate(const T& a, const Uniform& u, Apply apply) {
  using std::log, std::log1p, std::sqrt;
  // Where x is below e⁻⁴⁰ and may underflow, P is xᵃ / Γ(a + 1).
  const T small_a = Where(a < 1, a, 1);
  T small = (log(u) + apply(formula::Lgamma{}, small_a + 1)) / small_a;
  const auto is_small = small < -40;
  const auto is_large = a > 1e7;
  // Only tensors need every form.
  if constexpr (std::is_same_v<decltype(a > 1), bool>) {
    if (is_small) return small;
    if (!is_large) return log(apply(Quantile{}, a, u));
  }

  // Cornish and Fisher's expansion of x / a - 1, in w = 1 / √a.
  const Uniform z = apply(formula::InverseNormalCdf{}, u);
  const Uniform square = z * z;
  const T w = 1 / sqrt(Where(is_large, a, 1e7));
  const T excess =
      w * (z + w * ((square - 1) / 3 +
                    w * (z * (square - 7) / 36 -
                         w * ((3 * square + 7) * square - 16) / 810)));

  const T middle =
      log(apply(Quantile{}, Where(is_small, 1, Where(is_large, 1, a)), u));
  return Where(is_small, small,
               Where(is_large, log(a) + log1p(excess), middle));
}

template <scalar::ScalarType T>
T LogVariate(const T& a, double u) {
  return LogVariate(a, u, []<class Op>(Op, const auto&... operands) {
    return scalar::ApplyOp<Op>(operands...);
  });
}

}  // namespace tapeflow::internal::gamma_variate

#endif  // TAPEFLOW_SCALAR_GAMMA_VARIATE_H_
