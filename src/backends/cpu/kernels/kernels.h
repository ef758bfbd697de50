// The CPU's kernel for each op. A kernel runs the shape rule, allocates, and
// hands plain memory to the loops.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_KERNELS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_KERNELS_H_

#include <cstdint>
#include <vector>

#include "src/core/op.h"

namespace tapeflow::internal::cpu {

// Up to this many elements, a pass that is bound by memory stays on one thread.
inline constexpr int64_t kGrain = int64_t{1} << 15;

constexpr int IndexOf(DType dtype) { return static_cast<int>(dtype); }

using Kernel = void (*)(const OpCall&);

// Each file has a function such as AddSortKernels, which src/built_ins.cc
// lists.
class KernelRegistry {
 public:
  KernelRegistry();

  void Add(const OpDef& op, Kernel kernel) { kernels_[op.index] = kernel; }
  // Null if the CPU has none.
  Kernel Find(const OpDef& op) const {
    return static_cast<size_t>(op.index) < kernels_.size() ? kernels_[op.index]
                                                           : nullptr;
  }

 private:
  std::vector<Kernel> kernels_;
};

// Those of the built-in ops.
const KernelRegistry& BuiltInKernels();

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_KERNELS_H_
