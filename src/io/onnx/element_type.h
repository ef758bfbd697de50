// ONNX's types of element, and the dtypes that hold them.

#ifndef TAPEFLOW_SRC_IO_ONNX_ELEMENT_TYPE_H_
#define TAPEFLOW_SRC_IO_ONNX_ELEMENT_TYPE_H_

#include <cstdint>
#include <optional>
#include <string>

#include "tapeflow/core/dtype.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow::internal::onnx {

// TensorProto.DataType. The five integer types that have no dtype are
// "widened": int8, int16 and uint16 are held in int32, and uint32 and uint64 in
// int64. A uint64 of 2^63 or more is an error.
enum class ElementType : uint8_t {
  kUndefined = 0,
  kFloat32 = 1,
  kUInt8 = 2,
  kInt8 = 3,
  kUInt16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUInt32 = 12,
  kUInt64 = 13,
  kComplex64 = 14,
  kComplex128 = 15,
  kBFloat16 = 16,
};

// The type with this number in a file, unless no dtype holds it.
std::optional<ElementType> FindElementType(int64_t number);

// The name of any number in a file, such as "float8e4m3fn".
std::string ElementTypeName(int64_t number);
inline std::string NameOf(ElementType type) {
  return ElementTypeName(static_cast<int64_t>(type));
}

inline ElementType ElementTypeOf(DType dtype) {
  return static_cast<ElementType>(InfoOf(dtype).onnx);
}

// The dtype that holds it.
DType DTypeOf(ElementType type);

inline bool IsWidened(ElementType type) {
  return ElementTypeOf(DTypeOf(type)) != type;
}

// The bytes of one element in a file.
int64_t StoredSize(ElementType type);

// The least and greatest values that we hold of an integer type.
struct IntegerRange {
  int64_t lowest;
  int64_t highest;
};
IntegerRange RangeOf(ElementType type);

// The low bits of the integers `x` as the integer `type`, as C converts them.
Tensor WrapTo(const Tensor& x, ElementType type);

}  // namespace tapeflow::internal::onnx

#endif  // TAPEFLOW_SRC_IO_ONNX_ELEMENT_TYPE_H_
