// The derivatives of single nodes, from the formulas of base/.

#ifndef TAPEFLOW_SRC_SYMBOLIC_SLOPES_H_
#define TAPEFLOW_SRC_SYMBOLIC_SLOPES_H_

#include "src/symbolic/scalar_graph.h"

namespace tapeflow::internal::symbolic {

// Whether the node is a formula that has a derivative.
bool HasSlopes(const ScalarNode& node);

// The slope of such a node in an operand.
Id SlopeOf(ScalarGraph& graph, Id id, int operand);

// The bool of whether such a node's value is finite and its slope is not, or
// kNoNode if that cannot be. The slope in a second operand counts only if
// `by_second`.
Id SingularityOf(ScalarGraph& graph, Id id, bool by_second);

}  // namespace tapeflow::internal::symbolic

#endif  // TAPEFLOW_SRC_SYMBOLIC_SLOPES_H_
