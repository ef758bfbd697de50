#include "src/io/onnx/operator.h"

namespace tapeflow::internal::onnx {

Operators AttentionOperators() { return {}; }

}  // namespace tapeflow::internal::onnx
