// The host: this process's own memory, where every tensor is until it is
// placed, and the back end that computes there.

#ifndef TAPEFLOW_SRC_CORE_HOST_H_
#define TAPEFLOW_SRC_CORE_HOST_H_

#include <cstdint>

#include "src/core/backend.h"
#include "src/core/built_ins.h"
#include "src/core/hooks.h"
#include "src/core/op.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal {

inline Backend& HostBackend() { return *kBuiltIns.host_backend; }

// A tensor of zeros to which row i of `values` is added at row `indices[i]`.
struct SparseRows {
  bool defined() const { return indices.defined(); }

  Tensor indices;  // A vector of int64.
  Tensor values;
};

// The real and imaginary parts of a complex tensor.
struct Parts {
  Tensor re, im;
};

// The handle of a tensor in host memory. Strides count elements.
//
// The result of a scatter may be deferred: it is a few writes to a large
// tensor, which are made when its elements are first needed. See
// src/backends/cpu/runtime/deferred_tensor.h. So may a complex tensor, which is
// then held as its parts.
class HostHandle : public AbstractTensorHandle {
 public:
  // The element whose indices are all 0.
  char* data() const { return data_ != nullptr ? data_ : DeferredData(); }
  // Null if the elements are dense and row-major.
  const int64_t* strides() const { return strides_; }
  bool dense() const { return strides_ == nullptr; }

  // Undefined unless the tensor is still deferred, and its writes are to zeros.
  // Both parts are then dense. A row is named once, and any other entry has the
  // index -1 and values of 0.
  virtual SparseRows sparse_rows() const { return {}; }
  // Undefined unless the tensor is complex and still deferred.
  virtual Parts parts() const { return {}; }
  // Makes `held`, a buffer of the same type, a buffer with this tensor's values
  // if that takes no copy but what a deferred tensor needs anyway. Gives
  // whether it did.
  virtual bool AssignTo(Tensor& /*held*/) const { return false; }

 protected:
  HostHandle(HandleKind kind, const TensorType& type, char* data)
      : AbstractTensorHandle(kind, type), data_(data) {}
  void set_strides(const int64_t* strides) { strides_ = strides; }
  void set_data(char* data) const { data_ = data; }

 private:
  [[gnu::cold]] virtual char* DeferredData() const noexcept { return nullptr; }

  mutable char* data_;
  const int64_t* strides_ = nullptr;
};

// Both copy dense row-major elements. `who` is named if memory runs out.
Tensor FromMemory(const char* who, const TensorType& type, const void* source);
inline void ToMemory(const Tensor& tensor, void* destination) {
  HostBackend().CopyOut(tensor, destination);
}

// The same values in storage of their own size, so that keeping them does not
// keep the rest of a larger tensor.
inline Tensor Compact(const Tensor& buffer, Backend& backend = HostBackend()) {
  return buffer.handle().kind() == HandleKind::kBuffer
             ? buffer
             : backend.CopyFrom("Assign", backend, buffer);
}

[[gnu::cold]] void ExecuteOnHostWithHooks(const OpCall& call);

inline void ExecuteOnHost(const OpCall& call) {
  if (NumericsHook() != nullptr || ProfilerHook() != nullptr)
    return ExecuteOnHostWithHooks(call);
  HostBackend().Execute(call);
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_HOST_H_
