#ifndef TAPEFLOW_OPS_OPERAND_H_
#define TAPEFLOW_OPS_OPERAND_H_

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "tapeflow/core/tensor.h"

namespace tapeflow {
namespace internal {

// A C++ number that has not been given a dtype yet.
struct Number {
  Number() = default;
  template <class T>
    requires std::is_arithmetic_v<T>
  Number(T value)  // NOLINT(google-explicit-constructor)
      : real(static_cast<double>(value)) {
    if constexpr (std::is_same_v<T, float>) {
      // A program that is linked with -ffast-math reads a subnormal as 0.
      const auto bits = std::bit_cast<int32_t>(value);
      const int32_t magnitude = bits & std::numeric_limits<int32_t>::max();
      if (magnitude > 0 && magnitude < 1 << 23)
        real = (bits < 0 ? -magnitude : magnitude) * 0x1p-149;
    }
    if constexpr (Element<T>) {
      dtype = kDTypeOf<T>;
    } else {
      dtype = std::is_integral_v<T> ? DType::kInt64 : DType::kFloat64;
    }
    if constexpr (std::is_integral_v<T>) {
      integer = static_cast<int64_t>(+value);
      // Only a floating dtype can hold an unsigned value of 2^63 or more.
      if (std::is_unsigned_v<T> && integer < 0) dtype = DType::kFloat64;
    }
  }

  template <ComplexNumber T>
  Number(const T& value)  // NOLINT(google-explicit-constructor)
      : real(Number(value.real()).real),
        imag(Number(value.imag()).real),
        dtype(kDTypeOf<T>) {}

  double real = 0;
  double imag = 0;
  int64_t integer = 0;
  DType dtype = DType::kFloat64;  // The nearest to its C++ type.
};

// `number` as a tensor of rank 0. Throws in the name of `op` if it is of a
// wider kind than `dtype`, as 0.5 is for an integer, or if it does not fit.
Tensor ScalarOf(const char* op, Number number, DType dtype);

}  // namespace internal

// A parameter that takes a tensor or a C++ number. A number gets the dtype of
// the tensor beside it. The result may reuse the memory of a temporary tensor.
// It refers to its argument, so it is for parameters only.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  Operand(Tensor&& tensor) : tensor_(&tensor), expiring_(true) {}
  template <class T>
    requires std::is_arithmetic_v<T> || internal::ComplexNumber<T>
  Operand(T number) : number_(number) {}
  // NOLINTEND(google-explicit-constructor)

  // The rest is not for use outside the library. This is null for a number.
  const Tensor* tensor() const { return tensor_; }
  bool expiring() const { return expiring_; }
  const internal::Number& number() const { return number_; }

 private:
  const Tensor* tensor_ = nullptr;
  bool expiring_ = false;
  internal::Number number_;
};

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_OPERAND_H_
