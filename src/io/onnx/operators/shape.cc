// Operators that read a shape, or give the same elements another.

#include "tapeflow/ops/shape.h"

#include <algorithm>
#include <cstdint>

#include "src/io/onnx/operator.h"
#include "src/ops/checks.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/rearrange.h"

namespace tapeflow::internal::onnx {
namespace {

void RunIdentity(Node& node) {
  node.Output(node.HasInput(0) ? node.InputValue(0) : Value());
}

void RunShape(Node& node) {
  const Tensor& x = node.Input(0);
  const auto place = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank());
  };
  const int64_t start = place(node.Int("start", 0));
  const int64_t end = std::max(start, place(node.Int("end", x.rank())));
  node.Output(
      Constant(absl::MakeConstSpan(x.shape()).subspan(start, end - start)));
}

void RunSize(Node& node) { node.Output(Scalar(node.Input(0).size())); }

void RunReshape(Node& node) {
  const Tensor& x = node.Input(0);
  Dims dims = node.KnownInts(1);
  if (!node.Flag("allowzero")) {
    for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
      if (dims[axis] == 0) dims[axis] = x.shape()[axis];
    }
  }
  node.Output(Reshape(x, dims));
}

void RunFlatten(Node& node) {
  const Tensor& x = node.Input(0);
  int64_t axis = node.Int("axis", 1);
  if (axis != x.rank()) axis = NormalizeAxis("axis", axis, x.shape());
  const absl::Span<const int64_t> dims = x.shape();
  node.Output(Reshape(x, {Shape(dims.first(axis)).num_elements(),
                          Shape(dims.subspan(axis)).num_elements()}));
}

void RunSqueeze(Node& node) {
  const Dims axes = node.IntsOrKnownInts("axes", 1);
  // As in onnxruntime, an empty list is the same as none.
  node.Output(axes.empty() ? Squeeze(node.Input(0))
                           : Squeeze(node.Input(0), axes));
}

void RunUnsqueeze(Node& node) {
  const Tensor& x = node.Input(0);
  const Dims axes = node.opset() < 13 ? node.Ints("axes") : node.KnownInts(1);
  const Shape result(Dims(x.rank() + axes.size(), 1), "axes");
  Dims dims = DimsOf(x.shape());
  for (const int64_t axis : NormalizeAxes("axes", axes, result))
    dims.insert(dims.begin() + axis, 1);
  node.Output(Reshape(x, dims));
}

void RunTranspose(Node& node) {
  const Tensor& x = node.Input(0);
  node.Output(node.Has("perm") ? Transpose(x, node.Ints("perm"))
                               : Transpose(x));
}

void RunExpand(Node& node) {
  const Tensor& x = node.Input(0);
  const Shape shape = RequestedShape("shape", node.KnownInts(1));
  node.Output(BroadcastTo(x, BroadcastShapes("shape", x.shape(), shape)));
}

void RunTile(Node& node) {
  const Tensor& x = node.Input(0);
  const Dims repeats = node.KnownInts(1);
  if (std::ssize(repeats) != x.rank())
    node.Reject("repeats ", Listed{repeats}, " do not suit shape ", x.shape());
  node.Output(Tile(x, repeats));
}

void RunConcat(Node& node) {
  node.Output(Concat(node.AllInputs(), node.Int("axis")));
}

// The side of the blocks in a batch of images, [batch, channels, height,
// width].
int64_t BlockSizeOf(const Node& node) {
  const int64_t block = node.Int("blocksize");
  if (node.Input(0).rank() != 4 || block < 1 || block > 1 << 15) {
    node.Reject("needs 4 axes and a blocksize from 1 to 32768, got shape ",
                node.Input(0).shape(), " and ", block);
  }
  return block;
}

void RunDepthToSpace(Node& node) {
  const int64_t block = BlockSizeOf(node);
  const Tensor& x = node.Input(0);
  const int64_t batch = x.shape()[0], height = x.shape()[2],
                width = x.shape()[3];
  const int64_t depth = x.shape()[1] / (block * block);
  const Tensor y =
      node.String("mode", "DCR") == "DCR"
          ? Transpose(Reshape(x, {batch, block, block, depth, height, width}),
                      {0, 3, 4, 1, 5, 2})
          : Transpose(Reshape(x, {batch, depth, block, block, height, width}),
                      {0, 1, 4, 2, 5, 3});
  node.Output(Reshape(y, {batch, depth, height * block, width * block}));
}

void RunSpaceToDepth(Node& node) {
  const int64_t block = BlockSizeOf(node);
  const Tensor& x = node.Input(0);
  const int64_t batch = x.shape()[0], depth = x.shape()[1];
  const int64_t height = x.shape()[2] / block, width = x.shape()[3] / block;
  const Tensor y =
      Transpose(Reshape(x, {batch, depth, height, block, width, block}),
                {0, 3, 5, 1, 2, 4});
  node.Output(Reshape(y, {batch, depth * block * block, height, width}));
}

constexpr Operator kShapeOperators[] = {
    {"Identity", 1, RunIdentity, "input", "", kOwnTypes},
    {"Shape", 1, RunShape, "data", "start end", kOwnTypes | kReadsShapes},
    {"Size", 1, RunSize, "data", "", kOwnTypes | kReadsShapes},
    {"Reshape", 5, RunReshape, "data !shape", "allowzero", kKeepsType},
    {"Flatten", 1, RunFlatten, "input", "axis", kKeepsType},
    {"Squeeze", 1, RunSqueeze, "data", "axes", kKeepsType},
    {"Squeeze", 13, RunSqueeze, "data !axes", "", kKeepsType},
    {"Unsqueeze", 1, RunUnsqueeze, "data", "axes", kKeepsType},
    {"Unsqueeze", 13, RunUnsqueeze, "data !axes", "", kKeepsType},
    {"Transpose", 1, RunTranspose, "data", "perm", kKeepsType},
    {"Expand", 8, RunExpand, "input !shape", "", kKeepsType},
    {"Tile", 6, RunTile, "input !repeats", "", kKeepsType},
    {"Concat", 4, RunConcat, "inputs...", "axis", kKeepsType},
    {"DepthToSpace", 1, RunDepthToSpace, "input", "blocksize mode=DCR|CRD",
     kKeepsType},
    {"SpaceToDepth", 1, RunSpaceToDepth, "input", "blocksize", kKeepsType},
};

}  // namespace

Operators ShapeOperators() { return kShapeOperators; }

}  // namespace tapeflow::internal::onnx
