// Mistakes in calling a transform, each of which is one compile error.
//
// An entry point finds its Mistake from the types alone. If there is one, it
// returns Refuse() and instantiates nothing else, so no other errors follow.

#ifndef TAPEFLOW_BASE_MISTAKES_H_
#define TAPEFLOW_BASE_MISTAKES_H_

#include <cstddef>
#include <initializer_list>
#include <iosfwd>
#include <type_traits>
#include <utility>

#include "tapeflow/base/tree.h"

namespace tapeflow {

class Tensor;

namespace internal {

enum class Mistake {
  kNone,
  kExplained,  // An inner transform has already reported it.
  kNotAFunction,
  kCannotCall,
  kConstFunction,
  kMutableParameter,
  kNeedsTemplate,
  kNoSuchArgument,
  kNotDifferentiable,
  kMixedLeaves,
  kNeedsScalarHeader,
  kNeedsEigenHeader,
  kNeedsFields,
  kStructNeedsTemplate,
  kUnlistedMember,
  kComplexInTree,
  kReturnsNothing,
  kReturnsNoTensor,
  kReturnsNoScalar,
  kReturnsNoTarget,
  kReturnsNoPullback,
  kNotComparable,
  kPointsToDoubles,
  kNothingToMap,
  kLoopNeedsTensors,
  kScanResult,
  kWhileResult,
  kBranchesDiffer,
};

// The compiler instantiates this once for each Culprit, however many scalar
// types a function is tried with.
template <Mistake kMistake, class Culprit>
constexpr void Explain() {
  using enum Mistake;
  static_assert(kMistake != kNotAFunction,
                "tapeflow: a transform takes the function itself. Write "
                "Grad(f)(x), not Grad(f(x)) or Grad(f, x), and Vjp(f, x), not "
                "Vjp(f(x), x).");
  static_assert(kMistake != kCannotCall,
                "tapeflow: the function cannot be called with these arguments. "
                "Check their number and types. Vjp, Jvp, Hvp and "
                "CheckGradients pass one, so capture any others. Scan passes "
                "(carry, x), and While the carry.");
  static_assert(kMistake != kConstFunction,
                "tapeflow: the function changes its own state, but is const "
                "here. Drop the `mutable` or the `const`.");
  static_assert(kMistake != kMutableParameter,
                "tapeflow: the function takes a non-const reference. Take "
                "the argument by value or by const reference.");
  static_assert(
      kMistake != kNeedsTemplate,
      "tapeflow: the function must be generic in its scalar type, "
      "since it is called with active scalars in place of double. "
      "Write [](const auto& x), or a template, and call math unqualified. "
      "Under Trace that holds for mapped arguments and Eigen types too.");
  static_assert(kMistake != kNoSuchArgument,
                "tapeflow: the call lacks the argument to differentiate by. "
                "Grad<1> means the second, and what the function captures is "
                "not differentiated.");
  static_assert(kMistake != kNotDifferentiable,
                "tapeflow: the argument to differentiate by must be a Tensor, "
                "a double, or a tree of either. Write 2.0, not 2 or 2.0f.");
  static_assert(kMistake != kMixedLeaves,
                "tapeflow: the arguments to differentiate by must be all "
                "tensors or all doubles. Write Scalar(2.0), not 2.0.");
  static_assert(kMistake != kNeedsScalarHeader,
                "tapeflow: for doubles, include <tapeflow/scalar.h>.");
  static_assert(kMistake != kNeedsEigenHeader,
                "tapeflow: for Eigen types, include <tapeflow/eigen.h>.");
  static_assert(kMistake != kNeedsFields,
                "tapeflow: a struct that a transform takes or returns must "
                "list its members, as in TAPEFLOW_FIELDS(slope, offset).");
  static_assert(kMistake != kStructNeedsTemplate,
                "tapeflow: a struct of scalars must be a template whose first "
                "parameter is the scalar type.");
  static_assert(kMistake != kUnlistedMember,
                "tapeflow: a struct of scalars must list every member in "
                "TAPEFLOW_FIELDS, or the others would be lost.");
  static_assert(
      kMistake != kComplexInTree,
      "tapeflow: on scalars, the arguments and results of a transform or a "
      "solver cannot hold a std::complex. Pass or return its real() and "
      "imag(), or capture it if it is a constant.");
  static_assert(kMistake != kReturnsNothing,
                "tapeflow: the function returns void. Return its result.");
  static_assert(kMistake != kReturnsNoTensor,
                "tapeflow: a function of tensors must return a Tensor or a "
                "tree of them. Read values with item() after the transform, "
                "not inside it.");
  static_assert(kMistake != kReturnsNoScalar,
                "tapeflow: a function of doubles must return a scalar or a "
                "tree of them. For a Tensor result, pass a Tensor.");
  static_assert(kMistake != kReturnsNoTarget,
                "tapeflow: Grad and Hessian need a function that returns one "
                "number, or a pair or tuple that starts with one. For other "
                "results use Jacobian or Vjp.");
  static_assert(kMistake != kReturnsNoPullback,
                "tapeflow: CustomGradient needs a function that returns "
                "std::pair(y, pullback), where pullback(dy) returns the "
                "gradient of the arguments.");
  static_assert(kMistake != kNotComparable,
                "tapeflow: what a graph takes or a loop carries must be a tree "
                "or a value with ==. A struct needs TAPEFLOW_FIELDS; anything "
                "else can be captured.");
  static_assert(
      kMistake != kPointsToDoubles,
      "tapeflow: Trace cannot tell how many doubles a pointer has. Pass a "
      "std::span, a std::array or an Eigen::Map.");
  static_assert(kMistake != kNothingToMap,
                "tapeflow: Vmap needs an argument to map over: a tensor, or a "
                "std::vector of scalars or of trees of them.");
  static_assert(kMistake != kLoopNeedsTensors,
                "tapeflow: Scan and While loop over tensors or trees of them. "
                "Write Scalar(0.0), not 0.0.");
  static_assert(kMistake != kScanResult,
                "tapeflow: the body of Scan must return std::pair(carry, y), "
                "with a carry like the first. For no y, give std::tuple().");
  static_assert(kMistake != kWhileResult,
                "tapeflow: the condition of While must return a bool Tensor, "
                "and its body a carry like the first.");
  static_assert(kMistake != kBranchesDiffer,
                "tapeflow: both branches of Cond must return the same type.");
}

// The result of a refused call whose right type is unknown. It takes the usual
// uses of a result, which would otherwise be further errors.
struct StandIn {
  template <class T>
  operator T() const;  // NOLINT(google-explicit-constructor)
  template <class... Args>
  StandIn operator()(const Args&... /*args*/) const {
    return *this;
  }
  StandIn operator[](size_t index) const;
  template <class T>
  T item() const;
  friend std::ostream& operator<<(std::ostream& out, const StandIn& result);

  const StandIn& first;
  const StandIn& second;
};

// What an entry point returns for a mistake. It is never part of a program.
template <Mistake kMistake, class Culprit, class Result = StandIn>
auto Refuse() {
  Explain<kMistake, Culprit>();
  return []() -> Result { __builtin_unreachable(); }();
}

constexpr Mistake FirstOf(std::initializer_list<Mistake> mistakes) {
  for (const Mistake mistake : mistakes) {
    if (mistake != Mistake::kNone) return mistake;
  }
  return Mistake::kNone;
}

// The type that arrives in place of a function if the user writes Grad(f(x)).
template <class T>
concept PlainValue = std::is_arithmetic_v<T> || std::is_same_v<T, Tensor>;

// The transformed function Wrapper{parts...}, if F can be a function.
template <class Wrapper, class F, class... Parts>
auto Transformed(Parts&&... parts) {
  if constexpr (std::is_same_v<F, StandIn>) {
    return Refuse<Mistake::kExplained, Wrapper>();
  } else if constexpr (PlainValue<F>) {
    return Refuse<Mistake::kNotAFunction, Wrapper>();
  } else {
    return Wrapper{std::forward<Parts>(parts)...};
  }
}

// A class that is no kind of tree, so that what it holds is out of sight.
template <class T>
concept Opaque =
    std::is_class_v<T> && !std::is_empty_v<T> && !std::is_same_v<T, Tensor> &&
    !FieldsNode<T> && !RangeNode<T> && !TupleNode<T> && !OptionalNode<T>;

template <class Tree>
using Owned = decltype(OwningCopy(std::declval<const Tree&>()));

// How std::apply passes an argument that was copied into a const tuple.
template <class Tree>
using Applied = const std::unwrap_reference_t<Owned<Tree>>&;

template <class F, class... Args>
using ResultOf = std::remove_cvref_t<std::invoke_result_t<F&, Args...>>;

// The mistake in calling an F with Args. If the call is valid, it is the
// mistake that `ResultCheck::MistakeIn<Result>()` finds in its result.
template <class ResultCheck, class F, class... Args>
constexpr Mistake MistakeInCall() {
  if constexpr (std::is_invocable_v<F&, Args...>) {
    if constexpr (std::is_same_v<ResultOf<F, Args...>, StandIn>) {
      return Mistake::kExplained;
    } else {
      return ResultCheck::template MistakeIn<ResultOf<F, Args...>>();
    }
  } else if constexpr (PlainValue<std::remove_const_t<F>>) {
    return Mistake::kNotAFunction;
  } else if constexpr (std::is_invocable_v<std::remove_const_t<F>&, Args...>) {
    return Mistake::kConstFunction;
  } else if constexpr (std::is_invocable_v<F&, std::remove_cvref_t<Args>&...>) {
    return Mistake::kMutableParameter;
  } else {
    return Mistake::kCannotCall;
  }
}

// The ResultCheck for a function that may return anything but void.
struct ReturnsSomething {
  template <class Result>
  static constexpr Mistake MistakeIn() {
    return std::is_void_v<Result> ? Mistake::kReturnsNothing : Mistake::kNone;
  }
};

template <class T>
concept PairNode = TupleNode<T> && std::tuple_size_v<T> == 2;

// The ResultCheck for the function of a CustomGradient.
struct ReturnsPullback {
  template <class Result>
  static constexpr Mistake MistakeIn() {
    if constexpr (PairNode<Result>) {
      using Y = const std::decay_t<std::tuple_element_t<0, Result>>&;
      using Pullback = std::tuple_element_t<1, Result>;
      if constexpr (std::is_invocable_v<Pullback&, Y, Y>) {
        if (!std::is_void_v<ResultOf<Pullback, Y, Y>>) return Mistake::kNone;
      } else if constexpr (std::is_invocable_v<Pullback&, Y>) {
        if (!std::is_void_v<ResultOf<Pullback, Y>>) return Mistake::kNone;
      }
    }
    return Mistake::kReturnsNoPullback;
  }
};

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_BASE_MISTAKES_H_
