#ifndef TAPEFLOW_SRC_DISTRIBUTED_PARALLEL_FAN_OUT_H_
#define TAPEFLOW_SRC_DISTRIBUTED_PARALLEL_FAN_OUT_H_

#include "absl/functional/function_ref.h"

namespace tapeflow::internal {

// Calls task(0) on this thread and each other task below `count` on a thread of
// its own, all at once, and returns when all are done. Threads are lent for the
// call, so calls may nest or overlap without waiting for each other. `task`
// must not throw. If threads cannot be started, this throws and runs nothing.
void FanOut(int count, absl::FunctionRef<void(int)> task);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_DISTRIBUTED_PARALLEL_FAN_OUT_H_
