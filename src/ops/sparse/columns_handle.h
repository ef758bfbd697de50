// The handle of a SparsePattern's columns. It also keeps the latest factors of
// that pattern alive, for more solves by the same values. So they last as long
// as the pattern does, or a tape or a graph that uses it.

#ifndef TAPEFLOW_SRC_OPS_SPARSE_COLUMNS_HANDLE_H_
#define TAPEFLOW_SRC_OPS_SPARSE_COLUMNS_HANDLE_H_

#include <memory>
#include <mutex>
#include <utility>

#include "src/core/fork.h"
#include "src/core/host.h"
#include "src/core/level.h"

namespace tapeflow::internal {

class SparseColumnsHandle final : public HostHandle {
 public:
  // Takes over a buffer that nothing else holds.
  explicit SparseColumnsHandle(Tensor buffer)
      : HostHandle(HandleKind::kBuffer, buffer.type(),
                   As<HostHandle>(buffer).data()),
        buffer_(std::move(buffer)) {}

  // Keeps `factors`, and gives what it kept before.
  std::shared_ptr<const void> Keep(std::shared_ptr<const void> factors) const {
    const std::scoped_lock lock(mutex_);
    return std::exchange(latest_, std::move(factors));
  }

 private:
  Tensor buffer_;
  mutable Mutex mutex_;
  mutable std::shared_ptr<const void> latest_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_SPARSE_COLUMNS_HANDLE_H_
