// Tensors whose elements are in host memory. Strides count elements.

#ifndef TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_HOST_TENSOR_H_
#define TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_HOST_TENSOR_H_

#include <cstdint>
#include <memory>

#include "src/core/axis_split.h"
#include "src/core/host.h"
#include "src/core/level.h"
#include "src/core/op.h"

namespace tapeflow::internal::cpu {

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

// Points a view at other memory. No other thread may be using it.
void Repoint(const Tensor& view, char* data);

// Whether both are views of one buffer.
bool ShareMemory(const Tensor& a, const Tensor& b);

Dims DenseStrides(const Shape& shape);
Dims StridesOf(const Tensor& tensor);

// Whether `tensor` is dense, and is all of a buffer that is ours.
bool FillsBuffer(const Tensor& tensor);

// Whether `tensor` is dense and nothing else can see its elements.
bool IsExclusive(const Tensor& tensor);

// A dense copy.
Tensor Clone(const char* who, const Tensor& tensor);

// `tensor`, copied only if it is not dense.
inline Tensor Dense(const char* who, const Tensor& tensor) {
  return Host(tensor).dense() ? tensor : Clone(who, tensor);
}

// Copies a host tensor to memory laid out by `strides`; null means dense.
void CopyElements(const Tensor& source, void* destination,
                  const int64_t* strides = nullptr);

}  // namespace tapeflow::internal::cpu

#endif  // TAPEFLOW_SRC_BACKENDS_CPU_RUNTIME_HOST_TENSOR_H_
