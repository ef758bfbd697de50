// The parts of the shape rules of ops that hold bodies. The functions that
// users call build only calls that pass, but a file may hold any.

#ifndef TAPEFLOW_SRC_OPS_CONTROL_BODY_CHECKS_H_
#define TAPEFLOW_SRC_OPS_CONTROL_BODY_CHECKS_H_

#include <vector>

#include "absl/types/span.h"
#include "src/core/op.h"
#include "src/graph/subgraph.h"

namespace tapeflow::internal {

using Types = std::vector<TensorType>;
using TypeSpan = absl::Span<const TensorType>;

inline bool IsPredicate(const TensorType& type) {
  return type == TensorType{DType::kBool, {}};
}

Types InputTypes(const OpCall& call);
Types TypesIn(const Graph& graph, absl::Span<const ValueId> ids);

// Throws "op: needs `what`" unless that `holds`.
void Needs(const OpCall& call, bool holds, const char* what);

// An op may have variables only among its captures.
void NeedsPlain(const OpCall& call, Inputs inputs);

// The types that `body` gives, after checking that it takes `inputs`, which
// stand for the last inputs of the call.
Types ResultsOf(const OpCall& call, const Subgraph& body, TypeSpan inputs);

// The same for a body that gives the op's outputs.
Types OutputsOf(const OpCall& call, const Subgraph& body, TypeSpan inputs);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_CONTROL_BODY_CHECKS_H_
