// Arithmetic and comparisons on active scalars. Each gives a value and never an
// expression, so `auto` and `?:` mean what they do for `double`.

#ifndef TAPEFLOW_SCALAR_OPERATORS_H_
#define TAPEFLOW_SCALAR_OPERATORS_H_

#include <compare>

#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/evaluate.h"

namespace tapeflow {

// An operand is an active scalar or any C++ number. The result has the type of
// the more deeply nested one.
template <internal::scalar::Active A>
TAPEFLOW_INLINE A operator+(const A& a) {
  return a;
}

template <internal::scalar::Active A>
TAPEFLOW_INLINE A operator-(const A& a) {
  return internal::scalar::ApplyOp<internal::formula::Neg>(a);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TAPEFLOW_ARITHMETIC(Op, symbol)                                        \
  template <class X, class Y>                                                  \
    requires internal::scalar::Mixable<X, Y>                                   \
  TAPEFLOW_INLINE internal::scalar::Mixed<X, Y> operator symbol(const X & a,   \
                                                                const Y & b) { \
    return internal::scalar::ApplyOp<internal::formula::Op>(a, b);             \
  }                                                                            \
  template <internal::scalar::Active A, internal::scalar::Within<A> Y>         \
  TAPEFLOW_INLINE A& operator symbol##=(A & a, const Y & b) {                  \
    return a = a symbol b;                                                     \
  }

#define TAPEFLOW_COMPARISON(Result, symbol)                                  \
  template <class X, class Y>                                                \
    requires internal::scalar::Mixable<X, Y>                                 \
  TAPEFLOW_INLINE constexpr Result operator symbol(const X& a, const Y& b) { \
    return ToDouble(a) symbol ToDouble(b);                                   \
  }
// NOLINTEND(bugprone-macro-parentheses)

TAPEFLOW_ARITHMETIC(Add, +)
TAPEFLOW_ARITHMETIC(Sub, -)
TAPEFLOW_ARITHMETIC(Mul, *)
TAPEFLOW_ARITHMETIC(Div, /)

// Comparisons look at the values alone.
TAPEFLOW_COMPARISON(bool, ==)
TAPEFLOW_COMPARISON(bool, <)
TAPEFLOW_COMPARISON(bool, <=)
TAPEFLOW_COMPARISON(bool, >)
TAPEFLOW_COMPARISON(bool, >=)
TAPEFLOW_COMPARISON(std::partial_ordering, <=>)

#undef TAPEFLOW_ARITHMETIC
#undef TAPEFLOW_COMPARISON

// Each changes the value by 1, and leaves the derivatives.
template <internal::scalar::Active A>
A& operator++(A& a) {
  return a += 1;
}

template <internal::scalar::Active A>
A& operator--(A& a) {
  return a -= 1;
}

template <internal::scalar::Active A>
A operator++(A& a, int) {
  const A before = a;
  ++a;
  return before;
}

template <internal::scalar::Active A>
A operator--(A& a, int) {
  const A before = a;
  --a;
  return before;
}

}  // namespace tapeflow

#endif  // TAPEFLOW_SCALAR_OPERATORS_H_
