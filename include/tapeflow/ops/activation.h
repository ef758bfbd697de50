// Activation functions, on floating dtypes. Relu, Sigmoid, Softplus and Tanh
// are in elementwise.h.

#ifndef TAPEFLOW_OPS_ACTIVATION_H_
#define TAPEFLOW_OPS_ACTIVATION_H_

#include "tapeflow/base/activation.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/map.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow {

// x where that is positive, and otherwise slope * x. The derivative at 0 is
// `slope`, which may be a tensor to be learned.
Tensor LeakyRelu(const Tensor& x, const Operand& slope = 0.01);

// x Φ(x), with Φ the standard normal distribution function.
Tensor Gelu(const Tensor& x, GeluOptions options = {});

// x Sigmoid(x).
inline Tensor Silu(const Tensor& x) {
  return internal::Map<internal::formula::Silu>(x);
}

// Log(Sigmoid(x)), without underflow.
Tensor LogSigmoid(const Tensor& x);

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_ACTIVATION_H_
