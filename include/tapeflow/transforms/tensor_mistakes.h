// The mistakes that the transforms and loops on tensors look for. MistakeInCall
// says what a ResultCheck is.

#ifndef TAPEFLOW_TRANSFORMS_TENSOR_MISTAKES_H_
#define TAPEFLOW_TRANSFORMS_TENSOR_MISTAKES_H_

#include <concepts>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "tapeflow/base/mistakes.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"

namespace tapeflow::internal {

// A struct that starts with a Tensor, and has no TAPEFLOW_FIELDS.
template <class T>
concept HidesTensors = Opaque<T> && std::is_aggregate_v<T> &&
                       requires(const Tensor& first) { T{first}; };

// A Leaf for base/tree.h that matches values which cannot be part of the key of
// a trace cache, because they cannot be copied and compared.
struct Incomparable {};
template <Opaque T>
inline constexpr bool kIsLeaf<Incomparable, T> =
    !std::is_convertible_v<const T&, std::string_view> &&
    !(std::equality_comparable<T> && std::is_copy_constructible_v<T>);

template <class Tree>
constexpr Mistake MistakeInTraced() {
  if constexpr (Holds<Incomparable, Tree>()) {
    return HidesTensors<Tree> ? Mistake::kNeedsFields : Mistake::kNotComparable;
  } else {
    return Mistake::kNone;
  }
}

// The ResultCheck that accepts anything, even void, except a struct that hides
// tensors.
struct ShowsItsTensors {
  template <class Result>
  static constexpr Mistake MistakeIn() {
    return HidesTensors<Result> ? Mistake::kNeedsFields : Mistake::kNone;
  }
};

struct ReturnsTensors {
  template <class Result>
  static constexpr Mistake MistakeIn() {
    if (std::is_void_v<Result>) return Mistake::kReturnsNothing;
    if (HidesTensors<Result>) return Mistake::kNeedsFields;
    return TensorTree<Result> || std::is_empty_v<Result>
               ? Mistake::kNone
               : Mistake::kReturnsNoTensor;
  }
};

template <class Result>
constexpr bool StartsWithTensor() {
  if constexpr (TupleNode<Result> && !std::is_empty_v<Result>) {
    return std::is_same_v<std::decay_t<std::tuple_element_t<0, Result>>,
                          Tensor>;
  } else {
    return std::is_same_v<Result, Tensor>;
  }
}

struct ReturnsTensorFirst {
  template <class Result>
  static constexpr Mistake MistakeIn() {
    if (StartsWithTensor<Result>()) return Mistake::kNone;
    if (Opaque<Result>) return Mistake::kReturnsNoTarget;
    return FirstOf(
        {ReturnsTensors::MistakeIn<Result>(), Mistake::kReturnsNoTarget});
  }
};

// The ResultCheck for a function that must return a T, or else makes kMistake.
template <class T, Mistake kMistake>
struct Returns {
  template <class Result>
  static constexpr Mistake MistakeIn() {
    return std::is_convertible_v<Result, T> ? Mistake::kNone : kMistake;
  }
};

template <class Carry>
struct ReturnsCarryAndOutput {
  template <class Result>
  static constexpr Mistake MistakeIn() {
    if constexpr (PairNode<Result>) {
      if (std::is_convertible_v<std::tuple_element_t<0, Result>, Carry>)
        return ShowsItsTensors::MistakeIn<
            std::decay_t<std::tuple_element_t<1, Result>>>();
    }
    return Mistake::kScanResult;
  }
};

template <class IfTrue, class IfFalse, class... Operands>
constexpr Mistake MistakeInCond() {
  constexpr Mistake kMistake =
      FirstOf({MistakeInCall<ShowsItsTensors, IfTrue, const Operands&...>(),
               MistakeInCall<ShowsItsTensors, IfFalse, const Operands&...>()});
  if constexpr (kMistake == Mistake::kNone) {
    using TrueResult = ResultOf<IfTrue, const Operands&...>;
    using FalseResult = ResultOf<IfFalse, const Operands&...>;
    if constexpr (std::is_void_v<TrueResult> || std::is_void_v<FalseResult>) {
      if (!std::is_same_v<TrueResult, FalseResult>)
        return Mistake::kBranchesDiffer;
    } else if (!std::is_convertible_v<Owned<FalseResult>, Owned<TrueResult>>) {
      return Mistake::kBranchesDiffer;
    }
  }
  return kMistake;
}

// The mistake in a tree that a loop needs a tensor in.
template <class Tree>
constexpr Mistake MistakeInLoopTree() {
  if (TensorTree<Tree>) return Mistake::kNone;
  return HidesTensors<Tree> ? Mistake::kNeedsFields
                            : Mistake::kLoopNeedsTensors;
}

template <class Body, class Carry, class Xs>
constexpr Mistake MistakeInScan() {
  if constexpr (!TensorTree<Xs>) {
    return MistakeInLoopTree<Xs>();
  } else if constexpr (std::is_arithmetic_v<Carry> || HidesTensors<Carry>) {
    return MistakeInLoopTree<Carry>();
  } else {
    return MistakeInCall<ReturnsCarryAndOutput<Carry>, Body, const Carry&,
                         const Owned<Xs>&>();
  }
}

template <class Condition, class Body, class Carry>
constexpr Mistake MistakeInWhile() {
  if constexpr (!TensorTree<Carry>) {
    return MistakeInLoopTree<Carry>();
  } else {
    return FirstOf(
        {MistakeInCall<Returns<Tensor, Mistake::kWhileResult>, Condition,
                       Carry>(),
         MistakeInCall<Returns<Carry, Mistake::kWhileResult>, Body, Carry>()});
  }
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_TRANSFORMS_TENSOR_MISTAKES_H_
