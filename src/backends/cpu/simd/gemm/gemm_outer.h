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
inline constexpr int64_t kSlabBytes = 384 << 10;
inline constexpr int64_t kRowBlock = 48;
inline constexpr int64_t kTallRowBlock = 3 * kRowBlock;

// The scratch holds a slab, a block of rows of a, and a block of c. Only an a
// that is read in place has tall blocks.
inline constexpr int64_t kRowBlockBytes =
    2 * kRowBlock * kMaxDepth * sizeof(float);
static_assert(kSlabBytes + kRowBlockBytes +
                  2 * kTallRowBlock * kPanelWidth<float> * sizeof(float) <=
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

template <class T>
[[gnu::noinline]] OuterPlan PlanOuterProducts(const GemmProblem<T>& p,
                                              bool transposes_c,
                                              bool widens_a) {
  constexpr int64_t kBeyondCache = (1 << 20) / sizeof(T);
  // A panel that stays in the first-level cache leaves that cache's few
  // buffers for misses to the lines that come from memory.
  constexpr int64_t kShallow =
      std::min<int64_t>(kMaxDepth, (32 << 10) / sizeof(T) / kPanelWidth<T>);
  // A shallower tile has no time to spare for anything but c.
  constexpr int64_t kLeastDepth = 48;
  constexpr int64_t kGradientDepth = 96;
  const bool b_is_large = IsLargeMatrix<T>(p.k, p.n);
  // With more, reading b is a small part of the work.
  const bool has_few_rows = b_is_large && p.m <= 320;
  const bool a_is_by_rows = p.a.column_stride == 1;
  // Down a column of a transposed a, each step takes a cache line of its own.
  int64_t depth = a_is_by_rows ? kMaxDepth : kMaxDepth / 2;
  if (has_few_rows && a_is_by_rows && p.b.column_stride == 1) {
    // The fewer the rows, the more of the time goes on memory, which is
    // quickest for a few long rows of b at a time. A shallow panel has to visit
    // c more.
    depth = std::clamp<int64_t>(p.m + 16, kLeastDepth, kShallow);
  } else if (p.b.column_stride == 1 && p.a.row_stride == 1 && p.k > depth &&
             p.m > kLanes<float> && p.n > 1 && p.m * p.n <= kBeyondCache / 2) {
    // A weight's gradient is a long sum into a c that stays in the cache.
    depth = kGradientDepth;
  }
  depth = EvenDepth<T>(p.k, depth);
  const bool a_is_weight = transposes_c && IsLargeMatrix<T>(p.m, p.k);
  return {
      .slab_depth = depth,
      .panel_depth =
          EvenDepth<T>(depth, a_is_weight || has_few_rows ? kShallow : depth),
      .block_rows = has_few_rows && a_is_by_rows && !transposes_c && !widens_a
                        ? kTallRowBlock
                        : kRowBlock,
      .transposes_c = transposes_c,
      .fetches_a = a_is_weight || p.m * p.k >= kBeyondCache,
      .fetches_b = b_is_large,
      .fetches_c = p.m * p.n >= kBeyondCache && p.k >= kLeastDepth};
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

// Panels are fetched in groups, whose rows are as long as a request.
template <class B>
inline constexpr int64_t kGroupWidth = Lookahead::kRequestBytes / sizeof(B);

// Asks for what the work after the group of panels at (row, column) will be the
// first to touch. `next_slab` is null if there is none.
template <class T, class A, class B>
[[gnu::noinline]] void LookBeyond(const GemmProblem<T, A, B>& slab,
                                  const GemmProblem<T, A, B>* next_slab,
                                  const OuterPlan& plan, int64_t row,
                                  int64_t column, Lookahead& lookahead) {
  constexpr int64_t kGroup = kGroupWidth<B>;
  lookahead.Clear();
  const int64_t rows = plan.RowsFrom(row, slab.m);
  const bool is_last_block = row + rows == slab.m;
  const int64_t next_row = is_last_block ? 0 : row + rows;
  const auto* below = is_last_block ? next_slab : &slab;
  const int64_t groups = CeilDivide(slab.n, kGroup);
  // The groups of a block of rows share the fetching of the next block.
  if (plan.fetches_a && below != nullptr) {
    lookahead.Add(From(below->a, next_row, 0),
                  plan.RowsFrom(next_row, below->m), below->k,
                  {column / kGroup, groups});
  }
  // The first block of rows reads a slab faster than memory can follow, so the
  // other blocks bring the next one nearer.
  if (plan.fetches_b && row > 0 && next_slab != nullptr) {
    const int64_t blocks = slab.m / plan.block_rows - 1;
    const int64_t block = row / plan.block_rows - 1;
    lookahead.Add(next_slab->b, next_slab->k, next_slab->n,
                  {block * groups + column / kGroup, blocks * groups});
  }
  const bool is_last_group = column + kGroup >= slab.n;
  if (const auto* p = is_last_group ? below : &slab) {
    const int64_t i = is_last_group ? next_row : row;
    const int64_t j = is_last_group ? 0 : column + kGroup;
    const int64_t width = std::min(kGroup, p->n - j);
    const MatrixView<T> c = {p->c, p->c_row_stride, 1};
    if (plan.fetches_c)
      lookahead.Add(From(plan.transposes_c ? Transposed(c) : c, i, j),
                    plan.RowsFrom(i, p->m), width);
    if (plan.fetches_b && i == 0) lookahead.Add(From(p->b, 0, j), p->k, width);
  }
  const int64_t columns = std::min(kGroup, slab.n - column);
  const int64_t tiles = CeilDivide(
      rows, TileRows(CeilDivide(std::min(columns, kPanelWidth<T>), kLanes<T>)));
  lookahead.SpreadOver(CeilDivide(columns, kPanelWidth<T>) * tiles * slab.k);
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
// `scratch`.
template <class T, class A, class B>
[[gnu::noinline]] void MultiplySlab(const GemmProblem<T, A, B>& p,
                                    const GemmProblem<T, A, B>* next_slab,
                                    const OuterPlan& plan, T* scratch) {
  constexpr int64_t kWidth = kPanelWidth<T>;
  T* packed_a = scratch + kSlabBytes / sizeof(T);
  T* block_of_c = packed_a + kRowBlockBytes / sizeof(T);
  PanelProduct<T> panel;
  // The panels of a slab are summed before they are added to c, whichever way
  // round c is.
  const bool sums_aside =
      plan.transposes_c || (p.options.accumulate && p.k > plan.panel_depth);
  panel.c_stride = sums_aside ? kWidth : p.c_row_stride;
  const bool looks_ahead = plan.fetches_a || plan.fetches_b || plan.fetches_c;
  for (int64_t row = 0; row < p.m;) {
    const int64_t rows = plan.RowsFrom(row, p.m);
    const MatrixView<T> a = BlockOfRows(p, row, rows, packed_a);
    for (int64_t column = 0; column < p.n; column += kWidth) {
      panel.columns = std::min(kWidth, p.n - column);
      if (looks_ahead && column % kGroupWidth<B> == 0)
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
        panel.c = sums_aside ? block_of_c : p.c + row * p.c_row_stride + column;
        panel.options = {
            .accumulate = step > 0 || (p.options.accumulate && !sums_aside),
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
      if (plan.transposes_c) {
        StoreTransposed(block_of_c, kWidth, panel.columns, rows,
                        p.c + column * p.c_row_stride + row, p.c_row_stride,
                        p.options.accumulate);
      } else if (sums_aside) {
        StoreSums(block_of_c, kWidth, rows, panel.columns,
                  p.c + row * p.c_row_stride + column, p.c_row_stride,
                  {.accumulate = true});
      }
    }
    row += rows;
  }
}

template <class T, class A, class B>
[[gnu::noinline]] void MultiplySlabs(const GemmProblem<T, A, B>& p,
                                     const OuterPlan& plan, T* scratch) {
  const int64_t depth = plan.slab_depth;
  const int64_t width =
      kSlabBytes / sizeof(T) / depth / kGroupWidth<B> * kGroupWidth<B>;
  const auto slab_at = [&](int64_t column, int64_t step) {
    auto slab = Slab(p, column, width, step, depth);
    if (plan.transposes_c) slab.c = p.c + column * p.c_row_stride;
    return slab;
  };
  for (int64_t column = 0; column < p.n; column += width) {
    for (int64_t step = 0; step < p.k; step += depth) {
      const bool is_deepest = step + depth >= p.k;
      const bool is_last = is_deepest && column + width >= p.n;
      const auto next =
          slab_at(is_deepest && !is_last ? column + width : column,
                  is_deepest ? 0 : step + depth);
      MultiplySlab(slab_at(column, step), is_last ? nullptr : &next, plan,
                   scratch);
    }
  }
}

template <class T, class A, class B>
[[gnu::always_inline]] inline void MultiplyByOuterProducts(
    const GemmProblem<T, A, B>& p, const OuterPlan& plan, T* scratch) {
  if (p.k <= plan.slab_depth &&
      p.k * (kPanelWidth<T> + p.n) <= int64_t{kSlabBytes / sizeof(T)}) {
    MultiplySlab<T, A, B>(p, nullptr, plan, scratch);
  } else {
    MultiplySlabs(p, plan, scratch);
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_OUTER_H_
