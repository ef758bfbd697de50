// The comparisons of Symbols, and the functions of <cmath> that on any other
// scalar read its value. The rest reach the graph through ApplyOp.

#ifndef TAPEFLOW_SYMBOLIC_SYMBOL_MATH_H_
#define TAPEFLOW_SYMBOLIC_SYMBOL_MATH_H_

#include <cmath>
#include <compare>
#include <concepts>

#include "tapeflow/base/float_class.h"
#include "tapeflow/scalar/cmath.h"
#include "tapeflow/scalar/strict_double.h"
#include "tapeflow/scalar/where.h"
#include "tapeflow/symbolic/symbol.h"

namespace tapeflow::internal::symbol_math {

// An operand, and the line that uses it. An operator can have no default
// argument, but the conversion of its operand can.
struct Located {
  template <class T>
    requires std::same_as<T, Symbol> || scalar::Plain<T>
  // NOLINTNEXTLINE(google-explicit-constructor)
  Located(const T& operand, symbolic::Line at = symbolic::Line::Here())
      : x(operand), line(at) {}

  Symbol x;
  symbolic::Line line;
};

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TAPEFLOW_COMPARISON(Op, symbol)                                       \
  inline symbolic::Condition operator symbol(const Located& a,                \
                                             const Located& b) {              \
    const auto compare = [](scalar::StrictDouble x, scalar::StrictDouble y) { \
      return x symbol y;                                                      \
    };                                                                        \
    return {symbolic::RecordOrFold<formula::Op>(compare, a.x, b.x), a.line};  \
  }
#define TAPEFLOW_CLASSIFY(Op, function, test)                          \
  inline symbolic::Condition function(                                 \
      const Symbol& x, symbolic::Line line = symbolic::Line::Here()) { \
    return {symbolic::RecordOrFold<formula::Op>(                       \
                [](double v) { return test(v); }, x),                  \
            line};                                                     \
  }
#define TAPEFLOW_STEPS(Op, function, on_double)    \
  inline Symbol function(const Symbol& x) {        \
    return symbolic::RecordOrFold<formula::Op>(    \
        [](double v) { return on_double(v); }, x); \
  }
#define TAPEFLOW_TO_INTEGER(function, rounded)                                \
  inline auto function(const Symbol& x,                                       \
                       symbolic::Line line = symbolic::Line::Here()) {        \
    return std::function(x.trace() == 0 ? x.value()                           \
                                        : symbolic::Guard(rounded(x), line)); \
  }
// NOLINTEND(bugprone-macro-parentheses)

TAPEFLOW_COMPARISON(Equal, ==)
TAPEFLOW_COMPARISON(NotEqual, !=)
TAPEFLOW_COMPARISON(Less, <)
TAPEFLOW_COMPARISON(LessEqual, <=)

inline symbolic::Condition operator>(const Located& a, const Located& b) {
  return b < a;
}
inline symbolic::Condition operator>=(const Located& a, const Located& b) {
  return b <= a;
}
inline std::partial_ordering operator<=>(const Located& a, const Located& b) {
  return a < b    ? std::partial_ordering::less
         : b < a  ? std::partial_ordering::greater
         : a == b ? std::partial_ordering::equivalent
                  : std::partial_ordering::unordered;
}

TAPEFLOW_CLASSIFY(IsFinite, isfinite, ieee::IsFinite)
TAPEFLOW_CLASSIFY(IsInf, isinf, ieee::IsInfinite)
TAPEFLOW_CLASSIFY(IsNan, isnan, ieee::IsNan)
TAPEFLOW_CLASSIFY(SignBit, signbit, std::signbit)

TAPEFLOW_STEPS(Ceil, ceil, std::ceil)
TAPEFLOW_STEPS(Floor, floor, std::floor)
TAPEFLOW_STEPS(Round, nearbyint, std::nearbyint)
TAPEFLOW_STEPS(Round, rint, std::rint)
TAPEFLOW_STEPS(RoundHalfAway, round, std::round)
TAPEFLOW_STEPS(Trunc, trunc, std::trunc)
TAPEFLOW_STEPS(Sign, sign, formula::sign)

TAPEFLOW_TO_INTEGER(llrint, rint)
TAPEFLOW_TO_INTEGER(llround, round)
TAPEFLOW_TO_INTEGER(lrint, rint)
TAPEFLOW_TO_INTEGER(lround, round)

#undef TAPEFLOW_COMPARISON
#undef TAPEFLOW_CLASSIFY
#undef TAPEFLOW_STEPS
#undef TAPEFLOW_TO_INTEGER

// After `using std::min;` these are a better match than the standard's, which
// would branch.
inline Symbol min(const Symbol& a, const Symbol& b) {
  return Where(b < a, b, a);
}
inline Symbol max(const Symbol& a, const Symbol& b) {
  return Where(a < b, b, a);
}
inline Symbol clamp(const Symbol& x, const Symbol& low, const Symbol& high) {
  return Where(x < low, low, Where(high < x, high, x));
}

}  // namespace tapeflow::internal::symbol_math

#endif  // TAPEFLOW_SYMBOLIC_SYMBOL_MATH_H_
