#include "src/io/onnx/operator.h"

namespace tapeflow::internal::onnx {

Operators SamplingOperators() { return {}; }

}  // namespace tapeflow::internal::onnx
