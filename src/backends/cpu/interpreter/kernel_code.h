// What runs each nest of a kernel: machine code if it can have any, and
// otherwise the interpreter.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_KERNEL_CODE_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_KERNEL_CODE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "src/backends/cpu/interpreter/nest_interpreter.h"
#include "src/backends/cpu/x86/machine_code.h"
#include "src/compiler/loops/kernel.h"

namespace tapeflow::internal {

struct KernelCode {
  struct Nest {
    // `frame` is aligned to 64 bytes, and starts with those of the watch.
    void Run(char* const* buffers, char* frame, int64_t first,
             int64_t count) const {
      function.run != nullptr
          ? function.run(buffers, frame, first, count)
          : interpreter->Run(buffers, frame + x86::kWatchBytes, first, count);
    }

    int64_t extent;  // Along the tile loop.
    x86::NestFunction function;
    std::unique_ptr<const NestInterpreter> interpreter = nullptr;
  };
  // A total's way to start, and to gather its rows.
  struct Total {
    uint64_t identity;
    cpu::ReduceLoop reduce;
  };
  struct Stage {
    std::vector<Nest> nests;
    std::vector<Total> totals;
  };

  std::vector<Stage> stages;
  int64_t frame_bytes = x86::kWatchBytes;  // A multiple of 64.
  // Some nest leaves out the zero rule. If it then watches a NaN, the whole
  // kernel must run again with code that does not.
  bool speculates = false;
  std::shared_ptr<void> memory;
};

// The kernels must outlive their code. One call for many is quicker than one
// for each, and lets like nests share their machine code.
std::vector<KernelCode> MakeCode(absl::Span<const loops::Kernel* const> kernels,
                                 bool may_speculate);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_INTERPRETER_KERNEL_CODE_H_
