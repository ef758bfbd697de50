// The product of two bfloat16 matrices by an instruction that multiplies a pair
// of them in each lane, and adds both products to a float32. With neighbours
// along k packed into one word, it is the usual tile at half the depth.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_PAIRS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_PAIRS_H_

#include <algorithm>
#include <cstdint>

#include "src/backends/cpu/simd/gemm/gemm_kernels.h"
#include "src/backends/cpu/simd/gemm/gemm_outer.h"
#include "src/backends/cpu/simd/gemm/gemm_pack.h"
#include "src/backends/cpu/simd/gemm/gemm_tiles.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm {

// The instruction from ordinary ones, but that it keeps subnormals.
struct EmulatedDotOfPairs {
  static Vector<float> MulAdd(Vector<float> a, Vector<float> b,
                              Vector<float> sum) {
    const auto low = [](Vector<float> x) {
      return native::FromBits<float>(native::ToBits(x) << 16);
    };
    const auto high = [](Vector<float> x) {
      return native::FromBits<float>(native::ToBits(x) >> 16 << 16);
    };
    return native::MulAdd(low(a), low(b),
                          native::MulAdd(high(a), high(b), sum));
  }
};

// Leaves rows 2i and 2i + 1 of `from` in the halves of row i of `to`. It first
// widens them all there, which serves any strides.
[[gnu::noinline]] inline void PackPairs(MatrixView<BFloat16Element> from,
                                        int64_t rows, int64_t columns,
                                        float* to, int64_t stride) {
  Pack(from, rows, columns, to, stride);
  for (int64_t i = 0; i < rows; i += 2) {
    for (int64_t j = 0; j < columns; j += kLanes<float>) {
      native::Bits32 pairs =
          native::ToBits(LoadWide(to + i * stride + j)) >> 16;
      if (i + 1 < rows)
        pairs |= native::ToBits(LoadWide(to + (i + 1) * stride + j));
      native::FromBits<float>(pairs).store_aligned(to + i / 2 * stride + j);
    }
  }
}

inline constexpr int kPairTileRows = TileRows(kMaxTileVectors);

// Sets a dense `tile` from packed pairs.
template <class Dot>
[[gnu::always_inline]] inline void MultiplyTileOfPairs(const float* a,
                                                       const float* b,
                                                       int64_t pairs,
                                                       float* tile) {
  constexpr int64_t kWidth = kPanelWidth<float>;
  PanelProduct<float> panel;
  panel.a = {a, 1, kRowBlock};
  panel.c = tile;
  panel.c_stride = panel.columns = kWidth;
  panel.depth = pairs;
  MultiplyTile<kPairTileRows, kMaxTileVectors, false, Dot, float>(
      panel, b, kWidth, nullptr);
}

using PairTileLoop = void (*)(const float* a, const float* b, int64_t pairs,
                              float* tile);

inline void MultiplyTileByEmulation(const float* a, const float* b,
                                    int64_t pairs, float* tile) {
  MultiplyTileOfPairs<EmulatedDotOfPairs>(a, b, pairs, tile);
}

#if defined(__AVX512F__)
// These two alone are built for AVX512-BF16.
struct DotOfPairs {
  [[gnu::target("avx512bf16")]] static Vector<float> MulAdd(Vector<float> a,
                                                            Vector<float> b,
                                                            Vector<float> sum) {
    return _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(a.data),
                            reinterpret_cast<__m512bh>(b.data));
  }
};

[[gnu::target("avx512bf16"), gnu::flatten]] inline void MultiplyTileNatively(
    const float* a, const float* b, int64_t pairs, float* tile) {
  MultiplyTileOfPairs<DotOfPairs>(a, b, pairs, tile);
}
#endif

// Every tile is whole and goes to the scratch, from where its part within c is
// copied.
[[gnu::noinline]] inline void MultiplyByPairs(const PairProblem& whole,
                                              PairTileLoop multiply_tile,
                                              float* scratch) {
  constexpr int64_t kWidth = kPanelWidth<float>;
  // The last panel takes twice its room while it is packed.
  constexpr int64_t kPairs = kMaxDepth / 2;
  constexpr int64_t kSlabWidth = kSlabBytes / sizeof(float) / kPairs - kWidth;
  float* packed_a = scratch + kSlabBytes / sizeof(float);
  float* tile = packed_a + kRowBlockBytes / sizeof(float);
  for (int64_t column = 0; column < whole.n; column += kSlabWidth) {
    for (int64_t step = 0; step < whole.k; step += kMaxDepth) {
      const PairProblem p = Slab(whole, column, kSlabWidth, step, kMaxDepth);
      for (int64_t j = 0; j < p.n; j += kWidth)
        PackPairs(From(p.b, 0, j), p.k, std::min(kWidth, p.n - j),
                  scratch + j * kPairs, kWidth);
      for (int64_t row = 0; row < p.m; row += kRowBlock) {
        const int64_t rows = std::min(kRowBlock, p.m - row);
        PackPairs(Transposed(From(p.a, row, 0)), p.k, rows, packed_a,
                  kRowBlock);
        for (int64_t j = 0; j < p.n; j += kWidth) {
          for (int64_t i = 0; i < rows; i += kPairTileRows) {
            multiply_tile(packed_a + i, scratch + j * kPairs,
                          CeilDivide(p.k, 2), tile);
            StoreSums(tile, kWidth, std::min<int64_t>(kPairTileRows, rows - i),
                      std::min(kWidth, p.n - j),
                      p.c + (row + i) * p.c_row_stride + j, p.c_row_stride,
                      p.options);
          }
        }
      }
    }
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_PAIRS_H_
