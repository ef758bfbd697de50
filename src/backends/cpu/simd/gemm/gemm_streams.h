// Products of a matrix with a few vectors. Their time goes on reading the
// matrix, and memory is fastest for a few long streams. So the rows of the
// matrix are divided into four ranges, which are read side by side, each from
// end to end.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_STREAMS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_STREAMS_H_

#include <algorithm>
#include <cstdint>

#include "src/backends/cpu/simd/gemm/gemm_dot.h"
#include "src/backends/cpu/simd/gemm/gemm_kernels.h"
#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/gemm/gemm_views.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm {

inline constexpr int kStreams = 4;
inline constexpr int64_t kMaxStreamedVectors = 4;

// Adds to each of `Rows` rows of `sums` the `Count` rows of b that are `gap`
// apart, times the matching elements of a's row. Sums are padded to whole
// vectors.
template <class T, int Rows, int Count>
[[gnu::always_inline]] inline void AddRowsOfB(MatrixView<T> a, MatrixView<T> b,
                                              int64_t gap, int64_t columns,
                                              T* sums, int64_t stride) {
  Vector<T> factors[Rows][Count];
  TAPEFLOW_UNROLL
  for (int i = 0; i < Rows; ++i) {
    TAPEFLOW_UNROLL
    for (int s = 0; s < Count; ++s)
      factors[i][s] =
          Vector<T>(a.data[i * a.row_stride + s * gap * a.column_stride]);
  }
  const auto add = [&](int64_t j, auto load) __attribute__((always_inline)) {
    Vector<T> parts[Count];
    TAPEFLOW_UNROLL
    for (int s = 0; s < Count; ++s)
      parts[s] = load(b.data + s * gap * b.row_stride + j);
    TAPEFLOW_UNROLL
    for (int i = 0; i < Rows; ++i) {
      Vector<T> sum = Vector<T>::load_aligned(sums + i * stride + j);
      TAPEFLOW_UNROLL
      for (int s = 0; s < Count; ++s)
        sum = native::MulAdd(factors[i][s], parts[s], sum);
      sum.store_aligned(sums + i * stride + j);
    }
  };
  int64_t j = 0;
  for (; j + kLanes<T> <= columns; j += kLanes<T>) {
    add(j, [](const T* x) {
      if constexpr (Rows > 1) return LoadOnce(x);
      return Vector<T>::load_unaligned(x);
    });
  }
  if (j < columns) {
    const FirstLanes<T> lanes(columns - j);
    add(j, [&](const T* x) { return lanes.Load(x); });
  }
}

// For an a of at most kMaxStreamedVectors rows, and a b with contiguous rows.
template <class T>
void MultiplyByStreamedRows(const GemmProblem<T>& whole, T* scratch) {
  // The sums stay in the first-level cache.
  constexpr int64_t kWidth = (16 << 10) / sizeof(T);
  static_assert(kMaxStreamedVectors * kWidth * sizeof(T) <= kGemmScratchBytes);
  const int64_t width = kWidth / whole.m;
  for (int64_t column = 0; column < whole.n; column += width) {
    const GemmProblem<T> p = Slab(whole, column, width, 0, whole.k);
    const int64_t stride = CeilDivide(p.n, kLanes<T>) * kLanes<T>;
    std::fill_n(scratch, p.m * stride, T{0});
    const int64_t gap = p.k / kStreams;
    for (int64_t step = 0; step < gap; ++step) {
      const MatrixView<T> b = From(p.b, step, 0);
      int64_t i = 0;
      for (; i + 2 <= p.m; i += 2)
        AddRowsOfB<T, 2, kStreams>(From(p.a, i, step), b, gap, p.n,
                                   scratch + i * stride, stride);
      if (i < p.m)
        AddRowsOfB<T, 1, kStreams>(From(p.a, i, step), b, gap, p.n,
                                   scratch + i * stride, stride);
    }
    for (int64_t step = gap * kStreams; step < p.k; ++step) {
      for (int64_t i = 0; i < p.m; ++i)
        AddRowsOfB<T, 1, 1>(From(p.a, i, step), From(p.b, step, 0), 0, p.n,
                            scratch + i * stride, stride);
    }
    for (int64_t i = 0; p.options.negate && i < p.m * stride; ++i)
      scratch[i] = -scratch[i];
    StoreDots(scratch, stride, p.m, p.n, p.c, p.c_row_stride,
              p.options.accumulate);
  }
}

// Stores the dot products of `rows` with `Count` rows of `vectors`, from
// `first` on. That of row s and vector j goes to to[s][j * stride], unless
// to[s] is null.
template <class T, int Count>
[[gnu::always_inline]] inline void StoreDotsOfRows(
    const T* const (&rows)[kStreams], MatrixView<T> vectors, int64_t depth,
    T* const (&to)[kStreams], int64_t first, int64_t stride,
    GemmOptions options) {
  const T* starts[Count];
  TAPEFLOW_UNROLL
  for (int j = 0; j < Count; ++j)
    starts[j] = vectors.data + (first + j) * vectors.row_stride;
  T dots[std::max(kStreams * Count, kLanes<T>)];
  DotTile(rows, starts, depth, dots);
  for (int i = 0; options.negate && i < kStreams * Count; ++i)
    dots[i] = -dots[i];
  for (int s = 0; s < kStreams && to[s] != nullptr; ++s)
    StoreDots(dots + s * Count, 1, Count, 1, to[s] + first * stride, stride,
              options.accumulate);
}

// For an a with contiguous rows and a b with contiguous columns, one of which
// has only a few.
template <class T>
void MultiplyByStreamedDots(const GemmProblem<T>& whole) {
  for (int64_t step = 0; step < whole.k; step += kDotDepth) {
    const GemmProblem<T> p = Slab(whole, 0, whole.n, step, kDotDepth);
    const bool streams_a = p.m >= p.n;
    const MatrixView<T> matrix = streams_a ? p.a : Transposed(p.b);
    const MatrixView<T> vectors = streams_a ? Transposed(p.b) : p.a;
    const int64_t many = std::max(p.m, p.n);
    const int64_t few = std::min(p.m, p.n);
    const int64_t row_step = streams_a ? p.c_row_stride : 1;
    const int64_t vector_step = streams_a ? 1 : p.c_row_stride;
    const int64_t gap = CeilDivide(many, kStreams);
    for (int64_t i = 0; i < gap; ++i) {
      const T* rows[kStreams];
      T* to[kStreams];
      TAPEFLOW_UNROLL
      for (int s = 0; s < kStreams; ++s) {
        const int64_t row = i + s * gap;
        rows[s] = matrix.data + (row < many ? row : i) * matrix.row_stride;
        to[s] = row < many ? p.c + row * row_step : nullptr;
      }
      int64_t j = 0;
      for (; j + 2 <= few; j += 2)
        StoreDotsOfRows<T, 2>(rows, vectors, p.k, to, j, vector_step,
                              p.options);
      if (j < few)
        StoreDotsOfRows<T, 1>(rows, vectors, p.k, to, j, vector_step,
                              p.options);
    }
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_STREAMS_H_
