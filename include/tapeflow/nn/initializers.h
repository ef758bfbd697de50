// Random first values for weights of shape [..., inputs, outputs]. Any leading
// axes are a convolution's window, and multiply both the fan-in and the
// fan-out.

#ifndef TAPEFLOW_NN_INITIALIZERS_H_
#define TAPEFLOW_NN_INITIALIZERS_H_

#include <cstdint>
#include <functional>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/random.h"

namespace tapeflow::nn {

// Variance 2 / (fan-in + fan-out), for tanh and linear layers.
Tensor GlorotUniform(absl::Span<const int64_t> shape,
                     RandomOptions options = {});
Tensor GlorotNormal(absl::Span<const int64_t> shape,
                    RandomOptions options = {});

// Variance 2 / fan-in, for layers before a ReLU.
Tensor HeUniform(absl::Span<const int64_t> shape, RandomOptions options = {});
Tensor HeNormal(absl::Span<const int64_t> shape, RandomOptions options = {});

// Variance 1 / fan-in.
Tensor LeCunNormal(absl::Span<const int64_t> shape, RandomOptions options = {});

// As a matrix of fan-in rows, it has orthonormal rows or columns, whichever are
// fewer.
Tensor Orthogonal(absl::Span<const int64_t> shape, RandomOptions options = {});

// One of the above, RandomNormal, or your own.
using Initializer = std::function<Tensor(absl::Span<const int64_t> shape,
                                         RandomOptions options)>;

// How a layer makes its parameters.
struct WeightOptions {
  // Empty for the layer's default, which is GlorotUniform unless it says so.
  Initializer initializer = nullptr;
  // Whether it has a bias, which starts at 0.
  bool bias = true;
  DType dtype = DType::kFloat32;
  const Generator* generator = nullptr;  // Null for the default one.
};

}  // namespace tapeflow::nn

#endif  // TAPEFLOW_NN_INITIALIZERS_H_
