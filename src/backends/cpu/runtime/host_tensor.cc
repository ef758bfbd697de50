#include "src/backends/cpu/runtime/host_tensor.h"

#include <cstring>
#include <new>
#include <typeinfo>
#include <utility>

#include "src/backends/cpu/runtime/view_handle.h"
#include "src/core/fail.h"
#include "src/core/pool.h"

namespace tapeflow::internal::cpu {
namespace {

// One block of the pool holds the handle and then the elements.
class BufferHandle final : public HostHandle {
 public:
  static constexpr size_t kHeaderBytes = 2 * pool::kAlignment;

  BufferHandle(const TensorType& type, size_t block_bytes)
      : HostHandle(HandleKind::kBuffer, type,
                   reinterpret_cast<char*>(this) + kHeaderBytes),
        block_bytes_(block_bytes) {}

 private:
  void Destroy() const noexcept override {
    void* block = const_cast<BufferHandle*>(this);
    const size_t bytes = block_bytes_;
    this->~BufferHandle();
    pool::Free(block, bytes);
  }

  size_t block_bytes_;
};
static_assert(sizeof(BufferHandle) <= BufferHandle::kHeaderBytes);

// Only ever the owner of views, so no kernel takes it for a buffer to reuse.
class ExternalHandle final : public HostHandle {
 public:
  ExternalHandle(const TensorType& type, const void* data,
                 std::shared_ptr<const void> keeper)
      : HostHandle(HandleKind::kBuffer, type,
                   static_cast<char*>(const_cast<void*>(data))),
        keeper_(std::move(keeper)) {}

 private:
  std::shared_ptr<const void> keeper_;
};

// Another copy of the library has types of its own, so its handles may be.
bool IsExternal(const AbstractTensorHandle& owner) {
  return owner.is_foreign() || typeid(owner) == typeid(ExternalHandle);
}

bool AreDense(const Shape& shape, const int64_t* strides) {
  if (strides == nullptr || shape.num_elements() == 0) return true;
  int64_t expected = 1;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != expected) return false;
    expected *= shape[axis];
  }
  return true;
}

class StridedHandle final : public ViewHandle {
 public:
  StridedHandle(const Tensor& owner, const TensorType& type, char* data,
                const int64_t* strides)
      : ViewHandle(owner, type, data) {
    if (AreDense(type.shape, strides)) return;
    stride_storage_.assign(strides, strides + type.shape.size());
    set_strides(stride_storage_.data());
  }

 private:
  Dims stride_storage_;
};

}  // namespace

Tensor Allocate(const char* who, const TensorType& type) {
  const int64_t count = type.shape.num_elements();
  if (count < 0)
    Fail(who, "cannot make a ", type, " tensor, whose size is unknown");
  const size_t bytes = BufferHandle::kHeaderBytes + count * SizeOf(type.dtype);
  void* block = pool::Allocate(bytes);
  if (block == nullptr) {
    FailWith(ErrorCode::kResourceExhausted, who, "out of memory: a ", type,
             " tensor needs ", count * SizeOf(type.dtype), " bytes");
  }
  return Tensor(::new (block) BufferHandle(type, bytes));
}

const Tensor& AllocateOutput(const OpCall& call) {
  if (!call.planned)
    call.outputs[0] = Allocate(call.op.name, call.op.infer(call, 0));
  return call.outputs[0];
}

void FillWithZeros(const Tensor& dense) {
  std::memset(Host(dense).data(), 0, dense.size() * SizeOf(dense.dtype()));
}

Tensor View(const Tensor& base, const TensorType& type, int64_t offset,
            const int64_t* strides) {
  if (type.shape.num_elements() < 0)
    Fail("View", "cannot make a ", type, " tensor, whose size is unknown");
  if (type.shape.num_elements() == 0) offset = 0;
  return Tensor(new StridedHandle(
      OwnerOf(base), type, Host(base).data() + offset * SizeOf(type.dtype),
      strides));
}

Tensor ViewExternal(const TensorType& type, const void* data,
                    const int64_t* strides,
                    std::shared_ptr<const void> keeper) {
  const Tensor owner(new ExternalHandle(type, data, std::move(keeper)));
  return View(owner, type, 0, strides);
}

Dims DenseStrides(const Shape& shape) {
  Dims strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape.data()[axis];
  }
  return strides;
}

Dims StridesOf(const Tensor& tensor) {
  const int64_t* strides = Host(tensor).strides();
  return strides == nullptr ? DenseStrides(tensor.shape())
                            : Dims(strides, strides + tensor.rank());
}

void Repoint(const Tensor& view, char* data) {
  As<ViewHandle>(view).set_data(data);
}

bool ShareMemory(const Tensor& a, const Tensor& b) {
  return &OwnerOf(a).handle() == &OwnerOf(b).handle();
}

bool FillsBuffer(const Tensor& tensor) {
  const Tensor& owner = OwnerOf(tensor);
  return Host(tensor).dense() && owner.size() == tensor.size() &&
         (&owner == &tensor ||
          (owner.dtype() == tensor.dtype() && !IsExternal(owner.handle())));
}

bool IsExclusive(const Tensor& tensor) {
  return tensor.handle().unique() && OwnerOf(tensor).handle().unique() &&
         FillsBuffer(tensor);
}

Tensor Clone(const char* who, const Tensor& tensor) {
  Tensor copy = Allocate(who, tensor.type());
  CopyElements(tensor, Host(copy).data());
  return copy;
}

}  // namespace tapeflow::internal::cpu
