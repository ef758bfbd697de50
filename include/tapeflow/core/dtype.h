// The types of a tensor's elements, and the one table of facts about them.

#ifndef TAPEFLOW_CORE_DTYPE_H_
#define TAPEFLOW_CORE_DTYPE_H_

#include <cstdint>
#include <iosfwd>
#include <type_traits>

namespace tapeflow {

// The type of a tensor's elements. The floating and complex types have
// gradients. The C API and saved functions use these numbers, so they never
// change.
enum class DType : uint8_t {
  kBool = 0,
  kUInt8 = 1,
  kInt32 = 2,
  kInt64 = 3,
  kFloat32 = 4,
  kFloat64 = 5,
  kComplex64 = 6,   // std::complex<float>
  kComplex128 = 7,  // std::complex<double>
  // These two are stored in 16 bits, computed in float32, and read as `float`.
  kFloat16 = 8,
  kBFloat16 = 9,
};

// Prints the name that NumPy uses, such as "float32".
std::ostream& operator<<(std::ostream& out, DType dtype);

namespace internal {

// Where C++ numbers of two kinds meet, the result has the later kind.
enum class DTypeKind : uint8_t {
  kBool,
  kUnsigned,
  kSigned,
  kFloating,
  kComplex
};

struct DTypeInfo {
  DType dtype;
  DTypeKind kind;
  int size;           // Of one element, in bytes.
  DType computed_in;  // What arithmetic on the elements is done in.
  double epsilon;     // The gap between 1 and the next number. 0 if exact.
  const char* name;   // NumPy's, which is also the one that we print.
  const char* npy;    // In a .npy header, without the byte order, or empty.
  const char* safetensors;  // Empty if that format has no such type.
  uint8_t dlpack;           // Its DLDataTypeCode.
  uint8_t onnx;             // Its TensorProto.DataType.
};

// A row for each dtype, at the position that is its number.
inline constexpr DTypeInfo kDTypes[] = {
    // clang-format off
    {DType::kBool,       DTypeKind::kBool,     1,  DType::kBool,       0,       "bool",       "b1",  "BOOL", 6, 9},
    {DType::kUInt8,      DTypeKind::kUnsigned, 1,  DType::kUInt8,      0,       "uint8",      "u1",  "U8",   1, 2},
    {DType::kInt32,      DTypeKind::kSigned,   4,  DType::kInt32,      0,       "int32",      "i4",  "I32",  0, 6},
    {DType::kInt64,      DTypeKind::kSigned,   8,  DType::kInt64,      0,       "int64",      "i8",  "I64",  0, 7},
    {DType::kFloat32,    DTypeKind::kFloating, 4,  DType::kFloat32,    0x1p-23, "float32",    "f4",  "F32",  2, 1},
    {DType::kFloat64,    DTypeKind::kFloating, 8,  DType::kFloat64,    0x1p-52, "float64",    "f8",  "F64",  2, 11},
    {DType::kComplex64,  DTypeKind::kComplex,  8,  DType::kComplex64,  0x1p-23, "complex64",  "c8",  "C64",  5, 14},
    {DType::kComplex128, DTypeKind::kComplex,  16, DType::kComplex128, 0x1p-52, "complex128", "c16", "",     5, 15},
    {DType::kFloat16,    DTypeKind::kFloating, 2,  DType::kFloat32,    0x1p-10, "float16",    "f2",  "F16",  2, 10},
    {DType::kBFloat16,   DTypeKind::kFloating, 2,  DType::kFloat32,    0x1p-7,  "bfloat16",   "",    "BF16", 4, 16},
    // clang-format on
};

inline constexpr int kNumDTypes = std::extent_v<decltype(kDTypes)>;

// A caller can cast any number to a DType. Ask this before reading its row.
constexpr bool IsValid(DType dtype) {
  return static_cast<int>(dtype) < kNumDTypes;
}

constexpr const DTypeInfo& InfoOf(DType dtype) {
  return kDTypes[static_cast<int>(dtype)];
}

constexpr int64_t SizeOf(DType dtype) { return InfoOf(dtype).size; }
constexpr double EpsilonOf(DType dtype) { return InfoOf(dtype).epsilon; }

// Whether the elements are real floating-point numbers.
constexpr bool IsFloating(DType dtype) {
  return InfoOf(dtype).kind == DTypeKind::kFloating;
}

constexpr bool IsComplex(DType dtype) {
  return InfoOf(dtype).kind == DTypeKind::kComplex;
}

constexpr DType ComputedDTypeOf(DType dtype) {
  return InfoOf(dtype).computed_in;
}

// Whether the elements are stored in fewer bits than they are computed in.
constexpr bool IsNarrow(DType dtype) { return ComputedDTypeOf(dtype) != dtype; }

// The dtype of each part of a complex number. Any other dtype stays as it is.
constexpr DType RealDTypeOf(DType dtype) {
  return dtype == DType::kComplex64    ? DType::kFloat32
         : dtype == DType::kComplex128 ? DType::kFloat64
                                       : dtype;
}

// The narrowest complex dtype that holds the values of a floating or complex
// one.
constexpr DType ComplexDTypeOf(DType dtype) {
  return RealDTypeOf(dtype) == DType::kFloat64 ? DType::kComplex128
                                               : DType::kComplex64;
}

// Whether they are signed or unsigned integers, which bools are not.
constexpr bool IsInteger(DType dtype) {
  return InfoOf(dtype).kind == DTypeKind::kSigned ||
         InfoOf(dtype).kind == DTypeKind::kUnsigned;
}

// Whether tensors of this dtype have gradients and tangents.
constexpr bool IsDifferentiable(DType dtype) {
  switch (InfoOf(dtype).kind) {
    case DTypeKind::kFloating:
    case DTypeKind::kComplex:
      return true;
    case DTypeKind::kBool:
    case DTypeKind::kUnsigned:
    case DTypeKind::kSigned:
      break;
  }
  return false;
}

// The dtype of a sum or a product of many elements.
constexpr DType AccumulatedDType(DType dtype) {
  return dtype == DType::kBool || IsInteger(dtype) ? DType::kInt64 : dtype;
}

// The dtype that C++ numbers of these two take when they are used together.
constexpr DType Promoted(DType a, DType b) {
  if (IsComplex(a) || IsComplex(b))
    return ComplexDTypeOf(Promoted(RealDTypeOf(a), RealDTypeOf(b)));
  if (InfoOf(a).kind != InfoOf(b).kind)
    return InfoOf(a).kind > InfoOf(b).kind ? a : b;
  return SizeOf(a) > SizeOf(b) ? a : b;
}

// The dtype whose elements have the C++ type T, or nullptr if there is none.
template <class T>
inline constexpr auto kDTypeOf = nullptr;
template <>
inline constexpr DType kDTypeOf<bool> = DType::kBool;
template <>
inline constexpr DType kDTypeOf<uint8_t> = DType::kUInt8;
template <>
inline constexpr DType kDTypeOf<float> = DType::kFloat32;
template <>
inline constexpr DType kDTypeOf<double> = DType::kFloat64;
// Integers go by their size, since `long` and `long long` are distinct types.
template <class T>
  requires(std::is_integral_v<T> && std::is_signed_v<T> &&
           (sizeof(T) == 4 || sizeof(T) == 8))
inline constexpr DType kDTypeOf<T> =
    sizeof(T) == 4 ? DType::kInt32 : DType::kInt64;

// std::complex<float> or std::complex<double>. It is known by its members,
// because <complex> is slow to compile.
template <class T>
concept ComplexNumber = requires(const T& z) {
  requires std::is_same_v<typename T::value_type, float> ||
               std::is_same_v<typename T::value_type, double>;
  requires sizeof(T) == 2 * sizeof(typename T::value_type);
  requires std::is_trivially_copyable_v<T>;
  z.real() + z.imag();
};
template <ComplexNumber T>
inline constexpr DType kDTypeOf<T> =
    ComplexDTypeOf(kDTypeOf<typename T::value_type>);

// A complex element, for the library's code that only stores or shows one.
template <class T>
struct ComplexElement {
  using value_type = T;
  T real() const { return re; }
  T imag() const { return im; }
  T re, im;
};

// The bits of a narrow element, likewise.
struct Float16Element {
  uint16_t bits;
};
struct BFloat16Element {
  uint16_t bits;
};
template <>
inline constexpr DType kDTypeOf<Float16Element> = DType::kFloat16;
template <>
inline constexpr DType kDTypeOf<BFloat16Element> = DType::kBFloat16;

template <class T>
concept Element = std::is_same_v<decltype(kDTypeOf<T>), const DType>;

// Throws kUnimplemented. Code that has no case for `dtype` calls this, so that
// it never reads the elements as those of another.
[[noreturn]] void ThrowUnhandledDType(DType dtype);

template <class T>
concept NarrowElement = Element<T> && IsNarrow(kDTypeOf<T>);

// Calls `visit` with a zero of the C++ type of `dtype`, and throws for a
// complex or a narrow one. Like every switch over dtypes it has no `default`,
// so the compiler points it out when one is added.
template <class Visitor>
constexpr decltype(auto) VisitDType(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::kBool:
      return visit(bool{});
    case DType::kUInt8:
      return visit(uint8_t{});
    case DType::kInt32:
      return visit(int32_t{});
    case DType::kInt64:
      return visit(int64_t{});
    case DType::kFloat32:
      return visit(float{});
    case DType::kFloat64:
      return visit(double{});
    case DType::kComplex64:
    case DType::kComplex128:
    case DType::kFloat16:
    case DType::kBFloat16:
      break;
  }
  ThrowUnhandledDType(dtype);
}

// The same for every dtype, in code that does no arithmetic.
template <class Visitor>
constexpr decltype(auto) VisitAnyDType(DType dtype, Visitor&& visit) {
  if (dtype == DType::kComplex64) return visit(ComplexElement<float>{});
  if (dtype == DType::kComplex128) return visit(ComplexElement<double>{});
  if (dtype == DType::kFloat16) return visit(Float16Element{});
  if (dtype == DType::kBFloat16) return visit(BFloat16Element{});
  return VisitDType(dtype, visit);
}

// The same for code that is written for `float` and `double` alone. It throws
// for any other dtype.
template <class Visitor>
constexpr decltype(auto) VisitFloating(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::kFloat32:
      return visit(float{});
    case DType::kFloat64:
      return visit(double{});
    case DType::kBool:
    case DType::kUInt8:
    case DType::kInt32:
    case DType::kInt64:
    case DType::kComplex64:
    case DType::kComplex128:
    case DType::kFloat16:
    case DType::kBFloat16:
      break;
  }
  ThrowUnhandledDType(dtype);
}

// True for what is computed in float32, and false for float64 and complex128,
// to choose between a constant that suits each. It throws for any other dtype.
constexpr bool IsSinglePrecision(DType dtype) {
  return VisitFloating(ComputedDTypeOf(RealDTypeOf(dtype)),
                       []<class T>(T) { return std::is_same_v<T, float>; });
}

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_CORE_DTYPE_H_
