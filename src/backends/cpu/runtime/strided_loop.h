#ifndef TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_STRIDED_LOOP_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_STRIDED_LOOP_H_

#include <algorithm>
#include <cstdint>

#include "absl/types/span.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "tapeflow/core/shape.h"

namespace tapeflow::internal::cpu {

// Walks several strided arrays of one shape as a few two-dimensional blocks.
// The shape must not be empty.
class StridedLoop {
 public:
  static constexpr int kMaxOperands = 6;

  explicit StridedLoop(absl::Span<const int64_t> shape)
      : rank_(static_cast<int>(shape.size())) {
    std::reverse_copy(shape.begin(), shape.end(), dims_);
  }

  // Adds an array that broadcasts to the shape. Null strides mean dense.
  void AddOperand(absl::Span<const int64_t> shape, const int64_t* strides);

  // Drops axes of size 1, and merges those that every operand crosses in a
  // single stride. Call it once, after adding the operands.
  void Simplify();

  // Makes the rows of a block run along an axis on which `operand` has stride
  // 1, if there is one.
  void PreferUnitRowStride(int operand);

  int64_t column_stride(int operand) const { return strides_[operand][0]; }
  int64_t row_stride(int operand) const { return strides_[operand][1]; }
  int rank() const { return rank_; }
  int64_t columns() const { return dims_[0]; }

  // Calls `visit(offsets, rows, columns)` on blocks that cover the shape, on
  // several threads once there are more than `grain` elements.
  template <class Visit>
  void ForEachBlock(int64_t grain, Visit visit) const {
    int64_t all_rows = 1;
    for (int axis = 1; axis < rank_; ++axis) all_rows *= dims_[axis];
    if (all_rows == 1) {
      return ParallelFor(columns(), grain, [&](int64_t begin, int64_t end) {
        int64_t offsets[kMaxOperands] = {};
        for (int i = 0; i < num_operands_; ++i)
          offsets[i] = begin * column_stride(i);
        visit(offsets, 1, end - begin);
      });
    }
    ParallelFor(all_rows, grain / columns() + 1, [&](int64_t row, int64_t end) {
      while (row < end) {
        int64_t offsets[kMaxOperands] = {};
        const int64_t rows = std::min(end - row, Locate(row, offsets));
        visit(offsets, rows, columns());
        row += rows;
      }
    });
  }

  // Adds the start of `row` to `offsets`, and gives the rows left in its block.
  int64_t Locate(int64_t row, int64_t* offsets) const;

 private:
  // Axis 0 is the innermost.
  int rank_;
  int num_operands_ = 0;
  int64_t dims_[kMaxRank];
  int64_t strides_[kMaxOperands][kMaxRank];
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_STRIDED_LOOP_H_
