#ifndef TAPEFLOW_SRC_COMPILER_TARGET_H_
#define TAPEFLOW_SRC_COMPILER_TARGET_H_

#include <cstdint>

#include "src/core/op.h"

namespace tapeflow::internal {

// All that the passes and the memory plan know about a back end.
struct CompilerTarget {
  // How the back end runs the loops of a fused region.
  enum class Loops : uint8_t {
    kAsWritten,    // One point at a time, on one thread.
    kInterpreted,  // One instruction at a time, on a block of points.
    // As machine code, if a nest has one floating dtype and bools. Any other
    // nest is interpreted.
    kCompiled,
  };

  // Whether the op has a kernel, which keeps no reference to its inputs. Any
  // other op may hand an input on as a result.
  bool (*has_kernel)(const OpDef& op);
  Loops loops = Loops::kAsWritten;
  int64_t vector_bytes = 0;  // Of the machine code.
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_TARGET_H_
