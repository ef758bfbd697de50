// The innermost loops of the product as a sum of outer products. A tile of c
// stays in registers, and each step along k adds a column of a, broadcast,
// times a row of b. So a can be read in place at any strides, while b needs
// contiguous rows.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_TILES_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_TILES_H_

#include <algorithm>
#include <cstdint>

#include "src/backends/cpu/simd/gemm/gemm_kernels.h"
#include "src/backends/cpu/simd/gemm/gemm_lookahead.h"
#include "src/backends/cpu/simd/gemm/gemm_pack.h"
#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/gemm/gemm_widen.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm {

// A tile needs a register for each sum, for each vector of b and for a. Taller
// than eight rows, it would run out of registers for the addresses.
inline constexpr int kMaxTileVectors = kRegisters / 8;
inline constexpr int kMaxTileRows = 8;
constexpr int TileRows(int64_t vectors) {
  return vectors == kMaxTileVectors ? 6 : kMaxTileRows;
}

// A panel is a slice of b, at most one tile wide.
template <class T>
inline constexpr int64_t kPanelWidth = int64_t{kMaxTileVectors} * kLanes<T>;

// The work of one panel. Tiles move `a` and `c` down as they finish.
template <class T>
struct PanelProduct {
  MatrixView<T> a;
  const T* b;  // Its rows hold whole vectors.
  int64_t b_stride;
  T* c;
  int64_t c_stride;
  int64_t depth;
  int64_t columns;
  GemmOptions options;
  Lookahead lookahead;
};

#if defined(__AVX2__)
inline constexpr bool kHasMasks = true;
#else
inline constexpr bool kHasMasks = false;
#endif

// Every sum leaves the registers here, which is the place for an epilogue.
template <class T, int Rows, int Vectors>
[[gnu::always_inline]] inline void StoreTile(
    const Vector<T> (&sums)[Rows][Vectors], T* c, int64_t c_stride,
    int64_t columns, bool accumulate) {
  constexpr int kLast = Vectors - 1;
  const bool ragged = columns != Vectors * kLanes<T>;
  // Without masks, a part of a vector takes too much code to repeat for each
  // row.
  if (!kHasMasks && ragged) {
    T tile[Rows][Vectors][kLanes<T>];
    TAPEFLOW_UNROLL
    for (int i = 0; i < Rows; ++i) {
      TAPEFLOW_UNROLL
      for (int j = 0; j < Vectors; ++j) sums[i][j].store_unaligned(tile[i][j]);
    }
    StoreSums(&tile[0][0][0], Vectors * kLanes<T>, Rows, columns, c, c_stride,
              {.accumulate = accumulate});
    return;
  }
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

struct PlainProduct {
  template <class T>
  static Vector<T> MulAdd(Vector<T> a, Vector<T> b, Vector<T> sum) {
    return native::MulAdd(a, b, sum);
  }
};

// Computes one tile from the rows at `b`. With `PacksB` it also stores them at
// `packed_b` as it loads them, which hides the cost of packing behind the
// arithmetic.
template <int Rows, int Vectors, bool PacksB, class Product, class T, class B>
[[gnu::always_inline]] inline void MultiplyTile(PanelProduct<T>& panel,
                                                const B* b, int64_t b_step,
                                                T* packed_b) {
  const int64_t a_row_stride = panel.a.row_stride;
  const int64_t a_step = panel.a.column_stride;
  Vector<T> sums[Rows][Vectors];
  TAPEFLOW_UNROLL
  for (int i = 0; i < Rows; ++i) {
    TAPEFLOW_UNROLL
    for (int j = 0; j < Vectors; ++j) sums[i][j] = Vector<T>(T{0});
  }
  const T* a = panel.a.data;
  int64_t steps_left = panel.depth;
  int64_t wait = panel.lookahead.wait();
  do {
    int64_t steps = std::min(steps_left, wait);
    steps_left -= steps;
    wait -= steps;
    do {
      Vector<T> b_row[Vectors];
      TAPEFLOW_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        b_row[j] = LoadWide<true>(b + j * kLanes<T>);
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
          sums[i][j] = Product::MulAdd(a_element, b_row[j], sums[i][j]);
        }
      }
      a += a_step;
      b += b_step;
      // Otherwise GCC makes a second loop for a step of 1, and multiplies to
      // find where each loop ends.
      asm("" : "+r"(a), "+r"(b));
    } while (--steps != 0);
    if (wait == 0) wait = panel.lookahead.Fetch();
  } while (steps_left != 0);
  panel.lookahead.wait() = wait;
  if (panel.options.negate) [[unlikely]] {
    TAPEFLOW_UNROLL
    for (int i = 0; i < Rows; ++i) {
      TAPEFLOW_UNROLL
      for (int j = 0; j < Vectors; ++j) sums[i][j].data = -sums[i][j].data;
    }
  }
  StoreTile(sums, panel.c, panel.c_stride,
            PacksB ? kPanelWidth<T> : panel.columns, panel.options.accumulate);
  panel.a.data += Rows * a_row_stride;
  panel.c += Rows * panel.c_stride;
}

// Computes `count` tiles down a panel.
template <class T, int Rows, int Vectors>
[[gnu::noinline]] void MultiplyTiles(PanelProduct<T>& panel, int64_t count) {
  for (; count > 0; --count)
    MultiplyTile<Rows, Vectors, false, PlainProduct, T>(
        panel, panel.b, panel.b_stride, nullptr);
}

// Computes the first tile of a panel of full width, and packs `b` for the
// others.
template <class T, class B>
[[gnu::noinline]] void MultiplyAndPack(PanelProduct<T>& panel, MatrixView<B> b,
                                       T* packed_b) {
  MultiplyTile<TileRows(kMaxTileVectors), kMaxTileVectors, true, PlainProduct>(
      panel, b.data, b.row_stride, packed_b);
}

// Computes one tile of any height up to `Rows`.
template <class T, int Vectors, int Rows = TileRows(Vectors)>
[[gnu::always_inline]] inline void MultiplyShortTile(PanelProduct<T>& panel,
                                                     int64_t rows) {
  if (rows == Rows) {
    MultiplyTiles<T, Rows, Vectors>(panel, 1);
  } else if constexpr (Rows > 1) {
    MultiplyShortTile<T, Vectors, Rows - 1>(panel, rows);
  }
}

// Computes `rows` rows of a panel.
template <class T, int Vectors = kMaxTileVectors>
void MultiplyPanel(PanelProduct<T>& panel, int64_t rows) {
  if constexpr (Vectors > 1) {
    if (panel.columns <= (Vectors - 1) * kLanes<T>) {
      MultiplyPanel<T, Vectors - 1>(panel, rows);
      return;
    }
  }
  constexpr int kRows = TileRows(Vectors);
  // A very short tile cannot hide the latency of its additions, so the last
  // two tiles share what is left over.
  const int64_t whole = rows / kRows - (rows > kRows && rows % kRows != 0);
  rows -= whole * kRows;
  if (whole > 0) MultiplyTiles<T, kRows, Vectors>(panel, whole);
  if (rows > kRows) {
    MultiplyShortTile<T, Vectors>(panel, rows / 2);
    rows -= rows / 2;
  }
  if (rows > 0) MultiplyShortTile<T, Vectors>(panel, rows);
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_TILES_H_
