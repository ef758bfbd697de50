#ifndef TAPEFLOW_SRC_COMPILER_COMPILER_H_
#define TAPEFLOW_SRC_COMPILER_COMPILER_H_

#include <memory>

#include "src/graph/executable.h"
#include "tapeflow/graph/traced_graph.h"

namespace tapeflow::internal {

class Program;

// Optimises `graph`, which has no hidden inputs, for the CPU. The result goes
// round Apply. So run it only on concrete inputs, and only while no ambient
// level is open and CheckNumerics is off.
std::unique_ptr<const Executable> Compile(const Graph& graph,
                                          const OptimizeOptions& options);

// The same for the body of a Scan, which has no effects.
std::unique_ptr<const Program> CompileStep(const Graph& body,
                                           const OptimizeOptions& options);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_COMPILER_H_
