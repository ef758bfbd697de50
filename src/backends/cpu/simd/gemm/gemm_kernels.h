// The boundary between the matrix product's driver, which owns threads and
// memory, and its loops in simd/. Sizes and strides count elements.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_KERNELS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_KERNELS_H_

#include <cstddef>
#include <cstdint>

#include "tapeflow/core/dtype.h"

namespace tapeflow::internal::cpu {

// Element (i, j) is data[i * row_stride + j * column_stride]. A stride may be
// zero or negative; products are fast when either is 1.
template <class T>
struct MatrixView {
  const T* data;
  int64_t row_stride;
  int64_t column_stride;
};

struct GemmOptions {
  bool accumulate = false;  // c += a b in place of c = a b.
  bool negate = false;      // -a b in place of a b.
};

// c = a b, where a is m x k, b is k x n, and each size is at least 1. An
// operand of a float product may be stored narrow.
template <class T, class A = T, class B = T>
struct GemmProblem {
  int64_t m;
  int64_t n;
  int64_t k;
  MatrixView<A> a;
  MatrixView<B> b;
  T* c;
  int64_t c_row_stride;
  GemmOptions options;
};

// A rectangle of c that is not empty.
struct GemmBlock {
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;
};

// The working memory that a GemmLoop may overwrite.
inline constexpr size_t kGemmScratchBytes = size_t{832} << 10;
inline constexpr size_t kGemmScratchAlignment = 64;

// Computes one block of c. The order of each sum depends on the whole problem
// and not on the block, so every way of cutting c gives the same bits.
template <class T, class A = T, class B = T>
using GemmLoop = void (*)(const GemmProblem<T, A, B>& problem,
                          const GemmBlock& block, T* scratch);

// These give the very bits that a float32 copy of the narrow operand would.
template <class Narrow>
struct NarrowGemmLoops {
  GemmLoop<float, Narrow, float> narrow_a = nullptr;
  GemmLoop<float, float, Narrow> narrow_b = nullptr;
};

using PairProblem = GemmProblem<float, BFloat16Element, BFloat16Element>;
using PairLoop = GemmLoop<float, BFloat16Element, BFloat16Element>;

struct GemmKernels {
  GemmLoop<float> float32 = nullptr;
  GemmLoop<double> float64 = nullptr;
  NarrowGemmLoops<Float16Element> float16;
  NarrowGemmLoops<BFloat16Element> bfloat16;
  // By the CPU's own instruction for bfloat16. Null unless that is the faster.
  PairLoop pairs = nullptr;
  // The same loop on any CPU, which lets tests reach it.
  PairLoop emulated_pairs = nullptr;
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_KERNELS_H_
