#include "src/io/onnx/operator.h"

namespace tapeflow::internal::onnx {

Operators IndexingOperators() { return {}; }

}  // namespace tapeflow::internal::onnx
