// The special functions whose derivatives have no closed form, or one that
// cancels.
//
// Such a function and all its derivatives are one family of ops, in which the
// slope of each member is the next. base/special/ computes any member.

#ifndef TAPEFLOW_BASE_SPECIAL_FAMILIES_H_
#define TAPEFLOW_BASE_SPECIAL_FAMILIES_H_

#include <numbers>
#include <type_traits>

#include "tapeflow/base/formula.h"

namespace tapeflow::internal::formula {

// The base of an op that is computed one element at a time, by the code that
// scalars use. A slope costs as much as a value, so a constant gets none.
struct Costly {};

template <class Op>
concept IsCostly = std::is_base_of_v<Costly, Op>;

// Derivative number b of exp(a²) erfc a.
struct Erfcx : Costly {
  static constexpr Signature kSignature = {
      .name = "Erfcx", .arity = 2, .reads = {kA | kB, kB}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    if constexpr (I == 0) {
      return ValueOf<Erfcx>(p.a, p.b + 1);
    } else {
      return ZeroSlope(p.b);
    }
  }
};

struct InverseErf : Costly {
  static constexpr Signature kSignature = {.name = "InverseErf", .reads = {kY}};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return exp(p.y * p.y) / (2 * std::numbers::inv_sqrtpi);
  }
};

// A family of a function of x = a and a parameter b. The operand c is
// i + kOrderBase j for the member that is differentiated i times by a and j
// times by b.
inline constexpr int kOrderBase = 1000;

template <class Op>
struct Family : Costly {  // NOLINT(bugprone-crtp-constructor-accessibility)
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    if constexpr (I == 2) {
      return ZeroSlope(p.c);
    } else {
      return ValueOf<Op>(p.a, p.b, p.c + (I == 0 ? 1 : kOrderBase));
    }
  }
};

// A function that starts as aᵇ has the singular point of that power. Y does
// so at the orders -½, -3/2 and so on.
constexpr Signature FamilyNamed(const char* name, Singular singular) {
  return {.name = name,
          .arity = 3,
          .reads = {kA | kB | kC, kA | kB | kC, kC},
          .singular = singular};
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TAPEFLOW_FAMILY(Op, singular)         \
  struct Op : Family<Op> {                    \
    static constexpr Signature kSignature =   \
        FamilyNamed(#Op, Singular::singular); \
  };
// NOLINTEND(bugprone-macro-parentheses)
TAPEFLOW_FAMILY(Lbeta, kNowhere)
TAPEFLOW_FAMILY(GammaP, kAtEndOfDomain)
TAPEFLOW_FAMILY(GammaQ, kAtEndOfDomain)
TAPEFLOW_FAMILY(LogGammaP, kNowhere)
TAPEFLOW_FAMILY(LogGammaQ, kAtEndOfDomain)
TAPEFLOW_FAMILY(BesselI, kAtEndOfDomain)
TAPEFLOW_FAMILY(BesselJ, kAtEndOfDomain)
TAPEFLOW_FAMILY(BesselK, kNowhere)
TAPEFLOW_FAMILY(BesselY, kAtEndOfDomain)
TAPEFLOW_FAMILY(ScaledBesselI, kAtEndOfDomain)
TAPEFLOW_FAMILY(ScaledBesselK, kNowhere)
TAPEFLOW_FAMILY(LogBesselI, kNowhere)
TAPEFLOW_FAMILY(LogBesselK, kNowhere)
#undef TAPEFLOW_FAMILY

// A derivative of the incomplete beta function, or of its logarithm.
struct BetaIncMember {
  bool is_log;
  int by_x, by_a, by_b;
};

// That function, of x and its two parameters, has no operand left to name a
// member, so each is a type. Only the values and the first derivatives are in
// the list of ops. Beyond them tensors have the op kBetaIncDerivative, and
// traced scalar code runs untraced.
template <bool kIsLog, int kByX = 0, int kByA = 0, int kByB = 0>
struct BetaInc : Costly {
  static constexpr BetaIncMember kMember = {kIsLog, kByX, kByA, kByB};
  // The name of the plain form skips the first three letters.
  static constexpr Signature kSignature = {
      .name = (kByX > 0   ? "LogBetaIncByX"
               : kByA > 0 ? "LogBetaIncByA"
               : kByB > 0 ? "LogBetaIncByB"
                          : "LogBetaInc") +
              (kIsLog ? 0 : 3),
      .arity = 3,
      .reads = {kA | kB | kC, kA | kB | kC, kA | kB | kC},
      .singular = Singular::kAtEndOfDomain};
  template <int I, class T>
  static T Partial(const Point<T>& p) {
    return ValueOf<BetaInc<kIsLog, kByX + int{I == 0}, kByA + int{I == 1},
                           kByB + int{I == 2}>>(p.a, p.b, p.c);
  }
};

template <bool kIsLog>
using BetaIncOps = OpList<BetaInc<kIsLog>, BetaInc<kIsLog, 1>,
                          BetaInc<kIsLog, 0, 1>, BetaInc<kIsLog, 0, 0, 1>>;

using CostlyOps =
    decltype(OpList<Erfcx, InverseErf, Lbeta, GammaP, GammaQ, LogGammaP,
                    LogGammaQ, BesselI, BesselJ, BesselK, BesselY,
                    ScaledBesselI, ScaledBesselK, LogBesselI, LogBesselK>{} +
             BetaIncOps<false>{} + BetaIncOps<true>{});

}  // namespace tapeflow::internal::formula

#endif  // TAPEFLOW_BASE_SPECIAL_FAMILIES_H_
