#include "src/io/onnx/operator.h"

namespace tapeflow::internal::onnx {

Operators NormalizationOperators() { return {}; }

}  // namespace tapeflow::internal::onnx
