// Which results may take the memory of values that they replace.

#ifndef TAPEFLOW_SRC_COMPILER_MEMORY_OVERWRITES_H_
#define TAPEFLOW_SRC_COMPILER_MEMORY_OVERWRITES_H_

#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "src/compiler/memory/memory_plan.h"
#include "src/graph/graph_index.h"

namespace tapeflow::internal {

// Positions among the inputs and the outputs of a node.
struct Overwrite {
  size_t input;
  size_t output;
};

// Pairs some of the outputs that `wants` with inputs of their type that are
// `spare`, each once, in linear time. The node is a map or a fused region.
std::vector<Overwrite> PairOverwrites(
    const GraphIndex& index, const Graph::Node& node,
    absl::FunctionRef<bool(ValueId input)> spare,
    absl::FunctionRef<bool(ValueId output)> wants);

// The variables that fused regions may update in place, in order of node.
std::vector<MemoryPlan::InPlace> FindInPlace(const GraphIndex& index);

// Whether the node is a scatter whose kernel would defer its writes.
bool DefersItsWrites(const GraphIndex& index, const Graph::Node& node);

// A deferred scatter into a variable's value copies it if the result is read
// while the variable still holds that value. So this moves the Assign before
// the readers, where nothing could tell the difference.
void AssignScattersEarly(Graph& graph);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_MEMORY_OVERWRITES_H_
