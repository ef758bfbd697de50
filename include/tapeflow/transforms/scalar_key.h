// How Trace takes trees of scalars apart: into doubles, which are the inputs
// and outputs of compiled code, and the rest, which that code is fixed to.

#ifndef TAPEFLOW_TRANSFORMS_SCALAR_KEY_H_
#define TAPEFLOW_TRANSFORMS_SCALAR_KEY_H_

#include <array>
#include <cstddef>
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

// Adds to a key all of its trees but their scalars, which it counts. It is both
// the visitor and the Leaf of the walk.
struct ScalarKey {
  explicit ScalarKey(const void* signature) : key(signature) {}

  template <class... Trees>
  void Add(const Trees&... trees) {
    [[maybe_unused]] TreeWalker<ScalarKey, ScalarKey> walker(*this);
    (walker.Walk(nullptr, trees), ...);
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

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_TRANSFORMS_SCALAR_KEY_H_
