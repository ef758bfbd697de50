#include "src/io/onnx/operator.h"

namespace tapeflow::internal::onnx {

Operators RecurrentOperators() { return {}; }

}  // namespace tapeflow::internal::onnx
