// Cast, which refuses a value that an integer dtype cannot hold.

#include <cstdint>
#include <limits>

#include "src/core/fail.h"
#include "src/core/variable_handle.h"
#include "src/ops/primitives.h"
#include "src/ops/require.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rounding.h"

namespace tapeflow {
namespace {

template <class Integer>
Tensor CastIfInRange(const Tensor& x) {
  constexpr int64_t kLeast = std::numeric_limits<Integer>::min();
  constexpr int64_t kGreatest = std::numeric_limits<Integer>::max();
  // One more than the greatest is a power of two, and so is exact as a float.
  constexpr auto kLimit =
      static_cast<double>(uint64_t{1} << std::numeric_limits<Integer>::digits);
  constexpr DType kTarget = internal::kDTypeOf<Integer>;
  const Tensor value = internal::Snapshot(x);
  const Tensor fits = internal::IsFloating(x.dtype())
                          ? Trunc(value) >= kLeast && value < kLimit
                          : value >= kLeast && value <= kGreatest;
  return internal::UncheckedCast(
      internal::Require("Cast", value, fits,
                        internal::Text("values that ", kTarget,
                                       " can hold (use Clamp or Where first)")),
      kTarget);
}

}  // namespace

Tensor Cast(const Tensor& x, DType dtype) {
  // In their order, each integer dtype holds all that those before it do.
  if (dtype < x.dtype()) {
    if (dtype == DType::kUInt8) return CastIfInRange<uint8_t>(x);
    if (dtype == DType::kInt32) return CastIfInRange<int32_t>(x);
    if (dtype == DType::kInt64) return CastIfInRange<int64_t>(x);
  }
  return internal::UncheckedCast(x, dtype);
}

}  // namespace tapeflow
