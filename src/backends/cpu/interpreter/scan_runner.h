#ifndef TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_SCAN_RUNNER_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_SCAN_RUNNER_H_

#include "src/backends/cpu/interpreter/program.h"
#include "src/core/op.h"

namespace tapeflow::internal {

// Runs the Scan `call`, whose step is `body`.
void RunCompiledScan(const Program& body, const OpCall& call);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_SCAN_RUNNER_H_
