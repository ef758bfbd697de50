// Copies part of a matrix into the layout that a register tile reads fastest,
// and widens it if it is narrow.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_PACK_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_PACK_H_

#include <algorithm>
#include <cstdint>

#include "src/backends/cpu/simd/gemm/gemm_kernels.h"
#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/gemm/gemm_views.h"
#include "src/backends/cpu/simd/gemm/gemm_widen.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm {

// Each of these packs a strip of at most one vector's width.

template <class T, class S>
void PackContiguousRows(MatrixView<S> from, int64_t rows, int64_t columns,
                        T* to, int64_t to_stride) {
  for (int64_t i = 0; i < rows; ++i) {
    LoadFirstWide(from.data + i * from.row_stride, columns)
        .store_aligned(to + i * to_stride);
  }
}

template <class T, class S>
void PackContiguousColumns(MatrixView<S> from, int64_t rows, int64_t columns,
                           T* to, int64_t to_stride) {
  constexpr int kSide = kLanes<T>;
  Vector<T> square[kSide];
  int64_t row = 0;
  for (; columns == kSide && row + kSide <= rows; row += kSide) {
    TAPEFLOW_UNROLL
    for (int j = 0; j < kSide; ++j) {
      square[j] = LoadWide(From(from, row, j).data);
    }
    TransposeSquare(square);
    TAPEFLOW_UNROLL
    for (int i = 0; i < kSide; ++i) {
      square[i].store_aligned(to + (row + i) * to_stride);
    }
  }
  for (; row < rows; row += kSide) {
    const int64_t height = std::min<int64_t>(kSide, rows - row);
    TAPEFLOW_UNROLL
    for (int j = 0; j < kSide; ++j) {
      square[j] = j < columns ? LoadFirstWide(From(from, row, j).data, height)
                              : Vector<T>(T{0});
    }
    TransposeSquare(square);
    TAPEFLOW_UNROLL
    for (int i = 0; i < kSide; ++i) {
      if (row + i < rows) square[i].store_aligned(to + (row + i) * to_stride);
    }
  }
}

template <class T, class S>
void PackScattered(MatrixView<S> from, int64_t rows, int64_t columns, T* to,
                   int64_t to_stride) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int j = 0; j < kLanes<T>; ++j) {
      to[i * to_stride + j] =
          j < columns ? WideElement(*From(from, i, j).data) : T{0};
    }
  }
}

// Writes `from` by rows, each padded with zeros to whole vectors. `to` and
// `to_stride` are aligned to a vector.
template <class T, class S>
[[gnu::noinline]] void Pack(MatrixView<S> from, int64_t rows, int64_t columns,
                            T* to, int64_t to_stride) {
  // Whole vectors of contiguous rows are read in the order of memory.
  const int64_t whole =
      from.column_stride == 1 ? columns / kLanes<T> * kLanes<T> : 0;
  for (int64_t i = 0; whole > 0 && i < rows; ++i) {
    for (int64_t j = 0; j < whole; j += kLanes<T>)
      LoadWide(from.data + i * from.row_stride + j)
          .store_aligned(to + i * to_stride + j);
  }
  for (int64_t j = whole; j < columns; j += kLanes<T>) {
    const MatrixView<S> strip = From(from, 0, j);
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

// Copies or adds to c a matrix whose columns are `stride` apart in `from`, and
// may be read on to the end of a vector.
template <class T>
[[gnu::noinline]] void StoreTransposed(const T* from, int64_t stride,
                                       int64_t rows, int64_t columns, T* c,
                                       int64_t c_stride, bool accumulate) {
  constexpr int kSide = kLanes<T>;
  for (int64_t column = 0; column < columns; column += kSide) {
    const int64_t width = std::min<int64_t>(kSide, columns - column);
    const FirstLanes<T> lanes(width);
    for (int64_t row = 0; row < rows; row += kSide) {
      Vector<T> square[kSide];
      const T* source = from + column * stride + row;
      TAPEFLOW_UNROLL
      for (int j = 0; j < kSide; ++j) {
        square[j] = Vector<T>::load_aligned(source);
        if (j + 1 < width) source += stride;
      }
      TransposeSquare(square);
      const int64_t height = std::min<int64_t>(kSide, rows - row);
      for (int64_t i = 0; i < height; ++i) {
        T* to = c + (row + i) * c_stride + column;
        lanes.Store(accumulate ? square[i] + lanes.Load(to) : square[i], to);
      }
    }
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_PACK_H_
