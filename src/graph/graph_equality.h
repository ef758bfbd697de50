#ifndef TAPEFLOW_SRC_GRAPH_GRAPH_EQUALITY_H_
#define TAPEFLOW_SRC_GRAPH_GRAPH_EQUALITY_H_

#include <cstdint>
#include <string>

#include "src/graph/graph.h"

namespace tapeflow::internal {

// The elements of a concrete tensor, by which constants are compared.
std::string ElementBytes(const Tensor& constant);

// Whether two tensors that have values hold the same bits, on any devices.
bool AreSameConstant(const Tensor& a, const Tensor& b);

// Whether two graphs that capture only constants are alike, value for value,
// and hold the very same functions.
bool AreSameGraph(const Graph& a, const Graph& b);

enum class Likeness : uint8_t {
  kDifferent,
  // The graphs are alike except for C++ functions that ops call, which cannot
  // be compared.
  kUnknown,
  kSame,
};

// Whether two traces compute the same. Constants and bodies are compared by
// content, and variables by identity.
Likeness CompareTraces(const Graph& a, const Graph& b);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_GRAPH_EQUALITY_H_
