// What the layers share. `who` is the layer, for errors.

#ifndef TAPEFLOW_SRC_NN_PARAMETERS_H_
#define TAPEFLOW_SRC_NN_PARAMETERS_H_

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/types/span.h"
#include "src/core/fail.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/nn/initializers.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {

inline void CheckParameterType(const char* who, absl::Span<const int64_t> shape,
                               DType dtype) {
  if (std::ranges::min(shape) < 1)
    Fail(who, "sizes must be 1 or more, got parameters of shape ",
         Listed{shape});
  if (!IsValid(dtype) || !IsFloating(dtype))
    Fail(who, "needs a floating dtype, got ", dtype);
}

inline Tensor NewWeights(
    const char* who, absl::Span<const int64_t> shape,
    const nn::WeightOptions& options,
    const nn::Initializer& by_default = nn::GlorotUniform) {
  CheckParameterType(who, shape, options.dtype);
  const Tensor weights =
      (options.initializer ? options.initializer : by_default)(
          shape, {options.dtype, options.generator});
  const TensorType type = {options.dtype, Shape(shape)};
  if (!weights.defined() || weights.type() != type) {
    Fail(who, "the initializer must give ", type, ", got ",
         weights.defined() ? Text(weights.type()) : "an undefined tensor");
  }
  return Variable(weights);
}

// A vector that is `value` throughout.
inline Tensor NewVector(const char* who, int64_t size, double value,
                        DType dtype) {
  CheckParameterType(who, {size}, dtype);
  return Variable(Full({size}, value, dtype));
}

// A bias of zeros, or an undefined tensor if `options` ask for none.
inline Tensor NewBias(const char* who, int64_t size,
                      const nn::WeightOptions& options) {
  return options.bias ? NewVector(who, size, 0, options.dtype) : Tensor();
}

// `bias` may be undefined.
inline Tensor AddBias(Tensor x, const Tensor& bias) {
  return bias.defined() ? std::move(x) + bias : x;
}

// Throws if the layer was default-constructed.
inline void CheckMade(const char* who, const Tensor& parameter) {
  if (!parameter.defined())
    Fail(who, "the layer has no parameters; construct it with its sizes");
}

// x weights + bias, over the last axis of x. Narrow parameters also take a
// float32 x, and then give float32.
inline Tensor Project(const char* who, const Tensor& x, const Tensor& weights,
                      const Tensor& bias) {
  CheckMade(who, weights);
  if (weights.rank() != 2)
    Fail(who, "the weights must be a matrix, got ", weights.type());
  if (x.rank() == 0 || x.shape()[x.rank() - 1] != weights.shape()[0] ||
      (x.dtype() != weights.dtype() &&
       x.dtype() != ComputedDTypeOf(weights.dtype()))) {
    Fail(who, "needs a ", weights.dtype(), " input whose last axis has size ",
         weights.shape()[0], ", got ", x.type());
  }
  const bool widens_bias =
      bias.defined() && IsNarrow(bias.dtype()) && !IsNarrow(x.dtype());
  return AddBias(MatMul(x, weights),
                 widens_bias ? Cast(bias, x.dtype()) : bias);
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_NN_PARAMETERS_H_
