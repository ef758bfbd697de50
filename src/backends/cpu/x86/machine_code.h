// Nests as x86-64 functions, in memory that is never writable and executable at
// once.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_X86_MACHINE_CODE_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_X86_MACHINE_CODE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "src/backends/cpu/x86/routine.h"

namespace tapeflow::internal::x86 {

struct NestFunction {
  // Runs `count` points from `first` on along the job's tile loop, if it has
  // one. `frame` is aligned to 64 bytes. It is null if the nest has no code.
  void (*run)(char* const* buffers, char* frame, int64_t first,
              int64_t count) = nullptr;
  int64_t frame_bytes = 0;
};

struct MachineCode {
  std::shared_ptr<void> memory;
  std::vector<NestFunction> functions;  // One for each job.
};

// The bytes of a vector in the code for the instruction set in use. It is 0 if
// there is none: for another processor, if the system refuses executable
// memory, or if the environment has TAPEFLOW_MACHINE_CODE=0.
int64_t VectorBytes();

// Equal jobs share their code.
MachineCode CompileNests(absl::Span<const Job> jobs);

}  // namespace tapeflow::internal::x86

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_X86_MACHINE_CODE_H_
