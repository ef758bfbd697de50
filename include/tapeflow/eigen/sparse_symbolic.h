// Sparse derivatives under Trace. The graph shows their pattern, and each entry
// is a node of it, so nothing is coloured.

#ifndef TAPEFLOW_EIGEN_SPARSE_SYMBOLIC_H_
#define TAPEFLOW_EIGEN_SPARSE_SYMBOLIC_H_

#include <Eigen/SparseCore>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/eigen/num_traits.h"
#include "tapeflow/scalar/active.h"
#include "tapeflow/scalar/scalar_tree.h"

namespace tapeflow::internal::scalar {

// A traced function may return a sparse matrix, whose scalars are those that it
// stores.
template <Symbolic A, int kOptions, class Index>
struct BlockTraits<Eigen::SparseMatrix<A, kOptions, Index>> {
  using Scalar = A;
  static constexpr int64_t kCount = kDynamic;

  template <class F>
  static auto Map(Eigen::SparseMatrix<A, kOptions, Index> matrix, F& f) {
    using New = std::decay_t<decltype(f(std::declval<const A&>()))>;
    matrix.makeCompressed();
    Eigen::SparseMatrix<New, kOptions, Index> result =
        matrix.unaryExpr([](const A& /*x*/) { return New(); });
    for (Eigen::Index i = 0; i < matrix.nonZeros(); ++i)
      result.valuePtr()[i] = f(matrix.valuePtr()[i]);
    return result;
  }
};

template <class F, class Tree>
auto SymbolicSparseJacobian(const F& f, const Tree& x, bool is_symmetric) {
  using A = LeafOf<Tree>;
  const auto [rows, entries] =
      SymbolicTransforms<A>::SparseJacobian(f, x, is_symmetric);
  std::vector<Eigen::Triplet<A>> triplets;
  triplets.reserve(entries.size());
  for (const auto& [row, column, value] : entries)
    triplets.emplace_back(row, column, value);
  Eigen::SparseMatrix<A> matrix(rows, CountScalars(x));
  matrix.setFromTriplets(triplets.begin(), triplets.end());
  return matrix;
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_SPARSE_SYMBOLIC_H_
