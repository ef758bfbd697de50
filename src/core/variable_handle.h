#ifndef TAPEFLOW_SRC_CORE_VARIABLE_HANDLE_H_
#define TAPEFLOW_SRC_CORE_VARIABLE_HANDLE_H_

#include <limits>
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
  static constexpr double kNoBound = std::numeric_limits<double>::infinity();

  struct Contents {
    Tensor value;
    // An upper bound on the elements' magnitudes. An optimizer notes it as it
    // writes its state, and so can tell that its next step will not overflow
    // without reading the elements.
    double bound = kNoBound;
  };

  explicit VariableHandle(Tensor value)
      : AbstractTensorHandle(HandleKind::kVariable, value.type(), 0,
                             /*assignable=*/true),
        contents_{std::move(value)} {}

  Tensor Read() const {
    const std::lock_guard lock(mutex_);
    return contents_.value;
  }

  // Calls `update(Tensor&)` while no other thread can read or assign.
  template <class Update>
  void Modify(Update&& update) const {
    const std::lock_guard lock(mutex_);
    contents_.bound = kNoBound;
    update(contents_.value);
  }

  // As Modify, but gives false at once if another thread holds the variable.
  template <class Update>
  bool TryModify(Update&& update) const {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return false;
    contents_.bound = kNoBound;
    update(contents_.value);
    return true;
  }

  // Calls `update(Contents&...)`, which must keep the bounds true, while no
  // other thread can use any of these different variables.
  template <class Update, class... Variables>
  static void ModifyAll(Update&& update, const Variables&... variables) {
    const std::scoped_lock lock(variables.mutex_...);
    update(variables.contents_...);
  }

 private:
  mutable Mutex mutex_;
  mutable Contents contents_;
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
