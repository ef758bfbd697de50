// What a call that came from a file must satisfy before its shape rule can be
// trusted with it. The shape rule makes the checks that are its op's own.

#ifndef TAPEFLOW_SRC_IO_FUNCTIONS_SAVED_CALL_H_
#define TAPEFLOW_SRC_IO_FUNCTIONS_SAVED_CALL_H_

#include <memory>
#include <vector>

#include "src/graph/subgraph.h"
#include "src/io/functions/function_file.h"
#include "src/transforms/custom_gradient.h"

namespace tapeflow::internal {

// A CustomGradient's rule as a graph: from the op's inputs and then dy, to a
// gradient for each argument that has one.
struct SavedRule {
  std::vector<Tensor> operator()(const CustomRule::Values& values) const;

  std::vector<bool> has_gradient;
  // Null if the rule lay too deep. Unlike a body, it may use variables.
  std::shared_ptr<const Subgraph> graph;
};

// Throws unless attribute i of `op` may be of this kind.
void CheckAttributeKind(const OpDef& op, size_t i, AttributeKind kind);

// Throws unless `graph` keeps the promises of a Subgraph.
void CheckIsBody(const Graph& graph);

// The attributes must have passed CheckAttributeKind.
void CheckSavedCall(const OpCall& call);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_FUNCTIONS_SAVED_CALL_H_
