// Operators on the boxes of a detector.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <vector>

#include "src/core/read.h"
#include "src/io/onnx/operator.h"
#include "src/ops/checks.h"
#include "src/ops/math/narrow.h"
#include "src/ops/nn/sampling.h"
#include "src/ops/primitives.h"
#include "src/ops/state/require.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/mask.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/sort.h"
#include "tapeflow/ops/subscript.h"
#include "tapeflow/transforms/control_flow.h"

namespace tapeflow::internal::onnx {
namespace {

// The taps of each bin of `bins`, which is [boxes, rows, columns], along the
// height if `axis` is 0 and otherwise the width. All boxes get as many samples
// as the largest needs, and the spare ones count for nothing.
Taps TapsOfBins(const Node& node, const Shape& bins, int64_t axis) {
  constexpr double kMaxSamples = 4096;
  const bool is_max = node.String("mode", "avg") == "max";
  const bool is_centred =
      node.opset() >= 16 && node.String("coordinate_transformation_mode",
                                        "half_pixel") == "half_pixel";
  const Tensor corners = Widen(node.Input(1)) * node.Float("spatial_scale", 1) -
                         (is_centred ? 0.5 : 0);
  const DType dtype = corners.dtype();
  const Tensor start = corners[{AxisSlice(), 1 - axis, kNewAxis, kNewAxis}];
  const Tensor length =
      corners[{AxisSlice(), 3 - axis, kNewAxis, kNewAxis}] - start;
  const Tensor bin =
      (is_centred ? length : Maximum(length, 1)) / bins[axis + 1];
  auto most = static_cast<double>(node.Int("sampling_ratio", 0));
  const Tensor count =
      most > 0 ? Full({}, most, dtype) : Ceil(StopGradient(bin));
  if (most <= 0)
    most = KnownValue(Cast(Max(count), DType::kFloat64), "RoiAlign")
               .item<double>();
  if (std::isnan(most) || most > kMaxSamples)
    node.Refuse("a bin of ", most, " samples");
  const auto samples = static_cast<int64_t>(std::max(most, 1.0));

  const Tensor numbers = Reshape(Cast(Arange(samples), dtype), {-1, 1, 1, 1});
  const Tensor divisor = Maximum(count, 1);
  const Tensor places = Reshape(Cast(Arange(bins[axis + 1]), dtype),
                                axis == 0 ? Dims{-1, 1} : Dims{-1});
  // A spare sample repeats the last, which leaves a maximum as it is.
  const Tensor at = start + places * bin +
                    (Minimum(numbers, divisor - 1) + 0.5) * bin / divisor;
  const int64_t size = node.Input(0).shape()[axis + 2];
  Tensor shares = Cast(
      at >= -1 && at <= size && (is_max ? count > 0 : numbers < count), dtype);
  if (!is_max) shares /= divisor;
  const auto for_each_bin = [&](const Tensor& x) {
    return Reshape(BroadcastTo(x, {samples, bins[0], bins[1], bins[2]}),
                   {1, -1});
  };
  const Taps taps = TapsOnAxis("RoiAlign", for_each_bin(at), size,
                               {.padding = SamplePadding::kBorder});
  const Dims dims = {1, 2 * samples, bins.num_elements()};
  return {Reshape(taps.weights * for_each_bin(shares), dims),
          Reshape(taps.places, dims)};
}

void RunRoiAlign(Node& node) {
  const Tensor& x = node.Input(0);
  const Shape& boxes = node.Input(1).shape();
  const Tensor& owners = node.Input(2);
  CheckFloating("X", x);
  CheckSameDType("rois", x, node.Input(1));
  CheckIndices("batch_indices", owners);
  if (x.rank() != 4 || owners.rank() != 1 || boxes != Shape{owners.size(), 4}) {
    node.Reject("needs images, [n, 4] boxes and [n] batch indices, got shapes ",
                x.shape(), ", ", boxes, " and ", owners.shape());
  }
  const Shape bins = RequestedShape(
      "the output",
      {boxes[0], node.Int("output_height", 1), node.Int("output_width", 1)});
  const Shape& shape = x.shape();
  const Dims dims = {bins[0], bins[1], bins[2], shape[1]};
  if (bins.num_elements() == 0)
    return node.Output(MoveAxis(Zeros(dims, x.dtype()), -1, 1));

  // The images are stacked along their height.
  const Tensor images = MoveAxis(Widen(x), 1, -1);
  CheckSampledImage("X", images);
  const Tensor table =
      Reshape(images, {1, 1, shape[0] * shape[2] * shape[3], shape[1]});
  if (table.shape()[2] > std::numeric_limits<int32_t>::max())
    node.Refuse("a batch of shape ", shape);
  const Tensor tops =
      CheckedLabels("batch_indices", owners, shape[0]) * shape[2];
  Taps rows = TapsOfBins(node, bins, 0);
  rows.places += Reshape(
      BroadcastTo(Reshape(Cast(tops, DType::kInt32), {-1, 1, 1}), bins), {-1});
  const Taps taps = JoinTaps(rows, TapsOfBins(node, bins, 1), shape[3]);
  // ONNX takes the largest weighted tap, and not the largest sample.
  const Tensor y =
      node.String("mode", "avg") == "max"
          ? Max(table[{0, 0, taps.places}] * ExpandDims(taps.weights, -1), {1})
          : SumTaps("RoiAlign", table, taps);
  node.Output(Cast(MoveAxis(Reshape(y, dims), -1, 1), x.dtype()));
}

// Which of the `alive` boxes are kept. Both are [batch, classes, candidates],
// with the best first, and the corners have a first axis of 2. In each turn,
// every class keeps its best remaining box and drops those that overlap it.
Tensor KeptBoxes(const Tensor& lows, const Tensor& highs, const Tensor& alive,
                 const Tensor& limit, const Tensor& threshold) {
  const auto area = [](const Tensor& sides) { return sides[0] * sides[1]; };
  const Tensor areas = area(highs - lows);
  const auto goes_on = [&](absl::Span<const Tensor> carry) {
    return std::vector{Any(carry[0]) && carry[2] < limit};
  };
  const auto turn = [&](absl::Span<const Tensor> carry) {
    const Tensor best =
        ArgMax(Cast(carry[0], DType::kUInt8), -1, {.keep_dims = true});
    const Tensor low = TakeAlongAxis(lows, best[kNewAxis], -1);
    const Tensor high = TakeAlongAxis(highs, best[kNewAxis], -1);
    const Tensor shared = area(Relu(Minimum(highs, high) - Maximum(lows, low)));
    const Tensor overlaps =
        shared / (areas + area(high - low) - shared) > threshold;
    const Tensor is_best = Arange(alive.shape()[2]) == best;
    return std::vector{carry[0] && !(is_best || overlaps),
                       carry[1] || (is_best && carry[0]), carry[2] + 1};
  };
  return FlatWhile(goes_on, turn, {alive, ZerosLike(alive), ZerosLike(limit)},
                   {})[1];
}

void RunNonMaxSuppression(Node& node) {
  CheckFloating("boxes", node.Input(0));
  CheckFloating("scores", node.Input(1));
  const Tensor boxes = StopGradient(node.Input(0));
  const Tensor scores = StopGradient(node.Input(1));
  if (scores.rank() != 3 ||
      boxes.shape() != Shape{scores.shape()[0], scores.shape()[2], 4}) {
    node.Reject("boxes of shape ", boxes.shape(),
                " do not fit scores of shape ", scores.shape());
  }
  if (!node.HasInput(2) || scores.size() == 0)
    return node.Output(Zeros({0, 3}, DType::kInt64));
  const auto number = [&](size_t i) {
    return StopGradient(Reshape(node.Input(i), {}));
  };
  const Tensor eligible =
      node.HasInput(4) ? scores > number(4) : !IsNan(scores);
  // Only so many candidates of each class are compared. The number is rounded
  // up to a power of 4 before it is read, so that few values of it occur.
  const Tensor powers = Pow(4.0, Arange(3.0, 31.0));
  const Tensor most = Cast(Max(Sum(eligible, {2})), powers.dtype());
  const Tensor enough =
      Cast(Min(Where(powers >= most, powers, 0x1p62)), DType::kInt64);
  const int64_t count =
      std::min(KnownValue(enough, "NonMaxSuppression").item<int64_t>(),
               scores.shape()[2]);
  const Tensor order =
      TopK(Where(eligible, scores, -std::numeric_limits<double>::infinity()),
           count)
          .indices;
  const Tensor numbers = MoveAxis(BatchGather(boxes, order, 1, 1), -1, 0);
  Tensor first = numbers[AxisSlice(0, 2)];
  Tensor second = numbers[AxisSlice(2, 4)];
  if (node.Flag("center_point_box")) {
    const Tensor half = second / 2;
    second = first + half;
    first -= half;
  }
  const Tensor kept =
      KeptBoxes(Minimum(first, second), Maximum(first, second),
                TakeAlongAxis(eligible, order, -1), Reshape(node.Input(2), {}),
                node.HasInput(3) ? number(3) : Zeros({}, boxes.dtype()));
  const Tensor found = NonZero(kept);
  const std::vector<Tensor> at = Unstack(found, 1);
  node.Output(Stack({at[0], at[1], order[{at[0], at[1], at[2]}]}, 1));
}

constexpr Operator kDetectionOperators[] = {
    {"NonMaxSuppression", 10, RunNonMaxSuppression,
     "?boxes ?scores !max_output_boxes_per_class !iou_threshold "
     "!score_threshold",
     "center_point_box=0|1"},
    {"RoiAlign", 10, RunRoiAlign, "X rois ?batch_indices",
     "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg|max "
     "output_height output_width sampling_ratio spatial_scale"},
};

}  // namespace

Operators DetectionOperators() { return kDetectionOperators; }

}  // namespace tapeflow::internal::onnx
