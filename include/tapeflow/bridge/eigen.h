// Tensors to and from Eigen, without a copy. No derivative crosses.

#ifndef TAPEFLOW_BRIDGE_EIGEN_H_
#define TAPEFLOW_BRIDGE_EIGEN_H_

// X11 defines this as a macro, and Eigen uses it as a name.
#pragma push_macro("Success")
#undef Success
#include <Eigen/Core>
#pragma pop_macro("Success")

#include <memory>
#include <type_traits>
#include <utility>

#include "tapeflow/core/tensor.h"
#include "tapeflow/io/host_memory.h"

namespace tapeflow {
namespace internal {

template <class T>
using StridedMap = Eigen::Map<
    const Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>,
    Eigen::Unaligned, Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>>;

template <class T>
class TensorMap : public StridedMap<T> {
 public:
  explicit TensorMap(HostMemory memory)
      : StridedMap<T>(static_cast<const T*>(memory.data),
                      At(memory.keeper.shape(), 0),
                      At(memory.keeper.shape(), 1),
                      {At(memory.strides, 0), At(memory.strides, 1)}),
        keeper_(std::move(memory.keeper)) {}

 private:
  template <class List>
  static Eigen::Index At(const List& list, size_t axis) {
    return axis < list.size() ? list.data()[axis] : 1;
  }

  Tensor keeper_;
};

template <class Block>
Tensor WrapEigen(const char* who, const Block& block,
                 std::shared_ptr<const void> keeper) {
  constexpr DType kDType = kDTypeOf<typename Block::Scalar>;
  if constexpr (Block::ColsAtCompileTime == 1) {
    return WrapHostMemory(who, {kDType, {block.rows()}}, block.data(),
                          {block.rowStride()}, std::move(keeper));
  } else {
    return WrapHostMemory(who, {kDType, {block.rows(), block.cols()}},
                          block.data(), {block.rowStride(), block.colStride()},
                          std::move(keeper));
  }
}

}  // namespace internal

// A read-only Eigen::Map of a tensor's elements, which keeps them alive and
// unchanged. The rank is at most 2, and a vector becomes a column. T must match
// the dtype.
template <internal::Element T>
internal::TensorMap<T> AsEigen(const Tensor& tensor) {
  return internal::TensorMap<T>(
      internal::ReadHostMemory("AsEigen", tensor, internal::kDTypeOf<T>, 2));
}

// A tensor that takes over the storage of a moved matrix or array. Any other
// argument is copied or evaluated. A column vector type gives rank 1.
template <class Block>
  requires internal::Element<typename std::decay_t<Block>::Scalar>
Tensor FromEigen(Block&& block) {
  const auto kept = std::make_shared<typename std::decay_t<Block>::PlainObject>(
      std::forward<Block>(block));
  return internal::WrapEigen("FromEigen", *kept, kept);
}

// A tensor on the caller's memory: a matrix, a block of one, or an Eigen::Map
// of any buffer. tapeflow never writes to it. It must stay alive and unchanged
// while any result, tape or traced function that used the tensor does.
template <class Block>
  requires((int{Block::Flags} & Eigen::DirectAccessBit) != 0)
Tensor BorrowEigen(const Eigen::DenseBase<Block>& block) {
  return internal::WrapEigen("BorrowEigen", block.derived(), nullptr);
}
// A temporary would be gone before the tensor: use FromEigen.
template <class Block>
Tensor BorrowEigen(const Eigen::PlainObjectBase<Block>&& block) = delete;

}  // namespace tapeflow

#endif  // TAPEFLOW_BRIDGE_EIGEN_H_
