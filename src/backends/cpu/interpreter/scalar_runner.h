// Runs the stages of traced scalar code on the host.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_SCALAR_RUNNER_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_SCALAR_RUNNER_H_

#include <memory>

#include "src/symbolic/scalar_program.h"
#include "src/symbolic/simplify.h"

namespace tapeflow::internal {

std::unique_ptr<const symbolic::ScalarProgram> CompileScalars(
    const symbolic::SimplifiedPath& path, bool as_machine_code);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_SCALAR_RUNNER_H_
