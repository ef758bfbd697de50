#ifndef TAPEFLOW_SRC_GRAPH_GRAPH_EQUALITY_H_
#define TAPEFLOW_SRC_GRAPH_GRAPH_EQUALITY_H_

#include <string>

#include "src/graph/graph.h"

namespace tapeflow::internal {

// The elements of a concrete tensor, by which constants are compared.
std::string ElementBytes(const Tensor& constant);

// Whether two graphs that capture only constants are alike, value for value.
bool AreSameGraph(const Graph& a, const Graph& b);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_GRAPH_EQUALITY_H_
