// Copies part of a matrix into the layout that a register tile reads fastest.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_PACK_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_PACK_H_

#include <algorithm>
#include <cstdint>

#include "src/backends/cpu/simd/gemm/gemm_kernels.h"
#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/gemm/gemm_views.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm {

// Each of these packs a strip of at most one vector's width.

template <class T>
void PackContiguousRows(MatrixView<T> from, int64_t rows, int64_t columns,
                        T* to, int64_t to_stride) {
  const FirstLanes<T> lanes(columns);
  for (int64_t i = 0; i < rows; ++i) {
    lanes.Load(from.data + i * from.row_stride)
        .store_aligned(to + i * to_stride);
  }
}

template <class T>
void PackContiguousColumns(MatrixView<T> from, int64_t rows, int64_t columns,
                           T* to, int64_t to_stride) {
  constexpr int kSide = kLanes<T>;
  Vector<T> square[kSide];
  int64_t row = 0;
  for (; columns == kSide && row + kSide <= rows; row += kSide) {
    TAPEFLOW_UNROLL
    for (int j = 0; j < kSide; ++j) {
      square[j] = Vector<T>::load_unaligned(From(from, row, j).data);
    }
    TransposeSquare(square);
    TAPEFLOW_UNROLL
    for (int i = 0; i < kSide; ++i) {
      square[i].store_aligned(to + (row + i) * to_stride);
    }
  }
  for (; row < rows; row += kSide) {
    const FirstLanes<T> lanes(std::min<int64_t>(kSide, rows - row));
    TAPEFLOW_UNROLL
    for (int j = 0; j < kSide; ++j) {
      square[j] =
          j < columns ? lanes.Load(From(from, row, j).data) : Vector<T>(T{0});
    }
    TransposeSquare(square);
    TAPEFLOW_UNROLL
    for (int i = 0; i < kSide; ++i) {
      if (row + i < rows) square[i].store_aligned(to + (row + i) * to_stride);
    }
  }
}

template <class T>
void PackScattered(MatrixView<T> from, int64_t rows, int64_t columns, T* to,
                   int64_t to_stride) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int j = 0; j < kLanes<T>; ++j) {
      to[i * to_stride + j] = j < columns ? *From(from, i, j).data : T{0};
    }
  }
}

// Writes `from` by rows, each padded with zeros to whole vectors. `to` and
// `to_stride` are aligned to a vector.
template <class T>
void Pack(MatrixView<T> from, int64_t rows, int64_t columns, T* to,
          int64_t to_stride) {
  for (int64_t j = 0; j < columns; j += kLanes<T>) {
    const MatrixView<T> strip = From(from, 0, j);
    const int64_t width = std::min<int64_t>(kLanes<T>, columns - j);
    if (from.column_stride == 1) {
      PackContiguousRows(strip, rows, width, to + j, to_stride);
    } else if (from.row_stride == 1) {
      PackContiguousColumns(strip, rows, width, to + j, to_stride);
    } else {
      PackScattered(strip, rows, width, to + j, to_stride);
    }
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_PACK_H_
