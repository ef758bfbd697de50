#ifndef TAPEFLOW_SRC_IO_ONNX_OPERATORS_RESIZE_H_
#define TAPEFLOW_SRC_IO_ONNX_OPERATORS_RESIZE_H_

#include "src/io/onnx/node.h"

namespace tapeflow::internal::onnx {

// Resize from opset 11 on.
void RunResize(Node& node);
// Upsample, and the Resize of opset 10, which only renamed it.
void RunUpsample(Node& node);

}  // namespace tapeflow::internal::onnx

#endif  // TAPEFLOW_SRC_IO_ONNX_OPERATORS_RESIZE_H_
