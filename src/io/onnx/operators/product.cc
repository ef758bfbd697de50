#include "src/io/onnx/operator.h"

namespace tapeflow::internal::onnx {

Operators ProductOperators() { return {}; }

}  // namespace tapeflow::internal::onnx
