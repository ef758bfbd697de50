#include "src/io/onnx/operator.h"

namespace tapeflow::internal::onnx {

Operators DetectionOperators() { return {}; }

}  // namespace tapeflow::internal::onnx
