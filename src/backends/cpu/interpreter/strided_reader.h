#ifndef TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_STRIDED_READER_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_STRIDED_READER_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/strided_loop.h"

namespace tapeflow::internal {

// An input of a fused region that is broadcast or strided, read a tile at a
// time.
class StridedReader {
 public:
  StridedReader(const Tensor& input, const Shape& shape)
      : loop_(shape),
        data_(cpu::Host(input).data()),
        element_bytes_(SizeOf(input.dtype())) {
    loop_.AddOperand(input.shape(), cpu::Host(input).strides());
    loop_.Simplify();
  }

  // Gives elements [index, index + count). They stay where they are if they are
  // a whole tile in order, and are otherwise copied to `buffer`. `index` never
  // goes back to an earlier row.
  const char* Read(int64_t index, int64_t count, bool is_whole, char* buffer) {
    // Tiles mostly come in order, which saves a division.
    if (index - row_start_ >= loop_.columns()) {
      row_ = index - row_start_ < 2 * loop_.columns() ? row_ + 1
                                                      : index / loop_.columns();
      row_start_ = row_ * loop_.columns();
    }
    const int64_t row = row_;
    const int64_t column = index - row_start_;
    const int64_t step = loop_.column_stride(0);
    if (step == 1 && is_whole && column + count <= loop_.columns())
      return data_ + (RowStart(row) + column) * element_bytes_;
    // If all rows are alike, the last tile may be this one too.
    if (loop_.rank() == 2 && loop_.row_stride(0) == 0) {
      const int64_t phase = step == 0 ? 0 : column;
      if (is_whole && phase == buffered_phase_) return buffer;
      buffered_phase_ = is_whole ? phase : -1;
    }
    if (element_bytes_ == 4) {
      Gather<float>(row, column, count, buffer);
    } else if (element_bytes_ == 8) {
      Gather<double>(row, column, count, buffer);
    } else {
      Gather<uint8_t>(row, column, count, buffer);
    }
    return buffer;
  }

  void Rewind() {
    row_ = row_start_ = 0;
    buffered_phase_ = -1;
  }

 private:
  int64_t RowStart(int64_t row) const {
    if (loop_.rank() == 2) return row * loop_.row_stride(0);
    int64_t offset = 0;
    loop_.Locate(row, &offset);
    return offset;
  }

  // Only the size of T matters.
  template <class T>
  void Gather(int64_t row, int64_t column, int64_t count, char* out) const {
    const int64_t step = loop_.column_stride(0) * element_bytes_;
    for (; count > 0; ++row, column = 0) {
      const int64_t run = std::min(count, loop_.columns() - column);
      const char* in = data_ + RowStart(row) * element_bytes_ + column * step;
      if (step == sizeof(T)) {
        std::memcpy(out, in, run * sizeof(T));
      } else if (step == 0) {
        std::array<char, sizeof(T)> element;
        std::memcpy(element.data(), in, sizeof(T));
        for (int64_t i = 0; i < run; ++i)
          std::memcpy(out + i * sizeof(T), element.data(), sizeof(T));
      } else {
        for (int64_t i = 0; i < run; ++i)
          std::memcpy(out + i * sizeof(T), in + i * step, sizeof(T));
      }
      out += run * sizeof(T);
      count -= run;
    }
  }

  cpu::StridedLoop loop_;
  const char* data_;
  int64_t element_bytes_;
  int64_t row_ = 0;
  int64_t row_start_ = 0;
  int64_t buffered_phase_ = -1;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_STRIDED_READER_H_
