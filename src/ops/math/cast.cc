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

template <class Integer>
Tensor Narrow(const Tensor& x) {
  using Limits = std::numeric_limits<Integer>;
  constexpr DType kTarget = internal::kDTypeOf<Integer>;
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
  // In their order, each integer dtype holds all that those before it do.
  if (dtype < x.dtype()) {
    if (dtype == DType::kUInt8) return Narrow<uint8_t>(x);
    if (dtype == DType::kInt32) return Narrow<int32_t>(x);
    if (dtype == DType::kInt64) return Narrow<int64_t>(x);
  }
  return internal::UncheckedCast(x, dtype);
}

}  // namespace tapeflow
