// The table of ONNX's operators. Each file in operators/ has the rows of one
// family, and writes each operator in ordinary ops.

#ifndef TAPEFLOW_SRC_IO_ONNX_OPERATOR_H_
#define TAPEFLOW_SRC_IO_ONNX_OPERATOR_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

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
  // It always draws random numbers, and so needs OnnxOptions::generator.
  kDraws = 8,
  // Its outputs follow from the shapes of its inputs.
  kReadsShapes = 16,
};

// An operator from one opset until that of its next row. A model that needs an
// operator, input, attribute or value that no row lists is refused as it loads.
struct Operator {
  // With the domain in front unless that is ONNX's own: "ai.onnx.ml.Scaler".
  std::string_view name;
  int64_t since;
  void (*run)(Node& node);
  // Their names, as in "X ~mean !axes ?like". "..." after the last lets it
  // repeat. A mark says that no gradient passes, and what becomes of a stored
  // tensor from which the input is computed: "!" is a setting, which is a
  // constant, "~" is a statistic, which is frozen, and "?" leaves it as it is.
  std::string_view inputs;
  // Their names, each with the only strings or integers that it may hold if it
  // is so limited, as in "axis mode=constant|edge spatial=1".
  std::string_view attributes = {};
  int traits = 0;
};

using Operators = absl::Span<const Operator>;

Operators ActivationOperators();
Operators AttentionOperators();
Operators BitwiseOperators();
Operators CastOperators();
Operators ControlFlowOperators();
Operators ConvolutionOperators();
Operators CreationOperators();
Operators DetectionOperators();
Operators ElementwiseOperators();
Operators FlexAttentionOperators();
Operators IndexingOperators();
Operators LinearAttentionOperators();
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
Operators SliceOperators();
Operators TrainingOperators();

// The rows of every family, by name and then by opset.
absl::Span<const Operator* const> AllOperators();

// The row for an operator in a model of that opset, or null.
const Operator* FindOperator(std::string_view name, int64_t opset);

// Input i as the row lists it, with its mark. Empty if it has no such input.
std::string_view ListedInput(const Operator& row, size_t i);

// Nothing if the row lacks the attribute, and otherwise its list of values,
// which is empty if it takes any.
std::optional<std::string_view> ListedAttribute(const Operator& row,
                                                std::string_view name);

}  // namespace tapeflow::internal::onnx

#endif  // TAPEFLOW_SRC_IO_ONNX_OPERATOR_H_
