#ifndef TAPEFLOW_SRC_COMPILER_TARGET_H_
#define TAPEFLOW_SRC_COMPILER_TARGET_H_

#include <cstdint>

#include "src/core/op.h"

namespace tapeflow::internal {

// All that the passes and the memory plan know about a back end.
struct CompilerTarget {
  // Whether a fused region computes the op in registers, without calling a
  // loop.
  bool (*has_instruction)(const OpDef& op);
  // Whether the op has a kernel, which keeps no reference to its inputs. Any
  // other op may hand an input on as a result.
  bool (*has_kernel)(const OpDef& op);
  // How many elements a fused region may touch in a value that has `count`.
  int64_t (*padded_size)(int64_t count);
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_TARGET_H_
