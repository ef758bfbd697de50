#include "tapeflow/ops/convolution.h"

#include <algorithm>

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/nn/convolution.h"
#include "src/ops/nn/window.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

int64_t Times(const char* op, int64_t size, int64_t factor) {
  return Shape({size, factor}, op).num_elements();
}

// The channels in each group.
int64_t PerGroup(const char* op, const char* what, int64_t channels,
                 int64_t groups) {
  if (channels == kUnknownDim) return kUnknownDim;
  if (channels % groups != 0) {
    Fail(op, "groups must divide the ", what, " channels, got ", groups,
         " groups and ", channels, " channels");
  }
  return channels / groups;
}

void CheckGroups(const char* op, int64_t groups) {
  if (groups < 1) Fail(op, "groups must be 1 or more, got ", groups);
}

void CheckKernelFits(const char* op, const Tensor& x, const Tensor& kernel,
                     int64_t groups) {
  PerGroup(op, "output", kernel.shape()[-1], groups);
  const int64_t inputs = PerGroup(op, "input", x.shape()[-1], groups);
  if (!MayEqual(inputs, kernel.shape()[-2])) {
    Fail(op, "an input of shape ", x.shape(), " in ", groups,
         groups == 1 ? " group" : " groups", " needs a kernel of shape [..., ",
         inputs, ", out_channels], got ", kernel.shape());
  }
}

TensorType InferPart(const OpCall& call, int /*output*/) {
  const char* op = call.op.name;
  const Tensor& a = call.input(0);
  const Tensor& b = call.input(1);
  const int64_t axes = a.rank() == 3 ? 1 : 2;
  CheckSameDType(op, a, b);
  CheckChannelsLast(op, a, axes);
  CheckChannelsLast(op, b, axes);
  const auto settings = AttributesOf<ConvSettings>(call);
  Dims dims = settings.sizes;
  CheckSetting(op, "sizes", dims, axes, kUnknownDim, kMaxSpatialSize);
  CheckSetting(op, "stride", settings.strides, axes, 1);
  CheckSetting(op, "dilation", settings.dilations, axes, 1);
  CheckSetting(op, "padding", settings.padding, axes, 0, kMaxSpatialSize);
  const int64_t groups = settings.groups;
  CheckGroups(op, groups);

  const ConvPart made = PartMadeBy(call.op);
  if (made == kConvOutput) {
    CheckKernelFits(op, a, b, groups);
    dims.insert(dims.begin(), a.shape()[0]);
    dims.push_back(b.shape()[-1]);
    return {a.dtype(), Shape(dims, op)};
  }
  PerGroup(op, "output", b.shape()[-1], groups);
  const int64_t shared = made == kConvKernel ? 0 : -1;
  if (!MayEqual(a.shape()[shared], b.shape()[shared])) {
    Fail(op, "the shapes ", a.shape(), " and ", b.shape(),
         " must agree on axis ", shared);
  }
  if (made == kConvKernel) {
    dims.push_back(PerGroup(op, "input", a.shape()[-1], groups));
    dims.push_back(b.shape()[-1]);
  } else {
    dims.insert(dims.begin(), b.shape()[0]);
    dims.push_back(Times(op, a.shape()[-2], groups));
  }
  return {a.dtype(), Shape(dims, op)};
}

// The index of the sum that Vmap's axis joins: the one that the batched parts
// have and the other lacks, or the group if all are batched.
enum class JoinedIndex : uint8_t { kInChannel, kOutChannel, kExample, kGroup };

// A part's shape with its last axis split by group.
Dims SplitByGroup(const Shape& shape, int64_t groups) {
  Dims dims = DimsOf(shape);
  if (dims.back() != kUnknownDim) dims.back() /= groups;
  dims.insert(dims.end() - 1, groups);
  return dims;
}

// Where that index is in the split shape.
int64_t AxisOf(JoinedIndex joined, ConvPart part, int64_t split_rank) {
  if (joined == JoinedIndex::kExample) return 0;
  if (joined == JoinedIndex::kGroup) return split_rank - 2;
  return joined == JoinedIndex::kInChannel && part == kConvKernel
             ? split_rank - 3
             : split_rank - 1;
}

void BatchPart(const BatchedCall& batch) {
  const OpCall& call = batch.call;
  const ConvPart made = PartMadeBy(call.op);
  const Shape result = InferPart(call, 0).shape;
  auto settings = AttributesOf<ConvSettings>(call);
  const int64_t groups = settings.groups;
  if (batch.size == 0) {
    call.outputs[0] =
        Filled({call.input(0).dtype(), Shape(Prepend(0, result))}, 0);
    return;
  }
  JoinedIndex joined = JoinedIndex::kGroup;
  if (!batch.batched[0] || !batch.batched[1]) {
    constexpr JoinedIndex kLackedBy[] = {JoinedIndex::kOutChannel,
                                         JoinedIndex::kExample,
                                         JoinedIndex::kInChannel};
    joined = kLackedBy[PartTaken(made, batch.batched[0] ? 1 : 0)];
  } else {
    settings.groups *= batch.size;
  }

  const int64_t rank = std::ssize(result);
  const auto join = [&](int i) {
    if (!batch.batched[i]) return *batch.values[i];
    const Shape& shape = call.input(i).shape();
    const int64_t axis = AxisOf(joined, PartTaken(made, i), rank + 1);
    Dims dims = DimsOf(shape);
    int64_t& size = dims[std::min(axis, rank - 1)];
    size = Times(call.op.name, size, batch.size);
    const Tensor split = Reshape(
        *batch.values[i], Prepend(batch.size, SplitByGroup(shape, groups)));
    return Reshape(MoveAxis(split, 0, axis), dims);
  };
  const Tensor first = join(0);
  const Tensor whole = MakeConvPart(made, first, join(1), settings);
  const int64_t axis = AxisOf(joined, made, rank + 1);
  Dims split = SplitByGroup(result, groups);
  split.insert(split.begin() + axis, batch.size);
  call.outputs[0] = Reshape(MoveAxis(Reshape(whole, split), axis, 0),
                            Prepend(batch.size, result));
}

constexpr Schema<ConvSettings> PartOp(const char* name) {
  return Schema<ConvSettings>({.name = name,
                               .num_inputs = 2,
                               .infer = InferPart,
                               .batch = BatchPart,
                               .linearity = Linearity::kBilinear});
}

// Checks a user's call. The sizes and the padding are left to fill in.
ConvSettings SettingsFor(const char* op, int64_t axes, const Tensor& x,
                         const Tensor& kernel, const ConvOptions& options) {
  CheckChannelsLast(op, x, axes);
  CheckSameDType(op, x, kernel);
  if (kernel.rank() != axes + 2 ||
      std::count(kernel.shape().begin(), kernel.shape().end() - 2, 0) > 0) {
    Fail(op, "needs a kernel of shape [", SpatialAxisNames(axes),
         ", in_channels / groups, out_channels] whose window is not "
         "empty, got ",
         kernel.shape());
  }
  CheckSetting(op, "the kernel's size",
               SpatialSizesOf(kConvKernel, kernel.shape()), axes, kUnknownDim);
  CheckGroups(op, options.groups);
  CheckKernelFits(op, x, kernel, options.groups);
  ConvSettings settings;
  settings.strides = SettingOf(op, "stride", options.stride, axes, 1);
  settings.dilations = SettingOf(op, "dilation", options.dilation, axes, 1);
  settings.groups = options.groups;
  return settings;
}

// How many places the dilated kernel covers.
Dims SpansOf(const Tensor& kernel, const Dims& dilations) {
  Dims spans = SpatialSizesOf(kConvKernel, kernel.shape());
  for (size_t axis = 0; axis < spans.size(); ++axis) {
    if (spans[axis] != kUnknownDim)
      spans[axis] = (spans[axis] - 1) * dilations[axis] + 1;
  }
  return spans;
}

Tensor Convolve(const char* op, int64_t axes, const Tensor& x,
                const Tensor& kernel, const ConvOptions& options) {
  return Composite(x, kernel, [&](const Tensor& x, const Tensor& kernel) {
    ConvSettings settings = SettingsFor(op, axes, x, kernel, options);
    for (int64_t axis = 0; axis < options.output_padding.count(); ++axis) {
      if (options.output_padding[axis] != 0)
        Fail(op, "output_padding is only for a transposed convolution");
    }
    const WindowPlacement placement = PlaceWindows(
        op, SpatialSizesOf(kConvInput, x.shape()),
        SpansOf(kernel, settings.dilations), settings.strides, options.padding);
    settings.sizes = placement.counts;
    settings.padding = placement.padding;
    if (axes == 3) return ConvolveByPlanes(x, kernel, settings, false);
    return MakeConvPart(kConvOutput, x, kernel, settings);
  });
}

// The kernel of the convolution that goes the other way.
Tensor SwapChannels(const char* op, const Tensor& kernel, int64_t groups) {
  if (groups == 1) return MoveAxis(kernel, -1, -2);
  const Dims split = SplitByGroup(kernel.shape(), groups);
  Dims swapped = DimsOf(kernel.shape());
  swapped.end()[-2] = split.back();
  swapped.back() = Times(op, kernel.shape()[-2], groups);
  return Reshape(MoveAxis(MoveAxis(Reshape(kernel, split), -1, -3), -1, -2),
                 swapped);
}

Tensor ConvolveTransposed(const char* op, int64_t axes, const Tensor& x,
                          const Tensor& kernel, const ConvOptions& options) {
  return Composite(x, kernel, [&](const Tensor& x, const Tensor& kernel) {
    ConvSettings settings = SettingsFor(op, axes, x, kernel, options);
    const Dims spans = SpansOf(kernel, settings.dilations);
    const Dims after =
        SettingOf(op, "padding", options.padding.after(), axes, 0);
    const Dims extra =
        SettingOf(op, "output_padding", options.output_padding, axes, 0);
    settings.padding =
        SettingOf(op, "padding", options.padding.before(), axes, 0);
    settings.sizes.assign(axes, kUnknownDim);
    for (int64_t axis = 0; axis < axes; ++axis) {
      const int64_t count = x.shape()[axis + 1];
      const int64_t stride = settings.strides[axis];
      if (extra[axis] >= (options.padding.is_same() ? 1 : stride)) {
        Fail(op,
             "output_padding must be less than the stride, and 0 with "
             "Padding::kSame, got ",
             Listed{extra}, " and a stride of ", Listed{settings.strides});
      }
      if (count == kUnknownDim || spans[axis] == kUnknownDim) continue;
      if (options.padding.is_same()) {
        settings.sizes[axis] = count * stride;
        settings.padding[axis] = std::max<int64_t>(spans[axis] - stride, 0) / 2;
        continue;
      }
      const int64_t whole = (count - 1) * stride + spans[axis] + extra[axis];
      const int64_t cropped = settings.padding[axis] + after[axis];
      if (cropped > whole) {
        Fail(op, "the padding crops ", cropped, " places of axis ", axis + 1,
             ", but the output has only ", whole);
      }
      settings.sizes[axis] = whole - cropped;
    }
    const Tensor swapped = SwapChannels(op, kernel, options.groups);
    if (axes == 3) return ConvolveByPlanes(x, swapped, settings, true);
    return MakeConvPart(kConvInput, swapped, x, settings);
  });
}

}  // namespace

constinit const std::array<Schema<ConvSettings>, 3> kConvolutionOps = {
    PartOp("ConvInputGradient"), PartOp("ConvKernelGradient"), PartOp("Conv")};

void AddConvolutionOps(OpRegistry& ops) {
  for (const OpDef& op : kConvolutionOps) ops.Add({&op});
  ops.AddFunction("Conv1D", Conv1D);
  ops.AddFunction("Conv2D", Conv2D);
  ops.AddFunction("Conv3D", Conv3D);
  ops.AddFunction("ConvTranspose1D", ConvTranspose1D);
  ops.AddFunction("ConvTranspose2D", ConvTranspose2D);
  ops.AddFunction("ConvTranspose3D", ConvTranspose3D);
}

Dims SpatialSizesOf(ConvPart part, const Shape& shape) {
  return SpatialSizes(shape, part == kConvKernel ? 0 : 1,
                      std::ssize(shape) - 2);
}

Tensor MakeConvPart(ConvPart made, const Tensor& first, const Tensor& second,
                    const ConvSettings& settings) {
  return Apply(kConvolutionOps[made], {&first, &second}, settings);
}

}  // namespace internal

Tensor Conv1D(const Tensor& x, const Tensor& kernel,
              const ConvOptions& options) {
  return internal::Convolve("Conv1D", 1, x, kernel, options);
}

Tensor Conv2D(const Tensor& x, const Tensor& kernel,
              const ConvOptions& options) {
  return internal::Convolve("Conv2D", 2, x, kernel, options);
}

Tensor Conv3D(const Tensor& x, const Tensor& kernel,
              const ConvOptions& options) {
  return internal::Convolve("Conv3D", 3, x, kernel, options);
}

Tensor ConvTranspose1D(const Tensor& x, const Tensor& kernel,
                       const ConvOptions& options) {
  return internal::ConvolveTransposed("ConvTranspose1D", 1, x, kernel, options);
}

Tensor ConvTranspose2D(const Tensor& x, const Tensor& kernel,
                       const ConvOptions& options) {
  return internal::ConvolveTransposed("ConvTranspose2D", 2, x, kernel, options);
}

Tensor ConvTranspose3D(const Tensor& x, const Tensor& kernel,
                       const ConvOptions& options) {
  return internal::ConvolveTransposed("ConvTranspose3D", 3, x, kernel, options);
}

}  // namespace tapeflow
