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
#include "src/backends/cpu/simd/gemm/gemm_pack.h"
#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/gemm/gemm_views.h"
#include "src/backends/cpu/simd/gemm/gemm_widen.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm {

inline constexpr int kStreams = 4;
inline constexpr int64_t kMaxStreamedVectors = 3 * kLanes<float> / 2;

// Several vectors take several passes over a row, of which only the first would
// keep the memory busy. So every pass asks for its share of what comes next.
class FetchAhead {
 public:
  // For so many passes over each row or column of b.
  template <class T, class B>
  FetchAhead(const GemmProblem<T, T, B>& p, bool is_large, int64_t passes) {
    // With little arithmetic the processor's own prefetching keeps up.
    if (is_large && p.m * sizeof(T) > 2 * sizeof(B))
      step_ = CeilDivide(kLanes<T> * sizeof(B), passes);
  }

  // Begins so many bytes on from the start of each stream's row.
  void StartAt(int64_t offset) { offset_ = offset; }

  template <class B, int Count>
  [[gnu::always_inline]] void Fetch(const B* const (&rows)[Count]) {
    // Otherwise GCC makes a copy of the loop for each branch.
    asm("" : "+r"(step_));
    if (step_ == 0) return;
    TAPEFLOW_UNROLL
    for (const B* row : rows)
      FetchLine<3>(reinterpret_cast<uintptr_t>(row) + offset_);
    offset_ += step_;
  }

 private:
  int64_t offset_ = 0;
  int64_t step_ = 0;
};

// Adds to each of `Rows` rows of `sums` the `Count` rows of b that are `gap`
// apart, times the matching elements of a's row. Sums are padded to whole
// vectors.
template <int Rows, int Count, class T, class B>
[[gnu::always_inline]] inline void AddRowsOfB(MatrixView<T> a, MatrixView<B> b,
                                              int64_t gap, int64_t columns,
                                              T* sums, int64_t stride,
                                              FetchAhead& ahead) {
  const B* rows[Count];
  Vector<T> factors[Rows][Count];
  TAPEFLOW_UNROLL
  for (int s = 0; s < Count; ++s) {
    rows[s] = b.data + s * gap * b.row_stride;
    TAPEFLOW_UNROLL
    for (int i = 0; i < Rows; ++i)
      factors[i][s] =
          Vector<T>(a.data[i * a.row_stride + s * gap * a.column_stride]);
  }
  const auto add = [&](int64_t j, auto load) __attribute__((always_inline)) {
    Vector<T> parts[Count];
    TAPEFLOW_UNROLL
    for (int s = 0; s < Count; ++s) parts[s] = load(rows[s] + j);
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
    ahead.Fetch(rows);
    add(j, [](const B* x) { return LoadWide<(Rows > 1)>(x); });
  }
  if (j < columns)
    add(j, [&](const B* x) { return LoadFirstWide(x, columns - j); });
}

// For an a of at most four rows, and a b with contiguous rows.
template <class T, class B>
[[gnu::noinline]] void StreamRowsOfB(const GemmProblem<T, T, B>& whole,
                                     bool is_large, T* sums) {
  // The sums stay in the first-level cache.
  constexpr int64_t kWidth = (16 << 10) / sizeof(T);
  const int64_t width = kWidth / whole.m;
  FetchAhead ahead(whole, is_large, CeilDivide(whole.m, 2));
  for (int64_t column = 0; column < whole.n; column += width) {
    const auto p = Slab(whole, column, width, 0, whole.k);
    const int64_t stride = CeilDivide(p.n, kLanes<T>) * kLanes<T>;
    std::fill_n(sums, p.m * stride, T{0});
    const int64_t gap = p.k / kStreams;
    for (int64_t step = 0; step < gap; ++step) {
      const MatrixView<B> b = From(p.b, step, 0);
      ahead.StartAt(b.row_stride * int64_t{sizeof(B)});
      int64_t i = 0;
      for (; i + 2 <= p.m; i += 2)
        AddRowsOfB<2, kStreams>(From(p.a, i, step), b, gap, p.n,
                                sums + i * stride, stride, ahead);
      if (i < p.m)
        AddRowsOfB<1, kStreams>(From(p.a, i, step), b, gap, p.n,
                                sums + i * stride, stride, ahead);
    }
    for (int64_t step = gap * kStreams; step < p.k; ++step) {
      for (int64_t i = 0; i < p.m; ++i)
        AddRowsOfB<1, 1>(From(p.a, i, step), From(p.b, step, 0), 0, p.n,
                         sums + i * stride, stride, ahead);
    }
    StoreSums(sums, stride, p.m, p.n, p.c, p.c_row_stride, p.options);
  }
}

// Stores the dot products of `Count` rows of a, from `row` on, with `columns`.
// Those are columns j, j + gap and so on of b, as far as it has them.
template <int Count, class T, class B>
[[gnu::always_inline]] inline void DotColumnsOfB(
    const GemmProblem<T, T, B>& p, int64_t row,
    const B* const (&columns)[kStreams], int64_t j, int64_t gap, int64_t c_step,
    FetchAhead& ahead) {
  const T* rows[Count];
  TAPEFLOW_UNROLL
  for (int i = 0; i < Count; ++i)
    rows[i] = p.a.data + (row + i) * p.a.row_stride;
  T dots[std::max(kStreams * Count, kLanes<T>)];
  DotTile(columns, rows, p.k, dots, [&] {
    if constexpr (Count > 1 || NarrowElement<B>) ahead.Fetch(columns);
  });
  const T sign = p.options.negate ? -1 : 1;
  for (int s = 0; s < kStreams; ++s, j += gap) {
    if (j >= p.n) return;
    T* to = p.c + row * p.c_row_stride + j * c_step;
#pragma GCC unroll 1
    for (int i = 0; i < Count; ++i, to += p.c_row_stride) {
      const T dot = sign * dots[s * Count + i];
      *to = p.options.accumulate ? *to + dot : dot;
    }
  }
}

// For an a of a few contiguous rows, and a b with contiguous columns. Element
// (i, j) of the product goes to c[i * c_row_stride + j * c_step].
template <class T, class B>
[[gnu::noinline]] void StreamColumnsOfB(const GemmProblem<T, T, B>& p,
                                        bool is_large, int64_t c_step) {
  constexpr int kMost = kRegisters / 8;
  constexpr int64_t kDistance = 2048;
  FetchAhead ahead(p, is_large, p.m / kMost + p.m % kMost / 2 + p.m % 2);
  const int64_t gap = CeilDivide(p.n, kStreams);
  for (int64_t j = 0; j < gap; ++j) {
    // A stream that has run out repeats the first.
    const B* columns[kStreams];
    TAPEFLOW_UNROLL
    for (int s = 0; s < kStreams; ++s)
      columns[s] =
          p.b.data + (j + s * gap < p.n ? j + s * gap : j) * p.b.column_stride;
    ahead.StartAt(kDistance);
    int64_t i = 0;
    for (; i + kMost <= p.m; i += kMost)
      DotColumnsOfB<kMost>(p, i, columns, j, gap, c_step, ahead);
    if (kMost > 2 && i + 2 <= p.m) {
      DotColumnsOfB<2>(p, i, columns, j, gap, c_step, ahead);
      i += 2;
    }
    if (i < p.m) DotColumnsOfB<1>(p, i, columns, j, gap, c_step, ahead);
  }
}

// Either of those, at any depth and for an a that may be narrow. With
// `by_rows`, `c_step` is 1.
template <class T, class A, class B>
[[gnu::noinline]] void MultiplyByStreams(const GemmProblem<T, A, B>& whole,
                                         bool by_rows, bool is_large,
                                         int64_t c_step, T* scratch) {
  // The rows of a stay in the second-level cache.
  constexpr int64_t kDepth = 4096;
  constexpr int64_t kRoomForA = kMaxStreamedVectors * kDepth;
  static_assert(kRoomForA * sizeof(T) + (32 << 10) <= kGemmScratchBytes);
  for (int64_t step = 0; step < whole.k; step += kDepth) {
    const auto p = Slab(whole, 0, whole.n, step, kDepth);
    MatrixView<T> a;
    if constexpr (NarrowElement<A>) {
      a = ContiguousRows(p.a, p.m, p.k, scratch);
    } else {
      a = From(p.a, 0, 0);
    }
    const GemmProblem<T, T, B> wide = {
        p.m, p.n, p.k, a, p.b, p.c, p.c_row_stride, p.options};
    if (by_rows) {
      StreamRowsOfB(wide, is_large, scratch + kRoomForA);
    } else {
      StreamColumnsOfB(wide, is_large, c_step);
    }
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_STREAMS_H_
