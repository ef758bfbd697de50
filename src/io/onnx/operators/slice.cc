// Operators that cut, extend or mask axes.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "src/io/onnx/operator.h"
#include "src/ops/checks.h"
#include "src/ops/state/require.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal::onnx {
namespace {

// The distinct axes that a node lists, or else the first `count`.
Dims ListedAxesOr(const Node& node, size_t input, size_t count) {
  Dims axes = node.IntsOrKnownInts("axes", input);
  if (axes.empty()) axes = AllAxes(static_cast<int64_t>(count));
  const Shape& shape = node.Input(0).shape();
  NormalizeAxes("axes", axes, shape);
  for (int64_t& axis : axes) axis = NormalizeAxis("axes", axis, shape);
  return axes;
}

void RunSlice(Node& node) {
  const bool is_old = node.opset() < 10;
  const Dims starts = is_old ? node.Ints("starts") : node.KnownInts(1);
  const Dims ends = is_old ? node.Ints("ends") : node.KnownInts(2);
  const Dims axes = ListedAxesOr(node, 3, starts.size());
  const Dims steps =
      node.HasInput(4) ? node.KnownInts(4) : Dims(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    node.Reject("starts ", Listed{starts}, ", ends ", Listed{ends}, ", axes ",
                Listed{axes}, " and steps ", Listed{steps},
                " must have one length");
  }
  Tensor x = node.Input(0);
  for (size_t i = 0; i < starts.size(); ++i) {
    // Unlike NumPy's, a start before the axis is its first place in both
    // directions.
    const int64_t start = std::max(starts[i], -x.shape()[axes[i]]);
    x = Slice(x, axes[i], start, ends[i], steps[i]);
  }
  node.Output(x);
}

void RunSplit(Node& node) {
  const Tensor& x = node.Input(0);
  const int64_t axis = NormalizeAxis("axis", node.Int("axis", 0), x.shape());
  const auto count = static_cast<int64_t>(node.num_outputs());
  Dims sizes = node.IntsOrKnownInts("split", 1);
  if (count == 0 || node.Int("num_outputs", count) != count ||
      (!sizes.empty() && std::ssize(sizes) != count))
    node.Reject("needs an output for each part, got ", count);
  if (sizes.empty() && node.Has("num_outputs")) {
    const int64_t size = x.shape()[axis];
    const int64_t part = (size + count - 1) / count;
    for (int64_t i = 0; i < count; ++i)
      sizes.push_back(std::clamp<int64_t>(size - i * part, 0, part));
  }
  for (const Tensor& part :
       sizes.empty() ? Split(x, count, axis) : Split(x, sizes, axis))
    node.Output({part, node.InputType(0)});
}

// Pad takes a number, but here the value is a tensor that may have a gradient.
Tensor PadWithValue(const Tensor& x, int64_t axis, PadWidth width,
                    const Tensor& value) {
  const auto margin = [&](int64_t size) {
    Dims dims = DimsOf(x.shape());
    dims[axis] = size;
    return BroadcastTo(value, dims);
  };
  std::vector<Tensor> parts = {x};
  if (width.before > 0) parts.insert(parts.begin(), margin(width.before));
  if (width.after > 0) parts.push_back(margin(width.after));
  return parts.size() == 1 ? x : Concat(parts, axis);
}

void RunPad(Node& node) {
  Tensor x = node.Input(0);
  const Dims pads = node.opset() < 11 ? node.Ints("pads") : node.KnownInts(1);
  const Dims axes = ListedAxesOr(node, 3, node.HasInput(3) ? 0 : x.rank());
  if (pads.size() != 2 * axes.size())
    node.Reject("pads ", Listed{pads}, " must have two for each of ",
                axes.size(), " axes");
  std::vector<PadWidth> widths(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    // A negative width crops, and does so first.
    const int64_t before = pads[i], after = pads[axes.size() + i];
    const int64_t size = x.shape()[axes[i]];
    if (std::min(before, after) < -size ||
        std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0) < -size)
      node.Reject("pads ", Listed{pads}, " crop more than shape ", x.shape(),
                  " has");
    if (before < 0) x = Slice(x, axes[i], -before, size);
    if (after < 0) x = Slice(x, axes[i], 0, after);
    widths[axes[i]] = {std::max<int64_t>(before, 0),
                       std::max<int64_t>(after, 0)};
  }
  const std::string_view mode = node.String("mode", "constant");
  if (mode != "constant") {
    return node.Output(Pad(x, widths,
                           {.mode = mode == "edge"      ? PadMode::kEdge
                                    : mode == "reflect" ? PadMode::kReflect
                                                        : PadMode::kWrap}));
  }
  const Tensor value = node.HasInput(2)
                           ? Reshape(node.Input(2), {})
                           : Cast(Scalar(node.Float("value", 0)), x.dtype());
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    x = PadWithValue(x, axis, widths[axis], value);
  node.Output(x);
}

void RunTrilu(Node& node) {
  const Tensor& x = node.Input(0);
  if (x.rank() < 2) node.Reject("needs matrices, got shape ", x.shape());
  const Tensor k =
      node.HasInput(1) ? Reshape(node.Input(1), {}) : Scalar<int64_t>(0);
  const Tensor diagonal =
      Arange(x.shape()[-1]) - ExpandDims(Arange(x.shape()[-2]), 1);
  node.Output(Where(node.Flag("upper", true) ? diagonal >= k : diagonal <= k, x,
                    Zeros({}, x.dtype())));
}

void RunReverseSequence(Node& node) {
  const Tensor& x = node.Input(0);
  const int64_t time_axis = node.Int("time_axis", 0);
  const int64_t batch_axis = node.Int("batch_axis", 1);
  if (x.rank() < 2 || time_axis == batch_axis ||
      node.Input(1).shape() != Shape{x.shape()[batch_axis]}) {
    node.Reject(
        "needs two different axes and a length for each sequence, got shapes ",
        x.shape(), " and ", node.Input(1).shape());
  }
  const auto along = [&](const Tensor& vector, int64_t axis) {
    Dims dims(x.rank(), 1);
    dims[axis] = vector.size();
    return Reshape(vector, dims);
  };
  const int64_t steps = x.shape()[time_axis];
  const Tensor& given = node.Input(1);
  const Tensor lengths =
      along(Require("ReverseSequence", given, given >= 0 && given <= steps,
                    Text("lengths from 0 to ", steps)),
            batch_axis);
  const Tensor time = along(Arange(steps), time_axis);
  node.Output(TakeAlongAxis(x, Where(time < lengths, lengths - 1 - time, time),
                            time_axis));
}

constexpr Operator kSliceOperators[] = {
    {"Slice", 1, RunSlice, "data", "starts ends axes", kKeepsType},
    {"Slice", 10, RunSlice, "data !starts !ends !axes !steps", "", kKeepsType},
    {"Split", 2, RunSplit, "input", "axis split", kOwnTypes},
    {"Split", 13, RunSplit, "input !split", "axis num_outputs", kOwnTypes},
    {"Pad", 2, RunPad, "data", "pads value mode=constant|reflect|edge"},
    {"Pad", 11, RunPad, "data !pads !constant_value !axes",
     "mode=constant|reflect|edge|wrap", kKeepsType},
    {"Trilu", 14, RunTrilu, "input !k", "upper", kKeepsType},
    {"ReverseSequence", 10, RunReverseSequence, "input !sequence_lens",
     "batch_axis=0|1 time_axis=0|1", kKeepsType},
};

}  // namespace

Operators SliceOperators() { return kSliceOperators; }

}  // namespace tapeflow::internal::onnx
