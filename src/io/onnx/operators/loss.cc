#include <string_view>

#include "src/io/onnx/operator.h"
#include "src/io/onnx/operators/layers.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "src/ops/state/require.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/softmax.h"

namespace tapeflow::internal::onnx {
namespace {

// Minus the weighted logarithm for each label. The classes are on axis 1.
void OutputLikelihoodLoss(Node& node, const Tensor& logarithms) {
  const int64_t classes = logarithms.shape()[1];
  Dims examples = DimsOf(logarithms.shape());
  examples.erase(examples.begin() + 1);
  CheckIndices("the labels", InputOfShape(node, 1, examples));
  const Tensor given = WidenIntegers(node.Input(1));
  const Tensor is_ignored = node.Has("ignore_index")
                                ? given == node.Int("ignore_index")
                                : Filled({DType::kBool, given.shape()}, 0);
  const Tensor labels = CheckedLabels("the loss", Where(is_ignored, 0, given),
                                      classes, ", or ignore_index");
  Tensor weights = Filled({logarithms.dtype(), given.shape()}, 1);
  if (node.HasInput(2))
    weights = Gather(Computed(InputOfShape(node, 2, {classes})), labels);
  Tensor loss = Where(
      is_ignored, 0,
      -weights *
          Squeeze(TakeAlongAxis(logarithms, ExpandDims(labels, 1), 1), {1}));
  const std::string_view reduction = node.String("reduction", "mean");
  if (reduction != "none") loss = Sum(loss);
  if (reduction == "mean") loss /= Sum(Where(is_ignored, 0, weights));
  node.Output(Cast(loss, node.Input(0).dtype()));
}

void RunNegativeLogLikelihoodLoss(Node& node) {
  OutputLikelihoodLoss(node, Computed(ImageInput(node, 0)));
}

void RunSoftmaxCrossEntropyLoss(Node& node) {
  const Tensor logarithms = LogSoftmax(Computed(ImageInput(node, 0)), 1);
  OutputLikelihoodLoss(node, logarithms);
  node.Output(Cast(logarithms, node.Input(0).dtype()));
}

constexpr Operator kLossOperators[] = {
    {"NegativeLogLikelihoodLoss", 12, RunNegativeLogLikelihoodLoss,
     "input target ~weight", "ignore_index reduction=none|sum|mean"},
    {"SoftmaxCrossEntropyLoss", 12, RunSoftmaxCrossEntropyLoss,
     "scores labels ~weights", "ignore_index reduction=none|sum|mean"},
};

}  // namespace

Operators LossOperators() { return kLossOperators; }

}  // namespace tapeflow::internal::onnx
