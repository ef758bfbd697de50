#include "src/io/onnx/operator.h"

namespace tapeflow::internal::onnx {

Operators ActivationOperators() { return {}; }

}  // namespace tapeflow::internal::onnx
