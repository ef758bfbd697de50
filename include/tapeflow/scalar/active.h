// What the active scalars have in common, and how they nest.
//
// An active scalar wraps a Value, which is a double or another active scalar.
// Each layer belongs to one transform, so the type keeps the levels apart: in
// an operation on two depths, the shallower operand is a constant.

#ifndef TAPEFLOW_SCALAR_ACTIVE_H_
#define TAPEFLOW_SCALAR_ACTIVE_H_

#include <concepts>
#include <type_traits>

#include "tapeflow/base/error.h"
#include "tapeflow/base/float_class.h"

// For the plumbing between an operator and the few instructions that it means.
#ifdef __OPTIMIZE__
#define TAPEFLOW_INLINE [[gnu::always_inline]] inline
#define TAPEFLOW_INLINE_LAMBDA __attribute__((always_inline))
#else
#define TAPEFLOW_INLINE inline
#define TAPEFLOW_INLINE_LAMBDA
#endif

// For state that a program and its shared libraries must have in common, even
// if they hide their symbols, and for the types by which that state is named.
#define TAPEFLOW_SHARED [[gnu::visibility("default")]]

namespace tapeflow {
namespace internal {
// Argument-dependent lookup searches the namespace of a base class, so
// ActiveBase has a namespace of its own.
namespace marker {

// The base of each active scalar A. A function that takes it is a worse match
// than a user's own template of the same name.
template <class A>
struct ActiveBase {};  // NOLINT(bugprone-crtp-constructor-accessibility)

}  // namespace marker

namespace scalar {

using marker::ActiveBase;

// Thrown on perturbation confusion: nested transforms share one scalar type.
class MixingError : public Error {
 public:
  using Error::Error;
};

template <class T>
concept Active = std::is_class_v<T> && requires { typename T::Value; } &&
                 std::is_base_of_v<ActiveBase<T>, T>;

template <class T>
concept ScalarType = std::same_as<T, double> || Active<T>;

// A C++ number of any type, or what stands for a bool under Trace.
template <class T>
concept Plain = std::is_arithmetic_v<T> || requires { T::kIsCondition; } ||
                (std::is_enum_v<T> && std::is_convertible_v<T, double>);

template <class Inner, class Outer>
constexpr bool IsWithin() {
  if constexpr (std::is_same_v<Inner, Outer> || Plain<Inner>) {
    return true;
  } else if constexpr (Active<Outer>) {
    return IsWithin<Inner, typename Outer::Value>();
  } else {
    return false;
  }
}

// Whether an Outer can hold an Inner with all its derivatives.
template <class Inner, class Outer>
concept Within = ScalarType<Outer> && IsWithin<Inner, Outer>();

template <class A, class B>
concept Mixable = (Active<A> && Within<B, A>) || (Active<B> && Within<A, B>);

// The deeper of two types that are Mixable.
template <class A, class B>
using Mixed = std::conditional_t<Within<A, B>, B, A>;

template <class... Ts>
struct DeepestOf {
  using Type = double;
};

template <class T, class... Rest>
struct DeepestOf<T, Rest...> {
  using Others = typename DeepestOf<Rest...>::Type;
  static_assert(Within<T, Others> || Within<Others, T>,
                "tapeflow: these scalars belong to transforms that are not "
                "nested in each other. Lift the inner transform's point to the "
                "outer one's type, as in Grad(g)(T(1)). If that is Lbfgs or "
                "LevenbergMarquardt, it cannot be differentiated.");
  using Type = Mixed<T, Others>;
};

// The type that holds all of Ts.
template <class... Ts>
using Deepest = typename DeepestOf<Ts...>::Type;

// Specialised for each active scalar A, with these static functions. A slope is
// an A::Value or a formula::UnitSlope. A SlopeKind for each may come last.
//   A Chain(y, slope, a)                 y, which depends on a
//   A Chain(y, slope_a, a, slope_b, b)   y, which depends on both
//   A Copy(a)                            what Copied gives
//   bool IsConstant(a)                   whether this layer has no derivative
template <class A>
struct Layer;

template <class A>
concept Forward = Active<A> && requires { Layer<A>::kDirections; };

template <class A>
concept Backward = Active<A> && !Forward<A>;

// Symbol, the scalar that Trace passes. Its Layer records ops and transforms in
// a graph, which is differentiated there and not by wrapping it.
template <class A>
concept Symbolic = Active<A> && requires { Layer<A>::kIsSymbolic; };

// A copy of `x`, made member by member. To copy or pass `x` as a whole, GCC
// keeps it in memory and loads it in wider pieces than it stored, which stalls.
template <class T>
TAPEFLOW_INLINE T Copied(const T& x) {
  if constexpr (Active<T> && !Symbolic<T>) {
    return Layer<T>::Copy(x);
  } else {
    return x;
  }
}

// Specialised in <tapeflow/symbolic/transforms.h>.
template <class A>
struct SymbolicTransforms;

// The highest order of derivative that a scalar holds. A Symbol has no highest,
// and asks for the accuracy of the third.
template <class A>
constexpr int DerivativeOrder() {
  if constexpr (Symbolic<A>) {
    return 3;
  } else if constexpr (Active<A>) {
    return 1 + DerivativeOrder<typename A::Value>();
  } else {
    return 0;
  }
}

// Whether `x` is zero and has no derivative at any level.
template <ScalarType T>
TAPEFLOW_INLINE bool IsStructuralZero(const T& x) {
  if constexpr (Symbolic<T>) {
    return Layer<T>::IsConstant(x) && ieee::IsZero(x.value());
  } else if constexpr (Active<T>) {
    return IsStructuralZero(x.value()) && Layer<T>::IsConstant(x);
  } else {
    return ieee::IsZero(x);
  }
}

}  // namespace scalar
}  // namespace internal

// The value of a number or an active scalar, without any derivative.
template <class T>
  requires internal::scalar::Plain<T> || internal::scalar::Active<T>
TAPEFLOW_INLINE constexpr double ToDouble(const T& x) {
  if constexpr (internal::scalar::Active<T>) {
    return ToDouble(x.value());
  } else {
    return static_cast<double>(x);
  }
}

// The same value in the same type, as a constant for every transform.
template <internal::scalar::ScalarType T>
constexpr T StopGradient(const T& x) {
  if constexpr (internal::scalar::Symbolic<T>) {
    return internal::scalar::Layer<T>::StopGradient(x);
  } else {
    return ToDouble(x);
  }
}

}  // namespace tapeflow

#endif  // TAPEFLOW_SCALAR_ACTIVE_H_
