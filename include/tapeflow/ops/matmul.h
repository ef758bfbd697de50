#ifndef TAPEFLOW_OPS_MATMUL_H_
#define TAPEFLOW_OPS_MATMUL_H_

#include "tapeflow/core/tensor.h"

namespace tapeflow {

// Each swaps the last two axes of its operand, at no cost.
struct MatMulOptions {
  bool transpose_a = false;
  bool transpose_b = false;
};

// NumPy's matmul: the product of the last two axes, with the others broadcast.
// A vector is a row on the left and a column on the right. One operand may be
// float16 or bfloat16 and the other float32, which gives float32.
Tensor MatMul(const Tensor& a, const Tensor& b, MatMulOptions options = {});

// MatMul whose terms are ChainMul products, for gradient functions.
Tensor ChainMatMul(const Tensor& a, const Tensor& b,
                   MatMulOptions options = {});

// The sum of the diagonal of the last two axes.
Tensor MatrixTrace(const Tensor& x);

namespace internal {

// These take matrices, or batches of them.
extern const Schema<MatMulOptions> kMatMul, kChainMatMul;

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_MATMUL_H_
