// The CPU's kernel for each op. A kernel runs the shape rule, allocates, and
// hands plain memory to the loops.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_KERNELS_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_KERNELS_H_

#include <cstdint>
#include <type_traits>
#include <vector>

#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/core/schema.h"  // IWYU pragma: export

namespace tapeflow::internal::cpu {

// Up to this many elements, a pass that is bound by memory stays on one thread.
inline constexpr int64_t kGrain = int64_t{1} << 15;

constexpr int IndexOf(DType dtype) { return static_cast<int>(dtype); }

// The type to compute in: unsigned for an integer, so that overflow wraps.
template <class T>
using Wrapping =
    typename std::conditional_t<std::is_integral_v<T> && std::is_signed_v<T>,
                                std::make_unsigned<T>,
                                std::type_identity<T>>::type;

// ParallelFor, with a call of `body` for each index.
template <class Body>
void ParallelForEach(int64_t count, int64_t grain, const Body& body) {
  ParallelFor(count, grain, [&](int64_t i, int64_t end) {
    for (; i < end; ++i) body(i);
  });
}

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

// Checks and runs an op on host tensors: by its kernel if it has one, and
// otherwise by its own `run` or its expansion.
void RunKernel(const OpCall& call);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_KERNELS_KERNELS_H_
