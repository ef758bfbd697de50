// How a transform chooses the engine that differentiates a tree, and asks it
// whether a call is a mistake.

#ifndef TAPEFLOW_BASE_ENGINE_H_
#define TAPEFLOW_BASE_ENGINE_H_

#include <type_traits>

#include "tapeflow/base/mistakes.h"
#include "tapeflow/base/tree.h"

namespace tapeflow::internal {

// The Leaf for base/tree.h that stands for dense Eigen types of double, whether
// or not <tapeflow/eigen.h> is included.
struct EigenOfDouble {};
template <class T>
inline constexpr bool kIsLeaf<EigenOfDouble, T> = requires {
  typename T::ColwiseReturnType;
  requires std::is_same_v<typename T::Scalar, double>;
};

// Why a tree in which an engine finds no leaf cannot be differentiated by.
template <class Tree>
constexpr Mistake MistakeInLeafless() {
  if (Holds<EigenOfDouble, Tree>()) return Mistake::kNeedsEigenHeader;
  if (Holds<double, Tree>()) return Mistake::kNeedsScalarHeader;
  return Opaque<Tree> && std::is_aggregate_v<Tree>
             ? Mistake::kNeedsFields
             : Mistake::kNotDifferentiable;
}

enum class Derivative { kGradient, kVjp, kJvp, kJacobian };

// Specialised for each type of leaf, with static ValueAndGrad, Vjp, Jvp and
// Jacobian. The last is told the type of the user's own function. To find
// mistakes it has
//   MistakeInPoint<Tree>()             in what is differentiated by
//   Input<kKind, F, Tree>                the type that an F gets for a Tree
//   MistakeInUse<Rule, F, Args...>()   as MistakeInCall
//   ReturnsTree, ReturnsTarget         the Rules of Vjp and of Grad
//
// This one is chosen if the engine's header is not included.
template <class Leaf>
struct Engine {
  template <class Tree>
  static constexpr Mistake MistakeInPoint() {
    return MistakeInLeafless<Tree>();
  }
};

// What a function goes through when it is wrapped by Checkpoint or
// CustomGradient. Specialised likewise, with a static Call. The second also has
// MistakeIn<F, Args...>().
template <class Leaf>
struct CheckpointEngine;
template <class Leaf>
struct CustomGradientEngine;

template <class... Trees>
inline constexpr bool kAnyHoldsTensor =
    std::disjunction_v<std::bool_constant<Holds<Tensor, Trees>()>...>;

// `double` stands for all the scalar types.
template <class... Trees>
using LeafKind = std::conditional_t<kAnyHoldsTensor<Trees...>, Tensor, double>;

template <class Tree>
using EngineFor = Engine<LeafKind<Tree>>;

template <class Leaf>
concept HasEngine = requires { typename Engine<Leaf>::ReturnsTree; };

template <class Tree>
inline constexpr Mistake kMistakeInPoint =
    EngineFor<Tree>::template MistakeInPoint<Tree>();

// The mistake in differentiating f(x, rest...) by x.
template <Derivative kKind, class F, class Tree, class... Rest>
constexpr Mistake MistakeInDerivative() {
  if constexpr (kMistakeInPoint<Tree> != Mistake::kNone) {
    return kMistakeInPoint<Tree>;
  } else {
    using E = EngineFor<Tree>;
    using Rule =
        std::conditional_t<kKind == Derivative::kGradient,
                           typename E::ReturnsTarget, typename E::ReturnsTree>;
    using Input = typename E::template Input<kKind, F, Owned<Tree>>;
    return E::template MistakeInUse<Rule, F, const Input&, Rest...>();
  }
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_BASE_ENGINE_H_
