// Gives each component of a parallel device its own value of the op
// ComponentNumber, also where that lies in the body of a loop or a branch.

#ifndef TAPEFLOW_SRC_GRAPH_RENUMBER_H_
#define TAPEFLOW_SRC_GRAPH_RENUMBER_H_

#include <vector>

#include "src/core/op.h"

namespace tapeflow::internal {

// Whether this is that op, or has it in a body.
bool AsksComponentNumber(const OpDef& op, Attributes attributes);

// The attributes with which one of `count` components is to run `call`.
std::vector<Attribute> Renumber(const OpCall& call, int component, int count);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_RENUMBER_H_
