#include "src/backends/cpu/runtime/deferred_tensor.h"

#include <atomic>
#include <cstring>
#include <mutex>
#include <utility>

#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/backends/cpu/runtime/view_handle.h"
#include "src/core/float_mode.h"
#include "src/core/fork.h"

namespace tapeflow::internal::cpu {
namespace {

class DeferredHandle final : public ViewHandle {
 public:
  DeferredHandle(Tensor spare, Tensor base, RowWrites writes)
      : ViewHandle({}, spare.type(), nullptr),
        spare_(std::move(spare)),
        base_(std::move(base)),
        writes_(std::move(writes)) {}

  SparseRows sparse_rows() const override {
    const std::lock_guard lock(mutex_);
    if (base_.defined()) return {};
    return {writes_.indices, writes_.updates};
  }

  bool AssignTo(Tensor& held) const override {
    const std::lock_guard lock(mutex_);
    // The variable lets go first, so that it is no reason for a copy.
    if (base_.defined() && ShareMemory(held, base_)) held = Tensor();
    MakeWrites();
    if (owner_.type() != type()) return false;
    Tensor value = owner_;
    std::swap(held, value);
    return true;
  }

 private:
  // NOLINTNEXTLINE(bugprone-exception-escape): one thread needs no set-up.
  char* DeferredData() const noexcept override {
    if (!is_written_.load(std::memory_order_acquire)) {
      const std::lock_guard lock(mutex_);
      MakeWrites();
    }
    return Host(owner_).data();
  }

  // Call it with the lock held.
  void MakeWrites() const {
    if (owner_.defined()) return;
    // The reader may be anywhere, even in a chunk of another kernel.
    const SingleThreadedScope single_threaded;
    const DefaultFloatMode mode;
    const Tensor base = std::move(base_);
    const Tensor spare = std::move(spare_);
    const bool is_in_place = base.defined() && IsExclusive(base);
    if (!base.defined()) {
      FillWithZeros(spare);
    } else if (!is_in_place) {
      std::memcpy(Host(spare).data(), Host(base).data(),
                  spare.size() * SizeOf(spare.dtype()));
    }
    const Tensor& table = is_in_place ? base : spare;
    std::exchange(writes_, {}).WriteTo(table);
    owner_ = OwnerOf(table);
    is_written_.store(true, std::memory_order_release);
  }

  mutable Mutex mutex_;
  mutable std::atomic<bool> is_written_ = false;
  // These three are emptied by the writes.
  mutable Tensor spare_;
  mutable Tensor base_;
  mutable RowWrites writes_;
};

}  // namespace

Tensor Defer(const char* who, const TensorType& type, Tensor base,
             RowWrites writes) {
  // A view could keep a large tensor alive, or show memory that changes.
  for (Tensor* part : {&writes.indices, &writes.updates}) {
    if (part->handle().kind() != HandleKind::kBuffer) *part = Clone(who, *part);
  }
  return Tensor(new DeferredHandle(Allocate(who, type), std::move(base),
                                   std::move(writes)));
}

}  // namespace tapeflow::internal::cpu
