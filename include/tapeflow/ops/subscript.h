// NumPy's subscripts. Its x[i, 1:3, ::-1, ..., None] is
//
//   x[{i, AxisSlice(1, 3), AxisSlice({}, {}, -1), kEllipsis, kNewAxis}]
//
// Numbers and slices give views. Tensors of indices and masks give copies.

#ifndef TAPEFLOW_OPS_SUBSCRIPT_H_
#define TAPEFLOW_OPS_SUBSCRIPT_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow {
namespace internal {

// A place on an axis, from any integer type, or `{}` for none.
struct AxisPlace {
  AxisPlace() = default;
  template <class T>
    requires std::is_convertible_v<T, double>
  AxisPlace(T given) {  // NOLINT(google-explicit-constructor)
    constexpr bool kIsInteger =
        (std::is_integral_v<T> && !std::is_same_v<T, bool>) ||
        std::is_enum_v<T>;
    static_assert(kIsInteger,
                  "A subscript must be an integer, and not a floating number "
                  "or a bool. Round it, and cast it to int64_t.");
    if constexpr (kIsInteger) {
      place = static_cast<int64_t>(+given);
      // A huge unsigned number must not count from the end.
      if (std::is_unsigned_v<T> && *place < 0)
        place = std::numeric_limits<int64_t>::max();
    }
  }

  std::optional<int64_t> place;
};

enum class SubscriptKind : uint8_t {
  kNumber,
  kSlice,
  kEllipsis,
  kNewAxis,
  kTensor
};

// A subscript that is neither a number nor a tensor.
struct AxisSelection {
  SubscriptKind kind;
  std::optional<int64_t> start = std::nullopt;
  std::optional<int64_t> stop = std::nullopt;
  int64_t step = 1;
};

}  // namespace internal

// All the axes that the other subscripts leave.
inline constexpr internal::AxisSelection kEllipsis = {
    internal::SubscriptKind::kEllipsis};
// Adds an axis of size 1.
inline constexpr internal::AxisSelection kNewAxis = {
    internal::SubscriptKind::kNewAxis};

// What to take of one axis. It converts from:
// - an integer, from -n to n - 1, which drops the axis;
// - an AxisSlice, kEllipsis or kNewAxis;
// - a tensor of indices, whose axes replace it. Several broadcast together;
// - a bool tensor, which covers as many axes as it has. See ops/mask.h.
class Subscript {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  template <class T>
    requires std::is_convertible_v<T, double>
  Subscript(T index)
      : selection_{internal::SubscriptKind::kNumber,
                   internal::AxisPlace(index).place} {}
  Subscript(const internal::AxisSelection& selection) : selection_(selection) {}
  Subscript(Tensor indices_or_mask)
      : selection_{internal::SubscriptKind::kTensor},
        tensor_(std::move(indices_or_mask)) {}
  // NOLINTEND(google-explicit-constructor)

  // These are not for use outside the library. A number is the `start`.
  const internal::AxisSelection& selection() const { return selection_; }
  const Tensor& tensor() const { return tensor_; }

 private:
  internal::AxisSelection selection_;
  Tensor tensor_;
};

// A whole axis. As overloads of Slice, these would keep that op from being
// passed by its name.
inline Subscript AxisSlice() {
  return internal::AxisSelection{internal::SubscriptKind::kSlice};
}
// start:stop:step, where `{}` leaves an end open. Negative bounds count from
// the end, and bounds past an end are clipped.
inline Subscript AxisSlice(internal::AxisPlace start, internal::AxisPlace stop,
                           internal::AxisPlace step = {}) {
  return internal::AxisSelection{internal::SubscriptKind::kSlice, start.place,
                                 stop.place, step.place.value_or(1)};
}

// x[{subscripts...}], for a list that is built at run time.
Tensor GetAt(const Tensor& x, absl::Span<const Subscript> subscripts);

// A copy of `x` with `values` written over that part, or added to it. They
// broadcast to its shape. Repeated indices are as for Scatter and ScatterAdd.
Tensor SetAt(const Tensor& x, absl::Span<const Subscript> subscripts,
             const Operand& values);
Tensor AddAt(const Tensor& x, absl::Span<const Subscript> subscripts,
             const Operand& values);

namespace internal {

template <class T>
void RefuseUpdateOfTemporary() {
  static_assert(sizeof(T) == 0,
                "x[i] is a new tensor, so changing it would not change x. "
                "Write x = SetAt(x, {i}, y) or x = AddAt(x, {i}, y).");
}

}  // namespace internal

// These only explain why x[i] += y does not compile.
template <class T>
void operator+=(Tensor&& /*part*/, const T& /*y*/) {
  internal::RefuseUpdateOfTemporary<T>();
}
template <class T>
void operator-=(Tensor&& /*part*/, const T& /*y*/) {
  internal::RefuseUpdateOfTemporary<T>();
}
template <class T>
void operator*=(Tensor&& /*part*/, const T& /*y*/) {
  internal::RefuseUpdateOfTemporary<T>();
}
template <class T>
void operator/=(Tensor&& /*part*/, const T& /*y*/) {
  internal::RefuseUpdateOfTemporary<T>();
}

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_SUBSCRIPT_H_
