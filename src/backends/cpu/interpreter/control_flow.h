#ifndef TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_CONTROL_FLOW_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_CONTROL_FLOW_H_

#include "src/core/op.h"

namespace tapeflow::internal {

// For an op whose bodies are CompiledBodies, such as a Scan in an optimised
// graph, a twin that runs their programs. Under a transform the twin expands to
// `op`. Any other op is given back.
const OpDef* WithCompiledBodies(const OpDef* op);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_CONTROL_FLOW_H_
