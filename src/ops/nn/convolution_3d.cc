// Each plane of a 3-D kernel convolves the planes of the image in 2-D, and the
// results are added at the depths that they belong to.

#include <algorithm>
#include <map>
#include <utility>

#include "src/ops/checks.h"
#include "src/ops/math/narrow.h"
#include "src/ops/nn/convolution.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

// The depths start, start + step, and so on.
struct Depths {
  int64_t start;
  int64_t step;
};

// `count` planes of each example, as one batch of images.
Tensor PlanesAt(const Tensor& x, Depths depths, int64_t count) {
  const Shape& shape = x.shape();
  return Reshape(count == shape[1]
                     ? x
                     : SliceCount(x, 1, depths.start, depths.step, count),
                 {shape[0] * count, shape[2], shape[3], shape[4]});
}

ConvSettings WithoutDepth(ConvSettings settings) {
  for (Dims* list : {&settings.sizes, &settings.strides, &settings.dilations,
                     &settings.padding})
    list->erase(list->begin());
  return settings;
}

}  // namespace

Tensor ConvolveByPlanes(const Tensor& x, const Tensor& kernel,
                        const ConvSettings& settings, bool transposed) {
  const char* const op = transposed ? "ConvTranspose3D" : "Conv3D";
  if (const Widening wide(op, x); wide) {
    return wide.Round(
        ConvolveByPlanes(wide(x), wide(kernel), settings, transposed));
  }
  RequestedShape(op, x.shape());
  RequestedShape(op, kernel.shape());
  const Dims& sizes = settings.sizes;
  Dims dims = {
      x.shape()[0], sizes[0], sizes[1], sizes[2],
      transposed ? kernel.shape()[3] * settings.groups : kernel.shape()[4]};
  const TensorType type = {x.dtype(), RequestedShape(op, dims)};
  if (x.size() == 0 || kernel.size() == 0) return Filled(type, 0);

  const ConvSettings planar = WithoutDepth(settings);
  const int64_t depth = x.shape()[1];
  const int64_t stride = settings.strides[0];
  const int64_t windows = transposed ? depth : sizes[0];
  const int64_t image = transposed ? sizes[0] : depth;
  // All the planes whose depths leave one remainder, by that remainder.
  std::map<int64_t, Tensor> phases;
  Tensor y;
  int64_t shift = -settings.padding[0] - settings.dilations[0];
  for (const Tensor& weights : Unstack(kernel)) {
    // This plane of window i meets plane i stride + shift of the image.
    shift += settings.dilations[0];
    const int64_t first = std::max<int64_t>(stride - 1 - shift, 0) / stride;
    const int64_t count =
        std::min(windows, (image - shift + stride - 1) / stride) - first;
    if (count <= 0) continue;
    Depths from = {first * stride + shift, stride};
    Depths to = {first, 1};
    if (transposed) std::swap(from, to);

    // Convolving a few planes too many lets the weights share one input, which
    // spares each a copy, and a tape from keeping those.
    const int64_t phase = from.start % from.step;
    const int64_t in_phase = (depth - phase - 1) / from.step + 1;
    const bool shares = 8 * count >= 7 * in_phase;
    if (shares && !phases[phase].defined())
      phases[phase] = PlanesAt(x, {phase, from.step}, in_phase);
    const Tensor planes = shares ? phases[phase] : PlanesAt(x, from, count);
    dims[1] = shares ? in_phase : count;
    Tensor term =
        Reshape(transposed ? MakeConvPart(kConvInput, weights, planes, planar)
                           : MakeConvPart(kConvOutput, planes, weights, planar),
                dims);
    if (dims[1] != count)
      term = SliceCount(term, 1, from.start / from.step, 1, count);
    if (count != sizes[0]) term = Unslice(term, 1, to.start, to.step, sizes[0]);
    AddTo(y, std::move(term));
  }
  return y.defined() ? y : Filled(type, 0);
}

}  // namespace tapeflow::internal
