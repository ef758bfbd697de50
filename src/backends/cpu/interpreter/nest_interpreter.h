// Runs a nest on any processor and in any dtypes. Each instruction in turn
// works on a block of points, through the loop that its op has when it runs
// alone.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_NEST_INTERPRETER_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_NEST_INTERPRETER_H_

#include <cstdint>
#include <vector>

#include "src/backends/cpu/simd/vector_kernels.h"
#include "src/compiler/loops/kernel.h"

namespace tapeflow::internal {

// The loop that reduces by a reduction's `op`.
cpu::ReduceLoop ReduceLoopOf(const OpDef& op, DType dtype);

class NestInterpreter {
 public:
  // The nest must outlive this.
  NestInterpreter(const loops::Nest& nest, int tile_loop);

  int64_t frame_bytes() const { return frame_bytes_; }
  // Runs `count` points from `first` on along the tile loop. `frame` is working
  // memory, aligned to 64 bytes.
  void Run(char* const* buffers, char* frame, int64_t first,
           int64_t count) const;

 private:
  // Where the elements of a result lie, from its first. Only a load that is
  // read in place has other strides than those of a dense block.
  struct Layout {
    // The stride of the rows, in a block of so many columns.
    int64_t RowStride(int64_t columns) const {
      return fixed_stride + (columns & dense_mask);
    }

    int64_t fixed_stride = 0;
    int64_t dense_mask = 0;  // All ones if each row follows the last.
    int64_t step = 0;        // Along a row: 1, or 0 if it has one value.
  };
  // What an instruction needs besides itself.
  struct Prepared {
    cpu::MapLoop map = nullptr;
    cpu::ReduceLoop reduce = nullptr;
    int64_t slot = -1;  // Where in the frame its result is, if it is there.
    Layout layout = {};
  };
  class Block;

  Layout LayoutOf(const loops::Instruction& each) const;

  const loops::Nest& nest_;
  int tile_loop_;
  // A block is rows of the last loop but one, by columns of the last.
  int64_t rows_;
  int64_t columns_;
  int64_t slot_bytes_;
  std::vector<Prepared> prepared_;
  int64_t frame_bytes_ = 0;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_NEST_INTERPRETER_H_
