// The members of the families in base/special_families.h, on doubles. They are
// in the namespace of their ops, where ApplyOp finds them. Lbeta is in
// evaluate.h, for the sake of <cmath>'s beta. All are templates, so that a
// program compiles only those that it calls.

#ifndef TAPEFLOW_SCALAR_EVALUATE_FAMILIES_H_
#define TAPEFLOW_SCALAR_EVALUATE_FAMILIES_H_

#include <cmath>
#include <concepts>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/special/bessel.h"
#include "tapeflow/base/special/error_function.h"
#include "tapeflow/base/special/incomplete_beta.h"
#include "tapeflow/base/special/incomplete_gamma.h"
#include "tapeflow/base/special/modified_bessel.h"
#include "tapeflow/base/special/series.h"
#include "tapeflow/base/special_families.h"
#include "tapeflow/scalar/evaluate.h"
#include "tapeflow/scalar/slope_kind.h"

namespace tapeflow::internal {
namespace special {

// A function and its slope in x share their later derivatives, and those of the
// density cost less.
template <class = void>
double GammaMember(bool is_upper, bool is_log, Orders orders, double x,
                   double a) {
  if (is_log || orders[0] == 0 || orders[0] + orders[1] > kMaxOrder) {
    return Derivative(
        [=]<class T>(const T& z, const T& p, const T&) {
          return IncompleteGamma(is_upper, is_log, p, z);
        },
        orders, {{{x}, {a}, {}}});
  }
  --orders[0];
  const double density =
      Derivative([]<class T>(const T& z, const T& p,
                             const T&) { return GammaDensity(p, z); },
                 orders, {{{x}, {a}, {}}});
  return is_upper ? -density : density;
}

template <class = void>
double BetaMember(formula::BetaIncMember member, double x, double a, double b) {
  const bool is_density = !member.is_log && member.by_x > 0 &&
                          member.by_x + member.by_a + member.by_b <= kMaxOrder;
  return Derivative(
      [&]<class T>(const T& z, const T& p, const T& q) {
        return is_density ? BetaDensity(p, q, z)
                          : IncompleteBeta(member.is_log, p, q, z);
      },
      {member.by_x - (is_density ? 1 : 0), member.by_a, member.by_b},
      {{{x}, Large(a), Large(b)}});
}

}  // namespace special

namespace formula {

template <std::same_as<Erfcx> Op>
double Evaluate(Op /*op*/, double x, double order) {
  if (order >= kOrderBase) return ieee::Nan();
  return special::Derivative(
      []<class T>(const T& z, const T&, const T&) { return special::Erfcx(z); },
      special::OrdersOf(order), {{{x}, {}, {}}});
}

template <std::same_as<InverseErf> Op>
double Evaluate(Op /*op*/, double x) {
  return std::copysign(special::InverseErf(std::fabs(x), 1 - std::fabs(x)), x);
}

template <scalar::OneOf<GammaP, GammaQ, LogGammaP, LogGammaQ> Op>
double Evaluate(Op /*op*/, double x, double a, double member) {
  return special::GammaMember(scalar::OneOf<Op, GammaQ, LogGammaQ>,
                              scalar::OneOf<Op, LogGammaP, LogGammaQ>,
                              special::OrdersOf(member), x, a);
}

template <class Op>
  requires requires { Op::kMember; }
double Evaluate(Op /*op*/, double x, double a, double b) {
  return special::BetaMember(Op::kMember, x, a, b);
}

template <class Op>
inline constexpr special::BesselForm kFormOf =
    scalar::OneOf<Op, LogBesselI, LogBesselK> ? special::BesselForm::kLog
    : scalar::OneOf<Op, ScaledBesselI, ScaledBesselK>
        ? special::BesselForm::kScaled
        : special::BesselForm::kPlain;

template <scalar::OneOf<BesselI, ScaledBesselI, LogBesselI> Op>
double Evaluate(Op /*op*/, double x, double order, double member) {
  return special::Derivative(
      []<class T>(const T& z, const T& nu, const T&) {
        return special::BesselI(kFormOf<Op>, nu, z);
      },
      special::OrdersOf(member), {{{x}, {order}, {}}});
}

template <scalar::OneOf<BesselK, ScaledBesselK, LogBesselK> Op>
double Evaluate(Op /*op*/, double x, double order, double member) {
  return special::Derivative(
      []<class T>(const T& z, const T& nu, const T&) {
        return special::BesselK(kFormOf<Op>, nu, z);
      },
      special::OrdersOf(member), {{special::Small(x), {order}, {}}});
}

template <scalar::OneOf<BesselJ, BesselY> Op>
double Evaluate(Op /*op*/, double x, double order, double member) {
  return special::Derivative(
      []<class T>(const T& z, const T& nu, const T&) {
        return special::BesselYOrJ(std::same_as<Op, BesselY>, nu, z);
      },
      special::OrdersOf(member), {{{x}, {order}, {}}});
}

}  // namespace formula
}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SCALAR_EVALUATE_FAMILIES_H_
