// Writes a routine as the processor's bytes.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_X86_ENCODER_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_X86_ENCODER_H_

#include <cstddef>
#include <cstdint>

#include "src/backends/cpu/x86/routine.h"

namespace tapeflow::internal::x86 {

// Positions count from where the routine was written.
struct Encoded {
  size_t entry;
  size_t end;
  int64_t frame_bytes;
};

// An upper bound on `end`.
size_t MaxEncodedBytes(const Routine& routine);

// `memory` is aligned to 64 bytes. It need only be writable.
Encoded Encode(const Routine& routine, char* memory);

}  // namespace tapeflow::internal::x86

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_X86_ENCODER_H_
