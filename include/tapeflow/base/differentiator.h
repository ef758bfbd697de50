// How a transform chooses between the tensor and the scalar implementation, by
// the leaves of its argument, and checks at compile time that a call is valid.

#ifndef TAPEFLOW_BASE_DIFFERENTIATOR_H_
#define TAPEFLOW_BASE_DIFFERENTIATOR_H_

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

// The mistake in differentiating by a tree that has no leaf of a known type.
template <class Tree>
constexpr Mistake MistakeInLeafless() {
  if (Holds<EigenOfDouble, Tree>()) return Mistake::kNeedsEigenHeader;
  if (Holds<double, Tree>()) return Mistake::kNeedsScalarHeader;
  return Opaque<Tree> && std::is_aggregate_v<Tree>
             ? Mistake::kNeedsFields
             : Mistake::kNotDifferentiable;
}

enum class Derivative { kGradient, kVjp, kJvp, kJacobian };

// Specialised for Tensor and for double, with static ValueAndGrad, Vjp, Jvp and
// Jacobian. Jacobian is also given the type of the user's own function. These
// members find mistakes at compile time:
//   MistakeInPoint<Tree>()             in what is differentiated by
//   Input<kKind, F, Tree>              the type that an F gets for a Tree
//   MistakeInUse<ResultCheck, F, Args...>()   as MistakeInCall
//   ReturnsTree, ReturnsTarget         the ResultChecks of Vjp and of Grad
//
// The primary template is used if the specialisation's header is not included.
template <class Leaf>
struct Differentiator {
  template <class Tree>
  static constexpr Mistake MistakeInPoint() {
    return MistakeInLeafless<Tree>();
  }
};

// The implementations of Checkpoint and CustomGradient, specialised in the same
// way, with a static Call. CustomGradientImpl also has MistakeIn<F, Args...>().
template <class Leaf>
struct CheckpointImpl;
template <class Leaf>
struct CustomGradientImpl;

template <class... Trees>
inline constexpr bool kAnyHoldsTensor =
    std::disjunction_v<std::bool_constant<Holds<Tensor, Trees>()>...>;

// `double` stands for all the scalar types.
template <class... Trees>
using LeafKind = std::conditional_t<kAnyHoldsTensor<Trees...>, Tensor, double>;

template <class Tree>
using DifferentiatorFor = Differentiator<LeafKind<Tree>>;

template <class Leaf>
concept HasDifferentiator =
    requires { typename Differentiator<Leaf>::ReturnsTree; };

template <class Tree>
inline constexpr Mistake kMistakeInPoint =
    DifferentiatorFor<Tree>::template MistakeInPoint<Tree>();

// The mistake in differentiating f(x, rest...) by x.
template <Derivative kKind, class F, class Tree, class... Rest>
constexpr Mistake MistakeInDerivative() {
  if constexpr (kMistakeInPoint<Tree> != Mistake::kNone) {
    return kMistakeInPoint<Tree>;
  } else {
    using D = DifferentiatorFor<Tree>;
    using ResultCheck =
        std::conditional_t<kKind == Derivative::kGradient,
                           typename D::ReturnsTarget, typename D::ReturnsTree>;
    using Input = typename D::template Input<kKind, F, Owned<Tree>>;
    return D::template MistakeInUse<ResultCheck, F, const Input&, Rest...>();
  }
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_BASE_DIFFERENTIATOR_H_
