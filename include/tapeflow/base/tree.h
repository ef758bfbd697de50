// Trees: the arguments and results of transforms.
//
// A tree is a leaf, or a vector, array, tuple, pair, optional, std::map or
// TAPEFLOW_FIELDS struct of trees. Anything else in it is carried along.

#ifndef TAPEFLOW_BASE_TREE_H_
#define TAPEFLOW_BASE_TREE_H_

#include <array>
#include <cstddef>
#include <iterator>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/error.h"

// Makes a struct a tree. List every member:
//   struct Line { Tensor slope, offset; TAPEFLOW_FIELDS(slope, offset); };
#define TAPEFLOW_FIELDS(...)                                     \
  auto tapeflow_fields() { return std::tie(__VA_ARGS__); }       \
  auto tapeflow_fields() const { return std::tie(__VA_ARGS__); } \
  static constexpr std::string_view tapeflow_field_names() {     \
    return #__VA_ARGS__;                                         \
  }                                                              \
  static_assert(true)

namespace tapeflow::internal {

template <class T>
concept FieldsNode = requires(T& node) { node.tapeflow_fields(); };

template <class T>
concept RangeNode =
    !std::is_convertible_v<T, std::string_view> && requires(T& node) {
      typename T::value_type;
      node.size();
      node.end();
      requires std::is_reference_v<decltype(*node.begin())>;
    };

template <class T>
concept MapNode = RangeNode<T> && requires { typename T::mapped_type; };

template <class T>
concept TupleNode = !RangeNode<T> && requires { std::tuple_size<T>::value; };

// A container whose elements have no order.
template <class T>
concept HashTable = requires { typename T::hasher; };

template <class T>
concept OptionalNode = requires(T& node) {
  typename T::value_type;
  node.has_value();
  node.reset();
};

// Initialises any member of an aggregate, so that members can be counted.
struct AnyMember {
  template <class T>
  operator T() const;  // NOLINT(google-explicit-constructor)
};

template <class Struct, size_t... I>
constexpr bool TakesMoreInitializers(std::index_sequence<I...> /*listed*/) {
  return requires { Struct{(void(I), AnyMember())..., AnyMember()}; };
}

// Whether a walk for Leaf stops at a T. Specialised where Leaf stands for a
// family of types.
template <class Leaf, class T>
inline constexpr bool kIsLeaf = std::is_same_v<Leaf, T>;

// Whether a walk for Leaf looks at the keys of maps too.
template <class Leaf>
inline constexpr bool kWalksKeys = true;

// What a walk for Leaf demands of each TAPEFLOW_FIELDS struct.
template <class Leaf>
struct FieldChecker {
  template <class Struct>
  static void Check(const Struct& /*node*/) {}
};

// Whether a Tree can hold a Leaf. `Outer` ends the search in a recursive type.
template <class Leaf, class Tree, class... Outer>
constexpr bool Holds() {
  using T = std::remove_cvref_t<Tree>;
  if constexpr ((kIsLeaf<Leaf, T> || ... || std::is_same_v<T, Outer>)) {
    return kIsLeaf<Leaf, T>;
  } else if constexpr (FieldsNode<T>) {
    return Holds<Leaf, decltype(std::declval<T&>().tapeflow_fields()), T,
                 Outer...>();
  } else if constexpr (MapNode<T> && !kWalksKeys<Leaf>) {
    return Holds<Leaf, typename T::mapped_type, T, Outer...>();
  } else if constexpr (RangeNode<T> || OptionalNode<T>) {
    return Holds<Leaf, typename T::value_type, T, Outer...>();
  } else if constexpr (TupleNode<T>) {
    return []<size_t... I>(std::index_sequence<I...>) {
      return (Holds<Leaf, std::tuple_element_t<I, T>, Outer...>() || ...);
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  } else {
    return false;
  }
}

// The path from a tree's root to a node, as a linked list on the stack. The
// path of the root is null.
struct TreePath {
  const TreePath* parent = nullptr;
  size_t index = 0;
  std::string_view field_names = {};  // "a, b, c" if the parent is a struct.
  std::string_view key = {};          // If the parent is a map by strings.
};

// Such as "layers.0.weight".
inline std::string ToString(const TreePath* path) {
  if (path == nullptr) return "";
  std::string text = ToString(path->parent);
  if (path->parent != nullptr) text += '.';
  if (!path->key.empty()) return text.append(path->key);
  if (path->field_names.empty()) return text + std::to_string(path->index);
  std::string_view names = path->field_names;
  for (size_t i = 0; i < path->index; ++i)
    names.remove_prefix(names.find(',') + 1);
  names.remove_prefix(names.find_first_not_of(' '));
  return text.append(names.substr(0, names.find_first_of(", ")));
}

[[noreturn]] inline void ThrowTreesDiffer(const char* who, const TreePath* path,
                                          const std::string& how) {
  throw Error(ErrorCode::kInvalidArgument,
              std::string(who) + ": the trees differ at " +
                  (path == nullptr ? "the root" : "'" + ToString(path) + "'") +
                  ": " + how);
}

// Only a type that holds itself can be deep enough to overflow the stack.
inline void CheckTreeDepth(const char* who, const TreePath* path) {
  constexpr int kMaxTreeDepth = 256;
  for (int depth = 0; path != nullptr; path = path->parent) {
    if (++depth <= kMaxTreeDepth) continue;
    throw Error(ErrorCode::kResourceExhausted,
                std::string(who) + ": a tree is more than " +
                    std::to_string(kMaxTreeDepth) +
                    " deep, which is the limit; keep a long list in a vector");
  }
}

// Walks trees of one structure side by side. The visitor has
//   const char* who;                          to name in errors
//   OnLeaf(path, leaf, other_leaves...);
//   OnOther(value);   for each size, key and other value in the first tree
template <class Leaf, class Visitor>
class TreeWalker {
 public:
  explicit TreeWalker(Visitor& visitor) : visitor_(visitor) {}

  template <class Tree, class... Others>
  void Walk(const TreePath* path, Tree& tree, Others&... others) {
    using T = std::remove_const_t<Tree>;
    if constexpr (kIsLeaf<Leaf, T>) {
      visitor_.OnLeaf(path, tree, others...);
    } else if constexpr (FieldsNode<T>) {
      FieldChecker<Leaf>::Check(tree);
      WalkTuple(path, T::tapeflow_field_names(), tree.tapeflow_fields(),
                others.tapeflow_fields()...);
    } else if constexpr (TupleNode<T>) {
      WalkTuple(path, {}, tree, others...);
    } else if constexpr (OptionalNode<T>) {
      MatchSizes(path, tree.has_value(), others.has_value()...);
      if (tree.has_value() && (others.has_value() && ...))
        Walk(path, *tree, *others...);
    } else if constexpr (RangeNode<T>) {
      static_assert(
          !HashTable<T> || !Holds<Leaf, T>(),
          "tapeflow: the leaves of a tree need an order: use std::map");
      if constexpr (Holds<T, typename T::value_type>())
        CheckTreeDepth(visitor_.who, path);
      MatchSizes(path, tree.size(), others.size()...);
      WalkRange<T>(path, tree.size(), tree.begin(), others.begin()...);
    } else {
      visitor_.OnOther(std::as_const(tree));
    }
  }

 private:
  template <class... Sizes>
  void MatchSizes([[maybe_unused]] const TreePath* path, size_t size,
                  Sizes... others) {
    for (const size_t other :
         std::array<size_t, sizeof...(others)>{others...}) {
      if (other == size) continue;
      ThrowTreesDiffer(
          visitor_.who, path,
          std::to_string(size) + " entries against " + std::to_string(other));
    }
    visitor_.OnOther(size);
  }

  template <size_t I = 0, class Tuple, class... Others>
  void WalkTuple(const TreePath* path, std::string_view names, Tuple&& tuple,
                 Others&&... others) {
    if constexpr (I < std::tuple_size_v<std::remove_cvref_t<Tuple>>) {
      const TreePath child = {.parent = path, .index = I, .field_names = names};
      Walk(&child, std::get<I>(tuple), std::get<I>(others)...);
      WalkTuple<I + 1>(path, names, tuple, others...);
    }
  }

  template <class Range, class Iterator, class... Others>
  void WalkRange(const TreePath* path, size_t size, Iterator at,
                 Others... others) {
    for (size_t i = 0; i < size; ++i, ++at, (++others, ...)) {
      TreePath child = {.parent = path, .index = i};
      if constexpr (MapNode<Range>) {
        using Key = typename Range::key_type;
        if constexpr (std::is_integral_v<Key>)
          child.index = static_cast<size_t>(at->first);
        if constexpr (std::is_convertible_v<Key, std::string_view>)
          child.key = at->first;
        if (((others->first != at->first) || ...)) {
          ThrowTreesDiffer(visitor_.who, &child,
                           "the other has a different key here");
        }
        if constexpr (kWalksKeys<Leaf>)
          Walk(&child, at->first, others->first...);
        Walk(&child, at->second, others->second...);
      } else {
        Walk(&child, *at, *others...);
      }
    }
  }

  Visitor& visitor_;
};

template <class Visit>
struct LeafVisitor {
  const char* who;
  Visit& visit;

  template <class... Leaves>
  void OnLeaf(const TreePath* path, Leaves&... leaves) {
    visit(path, leaves...);
  }
  template <class T>
  void OnOther(const T& /*value*/) {}
};

// Calls `visit(path, leaf, other_leaves...)` for each leaf in order.
template <class Leaf, class Visit, class... Trees>
void VisitLeaves(const char* who, Visit&& visit, Trees&... trees) {
  LeafVisitor<Visit> visitor = {who, visit};
  TreeWalker<Leaf, LeafVisitor<Visit>>(visitor).Walk(nullptr, trees...);
}

// A copy of `tree` whose leaves can be replaced: a span becomes a vector, and a
// tuple of references a tuple of values.
template <class Tree>
auto OwningCopy(const Tree& tree) {
  if constexpr (RangeNode<Tree> && requires { tree.subspan(0); }) {
    return std::vector<typename Tree::value_type>(tree.begin(), tree.end());
  } else {
    return tree;
  }
}

template <class... Ts>
auto OwningCopy(const std::tuple<Ts...>& tuple) {
  return std::apply(
      [](const auto&... elements) {
        return std::make_tuple(OwningCopy(elements)...);
      },
      tuple);
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_BASE_TREE_H_
