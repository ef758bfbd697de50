#ifndef TAPEFLOW_SRC_CORE_VARIABLE_HANDLE_H_
#define TAPEFLOW_SRC_CORE_VARIABLE_HANDLE_H_

#include <mutex>
#include <utility>

#include "src/core/fork.h"
#include "src/core/level.h"
#include "src/core/op.h"

namespace tapeflow::internal {

// A place that holds a host tensor of a fixed type. A read shares that
// tensor and an assignment replaces it, so a snapshot costs no copy.
class VariableHandle final : public AbstractTensorHandle {
 public:
  explicit VariableHandle(Tensor value)
      : AbstractTensorHandle(HandleKind::kVariable, value.type(), 0,
                             /*assignable=*/true),
        value_(std::move(value)) {}

  Tensor Read() const {
    const std::lock_guard lock(mutex_);
    return value_;
  }

  // Calls `update(Tensor&)` while no other thread can read or assign.
  template <class Update>
  void Modify(Update&& update) const {
    const std::lock_guard lock(mutex_);
    update(value_);
  }

  // The same, unless another thread is at it. Gives whether it ran.
  template <class Update>
  bool TryModify(Update&& update) const {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (lock) update(value_);
    return lock.owns_lock();
  }

  // The same for three different variables, whatever order others name them in.
  template <class Update>
  static void Modify(const VariableHandle& a, const VariableHandle& b,
                     const VariableHandle& c, Update&& update) {
    const std::scoped_lock lock(a.mutex_, b.mutex_, c.mutex_);
    update(a.value_, b.value_, c.value_);
  }

 private:
  mutable Mutex mutex_;
  mutable Tensor value_;
};

extern const OpDef kReadVariable;

// The present value of a variable, or any other tensor as it is.
inline Tensor Snapshot(const Tensor& tensor) {
  return tensor.handle().assignable() ? Apply(kReadVariable, {&tensor})
                                      : tensor;
}

// Whether `tensor` is a variable on some device, perhaps watched.
inline bool IsConcreteVariable(const Tensor& tensor) {
  const AbstractTensorHandle& root = StripTransparent(tensor).handle();
  return root.level() == 0 && root.assignable();
}

// Throws unless input `i` is a variable.
void CheckVariable(const OpCall& call, size_t i);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_VARIABLE_HANDLE_H_
