#ifndef TAPEFLOW_CORE_DTYPE_H_
#define TAPEFLOW_CORE_DTYPE_H_

#include <cstdint>
#include <iosfwd>
#include <type_traits>

namespace tapeflow {

// The type of a tensor's elements. Only the two floating types have gradients.
enum class DType : uint8_t {
  kBool,
  kUInt8,
  kInt32,
  kInt64,
  kFloat32,
  kFloat64,
};

// Prints the name that NumPy uses, such as "float32".
std::ostream& operator<<(std::ostream& out, DType dtype);

namespace internal {

inline constexpr int kNumDTypes = 6;

constexpr bool IsFloating(DType dtype) { return dtype >= DType::kFloat32; }

constexpr int64_t SizeOf(DType dtype) {
  constexpr int64_t kSizes[kNumDTypes] = {1, 1, 4, 8, 4, 8};
  return kSizes[static_cast<int>(dtype)];
}

template <class T>
concept Element = std::is_same_v<T, bool> || std::is_same_v<T, uint8_t> ||
                  std::is_same_v<T, float> || std::is_same_v<T, double> ||
                  (std::is_integral_v<T> && std::is_signed_v<T> &&
                   (sizeof(T) == 4 || sizeof(T) == 8));

template <Element T>
inline constexpr DType kDTypeOf = std::is_same_v<T, bool>     ? DType::kBool
                                  : std::is_same_v<T, float>  ? DType::kFloat32
                                  : std::is_same_v<T, double> ? DType::kFloat64
                                  : sizeof(T) == 1            ? DType::kUInt8
                                  : sizeof(T) == 4            ? DType::kInt32
                                                              : DType::kInt64;

// Calls `visit` with a zero of the C++ type of `dtype`.
template <class Visitor>
decltype(auto) VisitDType(DType dtype, Visitor&& visit) {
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
      break;
  }
  return visit(double{});
}

// The same for a dtype that is known to be floating.
template <class Visitor>
decltype(auto) VisitFloating(DType dtype, Visitor&& visit) {
  if (dtype == DType::kFloat32) return visit(float{});
  return visit(double{});
}

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_CORE_DTYPE_H_
