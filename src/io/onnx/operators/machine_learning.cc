// The operators of the domain ai.onnx.ml that prepare numerical features.

#include "src/io/onnx/operator.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal::onnx {
namespace {

void RunArrayFeatureExtractor(Node& node) {
  const Tensor& x = node.Input(0);
  node.Output(Gather(x.rank() == 1 ? ExpandDims(x, 0) : x,
                     Reshape(node.Input(1), {-1}), -1));
}

void RunBinarizer(Node& node) {
  const Tensor& x = node.Input(0);
  node.Output(
      Cast(Cast(x, DType::kFloat64) > node.Float("threshold", 0), x.dtype()));
}

void RunScaler(Node& node) {
  const auto listed = [&](const char* name) {
    return Cast(Constant(node.Floats(name)), DType::kFloat32);
  };
  Tensor y = Cast(node.Input(0), DType::kFloat32);
  if (node.Has("offset")) y -= listed("offset");
  if (node.Has("scale")) y *= listed("scale");
  node.Output(y);
}

constexpr Operator kMachineLearningOperators[] = {
    {"ai.onnx.ml.ArrayFeatureExtractor", 1, RunArrayFeatureExtractor, "X ?Y"},
    {"ai.onnx.ml.Binarizer", 1, RunBinarizer, "?X", "threshold"},
    {"ai.onnx.ml.Scaler", 1, RunScaler, "X", "offset scale"},
};

}  // namespace

Operators MachineLearningOperators() { return kMachineLearningOperators; }

}  // namespace tapeflow::internal::onnx
