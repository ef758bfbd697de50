#ifndef TAPEFLOW_SRC_COMPILER_COMPILER_H_
#define TAPEFLOW_SRC_COMPILER_COMPILER_H_

#include <memory>

#include "src/core/backend.h"
#include "src/graph/graph.h"
#include "tapeflow/graph/traced_graph.h"

namespace tapeflow::internal {

// Optimises `graph`, which has no hidden inputs, and has `backend` load it. The
// result does not go through Apply. So run it only on that back end's buffers,
// and only while no ambient level is open and CheckNumerics is off.
std::unique_ptr<const Executable> Compile(const Graph& graph,
                                          const OptimizeOptions& options,
                                          Backend& backend);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_COMPILER_H_
