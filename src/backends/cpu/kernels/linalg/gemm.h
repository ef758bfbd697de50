// The matrix product on plain memory.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_GEMM_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_GEMM_H_

#include <cstdint>

#include "src/backends/cpu/simd/gemm/gemm_kernels.h"

namespace tapeflow::internal::cpu {

// c = a b for float or double, where a is m x k and b is k x n. Element (i, j)
// of c is c[i * c_row_stride + j], and c overlaps neither operand. Any size may
// be zero. Large products use the thread pool, with the same bits at any thread
// count. A thread takes working memory from the system once, at its first
// product. With float, one operand may be float16 or bfloat16, and is read in
// place.
template <class T, class A = T, class B = T>
void Gemm(int64_t m, int64_t n, int64_t k, MatrixView<A> a, MatrixView<B> b,
          T* c, int64_t c_row_stride, GemmOptions options = {});

// Whether Gemm takes two bfloat16 operands of these sizes. It then uses the
// CPU's instruction for them, which treats subnormal numbers as zero.
bool MultipliesPairs(int64_t m, int64_t n, int64_t k);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_LINALG_GEMM_H_
