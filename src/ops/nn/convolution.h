// A convolution and its two gradients are the three partial derivatives of one
// sum of products,
//
//   Σ input[n, j, c] kernel[k, c, o] output[n, i, o],
//
// where j = i stride + k dilation - padding, over the places that exist. So
// each of three ops makes one part from the other two, and their derivatives
// are those ops again.

#ifndef TAPEFLOW_SRC_OPS_NN_CONVOLUTION_H_
#define TAPEFLOW_SRC_OPS_NN_CONVOLUTION_H_

#include <array>
#include <cstdint>

#include "src/core/schema.h"

namespace tapeflow::internal {

enum ConvPart : uint8_t { kConvInput, kConvKernel, kConvOutput };

// The part that is input `i` of the op that makes `made`.
constexpr ConvPart PartTaken(ConvPart made, int i) {
  return static_cast<ConvPart>(i < made ? i : i + 1);
}

// Each list has a number for each spatial axis.
struct ConvSettings {
  Dims sizes;  // Of the part that is made.
  Dims strides;
  Dims dilations;
  Dims padding;
  int64_t groups = 1;
  bool chain = false;  // Products are ChainMul.
};

// By the part that they make. Each takes the other two, in order.
extern const std::array<Schema<ConvSettings>, 3> kConvolutionOps;

inline ConvPart PartMadeBy(const OpDef& op) {
  return static_cast<ConvPart>(static_cast<const Schema<ConvSettings>*>(&op) -
                               kConvolutionOps.data());
}

// The shape's sizes on the spatial axes.
Dims SpatialSizesOf(ConvPart part, const Shape& shape);

// `first` and `second` are the other two parts, in order.
Tensor MakeConvPart(ConvPart made, const Tensor& first, const Tensor& second,
                    const ConvSettings& settings);

// The output, or with `transposed` the input, of a convolution in 3-D. The ops
// above take one or two spatial axes, so this is made of them.
Tensor ConvolveByPlanes(const Tensor& x, const Tensor& kernel,
                        const ConvSettings& settings, bool transposed);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_NN_CONVOLUTION_H_
