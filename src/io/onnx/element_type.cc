#include "src/io/onnx/element_type.h"

#include <iterator>
#include <limits>

#include "src/core/fail.h"
#include "src/ops/primitives.h"
#include "src/ops/state/require.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rounding.h"

namespace tapeflow::internal::onnx {
namespace {

struct WidenedType {
  ElementType type;
  DType dtype;
  int size;
  IntegerRange range;
};

constexpr int64_t kHighestInt64 = std::numeric_limits<int64_t>::max();

constexpr WidenedType kWidenedTypes[] = {
    {ElementType::kInt8, DType::kInt32, 1, {-0x80, 0x7F}},
    {ElementType::kInt16, DType::kInt32, 2, {-0x8000, 0x7FFF}},
    {ElementType::kUInt16, DType::kInt32, 2, {0, 0xFFFF}},
    {ElementType::kUInt32, DType::kInt64, 4, {0, 0xFFFFFFFF}},
    {ElementType::kUInt64, DType::kInt64, 8, {0, kHighestInt64}},
};

const WidenedType* FindWidened(int64_t number) {
  for (const WidenedType& row : kWidenedTypes) {
    if (static_cast<int64_t>(row.type) == number) return &row;
  }
  return nullptr;
}

const WidenedType* FindWidened(ElementType type) {
  return FindWidened(static_cast<int64_t>(type));
}

}  // namespace

std::optional<ElementType> FindElementType(int64_t number) {
  for (const DTypeInfo& row : kDTypes) {
    if (row.onnx == number) return ElementTypeOf(row.dtype);
  }
  if (const WidenedType* row = FindWidened(number)) return row->type;
  return std::nullopt;
}

std::string ElementTypeName(int64_t number) {
  static constexpr const char* kNames[] = {
      "undefined",      "float32",    "uint8",
      "int8",           "uint16",     "int16",
      "int32",          "int64",      "string",
      "bool",           "float16",    "float64",
      "uint32",         "uint64",     "complex64",
      "complex128",     "bfloat16",   "float8e4m3fn",
      "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz",
      "uint4",          "int4",       "float4e2m1",
      "float8e8m0",     "uint2",      "int2"};
  return number >= 0 && number < std::ssize(kNames) ? kNames[number]
                                                    : Text("number ", number);
}

DType DTypeOf(ElementType type) {
  for (const DTypeInfo& row : kDTypes) {
    if (ElementTypeOf(row.dtype) == type) return row.dtype;
  }
  if (const WidenedType* row = FindWidened(type)) return row->dtype;
  throw Error(ErrorCode::kInvalidArgument, "a value has no type");
}

int64_t StoredSize(ElementType type) {
  const WidenedType* row = FindWidened(type);
  return row != nullptr ? row->size : SizeOf(DTypeOf(type));
}

IntegerRange RangeOf(ElementType type) {
  if (const WidenedType* row = FindWidened(type)) return row->range;
  if (type == ElementType::kUInt8) return {0, 0xFF};
  if (type == ElementType::kInt32) return {-0x80000000LL, 0x7FFFFFFF};
  if (type == ElementType::kInt64) return {-kHighestInt64 - 1, kHighestInt64};
  throw Error(ErrorCode::kInvalidArgument,
              Text("needs an integer type, got ", NameOf(type)));
}

Tensor WrapTo(const Tensor& x, ElementType type) {
  const auto [lowest, highest] = RangeOf(type);
  if (!IsWidened(type))
    return x.dtype() == DTypeOf(type) ? x : UncheckedCast(x, DTypeOf(type));
  const Tensor wide = Cast(x, DType::kInt64);
  if (type == ElementType::kUInt64)
    return Require("uint64", wide, wide >= 0, "values below 2^63");
  return Cast(Mod(wide - lowest, highest - lowest + 1) + lowest, DTypeOf(type));
}

}  // namespace tapeflow::internal::onnx
