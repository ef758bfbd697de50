#include "src/compiler/known_ops.h"

#include "src/core/fork.h"

namespace tapeflow::internal {

const KnownOps& Known() {
  return Singleton([] { return KnownOps(); });
}

}  // namespace tapeflow::internal
