// Cast, which refuses to make an integer of a NaN, or to wrap one.

#include <cstdint>
#include <limits>

#include "src/core/fail.h"
#include "src/core/variable_handle.h"
#include "src/ops/primitives.h"
#include "src/ops/state/require.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow {
namespace {

// Checks the values, unless Integer holds all those of the dtype of `x`.
template <class Integer>
Tensor CastToInteger(const Tensor& x) {
  using Limits = std::numeric_limits<Integer>;
  constexpr DType kTarget = internal::kDTypeOf<Integer>;
  if (internal::Promoted(x.dtype(), kTarget) == kTarget)
    return internal::UncheckedCast(x, kTarget);
  const Tensor value = internal::Snapshot(x);
  const Tensor fits =
      internal::IsFloating(x.dtype())
          ? !IsNan(value)
          : value >= int64_t{Limits::min()} && value <= int64_t{Limits::max()};
  return internal::UncheckedCast(
      internal::Require("Cast", value, fits,
                        internal::Text("values that ", kTarget,
                                       " can hold (use Clamp or Where first)")),
      kTarget);
}

}  // namespace

Tensor Cast(const Tensor& x, DType dtype) {
  switch (dtype) {
    case DType::kUInt8:
      return CastToInteger<uint8_t>(x);
    case DType::kInt32:
      return CastToInteger<int32_t>(x);
    case DType::kInt64:
      return CastToInteger<int64_t>(x);
    case DType::kBool:
    case DType::kFloat32:
    case DType::kFloat64:
      break;
  }
  return internal::UncheckedCast(x, dtype);
}

}  // namespace tapeflow
