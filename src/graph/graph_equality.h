#ifndef TAPEFLOW_SRC_GRAPH_GRAPH_EQUALITY_H_
#define TAPEFLOW_SRC_GRAPH_GRAPH_EQUALITY_H_

#include "src/graph/graph.h"

namespace tapeflow::internal {

// Whether two concrete tensors have the same type and the same bits.
bool AreSameConstant(const Tensor& a, const Tensor& b);

// Whether two graphs that capture only constants are alike, value for value.
bool AreSameGraph(const Graph& a, const Graph& b);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_GRAPH_EQUALITY_H_
