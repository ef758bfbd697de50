// Transposition. It only moves bits, so T stands for every dtype of its size.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_TRANSPOSE_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_TRANSPOSE_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "src/backends/cpu/simd/vec.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {

// Picks lanes from two vectors in turn, starting at lane kFirst of each.
template <size_t kLanes, size_t kFirst>
constexpr size_t Interleaved(size_t lane) {
  return kFirst + lane / 2 + lane % 2 * kLanes;
}

// Interleaving the two halves of a square rotates the bits of each element's
// (row, column) index by one, so log₂ kLanes rounds swap row and column.
template <class T>
void TransposeSquare(const T* in, int64_t in_stride, T* out,
                     int64_t out_stride) {
  using V = Vec<T>;
  constexpr int kLanes = V::kLanes;
  constexpr int kHalf = kLanes / 2;
  V rows[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) rows[i] = V::Load(in + i * in_stride);
#pragma GCC unroll 4
  for (int span = 1; span < kLanes; span *= 2) {
    V mixed[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < kLanes; i += 2) {
      const V a = rows[i / 2];
      const V b = rows[i / 2 + kHalf];
      mixed[i] = V::template Shuffle<Interleaved<kLanes, 0>>(a, b);
      mixed[i + 1] = V::template Shuffle<Interleaved<kLanes, kHalf>>(a, b);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) rows[i].Store(out + i * out_stride);
}

template <class T>
void TransposeTile(int64_t rows, int64_t columns, const T* in,
                   int64_t in_stride, T* out, int64_t out_stride) {
  if constexpr (std::is_floating_point_v<T>) {
    constexpr int64_t kLanes = Vec<T>::kLanes;
    if (rows >= kLanes && columns >= kLanes) {
      // The last square along each side overlaps the one before it.
      for (int64_t i = 0; i < rows; i += kLanes) {
        const int64_t r = i + kLanes <= rows ? i : rows - kLanes;
        for (int64_t j = 0; j < columns; j += kLanes) {
          const int64_t c = j + kLanes <= columns ? j : columns - kLanes;
          TransposeSquare(in + c * in_stride + r, in_stride,
                          out + r * out_stride + c, out_stride);
        }
      }
      return;
    }
  }
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = 0; c < columns; ++c) {
      std::memcpy(out + r * out_stride + c, in + c * in_stride + r, sizeof(T));
    }
  }
}

// out[r * out_stride + c] = in[c * in_stride + r], in tiles that fit in cache.
template <class T>
[[gnu::flatten]] void Transpose(int64_t rows, int64_t columns, const void* in,
                                int64_t in_stride, void* out,
                                int64_t out_stride) {
  constexpr int64_t kTile = 64;
  for (int64_t r = 0; r < rows; r += kTile) {
    for (int64_t c = 0; c < columns; c += kTile) {
      TransposeTile(rows - r < kTile ? rows - r : kTile,
                    columns - c < kTile ? columns - c : kTile,
                    static_cast<const T*>(in) + c * in_stride + r, in_stride,
                    static_cast<T*>(out) + r * out_stride + c, out_stride);
    }
  }
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_TRANSPOSE_H_
