// Operators that read or write an image at computed places, and the rotary
// embedding.

#include "src/ops/nn/sampling.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "src/io/onnx/operator.h"
#include "src/io/onnx/operators/resize.h"
#include "src/ops/checks.h"
#include "src/ops/math/narrow.h"
#include "src/ops/nn/window.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/rotary.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/subscript.h"

namespace tapeflow::internal::onnx {
namespace {

void ExpectInputShape(const Node& node, size_t i, const char* name,
                      const Dims& dims) {
  if (DimsOf(node.Input(i).shape()) != dims)
    node.Reject(name, " must have shape ", Listed{dims}, ", got ",
                node.Input(i).shape());
}

// [batch, channels, sizes...]
Dims ChannelsFirstDims(int64_t batch, int64_t channels, const Dims& sizes) {
  Dims dims = sizes;
  dims.insert(dims.begin(), {batch, channels});
  return dims;
}

void RunGridSample(Node& node) {
  const Tensor& x = node.Input(0);
  if (!IsFloating(x.dtype()))
    node.Refuse("sampling ", NameOf(node.InputType(0)));
  if (x.rank() > 5) node.Refuse("more than three spatial axes");
  CheckFloating("grid", node.Input(1));
  std::string_view mode = node.String("mode", "linear");
  if (mode.starts_with("bi")) mode.remove_prefix(2);
  const Tensor y = GridSample(
      MoveAxis(x, 1, -1), Cast(node.Input(1), ComputedDTypeOf(x.dtype())),
      {SampleModeNamed("mode", mode),
       SamplePaddingNamed("padding_mode", node.String("padding_mode", "zeros")),
       node.Flag("align_corners")});
  node.Output(MoveAxis(y, -1, 1));
}

void RunAffineGrid(Node& node) {
  const Dims size = node.KnownInts(1);
  if (size.size() != 4 && size.size() != 5)
    node.Reject("the size must be that of 2-D or 3-D images, got ",
                Listed{size});
  RequestedShape("size", size);
  const int64_t axes = std::ssize(size) - 2;
  ExpectInputShape(node, 0, "theta", {size[0], axes, axes + 1});
  CheckFloating("theta", node.Input(0));
  const Tensor theta = Widen(node.Input(0));
  Dims of_column(axes + 2, 1);
  of_column.front() = size[0];
  of_column.back() = axes;
  Tensor grid = Reshape(theta[{kEllipsis, axes}], of_column);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const int64_t count = size[axis + 2];
    const int64_t span = node.Flag("align_corners") ? count - 1 : count;
    Dims along(axes + 1 - axis, 1);
    along[0] = count;
    const Tensor places = Cast(Arange(1 - count, count, 2), theta.dtype()) /
                          std::max<int64_t>(span, 1);
    grid += Reshape(places, along) *
            Reshape(theta[{kEllipsis, axes - 1 - axis}], of_column);
  }
  node.Output(Cast(grid, node.Input(0).dtype()));
}

// The attributes of windows that slide over one to three spatial axes.
struct SlidingWindows {
  SlidingWindows(const Node& node, const Dims& its_kernel)
      : kernel(its_kernel) {
    const int64_t axes = std::ssize(kernel);
    if (axes < 1 || axes > 3) node.Refuse("a window of ", axes, " axes");
    const auto read = [&](const char* name, int64_t count, int64_t least) {
      Dims values = node.Has(name) ? node.Ints(name) : Dims(count, least);
      CheckSetting("attribute", name, values, count, least);
      return values;
    };
    CheckSetting("the window", "each size", kernel, axes, 1);
    strides = read("strides", axes, 1);
    dilations = read("dilations", axes, 1);
    pads = read("pads", 2 * axes, 0);
  }

  int64_t PaddingOf(size_t axis) const {
    return pads[axis] + pads[kernel.size() + axis];
  }

  // How many fit along each axis.
  Dims CountsIn(const Node& node, const Dims& image) const {
    CheckSetting("the image", "its size", image, std::ssize(kernel), 0,
                 kMaxSpatialSize);
    Dims counts;
    for (size_t axis = 0; axis < kernel.size(); ++axis) {
      const int64_t room = image[axis] + PaddingOf(axis) - 1 -
                           (kernel[axis] - 1) * dilations[axis];
      if (room < 0)
        node.Reject("a window of ", Listed{kernel}, " does not fit ",
                    Listed{image});
      counts.push_back(room / strides[axis] + 1);
    }
    return counts;
  }

  // Where each place of each window is on one axis of the padded image. It
  // broadcasts to [kernel..., counts...].
  Tensor PlacesOn(size_t axis, const Dims& counts) const {
    Dims within(2 * kernel.size(), 1);
    Dims among = within;
    within[axis] = kernel[axis];
    among[kernel.size() + axis] = counts[axis];
    return Reshape(Arange(kernel[axis]) * dilations[axis], within) +
           Reshape(Arange(counts[axis]) * strides[axis], among);
  }

  Dims kernel;
  Dims strides;
  Dims dilations;
  Dims pads;
};

void RunCol2Im(Node& node) {
  const Tensor& x = node.Input(0);
  const Dims image = node.KnownInts(1);
  const SlidingWindows windows(node, node.KnownInts(2));
  const Dims counts = windows.CountsIn(node, image);
  const int64_t block = Shape(windows.kernel).num_elements();
  if (x.rank() != 3) node.Reject("needs an input of rank 3, got ", x.shape());
  const int64_t channels = x.shape()[1] / block;
  ExpectInputShape(
      node, 0, "the input",
      {x.shape()[0], channels * block, Shape(counts).num_elements()});
  Dims padded;
  for (size_t axis = 0; axis < image.size(); ++axis)
    padded.push_back(image[axis] + windows.PaddingOf(axis));
  const Shape shape(ChannelsFirstDims(x.shape()[0], channels, padded));
  Tensor places = Scalar(int64_t{0});
  for (size_t axis = 0; axis < image.size(); ++axis)
    places = places * padded[axis] + windows.PlacesOn(axis, counts);
  Tensor y =
      Reshape(BatchScatterAdd(Reshape(x, {shape[0], channels, places.size()}),
                              Reshape(places, {places.size()}), 2, 0,
                              Shape(padded).num_elements()),
              shape);
  for (int64_t axis = 0; axis < std::ssize(image); ++axis)
    y = Slice(y, axis + 2, windows.pads[axis],
              windows.pads[axis] + image[axis]);
  node.Output(y);
}

// The samples of DeformConv, as [batch, offset groups, places of a window,
// windows, channels of an offset group].
Tensor DeformedPatches(const Node& node, const SlidingWindows& windows,
                       const Dims& counts) {
  const Tensor x = Widen(node.Input(0));
  const int64_t batch = x.shape()[0];
  const int64_t axes = x.rank() - 2;
  const int64_t groups = node.Int("offset_group", 1);
  if (groups < 1 || groups > x.shape()[1] || x.shape()[1] % groups != 0)
    node.Reject("offset_group must divide the channels of ", x.shape(),
                ", got ", groups);
  const int64_t block = Shape(windows.kernel).num_elements();
  const int64_t count = Shape(counts).num_elements();
  const auto input = [&](size_t i, const char* name, int64_t numbers) {
    ExpectInputShape(
        node, i, name,
        ChannelsFirstDims(batch, Shape{groups, block, numbers}.num_elements(),
                          counts));
    return Reshape(Widen(node.Input(i)),
                   {batch, groups, block, numbers, count});
  };
  const Tensor offsets = input(2, "the offset", axes);
  Dims whole = windows.kernel;
  whole.insert(whole.end(), counts.begin(), counts.end());
  std::vector<Tensor> coordinates = Unstack(offsets, 3);
  for (int64_t axis = 0; axis < axes; ++axis) {
    const Tensor regular =
        Cast(windows.PlacesOn(axis, counts) - windows.pads[axis], x.dtype());
    coordinates[axis] =
        Reshape(coordinates[axis], {batch * groups, block * count}) +
        Reshape(BroadcastTo(regular, whole), {-1});
  }
  const int64_t channels = x.shape()[1] / groups;
  const Tensor images =
      MoveAxis(Reshape(x, ChannelsFirstDims(batch * groups, channels,
                                            SpatialSizes(x.shape(), 2, axes))),
               1, -1);
  CheckSampledImage("X", images);
  Tensor patches = Reshape(SamplePixels("X", images, coordinates, {}),
                           {batch, groups, block, count, channels});
  if (node.HasInput(4)) patches *= SwapAxes(input(4, "the mask", 1), 3, 4);
  return patches;
}

void RunDeformConv(Node& node) {
  const Tensor& x = node.Input(0);
  const Tensor& w = node.Input(1);
  CheckFloating("X", x);
  const int64_t groups = node.Int("group", 1);
  if (x.rank() < 3 || w.rank() != x.rank() || groups < 1 ||
      x.shape()[1] % groups != 0 || x.shape()[1] / groups != w.shape()[1] ||
      w.shape()[0] % groups != 0) {
    node.Reject("weights of shape ", w.shape(), " in ", groups,
                " groups do not fit an input of shape ", x.shape());
  }
  const int64_t axes = x.rank() - 2;
  const SlidingWindows windows(node, SpatialSizes(w.shape(), 2, axes));
  if (node.Has("kernel_shape") && node.Ints("kernel_shape") != windows.kernel)
    node.Reject("kernel_shape is not that of weights of shape ", w.shape());
  const Dims counts = windows.CountsIn(node, SpatialSizes(x.shape(), 2, axes));
  const Tensor patches = DeformedPatches(node, windows, counts);
  const int64_t batch = x.shape()[0];
  const int64_t outputs = w.shape()[0];
  const int64_t depth = w.shape()[1] * patches.shape()[2];
  Tensor y = MatMul(Reshape(Widen(w), {groups, outputs / groups, depth}),
                    Reshape(MoveAxis(patches, -1, 2),
                            {batch, groups, depth, patches.shape()[3]}));
  if (node.HasInput(3))
    y += Reshape(Widen(node.Input(3)), {groups, outputs / groups, 1});
  node.Output(
      Cast(Reshape(y, ChannelsFirstDims(batch, outputs, counts)), x.dtype()));
}

// The coordinates of indices that count the elements of `dims`.
std::vector<Tensor> CoordinatesOfIndices(Tensor indices, const Dims& dims) {
  std::vector<Tensor> coordinates(dims.size());
  for (size_t axis = dims.size() - 1; axis > 0; --axis) {
    coordinates[axis] = Mod(indices, dims[axis]);
    indices = FloorDiv(indices, dims[axis]);
  }
  coordinates[0] = indices;
  return coordinates;
}

// Whether every index lies in its own window, as those of a MaxPool do.
Tensor AreInTheirWindows(const std::vector<Tensor>& coordinates,
                         const SlidingWindows& windows) {
  Tensor holds = Scalar(true);
  for (int64_t axis = 0; axis < std::ssize(coordinates); ++axis) {
    const Tensor& place = coordinates[axis];
    Dims along(coordinates.size() - axis, 1);
    along[0] = place.shape()[axis];
    const Tensor own = Reshape(Arange(along[0]), along);
    if (axis < 2) {
      holds = holds && place == own;
    } else {
      const Tensor start =
          own * windows.strides[axis - 2] - windows.pads[axis - 2];
      holds =
          holds && place >= start && place < start + windows.kernel[axis - 2];
    }
  }
  return All(holds);
}

// The indices of a MaxPool count the elements of its input, which has the shape
// `wanted`, and onnxruntime reads them so. ONNX's reference counts them in the
// smaller shape that the windows imply. That reading is taken only if it alone
// puts every index in its own window.
Tensor UnpooledPlaces(const Tensor& indices, const SlidingWindows& windows,
                      const Dims& implied, const Dims& wanted) {
  if (wanted == implied || Shape(implied).num_elements() == 0 ||
      !std::ranges::equal(implied, wanted, std::less_equal()))
    return indices;
  const std::vector<Tensor> coordinates =
      CoordinatesOfIndices(indices, implied);
  Tensor renumbered = coordinates[0];
  for (size_t axis = 1; axis < wanted.size(); ++axis)
    renumbered = renumbered * wanted[axis] + coordinates[axis];
  return Where(
      AreInTheirWindows(coordinates, windows) &&
          !AreInTheirWindows(CoordinatesOfIndices(indices, wanted), windows),
      renumbered, indices);
}

void RunMaxUnpool(Node& node) {
  const Tensor& x = node.Input(0);
  const SlidingWindows windows(node, node.Ints("kernel_shape"));
  const int64_t axes = std::ssize(windows.kernel);
  if (x.rank() != axes + 2)
    node.Reject("kernel_shape does not fit an input of shape ", x.shape());
  ExpectInputShape(node, 1, "the indices", DimsOf(x.shape()));
  CheckSetting("X", "its size", SpatialSizes(x.shape(), 2, axes), axes, 1,
               kMaxSpatialSize);
  Dims implied = DimsOf(x.shape());
  for (int64_t axis = 0; axis < axes; ++axis) {
    implied[axis + 2] = (implied[axis + 2] - 1) * windows.strides[axis] +
                        windows.kernel[axis] - windows.PaddingOf(axis);
  }
  RequestedShape("the output", implied);
  const Dims wanted = node.HasInput(2) ? node.KnownInts(2) : implied;
  if (wanted.size() != implied.size())
    node.Reject("output_shape has the wrong rank");
  const int64_t size = RequestedShape("output_shape", wanted).num_elements();
  const Tensor places = UnpooledPlaces(node.Input(1), windows, implied, wanted);
  node.Output(Reshape(Scatter(Zeros({size}, x.dtype()), places, x), wanted));
}

void RunCenterCropPad(Node& node) {
  Tensor x = node.Input(0);
  const Dims sizes = node.KnownInts(1);
  const Dims axes = node.Has("axes") ? node.Ints("axes") : AllAxes(x.rank());
  RequestedShape("shape", sizes);
  if (NormalizeAxes("axes", axes, x.shape()).size() != sizes.size())
    node.Reject("needs a size for each of the axes ", Listed{axes}, ", got ",
                Listed{sizes});
  for (size_t i = 0; i < sizes.size(); ++i) {
    const int64_t axis = NormalizeAxis("axes", axes[i], x.shape());
    const int64_t excess = x.shape()[axis] - sizes[i];
    x = excess >= 0 ? SliceCount(x, axis, excess / 2, 1, sizes[i])
                    : Unslice(x, axis, -excess / 2, 1, sizes[i]);
  }
  node.Output(x);
}

void RunRotaryEmbedding(Node& node) {
  const Tensor& x = node.Input(0);
  CheckFloating("X", x);
  const int64_t heads = node.Int("num_heads", 0);
  if (x.rank() != 4 &&
      (x.rank() != 3 || heads < 1 || x.shape()[2] % heads != 0))
    node.Reject("cannot find ", heads, " heads in an input of shape ",
                x.shape());
  const Tensor by_token = x.rank() == 4
                              ? SwapAxes(x, 1, 2)
                              : Reshape(x, {x.shape()[0], x.shape()[1], heads,
                                            x.shape()[2] / heads});
  const Shape& shape = by_token.shape();
  int64_t width = node.Int("rotary_embedding_dim", 0);
  if (width == 0) width = shape[3];
  if (width < 0 || width > shape[3] || width % 2 != 0)
    node.Reject("cannot turn ", width, " of ", shape[3], " features");
  const auto table = [&](size_t i) {
    CheckSameDType("the caches", x, node.Input(i));
    const Tensor rows =
        node.HasInput(3) ? Gather(node.Input(i), node.Input(3)) : node.Input(i);
    if (rows.rank() != 3 || rows.shape()[2] != width / 2)
      node.Reject("needs ", width / 2, " angles for each token, got shape ",
                  rows.shape());
    return ExpandDims(BroadcastTo(Widen(rows), {shape[0], shape[1], width / 2}),
                      2);
  };
  const Tensor y =
      RotatePairs(by_token, table(1), table(2), node.Flag("interleaved"));
  node.Output(x.rank() == 4 ? SwapAxes(y, 1, 2) : Reshape(y, x.shape()));
}

constexpr Operator kSamplingOperators[] = {
    {"AffineGrid", 20, RunAffineGrid, "theta !size", "align_corners"},
    {"CenterCropPad", 18, RunCenterCropPad, "input_data !shape", "axes",
     kKeepsType},
    {"Col2Im", 18, RunCol2Im, "input !image_shape !block_shape",
     "dilations pads strides", kWrapsType},
    {"DeformConv", 19, RunDeformConv, "X W offset B mask",
     "dilations group kernel_shape offset_group pads strides"},
    {"GridSample", 16, RunGridSample, "X grid",
     "align_corners mode=nearest|linear|cubic|bilinear|bicubic "
     "padding_mode=zeros|border|reflection"},
    {"MaxUnpool", 9, RunMaxUnpool, "X ?I !output_shape",
     "kernel_shape pads strides"},
    {"Resize", 10, RunUpsample, "X !scales", "mode=nearest|linear", kKeepsType},
    {"Resize", 11, RunResize, "X !roi !scales !sizes",
     "antialias axes cubic_coeff_a exclude_outside extrapolation_value "
     "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|"
     "pytorch_half_pixel|align_corners|asymmetric|tf_half_pixel_for_nn|"
     "tf_crop_and_resize "
     "keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
     "mode=nearest|linear|cubic "
     "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil",
     kKeepsType},
    {"RotaryEmbedding", 23, RunRotaryEmbedding,
     "X ~cos_cache ~sin_cache ?position_ids",
     "interleaved num_heads rotary_embedding_dim"},
    {"Upsample", 1, RunUpsample, "X",
     "height_scale width_scale mode=nearest|bilinear", kKeepsType},
    {"Upsample", 7, RunUpsample, "X", "scales mode=nearest|linear", kKeepsType},
    {"Upsample", 9, RunUpsample, "X !scales", "mode=nearest|linear",
     kKeepsType},
};

}  // namespace

Operators SamplingOperators() { return kSamplingOperators; }

}  // namespace tapeflow::internal::onnx
