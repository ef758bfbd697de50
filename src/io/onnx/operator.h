// The table of ONNX's operators. Each file in operators/ has the rows of one
// family, and writes each operator in ordinary ops.

#ifndef TAPEFLOW_SRC_IO_ONNX_OPERATOR_H_
#define TAPEFLOW_SRC_IO_ONNX_OPERATOR_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "src/io/onnx/node.h"

namespace tapeflow::internal::onnx {

// The newest version of ONNX's own domain that the rows were written for.
inline constexpr int64_t kLatestOpset = 27;

// A row's traits. With none of the first three, a widened input is refused.
enum OperatorTrait : uint8_t {
  // Output 0 has only elements of the inputs, so it keeps their widened type.
  kKeepsType = 1,
  // Output 0 is wrapped around into the inputs' widened type.
  kWrapsType = 2,
  // The operator reads InputType, and names the type of any widened output.
  kOwnTypes = 4,
  // It draws random numbers or runs a graph, so it is never a constant.
  kImpure = 8,
};

// An operator from one opset until that of its next row. A model that needs an
// operator, input, attribute or value that no row lists is refused as it loads.
struct Operator {
  // With the domain in front unless that is ONNX's own: "ai.onnx.ml.Scaler".
  std::string_view name;
  int64_t since;
  void (*run)(Node& node);
  // Their names, as in "X scale B !mean !var". A weight that reaches an input
  // with "!" is a setting or a statistic, and is not trained. "..." after the
  // last name lets it repeat.
  std::string_view inputs;
  // Their names, each with the only strings or integers that it may hold if it
  // is so limited, as in "axis mode=constant|edge spatial=1".
  std::string_view attributes = {};
  int traits = 0;
};

using Operators = absl::Span<const Operator>;

Operators ActivationOperators();
Operators AttentionOperators();
Operators CastOperators();
Operators ControlFlowOperators();
Operators ConvolutionOperators();
Operators CreationOperators();
Operators DetectionOperators();
Operators ElementwiseOperators();
Operators IndexingOperators();
Operators LossOperators();
Operators MachineLearningOperators();
Operators NormalizationOperators();
Operators PoolingOperators();
Operators ProductOperators();
Operators QuantizationOperators();
Operators RecurrentOperators();
Operators ReductionOperators();
Operators SamplingOperators();
Operators SequenceOperators();
Operators ShapeOperators();
Operators SignalOperators();
Operators TrainingOperators();

// The rows of every family.
std::vector<const Operator*> AllOperators();

}  // namespace tapeflow::internal::onnx

#endif  // TAPEFLOW_SRC_IO_ONNX_OPERATOR_H_
