// Making tensors from C++ values.

#ifndef TAPEFLOW_OPS_CREATION_H_
#define TAPEFLOW_OPS_CREATION_H_

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <type_traits>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow {
namespace internal {

Tensor CopyOf(DType dtype, const void* values, size_t count,
              absl::Span<const int64_t> shape);

// T, or if that is void the element type of Range.
template <class T, class Range>
using ElementOf = std::conditional_t<
    std::is_void_v<T>,
    std::remove_cvref_t<decltype(*std::data(std::declval<const Range&>()))>, T>;

}  // namespace internal

// A copy of `values`, any contiguous range in row-major order.
template <class T = void, class Range>
  requires internal::Element<internal::ElementOf<T, Range>>
Tensor Constant(const Range& values, absl::Span<const int64_t> shape) {
  using Element = internal::ElementOf<T, Range>;
  static_assert(
      std::is_same_v<Element, internal::ElementOf<void, Range>>,
      "Constant does not convert: name the range's own type, then Cast");
  return internal::CopyOf(internal::kDTypeOf<Element>, std::data(values),
                          std::size(values), shape);
}

// The same from braces, as in Constant<double>({1, 2, 3, 4}, {2, 2}).
template <internal::Element T>
Tensor Constant(std::initializer_list<T> values,
                absl::Span<const int64_t> shape) {
  return internal::CopyOf(internal::kDTypeOf<T>, values.begin(), values.size(),
                          shape);
}

// With no shape, a vector.
template <class T = void, class Range>
  requires internal::Element<internal::ElementOf<T, Range>>
Tensor Constant(const Range& values) {
  return Constant<internal::ElementOf<T, Range>>(
      values, {static_cast<int64_t>(std::size(values))});
}

template <internal::Element T>
Tensor Constant(std::initializer_list<T> values) {
  return Constant<T>(values, {static_cast<int64_t>(values.size())});
}

// A tensor of rank 0 with the dtype of `value`.
template <internal::Element T>
Tensor Scalar(T value) {
  return internal::CopyOf(internal::kDTypeOf<T>, &value, 1, {});
}

// Every element is `value`, whose dtype the tensor takes unless one is given.
Tensor Full(absl::Span<const int64_t> shape, internal::Number value);
Tensor Full(absl::Span<const int64_t> shape, internal::Number value,
            DType dtype);
// Every element is 0, or 1.
Tensor Zeros(absl::Span<const int64_t> shape, DType dtype = DType::kFloat32);
Tensor Ones(absl::Span<const int64_t> shape, DType dtype = DType::kFloat32);

// With the shape and dtype of `x`, and no dependence on it.
Tensor ZerosLike(const Tensor& x);
Tensor OnesLike(const Tensor& x);

// start, start + step, ... up to but not including `stop`. It is int64 if all
// are integers, and otherwise has the widest of their floating dtypes.
Tensor Arange(internal::Number stop);
Tensor Arange(internal::Number start, internal::Number stop,
              internal::Number step = 1);

// The n x n identity matrix.
Tensor Eye(int64_t n, DType dtype = DType::kFloat32);

namespace internal {

// 0, 1, ..., size - 1.
struct IotaAttributes {
  int64_t size;
};
extern const Schema<IotaAttributes> kIota;

// A dense tensor of copies of its input, which has rank 0.
struct FullAttributes {
  absl::Span<const int64_t> shape;
};
extern const Schema<FullAttributes> kFull;

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_CREATION_H_
