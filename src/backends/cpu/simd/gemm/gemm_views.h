// Parts of matrices and of products.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_VIEWS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_VIEWS_H_

#include <algorithm>
#include <cstdint>

#include "src/backends/cpu/simd/gemm/gemm_kernels.h"

namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm {

constexpr int64_t CeilDivide(int64_t x, int64_t y) { return (x + y - 1) / y; }

// Keeps a stride in a register of its own. Otherwise the compiler copies two at
// once, and a wide load of two recent stores stalls for as long as a small
// product takes.
inline int64_t InRegister(int64_t stride) {
  asm("" : "+r"(stride));
  return stride;
}

// The part of `view` that begins at (row, column).
template <class T>
MatrixView<T> From(const MatrixView<T>& view, int64_t row, int64_t column) {
  return {view.data + row * view.row_stride + column * view.column_stride,
          InRegister(view.row_stride), InRegister(view.column_stride)};
}

template <class T>
MatrixView<T> Transposed(const MatrixView<T>& view) {
  return {view.data, InRegister(view.column_stride),
          InRegister(view.row_stride)};
}

// cᵀ = bᵀ aᵀ, but for `c` and its stride, which stay as they are.
template <class T, class A, class B>
GemmProblem<T, B, A> Swapped(const GemmProblem<T, A, B>& p) {
  return {
      p.n,      p.m, p.k, Transposed(p.b), Transposed(p.a), p.c, p.c_row_stride,
      p.options};
}

// What steps [step, step + depth) along k add to columns [column, column +
// width) of c. Both ranges stop at the problem's edge.
template <class T, class A, class B>
[[gnu::always_inline]] inline GemmProblem<T, A, B> Slab(
    const GemmProblem<T, A, B>& p, int64_t column, int64_t width, int64_t step,
    int64_t depth) {
  return {.m = p.m,
          .n = std::min(width, p.n - column),
          .k = std::min(depth, p.k - step),
          .a = From(p.a, 0, step),
          .b = From(p.b, step, column),
          .c = p.c + column,
          .c_row_stride = p.c_row_stride,
          .options = {.accumulate = p.options.accumulate || step > 0,
                      .negate = p.options.negate}};
}

}  // namespace tapeflow::internal::cpu::TAPEFLOW_ISA_NAMESPACE::gemm

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_SIMD_GEMM_GEMM_VIEWS_H_
