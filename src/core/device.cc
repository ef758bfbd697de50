#include "src/core/device.h"

namespace tapeflow::internal {

Context& Context::Default() {
  static auto* const context = new Context(MakeCpuDevice());
  return *context;
}

}  // namespace tapeflow::internal
