// ONNX asks that a node follow those that it reads, but tools that edit a model
// often append their nodes, and runtimes accept that.

#ifndef TAPEFLOW_SRC_IO_ONNX_NODE_ORDER_H_
#define TAPEFLOW_SRC_IO_ONNX_NODE_ORDER_H_

#include <vector>

#include "src/io/onnx/proto.h"

namespace tapeflow::internal::onnx {

// Sorts topologically, and keeps an order that is right already. Nodes in a
// cycle, or behind one, come last.
void SortNodes(std::vector<NodeProto>& nodes);

}  // namespace tapeflow::internal::onnx

#endif  // TAPEFLOW_SRC_IO_ONNX_NODE_ORDER_H_
