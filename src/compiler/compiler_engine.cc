// The compiler as an engine of traced functions.

#include "src/compiler/compiler.h"
#include "src/core/placement.h"
#include "src/transforms/engine.h"

namespace tapeflow::internal {

SharedExecutable CompilerEngine(const SharedExecutable& as_traced,
                                const OptimizeOptions& options) {
  // The passes fold constants, which no enclosing trace should see.
  const OutsideTransforms outside;
  return Compile(as_traced->graph(), options);
}

}  // namespace tapeflow::internal
