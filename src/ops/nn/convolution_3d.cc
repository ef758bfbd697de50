// Each plane of a 3-D kernel convolves the planes of the image in 2-D, and the
// results are added at the depths that they belong to.

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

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

// The steps from 0 to `count` - 1 that lead from `start` to a depth from 0 to
// `size` - 1. They are consecutive.
struct StepsInside {
  StepsInside(Depths depths, int64_t count, int64_t size) {
    const auto [start, step] = depths;
    first = std::max<int64_t>(step - 1 - start, 0) / step;
    end = std::max(std::min(count, (size - start + step - 1) / step), first);
  }

  friend bool operator==(const StepsInside&, const StepsInside&) = default;

  int64_t first;
  int64_t end;
};

// With few input channels, adding up the planes' results would cost more than
// computing them. So the planes of each window are joined along the channels.
// Windows that the ends of the image cut alike are convolved together.
Tensor ConvolveJoinedPlanes(const Tensor& x, const Tensor& kernel,
                            const ConvSettings& settings, Dims dims) {
  const int64_t stride = settings.strides[0];
  const auto depths_in = [&](int64_t window) {
    return Depths{window * stride - settings.padding[0], settings.dilations[0]};
  };
  const auto planes_in = [&](int64_t window) {
    return StepsInside(depths_in(window), kernel.shape()[0], x.shape()[1]);
  };
  std::vector<Tensor> runs;
  for (int64_t window = 0; window < settings.sizes[0]; window += dims[1]) {
    const StepsInside planes = planes_in(window);
    dims[1] = 1;
    while (window + dims[1] < settings.sizes[0] &&
           planes_in(window + dims[1]) == planes)
      ++dims[1];
    std::vector<Tensor> parts;
    const auto [start, step] = depths_in(window);
    for (int64_t k = planes.first; k < planes.end; ++k)
      parts.push_back(PlanesAt(x, {start + k * step, stride}, dims[1]));
    if (parts.empty()) {
      runs.push_back(Filled({x.dtype(), Shape(dims)}, 0));
      continue;
    }
    const Tensor weights =
        Reshape(MoveAxis(Slice(kernel, 0, planes.first, planes.end), 0, 2),
                {kernel.shape()[1], kernel.shape()[2], -1, dims[4]});
    runs.push_back(Reshape(MakeConvPart(kConvOutput, Concat(parts, -1), weights,
                                        WithoutDepth(settings)),
                           dims));
  }
  return runs.size() == 1 ? runs[0] : Concat(runs, 1);
}

Tensor SumOverPlanes(const Tensor& x, const Tensor& kernel,
                     const ConvSettings& settings, bool transposed, Dims dims) {
  const ConvSettings planar = WithoutDepth(settings);
  const int64_t depth = x.shape()[1];
  const int64_t stride = settings.strides[0];
  const int64_t result_depth = dims[1];
  // A phase is all the planes whose depths leave one remainder by the stride.
  // Those of a transposed result are summed apart, and then interleaved.
  std::map<int64_t, Tensor> phases;
  const int64_t ways = transposed && stride <= kernel.shape()[0] ? stride : 1;
  const int64_t sum_depth = (result_depth + ways - 1) / ways;
  std::vector<Tensor> sums(ways);
  int64_t shift = -settings.padding[0] - settings.dilations[0];
  for (const Tensor& weights : Unstack(kernel)) {
    // This plane of window i meets plane i stride + shift of the image.
    shift += settings.dilations[0];
    const auto [first, end] =
        StepsInside({shift, stride}, transposed ? depth : result_depth,
                    transposed ? result_depth : depth);
    const int64_t count = end - first;
    if (count == 0) continue;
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
    if (count != sum_depth)
      term = Unslice(term, 1, to.start / ways, to.step / ways, sum_depth);
    AddTo(sums[to.start % ways], std::move(term));
  }
  dims[1] = sum_depth;
  for (Tensor& sum : sums) {
    if (!sum.defined()) sum = Filled({x.dtype(), Shape(dims)}, 0);
  }
  if (ways == 1) return sums[0];
  dims[1] *= ways;
  const Tensor y = Reshape(Stack(sums, 2), dims);
  return dims[1] == result_depth ? y : Slice(y, 1, 0, result_depth);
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
  const Shape shape = RequestedShape(op, kernel.shape());
  const Dims& sizes = settings.sizes;
  const Dims dims = {x.shape()[0], sizes[0], sizes[1], sizes[2],
                     transposed ? shape[3] * settings.groups : shape[4]};
  const TensorType type = {x.dtype(), RequestedShape(op, dims)};
  if (x.size() == 0 || kernel.size() == 0) return Filled(type, 0);
  if (!transposed && settings.groups == 1 && shape[0] * shape[3] <= shape[4])
    return ConvolveJoinedPlanes(x, kernel, settings, dims);
  return SumOverPlanes(x, kernel, settings, transposed, dims);
}

}  // namespace tapeflow::internal
