#include "tests/support/heap.h"

#include <malloc.h>

#include <cstdlib>
#include <new>

namespace tapeflow::testing {

constinit thread_local Heap thread_heap;

}  // namespace tapeflow::testing

using tapeflow::testing::thread_heap;

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  if (thread_heap.allocations++ == thread_heap.failing) return nullptr;
  void* block = std::malloc(bytes == 0 ? 1 : bytes);
  if (block == nullptr) return nullptr;
  ++thread_heap.blocks;
  thread_heap.bytes += static_cast<int64_t>(malloc_usable_size(block));
  return block;
}

void* operator new(size_t bytes) {
  void* block = operator new(bytes, std::nothrow);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept {
  if (block == nullptr) return;
  --thread_heap.blocks;
  thread_heap.bytes -= static_cast<int64_t>(malloc_usable_size(block));
  std::free(block);
}

void operator delete(void* block, size_t /*bytes*/) noexcept {
  operator delete(block);
}
