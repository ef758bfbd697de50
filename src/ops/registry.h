// Every op, by name.

#ifndef TAPEFLOW_SRC_OPS_REGISTRY_H_
#define TAPEFLOW_SRC_OPS_REGISTRY_H_

#include <string_view>
#include <vector>

#include "src/core/op.h"

namespace tapeflow::internal {

using OpDefs = std::vector<const OpDef*>;

// The built-in ops in order of OpDef::index.
const OpDefs& BuiltInOps();

// Throws in the name of `who` if there is no such op.
const OpDef& FindOp(std::string_view name, const char* who = "FindOp");

// Gives `op`, which must never be freed, its index.
void AddUserOp(const OpDef& op);

// The ops of each family. A static library would drop a family that registered
// itself, so the registry asks for them.
OpDefs AttentionOps();
OpDefs CheckpointOps();
OpDefs CollectiveOps();
OpDefs CondOps();
OpDefs ConvolutionOps();
OpDefs CreationOps();
OpDefs CumulativeOps();
OpDefs CustomRuleOps();
OpDefs DrawStreamOps();
OpDefs ElementwiseOps();
OpDefs IndexingOps();
OpDefs LinalgOps();
OpDefs MatMulOps();
OpDefs NormalizationOps();
OpDefs OptimizerOps();
OpDefs PartialOps();
OpDefs PlacementOps();
OpDefs PoolingOps();
OpDefs RandomOps();
OpDefs ReductionOps();
OpDefs RequireOps();
OpDefs ScanOps();
OpDefs ScatterOps();
OpDefs ShapeOps();
OpDefs SoftmaxOps();
OpDefs SortOps();
OpDefs StatisticsOps();
OpDefs VariableOps();
OpDefs WhileOps();

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_REGISTRY_H_
