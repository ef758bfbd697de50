#include "src/core/watched_variables.h"

#include <vector>

#include "src/core/level.h"

namespace tapeflow::internal {
namespace {

// The newest open level of this thread that watches a variable among `inputs`
// and has no handle on it. Null if there is none.
const Level* NewestWatcherOf(Inputs inputs) {
  const Level* newest = nullptr;
  bool any_watches = false;
  Level::ForEachOpen([&](const Level& level) {
    any_watches |= level.WatchesVariables();
    if (newest != nullptr && newest->serial() > level.serial()) return;
    for (const Tensor* input : inputs) {
      if (level.NeedsHandleOn(*input)) newest = &level;
    }
  });
  thread_state.may_watch_variables = any_watches;
  return newest;
}

}  // namespace

bool IsWatchedVariable(const Tensor& tensor) {
  return tensor.handle().assignable() && NewestWatcherOf({&tensor}) != nullptr;
}

bool ApplyAsWatched(const OpCall& call, uint64_t serial) {
  // An assignment has no derivative.
  if (call.outputs.empty()) return false;
  const Level* tape = NewestWatcherOf(call.inputs);
  const Level* ambient = thread_state.ambient;
  if (tape == nullptr || tape->serial() < serial ||
      (ambient != nullptr && tape->serial() < ambient->serial()))
    return false;
  std::vector<Tensor> inputs;
  for (const Tensor* input : call.inputs)
    inputs.push_back(tape->AsWatched(*input));
  Apply(call.With(Borrow(inputs)));
  return true;
}

}  // namespace tapeflow::internal
