// What a call that came from a file must satisfy before its shape rule, its
// kernel and its gradient can be trusted with it.

#ifndef TAPEFLOW_SRC_IO_FUNCTIONS_SAVED_CALL_H_
#define TAPEFLOW_SRC_IO_FUNCTIONS_SAVED_CALL_H_

#include <memory>
#include <optional>
#include <string_view>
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

// The kind of an attribute of a built-in op, which its name decides. Nothing
// for a registered op.
std::optional<AttributeKind> FixedKindOf(const OpDef& op,
                                         std::string_view attribute);
void CheckAttributeKind(const OpDef& op, std::string_view attribute,
                        AttributeKind kind);

// Throws unless `graph` keeps the promises of a Subgraph.
void CheckIsBody(const Graph& graph);

// The attributes must have passed CheckAttributeKind.
void CheckSavedCall(const OpCall& call);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_FUNCTIONS_SAVED_CALL_H_
