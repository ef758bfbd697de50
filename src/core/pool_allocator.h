#ifndef TAPEFLOW_SRC_CORE_POOL_ALLOCATOR_H_
#define TAPEFLOW_SRC_CORE_POOL_ALLOCATOR_H_

#include <cstddef>

#include "src/core/fail.h"
#include "src/core/pool.h"

namespace tapeflow::internal {

// For arrays that are made anew at each step. Once they are large, malloc gives
// their pages back to the system each time, and each step pays to map them.
template <class T>
struct PoolAllocator {
  using value_type = T;

  PoolAllocator() = default;
  template <class Other>
  explicit PoolAllocator(const PoolAllocator<Other>& /*other*/) {}

  static T* allocate(size_t count) {
    void* block = pool::Allocate(count * kBytes);
    if (block == nullptr)
      FailWith(ErrorCode::kResourceExhausted, "Tape", "out of memory");
    return static_cast<T*>(block);
  }
  static void deallocate(T* block, size_t count) {
    pool::Free(static_cast<void*>(block), count * kBytes);
  }

  bool operator==(const PoolAllocator&) const = default;

 private:
  // T may be a pointer. NOLINTNEXTLINE(bugprone-sizeof-expression)
  static constexpr size_t kBytes = sizeof(T);
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_POOL_ALLOCATOR_H_
