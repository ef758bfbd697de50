// Tensors whose elements are in host memory. Strides count elements.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_HOST_TENSOR_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_HOST_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "src/core/level.h"
#include "src/core/op.h"

namespace tapeflow::internal::cpu {

class HostHandle : public AbstractTensorHandle {
 public:
  // The element whose indices are all 0.
  char* data() const { return data_; }
  // Null if the elements are dense and row-major.
  const int64_t* strides() const { return strides_; }
  bool dense() const { return strides_ == nullptr; }

 protected:
  HostHandle(HandleKind kind, const TensorType& type, char* data)
      : AbstractTensorHandle(kind, type), data_(data) {}
  void set_strides(const int64_t* strides) { strides_ = strides; }

 private:
  char* data_;
  const int64_t* strides_ = nullptr;
};

inline const HostHandle& Host(const Tensor& tensor) {
  return As<HostHandle>(tensor);
}

template <class T>
T* Data(const Tensor& tensor) {
  return reinterpret_cast<T*>(Host(tensor).data());
}

// A dense tensor with unset elements. `who` is named if memory runs out.
Tensor Allocate(const char* who, const TensorType& type);
// Runs the shape rule and allocates the only output, unless that is planned.
const Tensor& AllocateOutput(const OpCall& call);
void FillWithZeros(const Tensor& dense);

// The elements of `base` from `offset` on, by `strides`; null means dense.
Tensor View(const Tensor& base, const TensorType& type, int64_t offset,
            const int64_t* strides);

// A view of memory that is not ours, and so is never exclusive. `keeper` lives
// as long as any view of it.
Tensor ViewExternal(const TensorType& type, const void* data,
                    const int64_t* strides, std::shared_ptr<const void> keeper);

// Whether both are views of one buffer.
bool ShareMemory(const Tensor& a, const Tensor& b);

Dims DenseStrides(const Shape& shape);
Dims StridesOf(const Tensor& tensor);

// Whether `tensor` is dense and nothing else can see its elements.
bool IsExclusive(const Tensor& tensor);

// A dense copy.
Tensor Clone(const char* who, const Tensor& tensor);

// `tensor`, copied only if it is not dense.
inline Tensor Dense(const char* who, const Tensor& tensor) {
  return Host(tensor).dense() ? tensor : Clone(who, tensor);
}

// A dense array seen as [outer, size, inner] around some adjacent axes.
struct AxisSplit {
  AxisSplit(const Shape& shape, int64_t first_axis, int64_t end_axis) {
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      (axis < first_axis ? outer
       : axis < end_axis ? size
                         : inner) *= shape[axis];
    }
  }
  AxisSplit(const Shape& shape, int64_t axis)
      : AxisSplit(shape, axis, axis + 1) {}

  int64_t outer = 1;
  int64_t size = 1;
  int64_t inner = 1;
};

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_HOST_TENSOR_H_
