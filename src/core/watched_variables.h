// A copy of a variable is the same variable. So a tape that watches one must
// also see the reads through copies that were made before, which carry no
// handle of that tape.

#ifndef TAPEFLOW_SRC_CORE_WATCHED_VARIABLES_H_
#define TAPEFLOW_SRC_CORE_WATCHED_VARIABLES_H_

#include <cstdint>

#include "src/core/op.h"

namespace tapeflow::internal {

// Both are worth calling only while `thread_state.may_watch_variables`.

// Whether an open tape of this thread watches the variable.
bool IsWatchedVariable(const Tensor& tensor);

// If the newest level to see this effect should be a tape that watches its
// variables, applies it with that tape's handles on them and gives true.
// `serial` is the newest level among the inputs.
bool ApplyAsWatched(const OpCall& call, uint64_t serial);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_WATCHED_VARIABLES_H_
