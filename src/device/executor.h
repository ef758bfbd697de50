// A bounded queue of work, and the thread that does it in order.

#ifndef TAPEFLOW_SRC_DEVICE_EXECUTOR_H_
#define TAPEFLOW_SRC_DEVICE_EXECUTOR_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "src/core/device.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal {

class AsyncError;
using SharedAsyncError = std::shared_ptr<const AsyncError>;

// One result of a task. It does not hold the task, so no chain of them forms.
struct FutureTensor {
  // Gives the value or throws the error. Call it only once the task has
  // finished.
  const Tensor& Get() const;

  // The task's place among those of all executors, or 0 if it was never queued.
  uint64_t ticket = 0;
  Tensor value;
  SharedAsyncError error;
};
using SharedFuture = std::shared_ptr<const FutureTensor>;

// Any thread may call any member, and so may a task of any executor. Each wait
// throws if the waiting thread's work is cancelled, and in a forked child.
class Executor {
 public:
  using Work = std::function<void(absl::Span<Tensor> results)>;

  // Errors name `device`, and those that nobody reads go to its policy.
  Executor(const AbstractDevice& device, int max_in_flight);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  // Runs what is queued, since that may have side effects or fail. What takes
  // long is cancelled, which is an error like any other.
  ~Executor();

  // `work` may Get each of `needs`. Errors name `what`, which must last for
  // ever. What a task submits is a part of that task, and runs at once.
  std::vector<SharedFuture> Submit(const char* what,
                                   absl::Span<const SharedFuture> needs,
                                   size_t num_results, Work work);

  const Tensor& Await(const FutureTensor& future);
  // Waits for what has been submitted. Synchronize then throws its error.
  void Wait();
  void Synchronize();
  void ClearError();

 private:
  class Queue;

  // Shared with the thread, which may be the one that destroys the executor.
  std::shared_ptr<Queue> queue_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_DEVICE_EXECUTOR_H_
