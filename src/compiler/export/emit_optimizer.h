#ifndef TAPEFLOW_SRC_COMPILER_EXPORT_EMIT_OPTIMIZER_H_
#define TAPEFLOW_SRC_COMPILER_EXPORT_EMIT_OPTIMIZER_H_

#include "src/compiler/export/emit.h"

namespace tapeflow::internal::c99 {

void AddOptimizerEmitters(Emitters& emitters);

}  // namespace tapeflow::internal::c99

#endif  // TAPEFLOW_SRC_COMPILER_EXPORT_EMIT_OPTIMIZER_H_
