// Declares a function on numbers and active scalars, under a name that tensors
// and users' own code may have too.
//
// No parameter matches its argument exactly, so a user's own function or
// template of that name is preferred. Numbers alone convert to long double,
// which is still a better match than the Operand of a function of tensors.

#ifndef TAPEFLOW_SCALAR_OVERLOADS_H_
#define TAPEFLOW_SCALAR_OVERLOADS_H_

#include "tapeflow/base/formula.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/evaluate.h"

namespace tapeflow::internal::scalar {

// A number beside an active scalar.
struct PlainOperand {
  template <Plain U>
  // NOLINTNEXTLINE(google-explicit-constructor)
  PlainOperand(const U& number) : value(static_cast<double>(number)) {}

  double value;
};

template <class A>
TAPEFLOW_INLINE const A& Unwrapped(const ActiveBase<A>& x) {
  return static_cast<const A&>(x);
}
TAPEFLOW_INLINE double Unwrapped(PlainOperand x) { return x.value; }

// The op on doubles and active scalars of any types that mix.
template <class Op, class... X>
TAPEFLOW_INLINE Deepest<X...> Elementwise(const X&... x) {
  using A = Deepest<X...>;
  if constexpr (!formula::HasPartials<Op> && !Symbolic<A>) {
    return Evaluate(Op{}, ToDouble(x)...);
  } else if constexpr (sizeof...(x) < 3) {
    return ApplyOp<Op>(x...);
  } else {
    return ApplyOp<Op>(A(x)...);
  }
}

}  // namespace tapeflow::internal::scalar

// Each of these takes a name, and its result as an expression of a, b and c in
// the namespace internal::scalar. Those are doubles or active scalars.
// NOLINTBEGIN(bugprone-macro-parentheses)
// clang-format off
#define TAPEFLOW_ACTIVE(A) const internal::scalar::ActiveBase<A>&
#define TAPEFLOW_PASSIVE internal::scalar::PlainOperand
#define TAPEFLOW_UNWRAPPED(x) internal::scalar::Unwrapped(x)

#define TAPEFLOW_OF_ONE_SCALAR(Name, ...)                                      \
  namespace internal::scalar {                                                 \
  template <class X>                                                           \
  TAPEFLOW_INLINE auto Name##OfScalars(const X& a) { return __VA_ARGS__; }     \
  }                                                                            \
  template <class D = double>                                                  \
  TAPEFLOW_INLINE auto Name(long double a) {                                   \
    return internal::scalar::Name##OfScalars(static_cast<D>(a));               \
  }                                                                            \
  template <class A>                                                           \
  TAPEFLOW_INLINE auto Name(TAPEFLOW_ACTIVE(A) a) {                            \
    return internal::scalar::Name##OfScalars(TAPEFLOW_UNWRAPPED(a));           \
  }

#define TAPEFLOW_OVERLOAD_2(Name, X, Y)                                        \
  TAPEFLOW_INLINE auto Name(X a, Y b) {                                        \
    return internal::scalar::Name##OfScalars(TAPEFLOW_UNWRAPPED(a),            \
                                             TAPEFLOW_UNWRAPPED(b));           \
  }

#define TAPEFLOW_OF_TWO_SCALARS(Name, ...)                                     \
  namespace internal::scalar {                                                 \
  template <class X, class Y>                                                  \
  TAPEFLOW_INLINE auto Name##OfScalars(const X& a, const Y& b) {               \
    return __VA_ARGS__;                                                        \
  }                                                                            \
  }                                                                            \
  template <class D = double>                                                  \
  TAPEFLOW_INLINE auto Name(long double a, long double b) {                    \
    return internal::scalar::Name##OfScalars(static_cast<D>(a),                \
                                             static_cast<D>(b));               \
  }                                                                            \
  template <class A>                                                           \
  TAPEFLOW_OVERLOAD_2(Name, TAPEFLOW_ACTIVE(A), TAPEFLOW_PASSIVE)              \
  template <class B>                                                           \
  TAPEFLOW_OVERLOAD_2(Name, TAPEFLOW_PASSIVE, TAPEFLOW_ACTIVE(B))              \
  template <class A, class B>                                                  \
  TAPEFLOW_OVERLOAD_2(Name, TAPEFLOW_ACTIVE(A), TAPEFLOW_ACTIVE(B))

#define TAPEFLOW_OVERLOAD_3(Name, X, Y, Z)                                     \
  auto Name(X a, Y b, Z c) {                                                   \
    return internal::scalar::Name##OfScalars(                                  \
        TAPEFLOW_UNWRAPPED(a), TAPEFLOW_UNWRAPPED(b), TAPEFLOW_UNWRAPPED(c));  \
  }

#define TAPEFLOW_OF_THREE_SCALARS(Name, ...)                                   \
  namespace internal::scalar {                                                 \
  template <class X, class Y, class Z>                                         \
  auto Name##OfScalars(const X& a, const Y& b, const Z& c) {                   \
    return __VA_ARGS__;                                                        \
  }                                                                            \
  }                                                                            \
  template <class D = double>                                                  \
  auto Name(long double a, long double b, long double c) {                     \
    return internal::scalar::Name##OfScalars(                                  \
        static_cast<D>(a), static_cast<D>(b), static_cast<D>(c));              \
  }                                                                            \
  template <class A>                                                           \
  TAPEFLOW_OVERLOAD_3(Name, TAPEFLOW_ACTIVE(A), TAPEFLOW_PASSIVE,              \
                      TAPEFLOW_PASSIVE)                                        \
  template <class B>                                                           \
  TAPEFLOW_OVERLOAD_3(Name, TAPEFLOW_PASSIVE, TAPEFLOW_ACTIVE(B),              \
                      TAPEFLOW_PASSIVE)                                        \
  template <class C>                                                           \
  TAPEFLOW_OVERLOAD_3(Name, TAPEFLOW_PASSIVE, TAPEFLOW_PASSIVE,                \
                      TAPEFLOW_ACTIVE(C))                                      \
  template <class A, class B>                                                  \
  TAPEFLOW_OVERLOAD_3(Name, TAPEFLOW_ACTIVE(A), TAPEFLOW_ACTIVE(B),            \
                      TAPEFLOW_PASSIVE)                                        \
  template <class A, class C>                                                  \
  TAPEFLOW_OVERLOAD_3(Name, TAPEFLOW_ACTIVE(A), TAPEFLOW_PASSIVE,              \
                      TAPEFLOW_ACTIVE(C))                                      \
  template <class B, class C>                                                  \
  TAPEFLOW_OVERLOAD_3(Name, TAPEFLOW_PASSIVE, TAPEFLOW_ACTIVE(B),              \
                      TAPEFLOW_ACTIVE(C))                                      \
  template <class A, class B, class C>                                         \
  TAPEFLOW_OVERLOAD_3(Name, TAPEFLOW_ACTIVE(A), TAPEFLOW_ACTIVE(B),            \
                      TAPEFLOW_ACTIVE(C))
// clang-format on
// NOLINTEND(bugprone-macro-parentheses)

#endif  // TAPEFLOW_SCALAR_OVERLOADS_H_
