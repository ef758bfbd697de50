#include "src/backends/cpu/runtime/strided_loop.h"

#include <utility>

namespace tapeflow::internal::cpu {

void StridedLoop::AddOperand(absl::Span<const int64_t> shape,
                             const int64_t* strides) {
  int64_t* mine = strides_[num_operands_++];
  int64_t dense_stride = 1;
  for (int axis = 0; axis < rank_; ++axis) {
    const int64_t own = std::ssize(shape) - 1 - axis;
    if (own < 0 || shape[own] == 1) {
      mine[axis] = 0;
    } else {
      mine[axis] = strides != nullptr ? strides[own] : dense_stride;
      dense_stride *= shape[own];
    }
  }
}

void StridedLoop::Simplify() {
  int kept = 0;
  for (int axis = 0; axis < rank_; ++axis) {
    if (dims_[axis] == 1) continue;
    bool merges = kept > 0;
    for (int i = 0; i < num_operands_ && merges; ++i) {
      merges = strides_[i][axis] == strides_[i][kept - 1] * dims_[kept - 1];
    }
    if (merges) {
      dims_[kept - 1] *= dims_[axis];
      continue;
    }
    for (int i = 0; i < num_operands_; ++i)
      strides_[i][kept] = strides_[i][axis];
    dims_[kept++] = dims_[axis];
  }
  for (; kept < 2; ++kept) {
    for (int i = 0; i < num_operands_; ++i) strides_[i][kept] = 0;
    dims_[kept] = 1;
  }
  rank_ = kept;
}

void StridedLoop::PreferUnitRowStride(int operand) {
  for (int axis = 2; axis < rank_; ++axis) {
    if (strides_[operand][axis] != 1) continue;
    std::swap(dims_[axis], dims_[1]);
    for (int i = 0; i < num_operands_; ++i)
      std::swap(strides_[i][axis], strides_[i][1]);
    return;
  }
}

int64_t StridedLoop::Locate(int64_t row, int64_t* offsets) const {
  if (row == 0) return dims_[1];
  const int64_t rows_left = dims_[1] - row % dims_[1];
  for (int axis = 1; row > 0; ++axis) {
    const int64_t index = row % dims_[axis];
    row /= dims_[axis];
    for (int i = 0; i < num_operands_; ++i)
      offsets[i] += index * strides_[i][axis];
  }
  return rows_left;
}

}  // namespace tapeflow::internal::cpu
