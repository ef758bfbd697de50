#include "src/io/onnx/operator.h"

namespace tapeflow::internal::onnx {

Operators PoolingOperators() { return {}; }

}  // namespace tapeflow::internal::onnx
