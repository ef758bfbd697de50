#include "src/io/onnx/operator.h"

namespace tapeflow::internal::onnx {

Operators ConvolutionOperators() { return {}; }

}  // namespace tapeflow::internal::onnx
