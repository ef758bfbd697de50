// The product as a sum of outer products. A tile of c stays in registers, and
// each step along k adds a column of a, broadcast, times a row of b. So a can
// be read in place at any strides, while b needs contiguous rows.
//
// The operands of the next stage are fetched while this one computes. A tile
// reads across their rows, which the processor's own prefetching does not
// follow, and a burst of requests would stall it. So each step of a tile asks
// for one cache line.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_OUTER_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_OUTER_H_

#include <algorithm>
#include <cstdint>
#include <utility>

#include "src/backends/cpu/simd/gemm/gemm_kernels.h"
#include "src/backends/cpu/simd/gemm/gemm_pack.h"
#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/gemm/gemm_views.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm {

inline constexpr int64_t kLineBytes = 64;

// The lines that some tiles ask for. Addresses are integers, since they may lie
// beyond an operand.
struct Lines {
  uintptr_t first = 0;
  int64_t step_bytes = 0;
  int64_t tile_bytes = 0;
  int64_t tiles = 0;
};

// `count` elements in order, for tiles of `depth` steps.
template <class T>
Lines LinesInOrder(const T* base, int64_t offset, int64_t count,
                   int64_t depth) {
  constexpr auto kSize = static_cast<int64_t>(sizeof(T));
  return {reinterpret_cast<uintptr_t>(base) + offset * kSize, kLineBytes,
          depth * kLineBytes, CeilDivide(count * kSize, depth * kLineBytes)};
}

// `width` elements of a row for each step.
template <class T>
Lines LinesDownRows(const T* first, int64_t width, int64_t row_stride) {
  constexpr auto kSize = static_cast<int64_t>(sizeof(T));
  return {reinterpret_cast<uintptr_t>(first), row_stride * kSize, kLineBytes,
          CeilDivide(width * kSize, kLineBytes)};
}

class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const Lines& first, const Lines& second)
      : now_(first), later_(second) {}

  // How many more tiles have lines to ask for in `lines()`.
  int64_t tiles() {
    if (now_.tiles == 0) now_ = std::exchange(later_, {});
    return now_.tiles;
  }
  const Lines& lines() const { return now_; }
  void NextTile() {
    now_.first += now_.tile_bytes;
    --now_.tiles;
  }

 private:
  Lines now_;
  Lines later_;
};

// A tile needs a register for each sum, for each vector of b and for a. Taller
// than eight rows, it would run out of registers for the addresses.
inline constexpr int kMaxTileVectors = kRegisters / 8;
inline constexpr int kMaxTileRows = 8;
constexpr int TileRows(int64_t vectors) {
  return vectors == kMaxTileVectors ? 6 : kMaxTileRows;
}

// A panel is a slice of b, one tile wide and at most kMaxDepth deep. A block of
// panels stays in the second-level cache while blocks of rows of a go by.
inline constexpr int64_t kMaxDepth = 512;
inline constexpr int64_t kPanelBlockBytes = 512 << 10;
inline constexpr int64_t kRowBlock = 48;
// Down a column of a transposed a, each step takes a cache line of its own.
inline constexpr int64_t kMaxTransposedDepth = 256;
// A weight's gradient is a long sum into a c that stays in the cache. Then a
// panel may as well be shallow enough for the first-level cache.
inline constexpr int64_t kShallowDepth = 96;

// The scratch holds a block of panels, and then a block of rows of a.
inline constexpr int64_t kOuterScratchBytes =
    kPanelBlockBytes + 2 * kRowBlock * kMaxTransposedDepth * sizeof(double);

// The work of one panel. Tiles move `a` and `c` down as they finish.
template <class T>
struct PanelProduct {
  MatrixView<T> a;
  const T* b;  // Its rows hold whole vectors.
  int64_t b_stride;
  T* packed_b;  // Where a packing tile leaves its copy of b.
  T* c;
  int64_t c_stride;
  int64_t depth;
  int64_t columns;
  GemmOptions options;
  Lookahead* lookahead = nullptr;
};

// Every sum leaves the registers here, which is the place for an epilogue.
template <class T, int Rows, int Vectors>
[[gnu::always_inline]] inline void StoreTile(
    const Vector<T> (&sums)[Rows][Vectors], T* c, int64_t c_stride,
    int64_t columns, bool accumulate) {
  constexpr int kLast = Vectors - 1;
  const bool ragged = columns != Vectors * kLanes<T>;
  const FirstLanes<T> last_lanes(columns - kLast * kLanes<T>);
  TAPEFLOW_UNROLL
  for (int i = 0; i < Rows; ++i) {
    TAPEFLOW_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      T* to = c + j * kLanes<T>;
      Vector<T> sum = sums[i][j];
      if (j == kLast && ragged) {
        if (accumulate) sum += last_lanes.Load(to);
        last_lanes.Store(sum, to);
      } else {
        if (accumulate) sum += Vector<T>::load_unaligned(to);
        sum.store_unaligned(to);
      }
    }
    c += c_stride;
    // Otherwise GCC works out every address beforehand, and spills them.
    asm("" : "+r"(c));
  }
}

// Computes `count` tiles down a panel. With `PacksB` it also stores the rows of
// b as it loads them, which hides the cost of packing behind the arithmetic.
template <class T, int Rows, int Vectors, bool PacksB, bool LooksAhead = false>
[[gnu::noinline]] void MultiplyTiles(PanelProduct<T>& panel, int64_t count) {
  const int64_t a_row_stride = panel.a.row_stride;
  const int64_t a_step = panel.a.column_stride;
  const int64_t b_step = panel.b_stride;
  for (; count > 0; --count) {
    Vector<T> sums[Rows][Vectors];
    TAPEFLOW_UNROLL
    for (int i = 0; i < Rows; ++i) {
      TAPEFLOW_UNROLL
      for (int j = 0; j < Vectors; ++j) sums[i][j] = Vector<T>(T{0});
    }
    const T* a = panel.a.data;
    const T* b = panel.b;
    T* packed_b = panel.packed_b;
    int64_t steps = panel.depth;
    Lines ahead;
    if constexpr (LooksAhead) {
      ahead = panel.lookahead->lines();
      panel.lookahead->NextTile();
    }
    do {
      Vector<T> b_row[Vectors];
      TAPEFLOW_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        b_row[j] = LoadOnce(b + j * kLanes<T>);
        if constexpr (PacksB) {
          b_row[j].store_aligned(packed_b);
          packed_b += kLanes<T>;
        }
      }
      TAPEFLOW_UNROLL
      for (int i = 0; i < Rows; ++i) {
        const Vector<T> a_element(a[i * a_row_stride]);
        TAPEFLOW_UNROLL
        for (int j = 0; j < Vectors; ++j) {
          sums[i][j] = native::MulAdd(a_element, b_row[j], sums[i][j]);
        }
      }
      if constexpr (LooksAhead) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never read.
        __builtin_prefetch(reinterpret_cast<const void*>(ahead.first));
        ahead.first += ahead.step_bytes;
      }
      a += a_step;
      b += b_step;
    } while (--steps > 0);
    if (panel.options.negate) [[unlikely]] {
      TAPEFLOW_UNROLL
      for (int i = 0; i < Rows; ++i) {
        TAPEFLOW_UNROLL
        for (int j = 0; j < Vectors; ++j) sums[i][j].data = -sums[i][j].data;
      }
    }
    StoreTile(sums, panel.c, panel.c_stride, panel.columns,
              panel.options.accumulate);
    panel.a.data += Rows * a_row_stride;
    panel.c += Rows * panel.c_stride;
  }
}

// Computes one tile of any height up to `Rows`.
template <class T, int Vectors, int Rows = TileRows(Vectors)>
[[gnu::always_inline]] inline void MultiplyShortTile(PanelProduct<T>& panel,
                                                     int64_t rows) {
  if (rows == Rows) {
    MultiplyTiles<T, Rows, Vectors, false>(panel, 1);
  } else if constexpr (Rows > 1) {
    MultiplyShortTile<T, Vectors, Rows - 1>(panel, rows);
  }
}

// Computes `rows` rows of a panel. With `packs_b` there are at least
// kMaxTileRows, and the first tile packs b for the others.
template <class T, int Vectors = kMaxTileVectors>
void MultiplyPanel(PanelProduct<T>& panel, int64_t rows, bool packs_b) {
  if constexpr (Vectors > 1) {
    if (panel.columns <= (Vectors - 1) * kLanes<T>) {
      MultiplyPanel<T, Vectors - 1>(panel, rows, packs_b);
      return;
    }
  }
  constexpr int kRows = TileRows(Vectors);
  if (packs_b) {
    MultiplyTiles<T, kRows, Vectors, true>(panel, 1);
    panel.b = panel.packed_b;
    panel.b_stride = Vectors * kLanes<T>;
    rows -= kRows;
  }
  // A very short tile cannot hide the latency of its additions, so the last
  // two tiles share what is left over.
  int64_t whole = rows / kRows - (rows > kRows && rows % kRows != 0);
  rows -= whole * kRows;
  if constexpr (Vectors == kMaxTileVectors) {
    while (panel.lookahead != nullptr && whole > 0 &&
           panel.lookahead->tiles() > 0) {
      const int64_t count = std::min(whole, panel.lookahead->tiles());
      MultiplyTiles<T, kRows, Vectors, false, true>(panel, count);
      whole -= count;
    }
  }
  if (whole > 0) MultiplyTiles<T, kRows, Vectors, false>(panel, whole);
  if (rows > kRows) {
    MultiplyShortTile<T, Vectors>(panel, rows / 2);
    rows -= rows / 2;
  }
  if (rows > 0) MultiplyShortTile<T, Vectors>(panel, rows);
}

// Down the columns of a transposed a, each step of a tile takes a cache line of
// its own, and those push the panel out of the first-level cache. A copy by
// rows costs about as much as ten columns of c.
template <class T>
MatrixView<T> BlockOfRows(const GemmProblem<T>& p, int64_t row, int64_t rows,
                          T* scratch) {
  constexpr int64_t kFar = 256 / sizeof(T);
  constexpr int64_t kManyColumns = 192;
  const MatrixView<T> a = From(p.a, row, 0);
  if (a.column_stride <= kFar || p.n < kManyColumns) return a;
  T* packed = scratch + kPanelBlockBytes / sizeof(T);
  const int64_t padded = CeilDivide(p.k, kLanes<T>) * kLanes<T>;
  Pack(a, rows, p.k, packed, padded);
  return {packed, padded, 1};
}

// With a small b nearly every step would ask for a line, which costs a few
// percent if the lines are in the cache already.
template <class T>
bool IsWorthLookingAhead(const GemmProblem<T>& p) {
  constexpr int64_t kLargeB = (64 << 10) / sizeof(T);
  constexpr int64_t kBeyondCache = (1 << 20) / sizeof(T);
  return p.m >= kRowBlock &&
         (p.k * p.n >= kLargeB || p.m * (p.k + p.n) >= kBeyondCache);
}

// The block of rows of a and of c that begins at `row`, where they are dense.
// Rows after the end may be those of the next call.
template <class T>
Lookahead NextRows(const GemmProblem<T>& p, int64_t row) {
  const int64_t a_rows = p.a.row_stride == p.k ? kRowBlock : 0;
  const int64_t c_rows = p.c_row_stride == p.n ? kRowBlock : 0;
  return {LinesInOrder(p.a.data, row * p.k, a_rows * p.k, p.k),
          LinesInOrder(p.c, row * p.n, c_rows * p.n, p.k)};
}

// The product for a b that is one block of panels. The first block of rows
// packs each panel, if that pays, and later blocks find it in `scratch`.
template <class T>
void MultiplyPanelBlock(const GemmProblem<T>& p, T* scratch,
                        Lookahead* next_slab = nullptr) {
  constexpr int64_t kWidth = kMaxTileVectors * kLanes<T>;
  for (int64_t row = 0; row < p.m;) {
    const int64_t rows = p.m - row < 2 * kRowBlock ? p.m - row : kRowBlock;
    const MatrixView<T> a = BlockOfRows(p, row, rows, scratch);
    Lookahead next_rows;
    Lookahead* lookahead = next_slab;
    if (p.a.column_stride == 1 && IsWorthLookingAhead(p)) {
      next_rows = NextRows(p, row + rows);
      lookahead = &next_rows;
    }
    for (int64_t column = 0; column < p.n; column += kWidth) {
      const int64_t columns = std::min(kWidth, p.n - column);
      const int64_t padded = CeilDivide(columns, kLanes<T>) * kLanes<T>;
      // Panels that are used only once all take the same, cached, place.
      T* packed = rows == p.m ? scratch : scratch + column * p.k;
      PanelProduct<T> panel{.a = From(a, 0, 0),
                            .b = packed,
                            .b_stride = padded,
                            .packed_b = packed,
                            .c = p.c + row * p.c_row_stride + column,
                            .c_stride = p.c_row_stride,
                            .depth = p.k,
                            .columns = columns,
                            .options = p.options,
                            .lookahead = lookahead};
      bool packs_b = false;
      if (row == 0) {
        const MatrixView<T> b = From(p.b, 0, column);
        if (b.column_stride == 1 && columns == padded) {
          panel.b = b.data;
          panel.b_stride = b.row_stride;
          packs_b = p.m > kRowBlock;  // Fewer rows do not repay the stores.
        } else {
          Pack(b, p.k, columns, packed, padded);
        }
      }
      MultiplyPanel(panel, rows, packs_b);
    }
    row += rows;
  }
}

// Uses kOuterScratchBytes of `scratch`. The order of each sum does not depend
// on m or n.
template <class T>
void MultiplyByOuterProducts(const GemmProblem<T>& p, T* scratch) {
  constexpr int64_t kWidth = kMaxTileVectors * kLanes<T>;
  constexpr int64_t kCapacity = kPanelBlockBytes / sizeof(T);
  const int64_t max_depth =
      p.a.column_stride == 1 ? kMaxDepth : kMaxTransposedDepth;
  if (p.k <= max_depth && (p.n + kWidth) * p.k <= kCapacity) {
    MultiplyPanelBlock(p, scratch);
    return;
  }
  const bool rows_are_steps = p.a.row_stride == 1 && p.b.column_stride == 1;
  // The strides bound the size of c, and are the same for all its blocks. With
  // few rows no panel is read twice.
  const bool is_shallow =
      rows_are_steps && p.k > max_depth && p.a.column_stride > kLanes<float> &&
      p.b.row_stride > 1 && p.a.column_stride <= kCapacity / p.b.row_stride;
  const int64_t depth =
      CeilDivide(p.k, CeilDivide(p.k, is_shallow ? kShallowDepth : max_depth));
  const int64_t width = kCapacity / depth / kWidth * kWidth;
  for (int64_t column = 0; column < p.n; column += width) {
    for (int64_t step = 0; step < p.k; step += depth) {
      Lookahead next_slab;
      if (rows_are_steps && step + depth < p.k) {
        const GemmProblem<T> next = Slab(p, column, width, step + depth, depth);
        next_slab = {LinesDownRows(next.b.data, next.n, next.b.row_stride),
                     LinesDownRows(next.a.data, next.m, next.a.column_stride)};
      }
      MultiplyPanelBlock(Slab(p, column, width, step, depth), scratch,
                         &next_slab);
    }
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_OUTER_H_
