// Chooses among the instruction sets that the loops were built for.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_ISA_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_ISA_H_

#include <atomic>
#include <string>
#include <string_view>
#include <vector>

#include "src/backends/cpu/simd/kernel_table.h"

namespace tapeflow::internal::cpu {

// The sets that this build has and this CPU runs, slowest first.
std::vector<std::string> SupportedIsas();

// Makes Kernels() return the named set's loops. Throws unless it is supported.
void UseIsa(std::string_view name);

// The two halves of Kernels(), which is what to call.
extern std::atomic<const KernelTable*> active_kernels;
const KernelTable& ActivateDefaultKernels();

// The loops of the set that TAPEFLOW_ISA names, or else of the fastest one.
// Throws if that variable names a set that is not supported.
inline const KernelTable& Kernels() {
  const KernelTable* table = active_kernels.load(std::memory_order_acquire);
  return table != nullptr ? *table : ActivateDefaultKernels();
}

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_ISA_H_
