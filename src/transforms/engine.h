// The ways to run a traced graph, and the choice among them.

#ifndef TAPEFLOW_SRC_TRANSFORMS_ENGINE_H_
#define TAPEFLOW_SRC_TRANSFORMS_ENGINE_H_

#include <algorithm>
#include <string>

#include "src/core/hooks.h"
#include "src/core/level.h"
#include "src/core/watched_variables.h"
#include "src/graph/device_function.h"
#include "tapeflow/graph/traced_graph.h"

namespace tapeflow::internal {

// Throws in the name of `who` if there is no such engine or an option is bad.
// The result takes graphs that have no hidden inputs and use no devices.
GraphCompiler FindEngine(const char* who, const std::string& name,
                         const OptimizeOptions& options);

// Takes the handles of closed levels off `inputs`. Tells whether an engine may
// run on them: no transform and no check needs to see the ops.
inline bool PrepareForEngine(absl::Span<const Tensor*> inputs) {
  bool concrete = true;
  for (const Tensor*& input : inputs) {
    if (input->handle().level() == 0) continue;
    input = &StripClosed(*input, "Trace");
    concrete &= input->handle().level() == 0;
  }
  return concrete && thread_state.ambient == nullptr &&
         thread_state.tracer == nullptr && !CheckingNumerics();
}

// Whether a tape watches a variable that the graph takes or captures. The tape
// then has to see the ops, though no input belongs to its level.
inline bool UsesWatchedVariable(const Graph& graph, Inputs inputs) {
  return thread_state.may_watch_variables &&
         (std::ranges::any_of(inputs, IsWatchedVariable,
                              [](const Tensor* input) { return *input; }) ||
          std::ranges::any_of(graph.captures, IsWatchedVariable,
                              &Graph::Capture::tensor));
}

// Runs an Interpreter. A tape that watches an input then knows every output.
void Replay(const Executable& as_traced, Inputs inputs,
            absl::Span<Tensor> outputs);

// A graph holds its captures as they were, so a transform that has since begun
// on one of them would silently see a constant. Only a new trace can tell
// whether the function reaches the transform's handle.
bool CapturesAreCurrent(const Graph& graph);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TRANSFORMS_ENGINE_H_
