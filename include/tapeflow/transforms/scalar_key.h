// How Trace takes trees of scalars apart: into doubles, which are the inputs
// and outputs of compiled code, and the rest, which that code is fixed to.

#ifndef TAPEFLOW_TRANSFORMS_SCALAR_KEY_H_
#define TAPEFLOW_TRANSFORMS_SCALAR_KEY_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tapeflow/base/tree.h"
#include "tapeflow/base/vmap.h"
#include "tapeflow/scalar/scalar_tree.h"
#include "tapeflow/transforms/trace_key.h"

namespace tapeflow::internal {

// Whether a T is a fixed number of scalars, and nothing else.
template <class T>
inline constexpr bool kIsFixedBlock = scalar::ScalarType<T>;
template <scalar::BlockNode T>
inline constexpr bool kIsFixedBlock<T> =
    scalar::kCountOf<T> != scalar::kDynamic;
template <class T, size_t kSize>
inline constexpr bool kIsFixedBlock<std::array<T, kSize>> = kIsFixedBlock<T>;

template <class T>
auto RefusePointerToDoubles() {
  if constexpr (std::is_convertible_v<const T&, const double*> &&
                !std::is_null_pointer_v<T> && !scalar::ScalarTree<T>)
    Explain<Mistake::kPointsToDoubles, T>();
}

// Adds to a key all of its trees but their scalars, which it counts. It is both
// the visitor and the Leaf of the walk.
struct ScalarKey {
  explicit ScalarKey(const void* signature) : key(signature) {}

  template <class... Trees>
  void Add(const Trees&... trees) {
    [[maybe_unused]] TreeWalker<ScalarKey, ScalarKey> walker(*this);
    (walker.Walk(nullptr, trees), ...);
  }

  // The same with the tree's doubles too, as a walk that stops at no leaf.
  template <class Tree>
  void AddWhole(const Tree& tree) {
    TreeWalker<void, ScalarKey>(*this).Walk(nullptr, tree);
  }

  template <class T>
  void OnLeaf(const TreePath* /*path*/, const T& leaf) {
    if constexpr (kIsFixedBlock<T>) {
      num_scalars += scalar::kCountOf<T>;
    } else if constexpr (scalar::BlockNode<T>) {
      key.AddValue(leaf.rows());
      key.AddValue(leaf.cols());
      num_scalars += static_cast<size_t>(leaf.size());
    } else if constexpr (MapNode<T>) {
      key.AddValue(leaf.size());
      for (const auto& [name, value] : leaf) {
        key.AddValue(name);
        Add(value);
      }
    } else {
      key.AddValue(leaf.size());
      num_scalars += leaf.size() * scalar::kCountOf<typename T::value_type>;
    }
  }
  template <class T>
  void OnOther(const T& value) {
    RefusePointerToDoubles<T>();
    key.AddValue(value);
  }

  static constexpr const char* who = "Trace";
  TraceKey key;
  size_t num_scalars = 0;
};

template <class T>
inline constexpr bool kIsLeaf<ScalarKey, T> =
    kIsFixedBlock<T> || scalar::BlockNode<T> || MapNode<T> || requires {
      requires ExampleRange<T> && kIsFixedBlock<typename T::value_type>;
    };

// An Eigen::SparseMatrix. Only a result may hold one.
template <class T>
concept SparseNode = requires(T& matrix) {
  requires scalar::ScalarType<typename T::Scalar>;
  matrix.makeCompressed();
};

struct AnySparse {};
template <class T>
inline constexpr bool kIsLeaf<AnySparse, T> = SparseNode<T>;

// The Leaf for base/tree.h that stands for what holds the numbers of a result.
struct AnyNumbers {};
template <class T>
inline constexpr bool kIsLeaf<AnyNumbers, T> =
    kIsLeaf<scalar::AnyScalar, T> || SparseNode<T>;
template <>
inline constexpr bool kWalksKeys<AnyNumbers> = false;

// As VisitScalars, with the stored entries of sparse matrices.
template <class Visit, class Tree>
void VisitNumbers(Visit visit, Tree& tree) {
  VisitLeaves<AnyNumbers>(
      "Trace",
      [&]<class Leaf>(const TreePath* /*path*/, Leaf& leaf) {
        if constexpr (SparseNode<std::remove_const_t<Leaf>>) {
          for (auto i = decltype(leaf.nonZeros()){0}; i < leaf.nonZeros(); ++i)
            visit(leaf.valuePtr()[i]);
        } else {
          scalar::VisitScalars("Trace", visit, leaf);
        }
      },
      tree);
}

// Gives each sparse matrix of `result` the entries of its like in `zeros`. A
// solver relies on those, and the tape sees only one side of each Where.
template <class Tree>
void KeepPatterns(const Tree& zeros, Tree& result) {
  size_t position = 0;
  VisitLeaves<AnySparse>(
      "Trace",
      [&]<class Matrix>(const TreePath* /*path*/, Matrix& matrix) {
        size_t other = 0;
        VisitLeaves<AnySparse>(
            "Trace",
            [&]<class Like>(const TreePath* /*path*/, const Like& like) {
              if constexpr (std::is_same_v<Like, Matrix>) {
                if (other == position && like.rows() == matrix.rows() &&
                    like.cols() == matrix.cols())
                  matrix = Matrix(like + matrix.pruned());
              }
              ++other;
            },
            zeros);
        ++position;
      },
      result);
}

// Whether the doubles of an argument may be among those of `results`.
template <class Results, class Argument>
bool MayOverlap(const Results& results, const Argument& argument) {
  if (results.empty()) return false;
  uintptr_t first = UINTPTR_MAX;
  uintptr_t last = 0;
  const auto cover = [&](const auto& x) {
    first = std::min(first, reinterpret_cast<uintptr_t>(&x));
    last = std::max(last, reinterpret_cast<uintptr_t>(&x));
  };
  if constexpr (ExampleRange<Argument> && kIsLeaf<ScalarKey, Argument>) {
    if (argument.empty()) return false;
    VisitNumbers(cover, argument.front());
    VisitNumbers(cover, argument.back());
  } else {
    VisitNumbers(cover, argument);
  }
  bool overlaps = false;
  VisitNumbers(
      [&](const double& y) {
        overlaps |= reinterpret_cast<uintptr_t>(&y) - first <= last - first;
      },
      results);
  return first <= last && overlaps;
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_TRANSFORMS_SCALAR_KEY_H_
