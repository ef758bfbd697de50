// All that tapeflow asks of MPI: moving bytes among the processes of a job.

#ifndef TAPEFLOW_SRC_DISTRIBUTED_MPI_WORLD_H_
#define TAPEFLOW_SRC_DISTRIBUTED_MPI_WORLD_H_

#include <mpi.h>

#include <mutex>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"

namespace tapeflow::internal {

class MpiWorld {
 public:
  using Memory = absl::Span<char>;

  // Null for a process that is on its own. It is never destroyed.
  static MpiWorld* Get();

  int size() const { return size_; }
  int rank() const { return rank_; }

  // Calls `transfer` if all ranks give the same `purpose`. If they do not, all
  // throw in the name of `who`, and may go on.
  void Meet(const char* who, const std::string& purpose,
            absl::FunctionRef<void()> transfer);

  // Only the `transfer` of Meet may call the next two.
  // For each other rank r, sends `to(r)` and fills `from(r)`.
  void Exchange(absl::FunctionRef<Memory(int)> to,
                absl::FunctionRef<Memory(int)> from) const;
  void Broadcast(Memory memory, int root) const;

 private:
  MpiWorld();

  // Says how the ranks' purposes differ, if they do.
  std::optional<std::string> Disagreement(const std::string& purpose) const;
  void ShareCores() const;
  void Leave() noexcept;

  MPI_Comm ranks_ = MPI_COMM_NULL;
  int size_ = 0;
  int rank_ = 0;
  std::mutex mutex_;
  // A transfer failed halfway, so others may be waiting in it still.
  bool broken_ = false;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_DISTRIBUTED_MPI_WORLD_H_
