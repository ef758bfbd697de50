#ifndef TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_VIEW_HANDLE_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_VIEW_HANDLE_H_

#include <utility>

#include "src/core/host.h"
#include "src/core/level.h"

namespace tapeflow::internal::cpu {

// The base of every handle of kind kView: its elements belong to another.
class ViewHandle : public HostHandle {
 public:
  using HostHandle::set_data;

  // Never a view itself, so that freeing a chain of views does not recurse.
  const Tensor& owner() const {
    // A deferred tensor has no owner until it has elements.
    data();
    return owner_;
  }

 protected:
  ViewHandle(Tensor owner, const TensorType& type, char* data)
      : HostHandle(HandleKind::kView, type, data), owner_(std::move(owner)) {}

  mutable Tensor owner_;
};

inline const Tensor& OwnerOf(const Tensor& tensor) {
  const bool is_view = tensor.handle().kind() == HandleKind::kView;
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter)
  return is_view ? As<ViewHandle>(tensor).owner() : tensor;
}

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_VIEW_HANDLE_H_
