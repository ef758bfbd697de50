// Working on all the scalars of a tree. base/tree.h says what a tree is.
//
// A transform changes the type of the scalars, and so of the tree. A struct
// must be a template whose first parameter is the scalar type.

#ifndef TAPEFLOW_SCALAR_SCALAR_TREE_H_
#define TAPEFLOW_SCALAR_SCALAR_TREE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/mistakes.h"
#include "tapeflow/base/tree.h"
#include "tapeflow/scalar/active.h"

namespace tapeflow::internal {
namespace scalar {

// A leaf with many scalars. <tapeflow/eigen.h> specialises this, with
//   Scalar, and kCount (kDynamic if it is not known when compiling)
//   Map(block, f)           as MapScalars
//   Visit(who, path, visit, block, others...)   as VisitScalars
template <class T>
struct BlockTraits;

template <class T>
concept BlockNode = requires { typename BlockTraits<T>::Scalar; };

// The Leaf for base/tree.h that stands for scalars and blocks of them.
struct AnyScalar {};

// The one for std::complex of scalars, and for Eigen's blocks of those.
struct AnyComplex {};
template <class T>
concept ComplexOfScalars = requires(const T& z) {
  requires ScalarType<typename T::value_type>;
  requires std::is_same_v<decltype(z.imag()), typename T::value_type>;
};

}  // namespace scalar

template <class T>
inline constexpr bool kIsLeaf<scalar::AnyScalar, T> =
    scalar::ScalarType<T> || scalar::BlockNode<T>;
template <>
inline constexpr bool kWalksKeys<scalar::AnyScalar> = false;
template <class T>
inline constexpr bool kIsLeaf<scalar::AnyComplex, T> =
    scalar::ComplexOfScalars<T> ||
    requires { requires scalar::ComplexOfScalars<typename T::Scalar>; };
template <>
inline constexpr bool kWalksKeys<scalar::AnyComplex> = false;

namespace scalar {

template <class Tree>
concept ScalarTree = Holds<AnyScalar, Tree>();

inline constexpr int64_t kDynamic = -1;

// The deepest type among a tree's scalars, and their number.
template <class Deep, int64_t kNumber>
struct Contents {
  using Leaf = Deep;
  static constexpr int64_t kCount = kNumber;
};

template <class... Parts>
using Joined =
    Contents<Deepest<typename Parts::Leaf...>,
             ((Parts::kCount == kDynamic) || ...) ? kDynamic
                                                  : (Parts::kCount + ... + 0)>;

template <class Tree>
constexpr auto FindContents() {
  using T = std::remove_cvref_t<Tree>;
  if constexpr (!ScalarTree<T>) {
    return Contents<double, 0>();
  } else if constexpr (ScalarType<T>) {
    return Contents<T, 1>();
  } else if constexpr (BlockNode<T>) {
    return Contents<Deepest<typename BlockTraits<T>::Scalar>,
                    BlockTraits<T>::kCount>();
  } else if constexpr (FieldsNode<T>) {
    return FindContents<decltype(std::declval<T&>().tapeflow_fields())>();
  } else if constexpr (TupleNode<T>) {
    return []<size_t... I>(std::index_sequence<I...>) {
      return Joined<decltype(FindContents<std::tuple_element_t<I, T>>())...>();
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  } else {
    if constexpr (requires { typename T::PlainObject; })
      Explain<Mistake::kNeedsEigenHeader, T>();
    using Each = decltype(FindContents<typename T::value_type>());
    if constexpr (requires { std::tuple_size<T>::value; } &&
                  Each::kCount != kDynamic) {
      return Contents<typename Each::Leaf,
                      Each::kCount * int64_t{std::tuple_size_v<T>}>();
    } else {
      return Contents<typename Each::Leaf, kDynamic>();
    }
  }
}

template <class Tree>
using LeafOf = typename decltype(FindContents<Tree>())::Leaf;

template <class Tree>
inline constexpr int64_t kCountOf = decltype(FindContents<Tree>())::kCount;

// Calls `visit(scalar, other_scalars...)` for each scalar in order. Throws in
// the name of `who` if the structures differ.
template <class Visit, class Tree, class... Others>
TAPEFLOW_INLINE void VisitScalars(const char* who, Visit&& visit, Tree& tree,
                                  Others&... others) {
  if constexpr (ScalarType<std::remove_const_t<Tree>>) {
    visit(tree, others...);
  } else {
    VisitLeaves<AnyScalar>(
        who,
        [&]<class Leaf>([[maybe_unused]] const TreePath* path, Leaf& leaf,
                        auto&... other_leaves) {
          using T = std::remove_const_t<Leaf>;
          if constexpr (ScalarType<T>) {
            visit(leaf, other_leaves...);
          } else {
            BlockTraits<T>::Visit(who, path, visit, leaf, other_leaves...);
          }
        },
        tree, others...);
  }
}

template <class Tree>
int64_t CountScalars(const Tree& tree) {
  if constexpr (kCountOf<Tree> != kDynamic) {
    return kCountOf<Tree>;
  } else {
    int64_t count = 0;
    VisitScalars("", [&](const auto& /*x*/) { ++count; }, tree);
    return count;
  }
}

// Whether an aggregate has members that its TAPEFLOW_FIELDS leave out.
template <class Struct>
constexpr bool HasUnlistedMembers() {
  using Listed = decltype(std::declval<Struct&>().tapeflow_fields());
  return std::is_aggregate_v<Struct> &&
         TakesMoreInitializers<Struct>(
             std::make_index_sequence<std::tuple_size_v<Listed>>());
}

// A struct template, with New for its first parameter.
template <class Struct, class New>
struct Rebound {};
template <template <class...> class S, class Old, class... Rest, class New>
struct Rebound<S<Old, Rest...>, New> {
  using Type = S<New, Rest...>;
};
template <template <class, auto, auto...> class S, class Old, auto kFirst,
          auto... kRest, class New>
struct Rebound<S<Old, kFirst, kRest...>, New> {
  using Type = S<New, kFirst, kRest...>;
};
// A map's other parameters are its order and its allocator.
template <template <class...> class S, class Key, class Old, class Order,
          class Allocator, class New>
  requires MapNode<S<Key, Old, Order, Allocator>>
struct Rebound<S<Key, Old, Order, Allocator>, New> {
  using Type = S<Key, New, Order>;
};

template <class Struct>
concept Rebindable = requires { typename Rebound<Struct, double>::Type; };

// A tree like `tree` with `f(scalar)` for each scalar, taken in order. A range
// other than an array or a map becomes a vector.
template <class Tree, class F>
TAPEFLOW_INLINE auto MapScalars(const Tree& tree, F&& f) {
  if constexpr (!ScalarTree<Tree>) {
    if constexpr (Holds<AnyComplex, Tree>())
      Explain<Mistake::kComplexInTree, Tree>();
    return tree;
  } else if constexpr (ScalarType<Tree>) {
    return f(tree);
  } else if constexpr (BlockNode<Tree>) {
    return BlockTraits<Tree>::Map(tree, f);
  } else if constexpr (FieldsNode<Tree>) {
    using New = std::decay_t<decltype(f(std::declval<const LeafOf<Tree>&>()))>;
    auto result = [&] {
      if constexpr (std::is_same_v<New, LeafOf<Tree>>) {
        return tree;
      } else if constexpr (!Rebindable<Tree>) {
        return Refuse<Mistake::kStructNeedsTemplate, Tree, Tree>();
      } else {
        if constexpr (HasUnlistedMembers<Tree>())
          Explain<Mistake::kUnlistedMember, Tree>();
        return typename Rebound<Tree, New>::Type();
      }
    }();
    auto fields = MapScalars(tree.tapeflow_fields(), f);
    static_assert(std::is_assignable_v<decltype(result.tapeflow_fields()),
                                       decltype(fields)>,
                  "tapeflow: each scalar in a struct's TAPEFLOW_FIELDS must "
                  "have the type of its first template parameter.");
    result.tapeflow_fields() = std::move(fields);
    return result;
  } else if constexpr (requires { tree.first, tree.second; }) {
    auto first = MapScalars(tree.first, f);
    return std::make_pair(std::move(first), MapScalars(tree.second, f));
  } else if constexpr (TupleNode<Tree>) {
    // Braces keep the order.
    return std::apply(
        [&](const auto&... parts) {
          return std::tuple<decltype(MapScalars(parts, f))...>{
              MapScalars(parts, f)...};
        },
        tree);
  } else if constexpr (OptionalNode<Tree>) {
    std::optional<decltype(MapScalars(*tree, f))> result;
    if (tree.has_value()) result = MapScalars(*tree, f);
    return result;
  } else if constexpr (MapNode<Tree>) {
    static_assert(
        requires { tree.key_comp(); },
        "tapeflow: a map of scalars must be ordered, as std::map is.");
    typename Rebound<Tree, decltype(MapScalars(tree.begin()->second, f))>::Type
        result(tree.key_comp());
    for (const auto& [key, value] : tree)
      result.emplace_hint(result.end(), key, MapScalars(value, f));
    return result;
  } else if constexpr (requires { std::tuple_size<Tree>::value; }) {
    std::array<decltype(MapScalars(tree[0], f)), std::tuple_size_v<Tree>>
        result;
    for (size_t i = 0; i < result.size(); ++i)
      result[i] = MapScalars(tree[i], f);
    return result;
  } else {
    std::vector<decltype(MapScalars(*tree.begin(), f))> result;
    result.reserve(tree.size());
    for (const auto& element : tree) result.push_back(MapScalars(element, f));
    return result;
  }
}

// `tree` with every scalar as an A. It also evaluates an Eigen expression, and
// makes a scalar of a lone integer.
template <ScalarType A, class Tree>
TAPEFLOW_INLINE auto Lift(const Tree& tree) {
  if constexpr (Plain<Tree>) {
    return A(tree);
  } else {
    static_assert(Within<LeafOf<Tree>, A>,
                  "tapeflow: the function's result belongs to another "
                  "transform. Lift the inner transform's point to the outer "
                  "one's type, as in Grad(g)(T(1)). If that is Lbfgs or "
                  "LevenbergMarquardt, it cannot be differentiated.");
    return MapScalars(tree, [](const auto& x) { return A(x); });
  }
}

// `tree` with its Eigen expressions evaluated.
template <class Tree>
auto Evaluated(const Tree& tree) {
  return MapScalars(tree, [](const auto& x) { return x; });
}

// The values beneath a tree of one active type.
template <class Tree>
TAPEFLOW_INLINE auto ValuesOf(const Tree& tree) {
  return MapScalars(tree, [](const auto& x) { return x.value(); });
}

// The scalars of `tree` in order.
template <ScalarType A, class Tree>
std::vector<A> FlattenScalars(const Tree& tree) {
  std::vector<A> scalars;
  scalars.reserve(static_cast<size_t>(CountScalars(tree)));
  VisitScalars("", [&](const auto& x) { scalars.push_back(A(x)); }, tree);
  return scalars;
}

// A tree like `like` with the scalars at `next`.
template <class Tree, class A>
auto UnflattenScalars(const Tree& like, const A* next) {
  return MapScalars(like, [&](const auto& /*x*/) { return *next++; });
}

}  // namespace scalar
}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SCALAR_SCALAR_TREE_H_
