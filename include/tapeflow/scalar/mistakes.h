// The mistakes that a transform on scalars looks for. base/differentiator.h
// says what each member is.

#ifndef TAPEFLOW_SCALAR_MISTAKES_H_
#define TAPEFLOW_SCALAR_MISTAKES_H_

#include <tuple>
#include <type_traits>
#include <utility>

#include "tapeflow/base/differentiator.h"
#include "tapeflow/base/mistakes.h"
#include "tapeflow/scalar/named_scalar.h"
#include "tapeflow/scalar/scalar_tree.h"

namespace tapeflow::internal {
namespace scalar {

// Each is a Leaf for base/tree.h, to search a tree for one kind of node.
struct AnyActive {};
struct UnknownBlock {};
struct StructWithoutTemplate {};
struct StructWithUnlisted {};

}  // namespace scalar

template <class T>
inline constexpr bool kIsLeaf<scalar::AnyActive, T> =
    scalar::Active<T> ||
    requires { requires scalar::Active<typename T::Scalar>; };
template <class T>
inline constexpr bool kIsLeaf<scalar::UnknownBlock, T> =
    kIsLeaf<EigenOfDouble, T> && !scalar::BlockNode<T>;
template <FieldsNode T>
inline constexpr bool kIsLeaf<scalar::StructWithoutTemplate, T> =
    scalar::ScalarTree<T> && !scalar::Rebindable<T>;
template <FieldsNode T>
inline constexpr bool kIsLeaf<scalar::StructWithUnlisted, T> =
    scalar::ScalarTree<T> && scalar::HasUnlistedMembers<T>();

namespace scalar {

template <class A>
struct ToZero {
  template <class X>
  A operator()(const X& /*x*/) const {
    return A();
  }
};

// The type of a Tree with an A for each scalar.
template <class A, class Tree>
using WithScalars =
    decltype(MapScalars(std::declval<const Tree&>(), ToZero<A>()));

// An argument as it would be with no transform at work.
template <class Arg>
struct Passive {
  using Type = Arg;
};
template <class Arg>
  requires(Holds<AnyActive, Arg>())
struct Passive<Arg> {
  using Type = WithScalars<double, std::remove_cvref_t<Arg>>&;
};

// Whether an F that refuses these arguments wants another scalar type.
template <class F, class First = double, class... Rest>
constexpr bool FixesItsScalar() {
  using Named = typename NamedScalar<std::decay_t<F>>::Type;
  if constexpr (!(Holds<AnyActive, First>() || ... ||
                  Holds<AnyActive, Rest>())) {
    return false;
  } else if constexpr (Active<Named>) {
    return !std::is_same_v<Named, LeafOf<First>>;
  } else {
    return std::is_invocable_v<F&, typename Passive<First>::Type,
                               typename Passive<Rest>::Type...>;
  }
}

// Eigen claims to convert between all scalar types, and fails only in doing so.
template <class F, class First = double, class... Rest>
constexpr bool NamesAnotherBlock() {
  if constexpr (BlockNode<std::remove_cvref_t<First>>) {
    using Named = typename NamedScalar<std::decay_t<F>>::Type;
    return !std::is_void_v<Named> && !Within<LeafOf<First>, Named>;
  } else {
    return false;
  }
}

template <class Result>
constexpr bool StartsWithNumber() {
  if constexpr (TupleNode<Result> && !std::is_empty_v<Result>) {
    return StartsWithNumber<std::decay_t<std::tuple_element_t<0, Result>>>();
  } else {
    return kIsLeaf<AnyScalar, Result>;
  }
}

template <class Tree>
constexpr Mistake MistakeInStructs() {
  if (Holds<StructWithoutTemplate, Tree>())
    return Mistake::kStructNeedsTemplate;
  return Holds<StructWithUnlisted, Tree>() ? Mistake::kUnlistedMember
                                           : Mistake::kNone;
}

struct Mistakes {
  template <class Tree>
  static constexpr Mistake MistakeInPoint() {
    if constexpr (ScalarType<Tree> || BlockNode<Tree>) {
      return Mistake::kNone;
    } else if constexpr (!ScalarTree<Tree> || Holds<UnknownBlock, Tree>()) {
      return MistakeInLeafless<Tree>();
    } else {
      return MistakeInStructs<Tree>();
    }
  }

  template <class ResultCheck, class F, class... Args>
  static constexpr Mistake MistakeInUse() {
    constexpr Mistake kMistake = MistakeInCall<ResultCheck, F, Args...>();
    if constexpr (NamesAnotherBlock<F, Args...>()) {
      return Mistake::kNeedsTemplate;
    } else if constexpr (kMistake == Mistake::kCannotCall) {
      if (FixesItsScalar<F, Args...>()) return Mistake::kNeedsTemplate;
    }
    return kMistake;
  }

  struct ReturnsTree {
    template <class Result>
    static constexpr Mistake MistakeIn() {
      if constexpr (std::is_void_v<Result>) {
        return Mistake::kReturnsNothing;
      } else if constexpr (Plain<Result> || kIsLeaf<AnyScalar, Result> ||
                           std::is_empty_v<Result>) {
        return Mistake::kNone;
      } else if constexpr (requires { typename Result::ColwiseReturnType; }) {
        return Mistake::kNeedsEigenHeader;
      } else if constexpr (ScalarTree<Result>) {
        return MistakeInStructs<Result>();
      } else {
        return Opaque<Result> && std::is_aggregate_v<Result>
                   ? Mistake::kNeedsFields
                   : Mistake::kReturnsNoScalar;
      }
    }
  };

  struct ReturnsTarget {
    template <class Result>
    static constexpr Mistake MistakeIn() {
      return FirstOf({ReturnsTree::MistakeIn<Result>(),
                      Plain<Result> || StartsWithNumber<Result>()
                          ? Mistake::kNone
                          : Mistake::kReturnsNoTarget});
    }
  };
};

}  // namespace scalar
}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SCALAR_MISTAKES_H_
