// The ops that run one body once.

#ifndef TAPEFLOW_SRC_OPS_CONTROL_BRANCH_OPS_H_
#define TAPEFLOW_SRC_OPS_CONTROL_BRANCH_OPS_H_

#include "src/core/schema.h"
#include "src/graph/subgraph.h"

namespace tapeflow::internal {

// Cond(predicate, operands...), whose bodies map the operands to the outputs.
struct CondAttributes {
  const Subgraph* if_true;
  const Subgraph* if_false;
};
extern const Schema<CondAttributes> kCond, kCondWithEffects;

// The body that a Cond with these attributes runs if its predicate is `holds`.
inline const Subgraph& BranchOf(Attributes attributes, bool holds) {
  const auto cond = FromList<CondAttributes>(attributes);
  return *(holds ? cond.if_true : cond.if_false);
}

// Checkpoint(inputs...) runs its body. Being one op, it leaves only its inputs
// on a tape.
extern const Schema<BodyAttributes> kCheckpoint, kCheckpointWithEffects;

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_CONTROL_BRANCH_OPS_H_
