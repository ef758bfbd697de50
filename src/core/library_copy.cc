#include "src/core/library_copy.h"

#include <dlfcn.h>
#include <link.h>

#include "src/core/fail.h"
#include "src/core/level.h"

namespace tapeflow::internal {
namespace {

bool IsRecording() {
  return thread_state.tracer != nullptr || thread_state.ambient != nullptr;
}

// Threads of the pool, clean-ups at a thread's end and tensors that were handed
// out all run this copy's code later, so dlclose must not unmap it.
[[gnu::constructor]] void StayLoaded() {
  static constexpr char kInThisModule = 0;
  Dl_info symbol;
  void* module = nullptr;
  if (dladdr1(&kInThisModule, &symbol, &module, RTLD_DL_LINKMAP) == 0) return;
  // The program itself has no name here.
  const char* name = static_cast<const link_map*>(module)->l_name;
  if (*name != '\0') dlopen(name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

}  // namespace

constinit const LibraryCopy kThisCopy = {IsRecording};

void CheckForeign(const AbstractTensorHandle& handle) {
  if (handle.level() == 0 && handle.kind() != HandleKind::kPlaced &&
      !IsRecording() && !handle.maker().is_recording())
    return;
  FailWith(ErrorCode::kFailedPrecondition, "Tensor", "a ", handle.type(),
           " tensor comes from another copy of tapeflow in this process, and "
           "one copy cannot see the transforms or devices of another. Link the "
           "program and its plug-ins to one shared library, built with "
           "--default-library=shared");
}

}  // namespace tapeflow::internal
