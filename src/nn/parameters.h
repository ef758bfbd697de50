// What the layers share. `who` is the layer, for errors.

#ifndef TAPEFLOW_SRC_NN_PARAMETERS_H_
#define TAPEFLOW_SRC_NN_PARAMETERS_H_

#include <cstdint>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/nn/initializers.h"

namespace tapeflow::internal {

Tensor NewWeights(const char* who, absl::Span<const int64_t> shape,
                  const nn::WeightOptions& options,
                  const nn::Initializer& by_default = nn::GlorotUniform);

// A vector that is `value` throughout.
Tensor NewVector(const char* who, int64_t size, double value, DType dtype);

// A bias of zeros, or an undefined tensor if `options` ask for none.
Tensor NewBias(const char* who, int64_t size, const nn::WeightOptions& options);

// `bias` may be undefined.
Tensor AddBias(Tensor x, const Tensor& bias);

// Throws if the layer was default-constructed.
void CheckMade(const char* who, const Tensor& parameter);

// x weights + bias, over the last axis of x.
Tensor Project(const char* who, const Tensor& x, const Tensor& weights,
               const Tensor& bias);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_NN_PARAMETERS_H_
