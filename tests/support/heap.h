// Watches this thread's use of operator new, which heap.cc replaces. So does
// ThreadSanitizer, and a file with tests of threads cannot include this.

#ifndef TAPEFLOW_TESTS_SUPPORT_HEAP_H_
#define TAPEFLOW_TESTS_SUPPORT_HEAP_H_

#include <cstdint>

namespace tapeflow::testing {

struct Heap {
  int64_t allocations = 0;  // Ever made.
  int64_t blocks = 0;       // In use.
  int64_t bytes = 0;        // In use, as malloc rounds them.
  // The allocation with this number throws std::bad_alloc.
  int64_t failing = -1;
};

extern constinit thread_local Heap thread_heap;

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_SUPPORT_HEAP_H_
