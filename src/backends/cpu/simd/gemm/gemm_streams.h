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
#include "src/backends/cpu/simd/gemm/gemm_lookahead.h"
#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/gemm/gemm_views.h"
#include "src/backends/cpu/simd/gemm/gemm_widen.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm {

inline constexpr int kStreams = 4;
inline constexpr int64_t kMaxStreamedVectors = 24;

// Adds to each of `Rows` rows of `sums` the `Count` rows of b that are `gap`
// apart, times the matching elements of a's row. Sums are padded to whole
// vectors.
template <int Rows, int Count, class T, class A, class B>
[[gnu::always_inline]] inline void AddRowsOfB(MatrixView<A> a, MatrixView<B> b,
                                              int64_t gap, int64_t columns,
                                              T* sums, int64_t stride) {
  Vector<T> factors[Rows][Count];
  TAPEFLOW_UNROLL
  for (int i = 0; i < Rows; ++i) {
    TAPEFLOW_UNROLL
    for (int s = 0; s < Count; ++s)
      factors[i][s] = Vector<T>(
          WideElement(a.data[i * a.row_stride + s * gap * a.column_stride]));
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
    add(j, [](const B* x) { return LoadWide<(Rows > 1)>(x); });
  }
  if (j < columns) {
    add(j, [&](const B* x) { return LoadFirstWide(x, columns - j); });
  }
}

// For an a of a few rows, and a b with contiguous rows.
template <class T, class A, class B>
[[gnu::noinline]] void MultiplyByStreamedRows(const GemmProblem<T, A, B>& whole,
                                              T* scratch) {
  // The sums stay in the first-level cache.
  constexpr int64_t kWidth = (16 << 10) / sizeof(T);
  static_assert(2 * kWidth * sizeof(T) <= kGemmScratchBytes);
  const int64_t width = kWidth / whole.m;
  for (int64_t column = 0; column < whole.n; column += width) {
    const auto p = Slab(whole, column, width, 0, whole.k);
    const int64_t stride = CeilDivide(p.n, kLanes<T>) * kLanes<T>;
    std::fill_n(scratch, p.m * stride, T{0});
    const int64_t gap = p.k / kStreams;
    for (int64_t step = 0; step < gap; ++step) {
      const MatrixView<B> b = From(p.b, step, 0);
      int64_t i = 0;
      for (; i + 2 <= p.m; i += 2)
        AddRowsOfB<2, kStreams>(From(p.a, i, step), b, gap, p.n,
                                scratch + i * stride, stride);
      if (i < p.m)
        AddRowsOfB<1, kStreams>(From(p.a, i, step), b, gap, p.n,
                                scratch + i * stride, stride);
    }
    for (int64_t step = gap * kStreams; step < p.k; ++step) {
      for (int64_t i = 0; i < p.m; ++i)
        AddRowsOfB<1, 1>(From(p.a, i, step), From(p.b, step, 0), 0, p.n,
                         scratch + i * stride, stride);
    }
    for (int64_t i = 0; p.options.negate && i < p.m * stride; ++i)
      scratch[i] = -scratch[i];
    StoreDots(scratch, stride, p.m, p.n, p.c, p.c_row_stride,
              p.options.accumulate);
  }
}

// The rows of the matrix that the streams have come to.
template <class T, class S>
struct StreamHeads {
  const S* rows[kStreams];
  T* results[kStreams];  // Null past the matrix's last row.
  // How many bytes on from each row to fetch, and how that grows at each step.
  int64_t ahead;
  int64_t ahead_step;
};

// Stores the dot products of the rows with `Count` rows of `vectors`, from
// `first` on. That of row s and vector j goes to results[s][j * stride].
template <int Count, class T, class S>
[[gnu::always_inline]] inline void StoreDotsOfRows(StreamHeads<T, S>& heads,
                                                   MatrixView<T> vectors,
                                                   int64_t depth, int64_t first,
                                                   int64_t stride,
                                                   GemmOptions options) {
  const T* starts[Count];
  TAPEFLOW_UNROLL
  for (int j = 0; j < Count; ++j)
    starts[j] = vectors.data + (first + j) * vectors.row_stride;
  T dots[std::max(kStreams * Count, kLanes<T>)];
  DotTile(heads.rows, starts, depth, dots, [&] {
    TAPEFLOW_UNROLL
    for (const S* row : heads.rows)
      FetchLine<3>(reinterpret_cast<uintptr_t>(row) + heads.ahead);
    heads.ahead += heads.ahead_step;
  });
  for (int i = 0; options.negate && i < kStreams * Count; ++i)
    dots[i] = -dots[i];
  for (int s = 0; s < kStreams && heads.results[s] != nullptr; ++s)
    StoreDots(dots + s * Count, 1, Count, 1, heads.results[s] + first * stride,
              stride, options.accumulate);
}

// For an a of a few contiguous rows, and a b with contiguous columns. Element
// (i, j) of the product goes to c[i * row_step + j * column_step].
template <class T, class B>
[[gnu::noinline]] void StreamColumnsOfB(const GemmProblem<T, T, B>& p,
                                        int64_t row_step, int64_t column_step) {
  constexpr int kMost = kRegisters / 8;
  const int64_t passes = p.m / kMost + p.m % kMost / 2 + p.m % 2;
  const int64_t ahead_step = CeilDivide(kLanes<T> * sizeof(B), passes);
  const int64_t gap = CeilDivide(p.n, kStreams);
  for (int64_t j = 0; j < gap; ++j) {
    StreamHeads<T, B> heads;
    heads.ahead = 2048;
    heads.ahead_step = ahead_step;
    TAPEFLOW_UNROLL
    for (int s = 0; s < kStreams; ++s) {
      const int64_t column = j + s * gap;
      heads.rows[s] =
          p.b.data + (column < p.n ? column : j) * p.b.column_stride;
      heads.results[s] = column < p.n ? p.c + column * column_step : nullptr;
    }
    int64_t i = 0;
    for (; i + kMost <= p.m; i += kMost)
      StoreDotsOfRows<kMost>(heads, p.a, p.k, i, row_step, p.options);
    if (kMost > 2 && i + 2 <= p.m) {
      StoreDotsOfRows<2>(heads, p.a, p.k, i, row_step, p.options);
      i += 2;
    }
    if (i < p.m) StoreDotsOfRows<1>(heads, p.a, p.k, i, row_step, p.options);
  }
}

// The same at any depth, and for an a that may be narrow.
template <class T, class A, class B>
void MultiplyByStreamedDots(const GemmProblem<T, A, B>& whole, int64_t row_step,
                            int64_t column_step, T* scratch) {
  // The rows of a stay in the second-level cache.
  constexpr int64_t kDepth = 4096;
  static_assert(kMaxStreamedVectors * kDepth * sizeof(T) <= kGemmScratchBytes);
  for (int64_t step = 0; step < whole.k; step += kDepth) {
    const auto p = Slab(whole, 0, whole.n, step, kDepth);
    StreamColumnsOfB<T, B>(
        {p.m, p.n, p.k, ContiguousRows(p.a, p.m, p.k, scratch), p.b, p.c, 0,
         p.options},
        row_step, column_step);
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_STREAMS_H_
