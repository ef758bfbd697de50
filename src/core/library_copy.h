// A program and each of its plug-ins may link the static library. Each copy
// then has its own transforms, devices and default generator, and cannot see
// those of the others. So a handle says which copy made it.

#ifndef TAPEFLOW_SRC_CORE_LIBRARY_COPY_H_
#define TAPEFLOW_SRC_CORE_LIBRARY_COPY_H_

#include "tapeflow/core/handle.h"

namespace tapeflow::internal {

struct LibraryCopy {
  // Whether a level that must see every effect, such as a trace, is running on
  // this thread.
  bool (*is_recording)();
};

// Throws unless this copy can compute with another copy's handle. It can if
// that is a plain tensor or variable on the host, and neither is recording.
[[gnu::cold]] void CheckForeign(const AbstractTensorHandle& handle);

inline void CheckUsable(const AbstractTensorHandle& handle) {
  if (handle.is_foreign()) CheckForeign(handle);
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_LIBRARY_COPY_H_
