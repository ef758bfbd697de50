#include "src/compiler/compiler.h"

#include "src/graph/interpreter.h"

namespace tapeflow::internal {

std::unique_ptr<const Executable> Compile(const Graph& graph,
                                          const CompileOptions& /*options*/) {
  return std::make_unique<Interpreter>(graph);
}

}  // namespace tapeflow::internal
