#ifndef TAPEFLOW_CORE_TENSOR_H_
#define TAPEFLOW_CORE_TENSOR_H_

#include <cstdint>
#include <initializer_list>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/error.h"
#include "tapeflow/core/dtype.h"
#include "tapeflow/core/handle.h"
#include "tapeflow/core/shape.h"

namespace tapeflow {

class Device;
class Subscript;

// A family's header names its ops beneath its functions, for kernels, gradients
// and passes to refer to. A Schema is an op whose attributes are the members of
// A.
namespace internal {
struct OpCall;
struct OpDef;
template <class A>
struct Schema;
}  // namespace internal

// An array of any rank. It is a pointer in size: a copy shares the elements,
// which no op changes, so threads may share a tensor freely.
class Tensor {
 public:
  // Holds nothing. Using it in an op is an error; a tree skips it.
  Tensor() = default;
  // Adopts one reference to `handle`. Not for use outside the library.
  explicit Tensor(const internal::AbstractTensorHandle* handle)
      : handle_(handle) {}

  Tensor(const Tensor& other) : handle_(other.handle_) {
    if (handle_ != nullptr) handle_->Retain();
  }
  Tensor(Tensor&& other) noexcept
      : handle_(std::exchange(other.handle_, nullptr)) {}
  // A temporary cannot be assigned, since `x[i] = y` would not change x.
  Tensor& operator=(Tensor other) & noexcept {
    if (handle_ != nullptr && other.handle_ != nullptr &&
        handle_->rebindings() != 0)
      handle_->NoteRebinding();
    std::swap(handle_, other.handle_);
    return *this;
  }
  Tensor& operator=(Tensor) && = delete;  // Write x = SetAt(x, {i}, y).
  ~Tensor() {
    if (handle_ != nullptr) handle_->Release();
  }

  // False if default-constructed or moved from. The accessors below then throw.
  bool defined() const { return handle_ != nullptr; }

  // These need no values, so they also work inside Trace and Vmap, where they
  // describe one example.
  const TensorType& type() const { return handle().type(); }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int64_t rank() const { return static_cast<int64_t>(shape().size()); }
  // The number of elements, or kUnknownDim if InferTypes left a size unknown.
  // Throws if the components of a parallel tensor differ in it.
  int64_t size() const { return shape().num_elements(); }

  // A part, as in NumPy: x[i], or x[{i, j}] for several axes. See
  // tapeflow/ops/subscript.h.
  Tensor operator[](const Subscript& subscript) const;
  Tensor operator[](std::initializer_list<Subscript> subscripts) const;

  // Where ops on this tensor run. Throws for a traced tensor, which is nowhere.
  Device device() const;
  // The device that holds its elements. That differs from device() if that one
  // keeps its tensors on another device.
  Device backing_device() const;

  // The only element. T must match the dtype, or be `float` for a 16-bit one.
  // Reading throws for a traced or batched tensor, and waits for an
  // asynchronous one.
  template <internal::Element T>
  T item() const {
    T value{};
    CheckReadable("item", internal::kDTypeOf<T>, /*single=*/true);
    CopyTo("item", internal::kDTypeOf<T>, &value);
    return value;
  }

  // The elements in row-major order. T is as for `item`.
  template <internal::Element T>
  std::vector<T> ToVector() const {
    CheckReadable("ToVector", internal::kDTypeOf<T>, /*single=*/false);
    std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> values;
    try {
      values.resize(static_cast<size_t>(size()));
    } catch (const std::bad_alloc&) {
      ThrowTooLargeToRead();
    }
    CopyTo("ToVector", internal::kDTypeOf<T>, values.data());
    if constexpr (std::is_same_v<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  // The only element of a bool tensor, so that `if (x > 0)` works eagerly.
  explicit operator bool() const { return item<bool>(); }

  // Not for use outside the library.
  const internal::AbstractTensorHandle& handle() const {
    if (handle_ == nullptr) ThrowUndefined();
    return *handle_;
  }

 private:
  void CheckReadable(const char* reader, DType requested, bool single) const;
  void CopyTo(const char* reader, DType requested, void* destination) const;
  [[noreturn]] void ThrowTooLargeToRead() const;
  [[noreturn]] static void ThrowUndefined();

  const internal::AbstractTensorHandle* handle_ = nullptr;
};

}  // namespace tapeflow

#endif  // TAPEFLOW_CORE_TENSOR_H_
