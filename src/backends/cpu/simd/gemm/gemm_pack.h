// Copies part of a matrix into the layout that a register tile reads fastest,
// and widens it if it is narrow. Also copies finished sums out to c.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_PACK_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_PACK_H_

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "src/backends/cpu/simd/gemm/gemm_kernels.h"
#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/gemm/gemm_views.h"
#include "src/backends/cpu/simd/gemm/gemm_widen.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm {

// For contiguous rows.
template <class T, class S>
[[gnu::noinline]] void PackRows(MatrixView<S> from, int64_t rows,
                                int64_t columns, T* to, int64_t to_stride) {
  const int64_t whole = columns / kLanes<T> * kLanes<T>;
  for (int64_t i = 0; whole > 0 && i < rows; ++i) {
    for (int64_t j = 0; j < whole; j += kLanes<T>)
      LoadWide(from.data + i * from.row_stride + j)
          .store_aligned(to + i * to_stride + j);
  }
  for (int64_t i = 0; whole < columns && i < rows; ++i) {
    LoadFirstWide(from.data + i * from.row_stride + whole, columns - whole)
        .store_aligned(to + i * to_stride + whole);
  }
}

// Each of these packs a strip of at most one vector's width.

template <class T>
[[gnu::noinline]] void PackContiguousColumns(MatrixView<T> from, int64_t rows,
                                             int64_t columns, T* to,
                                             int64_t to_stride) {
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

// Packs as many whole squares as there are, and gives their rows. It transposes
// two elements to a lane, which halves the shuffles.
[[gnu::noinline]] inline int64_t PackColumnsInPairs(
    MatrixView<BFloat16Element> from, int64_t rows, float* to,
    int64_t to_stride) {
  constexpr int kSide = kLanes<float>;
  int64_t row = 0;
  for (; row + 2 * kSide <= rows; row += 2 * kSide) {
    Vector<float> square[kSide];
    const BFloat16Element* column = from.data + row;
    TAPEFLOW_UNROLL
    for (int j = 0; j < kSide; ++j) {
      std::memcpy(&square[j].data, column + j * from.column_stride,
                  sizeof(square[j].data));
    }
    TransposeSquare(square);
    TAPEFLOW_UNROLL
    for (const Vector<float>& pairs : square) {
      const native::Bits32 bits = native::ToBits(pairs);
      native::FromBits<float>(bits << 16).store_aligned(to);
      native::FromBits<float>(bits & 0xFFFF0000).store_aligned(to + to_stride);
      to += 2 * to_stride;
    }
  }
  return row;
}

// It widens some of each column in the first-level cache, and transposes that.
template <NarrowElement S>
void PackContiguousColumns(MatrixView<S> from, int64_t rows, int64_t columns,
                           float* to, int64_t to_stride) {
  int64_t row = 0;
  if constexpr (std::is_same_v<S, BFloat16Element>) {
    if (columns == kLanes<float>)
      row = PackColumnsInPairs(from, rows, to, to_stride);
  }
  constexpr int64_t kHeight = 64;
  alignas(Vector<float>) float wide[kLanes<float> * kHeight];
  for (; row < rows; row += kHeight) {
    const int64_t height = std::min(kHeight, rows - row);
    PackRows(Transposed(From(from, row, 0)), columns, height, wide, kHeight);
    PackContiguousColumns<float>({wide, 1, kHeight}, height, columns,
                                 to + row * to_stride, to_stride);
  }
}

template <class T, class S>
void PackScattered(MatrixView<S> from, int64_t rows, int64_t columns, T* to,
                   int64_t to_stride) {
  for (int64_t i = 0; i < rows; ++i) {
#pragma GCC unroll 1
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
  if (from.column_stride == 1)
    return PackRows(from, rows, columns, to, to_stride);
  for (int64_t j = 0; j < columns; j += kLanes<T>) {
    const MatrixView<S> strip = From(from, 0, j);
    const int64_t width = std::min<int64_t>(kLanes<T>, columns - j);
    if (from.row_stride == 1) {
      PackContiguousColumns(strip, rows, width, to + j, to_stride);
    } else {
      PackScattered(strip, rows, width, to + j, to_stride);
    }
  }
}

// Puts in c, as `options` say, a matrix with rows of `stride` elements that may
// be read on to the end of a vector.
template <class T>
[[gnu::noinline]] void StoreSums(const T* sums, int64_t stride, int64_t rows,
                                 int64_t columns, T* c, int64_t c_stride,
                                 GemmOptions options) {
  const Vector<T> sign(options.negate ? T{-1} : T{1});
  const FirstLanes<T> last_lanes(columns % kLanes<T>);
  for (int64_t i = 0; i < rows; ++i, sums += stride, c += c_stride) {
    int64_t j = 0;
    for (; j + kLanes<T> <= columns; j += kLanes<T>) {
      const Vector<T> sum = sign * LoadWide(sums + j);
      (options.accumulate ? sum + LoadWide(c + j) : sum).store_unaligned(c + j);
    }
    if (j == columns) continue;
    const Vector<T> sum = sign * LoadWide(sums + j);
    last_lanes.Store(options.accumulate ? sum + last_lanes.Load(c + j) : sum,
                     c + j);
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
