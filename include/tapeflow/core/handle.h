#ifndef TAPEFLOW_CORE_HANDLE_H_
#define TAPEFLOW_CORE_HANDLE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "tapeflow/core/shape.h"

namespace tapeflow::internal {

enum class HandleKind : uint8_t {
  // Concrete: these are at level 0.
  kBuffer,    // Dense host memory that the handle owns.
  kView,      // Host memory that something else owns, with any strides.
  kVariable,  // A place that holds a tensor in host memory.
  kPlaced,    // A tensor or a variable on a device other than the host.
  // These belong to the level of a transform.
  kTaped,
  kForward,
  kBatched,
  kTraced,
};

// Identifies one copy of the library. A process holds several if it and its
// plug-ins each link the static library.
struct LibraryCopy;
extern const LibraryCopy kThisCopy;

// What a Tensor points at. Handles are reference-counted and immutable, with
// two exceptions: a variable can be assigned, and the last owner of a buffer
// may donate it to an op.
class AbstractTensorHandle {
 public:
  AbstractTensorHandle(const AbstractTensorHandle&) = delete;
  AbstractTensorHandle& operator=(const AbstractTensorHandle&) = delete;

  HandleKind kind() const { return kind_; }
  const TensorType& type() const { return type_; }
  // The serial number of the transform that owns this handle, or 0.
  uint64_t level() const { return level_; }
  // Whether this is a variable, or stands for one.
  bool assignable() const { return assignable_; }
  const LibraryCopy& maker() const { return *maker_; }
  bool is_foreign() const { return maker_ != &kThisCopy; }

  bool unique() const { return count_.load(std::memory_order_acquire) == 1; }
  void Retain() const { count_.fetch_add(1, std::memory_order_relaxed); }
  void Release() const {
    // A sole owner cannot race with another, and so skips the atomic write.
    if (unique() || count_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      Destroy();
    }
  }

  // These let a cached graph notice that a tensor it captured may have been
  // rebound: see src/transforms/capture_watch.h.
  int32_t num_owners() const { return count_.load(std::memory_order_relaxed); }
  // This is 0 until CountRebindings is called. From then on it is never 0, and
  // changes whenever a Tensor that owns this handle is assigned another.
  uint16_t rebindings() const {
    return rebindings_.load(std::memory_order_relaxed);
  }
  void CountRebindings() const {
    rebindings_.fetch_or(kIsCounting, std::memory_order_relaxed);
  }
  [[gnu::cold]] void NoteRebinding() const noexcept;

  // Handles come from the pool.
  static void* operator new(size_t bytes);
  static void operator delete(void* block, size_t bytes);

 protected:
  AbstractTensorHandle(HandleKind kind, const TensorType& type,
                       uint64_t level = 0, bool assignable = false)
      : kind_(kind), assignable_(assignable), level_(level), type_(type) {}
  virtual ~AbstractTensorHandle() = default;

 private:
  // The lowest bit of rebindings_ is a flag, and the others are the count.
  static constexpr uint16_t kIsCounting = 1;
  static constexpr uint16_t kOneRebinding = 2;

  virtual void Destroy() const noexcept { delete this; }

  mutable std::atomic<int32_t> count_{1};
  HandleKind kind_;
  bool assignable_;
  mutable std::atomic<uint16_t> rebindings_{0};
  uint64_t level_;
  const LibraryCopy* maker_ = &kThisCopy;
  TensorType type_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_CORE_HANDLE_H_
