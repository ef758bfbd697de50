// A tile of the result stays in registers, and each step along the depth adds
// an entry of the image for each row, broadcast, times a row of the panel.

#include <cstdint>

#include "src/cpu/convolution_kernels.h"
#include "src/cpu/simd/gemm_registers.h"
#include "src/cpu/simd/native.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {
namespace {

using gemm::kLanes;
using gemm::Vector;

// A tile needs a vector register for each sum, for each vector of b and for a,
// and a general one for each row.
constexpr int kMaxVectors = gemm::kRegisters / 8;
constexpr int TallRows(int vectors) { return vectors == kMaxVectors ? 6 : 9; }
constexpr int kShortRows = 4;

// Computes rows [row, end), and gives the sum of all that it stores. A last
// tile that is too tall repeats a row, and stores it once.
template <class T, int Rows, int Vectors, bool Depthwise>
[[gnu::noinline]] Vector<T> MultiplyTiles(const PatchProduct<T>& p, int64_t row,
                                          int64_t end) {
  constexpr int kLast = Vectors - 1;
  Vector<T> total(T{0});
  for (; row < end; row += Rows) {
    const int64_t count = end - row;
    const T* a[Rows];
    Vector<T> sums[Rows][Vectors];
    TAPEFLOW_UNROLL
    for (int i = 0; i < Rows; ++i) {
      a[i] = p.a + p.row_offsets[i < count ? row + i : row];
      // Otherwise GCC adds the two offsets anew for each load.
      asm("" : "+r"(a[i]));
      TAPEFLOW_UNROLL
      for (int j = 0; j < Vectors; ++j) sums[i][j] = Vector<T>(T{0});
    }
    const T* b = p.b;
    const int64_t* step = p.depth_offsets;
    const int64_t* const last_step = step + p.depth;
    do {
      const int64_t offset = *step;
      Vector<T> b_row[Vectors];
      TAPEFLOW_UNROLL
      for (int j = 0; j < Vectors; ++j)
        b_row[j] = gemm::LoadOnce(b + j * kLanes<T>);
      TAPEFLOW_UNROLL
      for (int i = 0; i < Rows; ++i) {
        const T* entry = a[i] + offset;
        TAPEFLOW_UNROLL
        for (int j = 0; j < Vectors; ++j) {
          sums[i][j] = native::MulAdd<T>(
              Depthwise ? Vector<T>::load_unaligned(entry + j * kLanes<T>)
                        : Vector<T>(*entry),
              b_row[j], sums[i][j]);
        }
      }
      b += Vectors * kLanes<T>;
    } while (++step != last_step);

    const bool accumulate = p.accumulate;
    const bool ragged = p.columns != Vectors * kLanes<T>;
    const gemm::FirstLanes<T> last_lanes(p.columns - kLast * kLanes<T>);
    T* const c = p.c;
    const int64_t* const c_offsets = p.c_offsets + row;
    TAPEFLOW_UNROLL
    for (int i = 0; i < Rows; ++i) {
      if (i >= count) break;
      T* const c_row = c + c_offsets[i];
      Vector<T> row_total;
      TAPEFLOW_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        T* to = c_row + j * kLanes<T>;
        Vector<T> sum = sums[i][j];
        if (j == kLast && ragged) {
          if (accumulate) sum += last_lanes.Load(to);
          last_lanes.Store(sum, to);
        } else {
          if (accumulate) sum += Vector<T>::load_unaligned(to);
          sum.store_unaligned(to);
        }
        row_total = j == 0 ? sum : row_total + sum;
      }
      total += row_total;
    }
  }
  return total;
}

template <class T, bool Depthwise, int Vectors = kMaxVectors>
bool Multiply(const PatchProduct<T>& p) {
  if constexpr (Vectors > 1) {
    if (p.columns <= (Vectors - 1) * kLanes<T>)
      return Multiply<T, Depthwise, Vectors - 1>(p);
  }
  constexpr int kRows = TallRows(Vectors);
  const int64_t left_over = p.rows % kRows;
  const int64_t tall = left_over > kShortRows ? p.rows : p.rows - left_over;
  Vector<T> total = MultiplyTiles<T, kRows, Vectors, Depthwise>(p, 0, tall);
  if (tall < p.rows)
    total += MultiplyTiles<T, kShortRows, Vectors, Depthwise>(p, tall, p.rows);
  return xsimd::any(xsimd::isnan(total));
}

template <class T>
constexpr ConvolutionLoops<T> kLoops = {kLanes<T>, kMaxVectors* kLanes<T>,
                                        Multiply<T, false>, Multiply<T, true>};

}  // namespace

const ConvolutionKernels& GetConvolutionKernels() {
  static constexpr ConvolutionKernels kKernels = {kLoops<float>,
                                                  kLoops<double>};
  return kKernels;
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
