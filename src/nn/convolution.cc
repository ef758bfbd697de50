#include "tapeflow/nn/convolution.h"

#include "src/core/fail.h"
#include "src/nn/parameters.h"

namespace tapeflow::nn {
namespace {

struct Kind {
  const char* name;
  Tensor (*op)(const Tensor&, const Tensor&, const ConvOptions&);
};

// By the number of axes, and then by whether it is transposed.
constexpr Kind kKinds[3][2] = {
    {{"Conv1D", tapeflow::Conv1D},
     {"ConvTranspose1D", tapeflow::ConvTranspose1D}},
    {{"Conv2D", tapeflow::Conv2D},
     {"ConvTranspose2D", tapeflow::ConvTranspose2D}},
    {{"Conv3D", tapeflow::Conv3D},
     {"ConvTranspose3D", tapeflow::ConvTranspose3D}}};

Dims KernelShape(const char* who, int axes, int64_t in_channels,
                 int64_t out_channels, PerAxis window, int64_t groups) {
  if (window.count() != 1 && window.count() != axes) {
    internal::Fail(who, "the window takes one size",
                   axes == 1 ? "" : " or one for each axis", ", got ",
                   window.count());
  }
  if (groups < 1 || in_channels % groups != 0 || out_channels % groups != 0) {
    internal::Fail(who, "the groups must divide the ", in_channels,
                   " input and ", out_channels, " output channels, got ",
                   groups);
  }
  Dims shape;
  for (int axis = 0; axis < axes; ++axis) shape.push_back(window[axis]);
  shape.insert(shape.end(), {in_channels / groups, out_channels});
  return shape;
}

// The op would blame the kernel, which the user of a layer never wrote.
void CheckInput(const char* who, const Tensor& x, const Tensor& kernel,
                int64_t groups) {
  if (kernel.rank() < 3 || groups < 1 || groups > kernel.shape()[-1]) return;
  const int64_t channels = kernel.shape()[-2] * groups;
  if (x.rank() == 0 || x.dtype() != kernel.dtype() ||
      (x.shape().size_or_unknown(-1) != channels &&
       x.shape().size_or_unknown(-1) != kUnknownDim)) {
    internal::Fail(who, "the layer needs a ", kernel.dtype(), " input with ",
                   channels, " channels on its last axis, got ", x.type());
  }
}

}  // namespace

template <int kAxes, bool kTransposed>
Convolution<kAxes, kTransposed>::Convolution(
    int64_t in_channels, int64_t out_channels, PerAxis window,
    const ConvOptions& conv_options, const WeightOptions& weight_options)
    : options(conv_options) {
  const char* const who = kKinds[kAxes - 1][kTransposed].name;
  kernel =
      internal::NewWeights(who,
                           KernelShape(who, kAxes, in_channels, out_channels,
                                       window, options.groups),
                           weight_options);
  bias = internal::NewBias(who, out_channels, weight_options);
}

template <int kAxes, bool kTransposed>
Tensor Convolution<kAxes, kTransposed>::operator()(const Tensor& x) const {
  const Kind& kind = kKinds[kAxes - 1][kTransposed];
  internal::CheckMade(kind.name, kernel);
  CheckInput(kind.name, x, kernel, options.groups);
  return internal::AddBias(kind.op(x, kernel, options), bias);
}

template struct Convolution<1, false>;
template struct Convolution<2, false>;
template struct Convolution<3, false>;
template struct Convolution<1, true>;
template struct Convolution<2, true>;
template struct Convolution<3, true>;

}  // namespace tapeflow::nn
