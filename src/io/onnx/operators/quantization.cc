#include "src/io/onnx/operator.h"

namespace tapeflow::internal::onnx {

Operators QuantizationOperators() { return {}; }

}  // namespace tapeflow::internal::onnx
