// Thread-local state that is cheap in a program, and safe in a plug-in.

#ifndef TAPEFLOW_SRC_CORE_THREAD_LOCAL_H_
#define TAPEFLOW_SRC_CORE_THREAD_LOCAL_H_

#include <pthread.h>

#include <optional>

#include "src/core/fork.h"

namespace tapeflow::internal {

// In position-independent code, finding a thread_local's address is a call,
// which the compiler would repeat at each use. A hot function takes the address
// through this, once, instead.
template <class T>
[[gnu::always_inline]] inline T& FindOnce(T& variable) {
  T* address = &variable;
  asm volatile("" : "+r"(address));
  return *address;
}

// Calls `CleanUp` when this thread ends. A thread_local's destructor would need
// the dynamic loader's lock, and so hang the workers that a plug-in waits for
// if it computes while it is being loaded.
template <void (*CleanUp)()>
void AtThreadExit() {
  const auto& key = Singleton([]() -> std::optional<pthread_key_t> {
    pthread_key_t fresh = {};
    if (pthread_key_create(&fresh, [](void*) { CleanUp(); }) != 0) return {};
    return fresh;
  });
  if (key) pthread_setspecific(*key, &key);
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_THREAD_LOCAL_H_
