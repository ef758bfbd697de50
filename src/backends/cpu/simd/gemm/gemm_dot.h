// The product as a table of dot products, with the vectors along k. It needs
// the rows of a to be contiguous. It suits a c that is too narrow to fill a
// vector, or too short to repay transposing b.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_DOT_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_DOT_H_

#include <algorithm>
#include <cstdint>

#include "src/backends/cpu/simd/gemm/gemm_kernels.h"
#include "src/backends/cpu/simd/gemm/gemm_pack.h"
#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/gemm/gemm_views.h"
#include "src/backends/cpu/simd/gemm/gemm_widen.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm {

// The slice of b that is kept in cache while the rows of a go by.
inline constexpr int64_t kDotDepth = 2048;
inline constexpr int64_t kDotColumns = 16;

// Sets dots[i * Columns + j] to the dot product of a[i] and b[j]. It calls
// `at_each_step` for each whole vector along them.
template <class T, class A, int Rows, int Columns, class Step>
[[gnu::always_inline]] inline void DotTile(const A* const (&a)[Rows],
                                           const T* const (&b)[Columns],
                                           int64_t depth, T* dots,
                                           Step at_each_step) {
  constexpr int kCount = Rows * Columns;
  Vector<T> sums[kCount];
  TAPEFLOW_UNROLL
  for (Vector<T>& sum : sums) sum = Vector<T>(T{0});
  const auto add_products = [&](auto load) __attribute__((always_inline)) {
    Vector<T> b_parts[Columns];
    TAPEFLOW_UNROLL
    for (int j = 0; j < Columns; ++j) b_parts[j] = load(b[j]);
    TAPEFLOW_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Vector<T> a_part = load(a[i]);
      TAPEFLOW_UNROLL
      for (int j = 0; j < Columns; ++j) {
        Vector<T>& sum = sums[i * Columns + j];
        sum = native::MulAdd(a_part, b_parts[j], sum);
      }
    }
  };
  int64_t step = 0;
  for (; step + kLanes<T> <= depth; step += kLanes<T>) {
    at_each_step();
    add_products([step](const auto* x) {
      return LoadWide<(Rows > 1 && Columns > 1)>(x + step);
    });
  }
  if (step < depth) {
    add_products(
        [&](const auto* x) { return LoadFirstWide(x + step, depth - step); });
  }
  TAPEFLOW_UNROLL
  for (int i = 0; i < kCount; i += kLanes<T>) {
    SumEach<kCount>(sums + i).store_unaligned(dots + i);
  }
}

// Copies or adds a dense matrix with rows of `stride` elements to c.
template <class T>
[[gnu::always_inline]] inline void StoreDots(const T* dots, int64_t stride,
                                             int64_t rows, int64_t columns,
                                             T* __restrict c, int64_t c_stride,
                                             bool accumulate) {
  for (int64_t i = 0; i < rows; ++i) {
    const T* from = dots + i * stride;
    T* to = c + i * c_stride;
    if (accumulate) {
      for (int64_t j = 0; j < columns; ++j) to[j] += from[j];
    } else {
      for (int64_t j = 0; j < columns; ++j) to[j] = from[j];
    }
  }
}

// For a b with contiguous columns. A tile that overhangs c repeats its last row
// or column, and drops those results.
template <class T, int Rows, int Columns>
void MultiplyDotTiles(const GemmProblem<T>& p) {
  constexpr int kCount = Rows * Columns;
  const bool accumulate = p.options.accumulate;
  const T* a[Rows];
  TAPEFLOW_UNROLL
  for (int i = 0; i < Rows; ++i) a[i] = p.a.data + i * p.a.row_stride;
  for (int64_t row = 0; row < p.m; row += Rows) {
    const int64_t rows = std::min<int64_t>(Rows, p.m - row);
    if (rows < Rows) [[unlikely]] {
      TAPEFLOW_UNROLL
      for (int i = 1; i < Rows; ++i) a[i] = i < rows ? a[i] : a[i - 1];
    }
    for (int64_t column = 0; column < p.n; column += Columns) {
      const int64_t columns = std::min<int64_t>(Columns, p.n - column);
      const T* b[Columns] = {From(p.b, 0, column).data};
      TAPEFLOW_UNROLL
      for (int j = 1; j < Columns; ++j) {
        b[j] = b[j - 1] + (j < columns ? p.b.column_stride : 0);
      }
      T dots[std::max(kCount, kLanes<T>)];
      DotTile(a, b, p.k, dots, [] {});
      if (p.options.negate) [[unlikely]] {
        for (int i = 0; i < kCount; ++i) dots[i] = -dots[i];
      }
      T* c = p.c + row * p.c_row_stride + column;
      // With constant sizes the stores become whole vectors.
      if (rows < Rows || columns < Columns) {
        StoreDots(dots, Columns, rows, columns, c, p.c_row_stride, accumulate);
      } else if (p.c_row_stride == Columns) {
        StoreDots(dots, 0, 1, kCount, c, 0, accumulate);
      } else {
        StoreDots(dots, Columns, Rows, Columns, c, p.c_row_stride, accumulate);
      }
    }
    TAPEFLOW_UNROLL
    for (const T*& start : a) start += Rows * p.a.row_stride;
  }
}

// A lone dot product has no neighbours to hide the latency of its additions, so
// it is dealt out to several sums.
template <class T>
T LoneDot(const T* a, const T* b, int64_t depth) {
  constexpr int kSums = 4;
  const auto load = [](const T* x) { return Vector<T>::load_unaligned(x); };
  Vector<T> sums[kSums];
  TAPEFLOW_UNROLL
  for (Vector<T>& sum : sums) sum = Vector<T>(T{0});
  int64_t step = 0;
  // If GCC knew how deep it can be, it would unroll all of it.
  asm("" : "+r"(depth));
  while (step + kSums * kLanes<T> <= depth) {
    TAPEFLOW_UNROLL
    for (Vector<T>& sum : sums) {
      sum = native::MulAdd(load(a + step), load(b + step), sum);
      step += kLanes<T>;
    }
  }
#pragma GCC unroll 1
  for (; step < depth; step += kLanes<T>) {
    const FirstLanes<T> lanes(std::min<int64_t>(kLanes<T>, depth - step));
    sums[0] =
        native::MulAdd(lanes.Load(a + step), lanes.Load(b + step), sums[0]);
  }
  const Vector<T> total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  TAPEFLOW_UNROLL
  for (Vector<T>& sum : sums) sum = total;
  return SumEach<kGroupLanes<T>>(sums).data[0];
}

// For contiguous rows of a and columns of b. `lone` says that the whole of c,
// and not just this part, is one element.
template <class T>
[[gnu::noinline]] void MultiplyContiguous(const GemmProblem<T>& p, bool lone) {
  if (lone) {
    T dot = LoneDot(p.a.data, p.b.data, p.k);
    if (p.options.negate) dot = -dot;
    StoreDots(&dot, 0, 1, 1, p.c, 0, p.options.accumulate);
  } else if (p.n == 1) {
    MultiplyDotTiles<T, 8, 1>(p);
  } else if (p.m == 1) {
    MultiplyDotTiles<T, 1, 8>(p);
  } else if (p.n == 2 || kRegisters < 32) {
    MultiplyDotTiles<T, 4, 2>(p);
  } else {
    MultiplyDotTiles<T, 4, 4>(p);
  }
}

// Rows of T that are contiguous: those of `x` if it has such, and otherwise a
// copy in `scratch`.
template <class T, class S>
MatrixView<T> ContiguousRows(MatrixView<S> x, int64_t rows, int64_t columns,
                             T* scratch) {
  if constexpr (!NarrowElement<S>) {
    if (x.column_stride == 1) return x;
  }
  const int64_t padded = CeilDivide(columns, kLanes<T>) * kLanes<T>;
  Pack(x, rows, columns, scratch, padded);
  return {scratch, padded, 1};
}

template <class T, class A, class B>
void MultiplyByDots(const GemmProblem<T, A, B>& whole, bool lone, T* scratch) {
  constexpr int64_t kSlice = kDotDepth * kDotColumns;
  static_assert(2 * kSlice * sizeof(T) <= kGemmScratchBytes);
  const int64_t height = NarrowElement<A> ? kDotColumns : whole.m;
  for (int64_t column = 0; column < whole.n; column += kDotColumns) {
    for (int64_t step = 0; step < whole.k; step += kDotDepth) {
      const auto p = Slab(whole, column, kDotColumns, step, kDotDepth);
      const MatrixView<T> b =
          Transposed(ContiguousRows(Transposed(p.b), p.n, p.k, scratch));
      for (int64_t row = 0; row < p.m; row += height) {
        const int64_t rows = std::min(height, p.m - row);
        MultiplyContiguous<T>(
            {rows, p.n, p.k,
             ContiguousRows(From(p.a, row, 0), rows, p.k, scratch + kSlice), b,
             p.c + row * p.c_row_stride, p.c_row_stride, p.options},
            lone);
      }
    }
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_DOT_H_
