// Dense Eigen types and expressions as leaves of a tree. Their scalars are
// taken column by column, whatever the storage order.

#ifndef TAPEFLOW_EIGEN_BLOCKS_H_
#define TAPEFLOW_EIGEN_BLOCKS_H_

#include <Eigen/Core>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>

#include "tapeflow/base/tree.h"
#include "tapeflow/eigen/num_traits.h"
#include "tapeflow/scalar/scalar_tree.h"

namespace tapeflow::internal::scalar {

template <class Derived>
void AcceptDense(const Eigen::DenseBase<Derived>& block);

// A matrix, an array or an expression of doubles or active scalars.
template <class T>
concept DenseBlock = requires(const T& block) {
  requires ScalarType<typename T::Scalar>;
  scalar::AcceptDense(block);
};

// Such as "2 x 3".
template <class Block>
std::string ShapeText(const Block& block) {
  return std::to_string(block.rows())
      .append(" x ")
      .append(std::to_string(block.cols()));
}

// `block` itself if its coefficients are in memory, or else its value.
template <class Block>
decltype(auto) InMemory(Block& block) {
  if constexpr ((int{Block::Flags} & Eigen::DirectAccessBit) != 0) {
    return (block);
  } else {
    return typename Block::PlainObject(block);
  }
}

template <DenseBlock Block>
struct BlockTraits<Block> {
  using Scalar = typename Block::Scalar;
  static constexpr int64_t kCount = Block::SizeAtCompileTime;
  static_assert(Eigen::Dynamic == kDynamic);

  template <class F>
  static auto Map(const Block& block, F& f) {
    using New = std::decay_t<decltype(f(std::declval<const Scalar&>()))>;
    const auto& source = InMemory(block);
    if constexpr (ScalarTree<New> && !ScalarType<New>) {
      return MapToRows<New>(source, f);
    } else {
      typename Rebound<typename Block::PlainObject, New>::Type result;
      result.resize(source.rows(), source.cols());
      ForEach([&](New& to, const Scalar& from) { to = f(from); }, result,
              source);
      return result;
    }
  }

  template <class F, class First, class... Others>
  static void Visit([[maybe_unused]] const char* who,
                    [[maybe_unused]] const TreePath* path, F& visit,
                    First& block, Others&... others) {
    static_assert((DenseBlock<std::remove_const_t<Others>> && ...),
                  "tapeflow: where one tree has an Eigen type, the other must "
                  "have one too.");
    (MatchShapes(who, path, block, others), ...);
    ForEach(visit, InMemory(block), InMemory(others)...);
  }

 private:
  template <class F, class First, class... Others>
  static void ForEach(F&& f, First&& first, Others&&... others) {
    for (Eigen::Index j = 0; j < first.cols(); ++j) {
      for (Eigen::Index i = 0; i < first.rows(); ++i)
        f(At(first, i, j), At(others, i, j)...);
    }
  }

  template <class Stored>
  static auto& At(Stored& block, Eigen::Index i, Eigen::Index j) {
    return block.data()[i * block.rowStride() + j * block.colStride()];
  }

  template <class Other>
  static void MatchShapes(const char* who, const TreePath* path,
                          const Block& block, const Other& other) {
    if (block.rows() == other.rows() && block.cols() == other.cols()) return;
    ThrowTreesDiffer(
        who, path,
        ShapeText(block).append(" against ").append(ShapeText(other)));
  }

  // A row for each coefficient, which holds the scalars of its tree.
  template <class Row, class Source, class F>
  static auto MapToRows(const Source& source, F& f) {
    using T = LeafOf<Row>;
    constexpr int64_t kColumns = kCountOf<Row>;
    constexpr bool kIsTooLarge =
        kCount != kDynamic && kColumns != kDynamic &&
        kCount * kColumns * int64_t{sizeof(T)} > EIGEN_STACK_ALLOCATION_LIMIT;
    Eigen::Matrix<T, kIsTooLarge ? kDynamic : kCount, kColumns> result;
    result.resize(source.size(), kColumns == kDynamic ? 0 : kColumns);
    Eigen::Index i = 0;
    ForEach(
        [&](const Scalar& x) {
          const Row row = f(x);
          if (i == 0) result.resize(source.size(), CountScalars(row));
          Eigen::Index j = 0;
          VisitScalars(
              "", [&](const auto& entry) { result.coeffRef(i, j++) = entry; },
              row);
          ++i;
        },
        source);
    return result;
  }
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_BLOCKS_H_
