// Working on all the tensors of a tree. base/tree.h says what a tree is.

#ifndef TAPEFLOW_CORE_TENSOR_TREE_H_
#define TAPEFLOW_CORE_TENSOR_TREE_H_

#include <limits>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/tree.h"
#include "tapeflow/core/listed_fields.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow {
namespace internal {

template <class T>
concept TensorTree = Holds<Tensor, T>();

// Calls `visit(path, tensor, other_tensors...)` for each defined tensor.
template <class Visit, class Tree, class... Others>
void VisitTensors(const char* who, Visit&& visit, Tree& tree,
                  Others&... others) {
  VisitLeaves<Tensor>(
      who,
      [&](const TreePath* path, auto& leaf, auto&... other_leaves) {
        if (((other_leaves.defined() != leaf.defined()) || ...)) {
          ThrowTreesDiffer(who, path, "only one of the tensors is defined");
        }
        if (leaf.defined()) visit(path, leaf, other_leaves...);
      },
      tree, others...);
}

template <class Tree>
std::vector<Tensor> Flatten(const Tree& tree) {
  std::vector<Tensor> leaves;
  VisitTensors(
      "", [&](const TreePath*, const Tensor& leaf) { leaves.push_back(leaf); },
      tree);
  return leaves;
}

// The leaves of `tree`, which must have the structure of `like`.
template <class Like, class Tree>
std::vector<Tensor> FlattenLike(const char* who, const Like& like,
                                const Tree& tree) {
  std::vector<Tensor> leaves;
  VisitTensors(
      who,
      [&](const TreePath*, const Tensor&, const Tensor& leaf) {
        leaves.push_back(leaf);
      },
      like, tree);
  return leaves;
}

// Replaces the leaves of `tree` with those at `next`, in order.
template <class Tree, class Iterator>
void Refill(Tree& tree, Iterator next) {
  VisitTensors(
      "", [&](const TreePath*, Tensor& leaf) { leaf = *next++; }, tree);
}

template <class Tree>
Tree Unflatten(Tree like, absl::Span<const Tensor> leaves) {
  Refill(like, leaves.begin());
  return like;
}

// A small tensor that marks where a leaf goes.
const Tensor& Placeholder();

// The structure of `tree`, without keeping its tensors alive.
template <class Tree>
Tree Skeleton(Tree tree) {
  VisitTensors(
      "", [](const TreePath*, Tensor& leaf) { leaf = Placeholder(); }, tree);
  return tree;
}

// A Leaf for base/tree.h that matches floating numbers. It matches hash tables
// too, only so that a walk stops there: they have no order to walk in.
struct AnyReal {};
template <class T>
  requires std::is_floating_point_v<T> || HashTable<T>
inline constexpr bool kIsLeaf<AnyReal, T> = true;

// Calls `visit(path, number, other_number)` for each floating number that
// `tree` owns. It skips those that a span or a reference points at, which it
// recognises by their staying mutable in the const `other`.
template <class Visit, class Tree, class Other>
void VisitReals(const char* who, Visit&& visit, Tree& tree,
                const Other& other) {
  if constexpr (std::is_same_v<Tree, Other> && Holds<AnyReal, Tree>()) {
    VisitLeaves<AnyReal>(
        who,
        [&]<class T, class U>(const TreePath* path, T& number, U& counterpart) {
          if constexpr (std::is_floating_point_v<T> &&
                        std::is_same_v<const T, U> && !std::is_const_v<T>)
            visit(path, number, counterpart);
        },
        tree, other);
  }
}

// Gives each floating number of `tree` that is NaN the value in `other`.
template <class Tree, class Other>
void FillNanNumbers(const char* who, Tree& tree, const Other& other) {
  const auto fill = [](const TreePath*, auto& number, const auto& given) {
    if (ieee::IsNan(static_cast<double>(number))) number = given;
  };
  VisitReals(who, fill, tree, other);
}

// Sets the floating numbers of a tree of derivatives to NaN. Only tensors are
// differentiated, and a NaN cannot be mistaken for a number's derivative.
template <class Tree>
Tree AsDerivative(Tree tree) {
  VisitReals(
      "",
      []<class T>(const TreePath*, T& number, const T&) {
        number = std::numeric_limits<T>::quiet_NaN();
      },
      tree, tree);
  return tree;
}

}  // namespace internal

// Calls `f(tensor, other_tensors...)` for each tensor of `tree`, with those at
// the same place in `others`. Throws if the structures differ.
template <class F, class Tree, class... Others>
void ForEachLeaf(F&& f, Tree&& tree, Others&&... others) {
  internal::VisitTensors(
      "ForEachLeaf",
      [&](const internal::TreePath*, auto&... leaves) { f(leaves...); }, tree,
      others...);
}

// A tree like `tree` whose tensors are `f(tensor, other_tensors...)`. A number
// that is NaN in `tree`, as in a gradient, is taken from the others.
template <class F, class Tree, class... Others>
auto MapTree(F&& f, const Tree& tree, const Others&... others) {
  auto result = internal::OwningCopy(tree);
  internal::VisitTensors(
      "MapTree",
      [&](const internal::TreePath*, Tensor& leaf,
          const auto&... other_leaves) {
        leaf = f(std::as_const(leaf), other_leaves...);
      },
      result, others...);
  (internal::FillNanNumbers("MapTree", result, others), ...);
  return result;
}

}  // namespace tapeflow

#endif  // TAPEFLOW_CORE_TENSOR_TREE_H_
