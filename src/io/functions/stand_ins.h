// Running a loaded graph with other tensors in the place of its variables.

#ifndef TAPEFLOW_SRC_IO_FUNCTIONS_STAND_INS_H_
#define TAPEFLOW_SRC_IO_FUNCTIONS_STAND_INS_H_

#include <map>
#include <vector>

#include "absl/types/span.h"
#include "src/graph/graph.h"

namespace tapeflow::internal {

// By the handle of the variable that each replaces.
using StandIns = std::map<const AbstractTensorHandle*, Tensor>;

// The stand-ins also reach the rules of custom gradients.
std::vector<Tensor> ReplayWithStandIns(const Graph& graph,
                                       absl::Span<const Tensor> inputs,
                                       const StandIns& stand_ins);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_IO_FUNCTIONS_STAND_INS_H_
