#include "src/core/profile.h"

namespace tapeflow::internal {

std::atomic<bool> profiling = false;

void RunProfiled(const OpCall& /*call*/, absl::FunctionRef<void()> run) {
  run();
}

}  // namespace tapeflow::internal
