#include "src/io/onnx/operator.h"

namespace tapeflow::internal::onnx {

Operators LossOperators() { return {}; }

}  // namespace tapeflow::internal::onnx
