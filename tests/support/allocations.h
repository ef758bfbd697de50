#ifndef TAPEFLOW_TESTS_SUPPORT_ALLOCATIONS_H_
#define TAPEFLOW_TESTS_SUPPORT_ALLOCATIONS_H_

#include <cstdint>

#include "absl/base/config.h"
#include "src/core/pool.h"
#include "tests/support/heap.h"

namespace tapeflow::testing {

// Under AddressSanitizer the pool reuses no block, so only the heap counts.
inline int64_t AllocationsSoFar() {
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  return thread_heap.allocations;
#else
  return thread_heap.allocations +
         internal::pool::CurrentUsage().system_allocations;
#endif
}

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_SUPPORT_ALLOCATIONS_H_
