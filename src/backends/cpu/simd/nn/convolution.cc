// A tile of the result stays in registers, and each step along the depth adds
// entries of the image, some for each row, times a row of the panel.

#include <algorithm>
#include <cstdint>

#include "src/backends/cpu/simd/gemm/gemm_registers.h"
#include "src/backends/cpu/simd/native.h"
#include "src/backends/cpu/simd/nn/convolution_kernels.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE {
namespace {

using gemm::kLanes;
using gemm::Vector;
using enum PatchForm;

// A tile needs a vector register for each sum, for each vector of b and for a,
// and a general one for each row.
constexpr int kMaxVectors = gemm::kRegisters / 8;
constexpr int TallRows(int vectors) { return vectors == kMaxVectors ? 6 : 9; }
constexpr int kShortRows = 4;
constexpr int64_t kCacheLineBytes = 64;

// Each of these stores a row of a tile, and gives the sum of what it stored.
template <class T, int Vectors>
[[gnu::always_inline]] inline Vector<T> StoreRow(
    const Vector<T> (&sums)[Vectors], T* to, int64_t columns, bool accumulate) {
  constexpr int kLast = Vectors - 1;
  Vector<T> total;
  TAPEFLOW_UNROLL
  for (int j = 0; j < Vectors; ++j, to += kLanes<T>) {
    Vector<T> sum = sums[j];
    if (j == kLast && columns != Vectors * kLanes<T>) {
      const gemm::FirstLanes<T> last_lanes(columns - kLast * kLanes<T>);
      if (accumulate) sum += last_lanes.Load(to);
      last_lanes.Store(sum, to);
    } else {
      if (accumulate) sum += Vector<T>::load_unaligned(to);
      sum.store_unaligned(to);
    }
    total = j == 0 ? sum : total + sum;
  }
  return total;
}

template <class T, int Vectors>
[[gnu::always_inline]] inline Vector<T> StoreDots(
    const Vector<T> (&sums)[Vectors], T* to, bool accumulate) {
  constexpr int kGroup = gemm::kGroupLanes<T>;
  constexpr int kCount = (Vectors + kGroup - 1) / kGroup * kGroup;
  Vector<T> terms[kCount];
  TAPEFLOW_UNROLL
  for (int j = 0; j < kCount; ++j) terms[j] = sums[j < Vectors ? j : 0];
  Vector<T> dots = gemm::SumEach<kCount, T>(terms);
  const gemm::FirstLanes<T> lanes(Vectors);
  if (accumulate) dots += lanes.Load(to);
  lanes.Store(dots, to);
  return dots;
}

// Computes rows [row, end), and gives the sum of all that it stores. A last
// tile that is too tall repeats a row, and stores it once.
template <class T, int Rows, int Vectors, PatchForm Form>
[[gnu::noinline]] Vector<T> MultiplyTiles(const PatchProduct<T>& p, int64_t row,
                                          int64_t end) {
  // The first tile would otherwise wait for all of b to come from memory. So
  // each step fetches a little of the next b.
  constexpr bool kFetches = Form == kOuter && Vectors == kMaxVectors;
  const char* ahead = reinterpret_cast<const char*>(p.b + p.depth * p.b_stride);
  const int64_t steps = (end - row + Rows - 1) / Rows * p.depth;
  const int64_t fetched_by_step =
      kFetches && row == 0 && steps > 0
          ? std::min<int64_t>(p.lookahead * sizeof(T) / steps, kCacheLineBytes)
          : 0;
  if (fetched_by_step == 0) ahead = reinterpret_cast<const char*>(&p);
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
    const int64_t b_stride = p.b_stride;
    const int64_t* step = p.depth_offsets;
    const int64_t* const last_step = step + p.depth;
    do {
      const int64_t offset = *step;
      Vector<T> b_row[Vectors];
      TAPEFLOW_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        b_row[j] =
            Form == kScaled ? Vector<T>(*b) : gemm::LoadOnce(b + j * kLanes<T>);
      }
      TAPEFLOW_UNROLL
      for (int i = 0; i < Rows; ++i) {
        const T* entry = a[i] + offset;
        Vector<T> factor;
        if constexpr (Form == kOuter) factor = Vector<T>(*entry);
        if constexpr (Form == kDot) factor = gemm::LoadOnce(entry);
        TAPEFLOW_UNROLL
        for (int j = 0; j < Vectors; ++j) {
          if constexpr (Form == kDepthwise || Form == kScaled)
            factor = Vector<T>::load_unaligned(entry + j * kLanes<T>);
          sums[i][j] = native::MulAdd<T>(factor, b_row[j], sums[i][j]);
        }
      }
      b += b_stride;
      if constexpr (kFetches) {
        __builtin_prefetch(ahead, /*rw=*/0, /*locality=*/2);
        ahead += fetched_by_step;
      }
    } while (++step != last_step);

    const bool accumulate = p.accumulate;
    const int64_t columns = p.columns;
    T* const c = p.c;
    const int64_t* const c_offsets = p.c_offsets + row;
    TAPEFLOW_UNROLL
    for (int i = 0; i < Rows; ++i) {
      if (i >= count) break;
      if constexpr (Form == kDot) {
        total += StoreDots(sums[i], c + c_offsets[i], accumulate);
      } else {
        total += StoreRow(sums[i], c + c_offsets[i], columns, accumulate);
      }
    }
  }
  return total;
}

template <class T, PatchForm Form, int Vectors = kMaxVectors>
bool Multiply(const PatchProduct<T>& p) {
  if constexpr (Vectors > 1) {
    if (p.columns <= (Vectors - 1) * (Form == kDot ? 1 : kLanes<T>))
      return Multiply<T, Form, Vectors - 1>(p);
  }
  constexpr int kRows = TallRows(Vectors);
  int64_t left_over = p.rows % kRows;
  // Two short tiles waste less than a tall one and a short one.
  const bool ends_in_two =
      left_over > 0 && p.rows > kRows && left_over + kRows <= 2 * kShortRows;
  if (ends_in_two) left_over += kRows;
  const int64_t tall =
      left_over > kShortRows && !ends_in_two ? p.rows : p.rows - left_over;
  Vector<T> total = MultiplyTiles<T, kRows, Vectors, Form>(p, 0, tall);
  if (tall < p.rows)
    total += MultiplyTiles<T, kShortRows, Vectors, Form>(p, tall, p.rows);
  return xsimd::any(xsimd::isnan(total));
}

template <class T>
constexpr ConvolutionLoops<T> kLoops = {
    kLanes<T>,
    kMaxVectors,
    {Multiply<T, kOuter>, Multiply<T, kDepthwise>, Multiply<T, kDot>,
     Multiply<T, kScaled, 1>}};

}  // namespace

const ConvolutionKernels& GetConvolutionKernels() {
  static constexpr ConvolutionKernels kKernels = {kLoops<float>,
                                                  kLoops<double>};
  return kKernels;
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE
