#ifndef TAPEFLOW_SRC_COMPILER_COMPILER_H_
#define TAPEFLOW_SRC_COMPILER_COMPILER_H_

#include <memory>

#include "src/graph/executable.h"

namespace tapeflow::internal {

struct CompileOptions {
  bool fuse = true;
  // Fewer ops than this are left unfused.
  int min_cluster_size = 2;
};

class Program;

// Optimises `graph`, which has no hidden inputs, for the CPU. The result goes
// round Apply. So run it only on concrete inputs, and only while no ambient
// level is open and CheckNumerics is off.
std::unique_ptr<const Executable> Compile(const Graph& graph,
                                          const CompileOptions& options);

// The same for the body of a Scan, which has no effects.
std::unique_ptr<const Program> CompileStep(const Graph& body,
                                           const CompileOptions& options);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_COMPILER_H_
