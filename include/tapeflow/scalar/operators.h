// Arithmetic and comparisons on active scalars. Each gives a value and never an
// expression, so `auto` and `?:` mean what they do for `double`.

#ifndef TAPEFLOW_SCALAR_OPERATORS_H_
#define TAPEFLOW_SCALAR_OPERATORS_H_

#include <compare>

#include "tapeflow/base/float_class.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/evaluate.h"
#include "tapeflow/scalar/strict_double.h"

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

#define TAPEFLOW_COMPARISON(Result, symbol, unordered)                       \
  template <class X, class Y>                                                \
    requires internal::scalar::Mixable<X, Y> &&                              \
             (!internal::scalar::Symbolic<internal::scalar::Mixed<X, Y>>)    \
  TAPEFLOW_INLINE constexpr Result operator symbol(const X& a, const Y& b) { \
    if (internal::scalar::MayCompareWrongly(ToDouble(a), ToDouble(b)))       \
      return unordered;                                                      \
    return ToDouble(a) symbol ToDouble(b);                                   \
  }
// NOLINTEND(bugprone-macro-parentheses)

TAPEFLOW_ARITHMETIC(Add, +)
TAPEFLOW_ARITHMETIC(Sub, -)
TAPEFLOW_ARITHMETIC(Mul, *)
TAPEFLOW_ARITHMETIC(Div, /)

// Comparisons look at the values alone. A Symbol has its own.
TAPEFLOW_COMPARISON(bool, ==, false)
TAPEFLOW_COMPARISON(bool, <, false)
TAPEFLOW_COMPARISON(bool, <=, false)
TAPEFLOW_COMPARISON(bool, >, false)
TAPEFLOW_COMPARISON(bool, >=, false)
TAPEFLOW_COMPARISON(std::partial_ordering, <=>,
                    std::partial_ordering::unordered)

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

namespace internal::scalar {

// What zero times infinity is where the exception applies: NaN, and so is its
// derivative in each direction in which a factor moves. It takes values, so
// that the caller's stay in registers.
template <ScalarType T>
// NOLINTNEXTLINE(performance-unnecessary-value-param)
[[gnu::noinline, gnu::cold]] T Undetermined(T a, T b) {
  return (a + b) * ieee::Nan();
}

}  // namespace internal::scalar
}  // namespace tapeflow

#endif  // TAPEFLOW_SCALAR_OPERATORS_H_
