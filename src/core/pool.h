// The memory behind every handle and buffer. Sizes are rounded up to classes.
// A small block is recycled by the thread that frees it, without a lock; large
// ones are shared by all threads.

#ifndef TAPEFLOW_SRC_CORE_POOL_H_
#define TAPEFLOW_SRC_CORE_POOL_H_

#include <cstddef>
#include <cstdint>

#include "src/core/scoped_value.h"

namespace tapeflow::internal::pool {

inline constexpr size_t kAlignment = 64;

// Null if the system has no more memory.
void* Allocate(size_t bytes) noexcept;
// `bytes` is what Allocate was given.
void Free(void* block, size_t bytes) noexcept;
// The same for a block of more than 32 KiB that is unlikely to be wanted again.
// It goes straight back to the system.
void Discard(void* block, size_t bytes) noexcept;

// Gives back to the system the free blocks of this thread and the shared ones.
void ReleaseFreeBlocks();

// While it lives, Allocate on this thread gives null rather than take the whole
// process past `bytes`. Blocks that threads keep for reuse count as taken.
struct Ceiling : ScopedValue<int64_t> {
  explicit Ceiling(int64_t bytes);
};

struct Usage {
  int64_t reserved = 0;  // Bytes taken from the system, in use or cached.
  int64_t system_allocations = 0;  // How many blocks were ever taken from it.
  int64_t large = 0;       // Bytes in use in blocks of more than 32 KiB.
  int64_t large_peak = 0;  // The most of those since ResetPeak.
};

Usage CurrentUsage();
void ResetPeak();

}  // namespace tapeflow::internal::pool

#endif  // TAPEFLOW_SRC_CORE_POOL_H_
