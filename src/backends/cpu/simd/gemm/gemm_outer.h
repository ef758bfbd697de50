// The product as a sum of outer products: the order in which it visits panels
// of b and blocks of rows of a, and which of them it copies.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_OUTER_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_OUTER_H_

#include <algorithm>
#include <cstdint>

#include "src/backends/cpu/simd/gemm/gemm_kernels.h"
#include "src/backends/cpu/simd/gemm/gemm_lookahead.h"
#include "src/backends/cpu/simd/gemm/gemm_pack.h"
#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/gemm/gemm_tiles.h"
#include "src/backends/cpu/simd/gemm/gemm_views.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm {

// A slab of panels stays in the second-level cache while blocks of rows of a go
// by. The last block takes the odd rows, and so may be nearly twice as tall.
inline constexpr int64_t kMaxDepth = 512;
inline constexpr int64_t kSlabBytes = 512 << 10;
inline constexpr int64_t kRowBlock = 48;

// The scratch holds a slab, a block of rows of a, and a block of a transposed
// c.
inline constexpr int64_t kRowBlockBytes =
    2 * kRowBlock * kMaxDepth * sizeof(float);
static_assert(kSlabBytes + kRowBlockBytes +
                  2 * kRowBlock * kPanelWidth<float> * sizeof(float) <=
              kGemmScratchBytes);

// How to cut a product. It is chosen for the whole of c, since the two depths
// decide the order of each sum.
struct OuterPlan {
  int64_t slab_depth;
  // How many steps a tile takes before it adds its sums to c.
  int64_t panel_depth;
  int64_t block_rows;
  // Element (i, j) of the product goes to c[j * c_row_stride + i].
  bool transposes_c;
  bool fetches_a;
  bool fetches_b;
  bool fetches_c;

  int64_t RowsFrom(int64_t row, int64_t m) const {
    return m - row < 2 * block_rows ? m - row : block_rows;
  }
};

// The size of equal parts of at most `most`, in whole vectors, which are the
// quickest to pack.
template <class T>
int64_t EvenDepth(int64_t k, int64_t most) {
  return k <= most ? k
                   : CeilDivide(k, CeilDivide(k, most) * kLanes<T>) * kLanes<T>;
}

template <class T, class A, class B>
[[gnu::always_inline]] inline OuterPlan PlanOuterProducts(
    const GemmProblem<T, A, B>& p, bool transposes_c) {
  constexpr int64_t kBeyondCache = (1 << 20) / sizeof(T);
  // A panel that stays in the first-level cache leaves that cache's few
  // buffers for misses to the lines that come from memory.
  constexpr int64_t kShallow = (32 << 10) / sizeof(T) / kPanelWidth<T>;
  constexpr int64_t kGradientDepth = 96;
  const bool b_is_large = IsLargeMatrix<T>(p.k, p.n);
  const bool a_is_by_rows = p.a.column_stride == 1;
  // Down a column of a transposed a, each step takes a cache line of its own.
  int64_t depth = a_is_by_rows ? kMaxDepth : kMaxDepth / 2;
  const bool streams_b =
      p.b.column_stride == 1 && a_is_by_rows && b_is_large && p.m <= 320;
  if (streams_b) {
    // With few rows the time goes on memory, which is quickest for a few long
    // rows of b at a time.
    depth = p.m <= 40 ? 48 : p.m <= 96 ? 96 : kShallow;
  } else if (p.b.column_stride == 1 && p.a.row_stride == 1 && p.k > depth &&
             p.m > kLanes<float> && p.n > 1 &&
             p.m * p.n <= int64_t{kSlabBytes / sizeof(T)}) {
    // A weight's gradient is a long sum into a c that stays in the cache.
    depth = kGradientDepth;
  }
  depth = EvenDepth<T>(p.k, depth);
  const bool a_is_weight = transposes_c && IsLargeMatrix<T>(p.m, p.k);
  const bool copies_blocks = NarrowElement<A> || !a_is_by_rows || transposes_c;
  return {.slab_depth = depth,
          .panel_depth = EvenDepth<T>(depth, (a_is_weight ? kShallow : depth)),
          .block_rows =
              copies_blocks
                  ? kRowBlock
                  : (b_is_large && p.m <= 320 ? 3 * kRowBlock : kRowBlock),
          .transposes_c = transposes_c,
          .fetches_a = (a_is_weight || p.m * p.k >= kBeyondCache),
          .fetches_b = b_is_large,
          .fetches_c = (p.m * p.n >= kBeyondCache)};
}

// Down the columns of a transposed a, each step of a tile takes a cache line of
// its own, and those push the panel out of the first-level cache. A copy by
// rows costs about as much as ten columns of c. A narrow a is always copied.
template <class T, class A, class B>
MatrixView<T> BlockOfRows(const GemmProblem<T, A, B>& p, int64_t row,
                          int64_t rows, T* packed) {
  constexpr int64_t kFar = 256 / sizeof(T);
  constexpr int64_t kManyColumns = 192;
  const MatrixView<A> a = From(p.a, row, 0);
  if constexpr (!NarrowElement<A>) {
    if (a.column_stride <= kFar || p.n < kManyColumns) return a;
  }
  const int64_t padded = CeilDivide(p.k, kLanes<T>) * kLanes<T>;
  Pack(a, rows, p.k, packed, padded);
  return {packed, padded, 1};
}

// Asks for what the work after the panel at (row, column) will be the first to
// touch. The panels of a block of rows share the fetching of the next block.
template <class T, class A, class B>
[[gnu::noinline]] void LookBeyond(const GemmProblem<T, A, B>& slab,
                                  const GemmProblem<T, A, B>& next_slab,
                                  const OuterPlan& plan, int64_t row,
                                  int64_t column, Lookahead& lookahead) {
  constexpr int64_t kWidth = kPanelWidth<T>;
  const int64_t rows = plan.RowsFrom(row, slab.m);
  const bool is_last_block = row + rows == slab.m;
  const auto& below = is_last_block ? next_slab : slab;
  const int64_t next_row = is_last_block ? 0 : row + rows;
  const int64_t next_rows = plan.RowsFrom(next_row, below.m);
  if (plan.fetches_a && below.k > 0) {
    const int64_t panels = CeilDivide(slab.n, kWidth);
    const bool by_rows = below.a.column_stride == 1;
    const int64_t size = by_rows ? next_rows : below.k;
    const int64_t first = size * (column / kWidth) / panels;
    const int64_t count = size * (column / kWidth + 1) / panels - first;
    if (by_rows) {
      lookahead.Add(From(below.a, next_row + first, 0), count, below.k);
    } else {
      lookahead.Add(From(below.a, next_row, first), next_rows, count);
    }
  }
  const bool is_last_panel = column + kWidth >= slab.n;
  const auto& p = is_last_panel ? below : slab;
  if (p.k > 0) {
    const int64_t i = is_last_panel ? next_row : row;
    const int64_t j = is_last_panel ? 0 : column + kWidth;
    const int64_t columns = std::min(kWidth, p.n - j);
    const MatrixView<T> c = {p.c, p.c_row_stride, 1};
    if (plan.fetches_c)
      lookahead.Add(From(plan.transposes_c ? Transposed(c) : c, i, j),
                    plan.RowsFrom(i, p.m), columns);
    if (plan.fetches_b && i == 0 && p.b.column_stride != 1)
      lookahead.Add(From(p.b, 0, j), p.k, columns);
  }
  // A request covers a row of a group of panels, which share the fetching of
  // the next group.
  const int64_t kGroup =
      std::max<int64_t>(Lookahead::kRequestBytes / sizeof(B), kWidth);
  const int64_t group = column / kGroup * kGroup;
  const bool is_last_group = group + kGroup >= slab.n;
  if (plan.fetches_b && slab.b.column_stride == 1 &&
      (is_last_group ? is_last_block : row == 0)) {
    const auto& q = is_last_group ? next_slab : slab;
    const int64_t j = is_last_group ? 0 : group + kGroup;
    const int64_t panels = CeilDivide(std::min(kGroup, slab.n - group), kWidth);
    const int64_t first = q.k * ((column - group) / kWidth) / panels;
    const int64_t end = q.k * ((column - group) / kWidth + 1) / panels;
    lookahead.Add(From(q.b, first, j), end - first, std::min(kGroup, q.n - j));
  }
  const int64_t vectors =
      CeilDivide(std::min(kWidth, slab.n - column), kLanes<T>);
  lookahead.SpreadOver(CeilDivide(rows, TileRows(vectors)) * slab.k);
}

// Computes `rows` rows of a panel that has not been read yet, and leaves it at
// `packed` for later rows if there are any.
template <class T, class B>
[[gnu::always_inline]] inline void MultiplyNewPanel(PanelProduct<T>& panel,
                                                    MatrixView<B> b,
                                                    int64_t rows,
                                                    bool is_reused, T* packed) {
  constexpr int64_t kTileRows = TileRows(kMaxTileVectors);
  const bool has_whole_vectors =
      b.column_stride == 1 && panel.columns % kLanes<T> == 0;
  if constexpr (!NarrowElement<B>) {
    if (has_whole_vectors && !is_reused) {
      panel.b = b.data;
      panel.b_stride = b.row_stride;
      return MultiplyPanel(panel, rows);
    }
  }
  if (has_whole_vectors && panel.columns == kPanelWidth<T> &&
      rows >= kTileRows) {
    MultiplyAndPack(panel, b, packed);
    rows -= kTileRows;
  } else {
    Pack(b, panel.depth, panel.columns, packed, panel.b_stride);
  }
  MultiplyPanel(panel, rows);
}

// The first block of rows packs each panel, and later blocks find it in
// `scratch`. `next_slab` has no depth if this is the last.
template <class T, class A, class B>
void MultiplySlab(const GemmProblem<T, A, B>& p,
                  const GemmProblem<T, A, B>& next_slab, const OuterPlan& plan,
                  T* scratch) {
  constexpr int64_t kWidth = kPanelWidth<T>;
  T* packed_a = scratch + kSlabBytes / sizeof(T);
  T* block_of_c = packed_a + kRowBlockBytes / sizeof(T);
  for (int64_t row = 0; row < p.m;) {
    const int64_t rows = plan.RowsFrom(row, p.m);
    const MatrixView<T> a = BlockOfRows(p, row, rows, packed_a);
    for (int64_t column = 0; column < p.n; column += kWidth) {
      PanelProduct<T> panel;
      panel.columns = std::min(kWidth, p.n - column);
      panel.c_stride = plan.transposes_c ? kWidth : p.c_row_stride;
      if (plan.fetches_a || plan.fetches_b || plan.fetches_c)
        LookBeyond(p, next_slab, plan, row, column, panel.lookahead);
      for (int64_t step = 0; step < p.k; step += plan.panel_depth) {
        panel.b_stride = CeilDivide(panel.columns, kLanes<T>) * kLanes<T>;
        // Panels that are used only once all take the same, cached, place.
        T* packed = rows == p.m
                        ? scratch
                        : scratch + column * p.k + step * panel.b_stride;
        panel.a = From(a, 0, step);
        panel.b = packed;
        panel.depth = std::min(plan.panel_depth, p.k - step);
        panel.c = plan.transposes_c ? block_of_c
                                    : p.c + row * p.c_row_stride + column;
        panel.options = {.accumulate = step > 0 || (p.options.accumulate &&
                                                    !plan.transposes_c),
                         .negate = p.options.negate};
        if (row == 0) {
          // Fewer rows do not repay the stores.
          MultiplyNewPanel(panel, From(p.b, step, column), rows,
                           p.m > (plan.fetches_b ? kMaxTileRows : kRowBlock),
                           packed);
        } else {
          MultiplyPanel(panel, rows);
        }
      }
      if (plan.transposes_c)
        StoreTransposed(block_of_c, kWidth, panel.columns, rows,
                        p.c + column * p.c_row_stride + row, p.c_row_stride,
                        p.options.accumulate);
    }
    row += rows;
  }
}

template <class T, class A, class B>
[[gnu::noinline]] void MultiplyByOuterProducts(const GemmProblem<T, A, B>& p,
                                               const OuterPlan& plan,
                                               T* scratch) {
  constexpr int64_t kWidth = kPanelWidth<T>;
  const int64_t kCapacity = kSlabBytes / sizeof(T);
  const int64_t depth = plan.slab_depth;
  const int64_t width = (p.n + kWidth) * depth <= kCapacity
                            ? p.n
                            : kCapacity / depth / kWidth * kWidth;
  const auto slab_at = [&](int64_t column, int64_t step) {
    auto slab = Slab(p, column, width, step, depth);
    if (plan.transposes_c) slab.c = p.c + column * p.c_row_stride;
    return slab;
  };
  for (int64_t column = 0; column < p.n; column += width) {
    for (int64_t step = 0; step < p.k; step += depth) {
      const auto next_slab = step + depth < p.k ? slab_at(column, step + depth)
                             : column + width < p.n ? slab_at(column + width, 0)
                                                    : GemmProblem<T, A, B>{};
      MultiplySlab(slab_at(column, step), next_slab, plan, scratch);
    }
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_OUTER_H_
