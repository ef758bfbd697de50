#ifndef TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_ROW_BLOCKS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_ROW_BLOCKS_H_

#include "src/core/op.h"

namespace tapeflow::internal {

// The CPU's kernel for kRowBlocks, which gives different blocks to different
// threads.
void RunRowBlocks(const OpCall& call);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_ROW_BLOCKS_H_
