#include "tapeflow/ops/creation.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "src/core/float_mode.h"
#include "src/core/fork.h"
#include "src/core/host.h"
#include "src/core/level.h"
#include "src/core/narrow_float.h"
#include "src/core/placement.h"
#include "src/ops/checks.h"
#include "src/ops/complex/parts.h"
#include "src/ops/composite.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

Tensor FullOf(const char* op, absl::Span<const int64_t> shape, Number value,
              DType dtype) {
  RequestedShape(op, shape);
  const Tensor scalar = ScalarOf(op, value, dtype);
  return Apply(kFull, {&scalar}, {shape});
}

// The volatiles keep the conversion within the scope of the mode.
float RoundToFloat(double value) {
  const DefaultFloatMode mode;
  const volatile double wide = value;
  const volatile auto narrow = static_cast<float>(wide);
  return narrow;
}

// How many of start, start + step, ... come before `stop`.
int64_t RangeLength(const Number& start, const Number& stop, const Number& step,
                    bool floating) {
  if (step.real == 0) Fail("Arange", "the step must not be 0");
  constexpr int64_t kHuge = int64_t{1} << 62;
  if (floating) {
    if (!std::isfinite(start.real) || !std::isfinite(stop.real) ||
        !std::isfinite(step.real)) {
      Fail("Arange", "the bounds and the step must be finite, got ", start.real,
           ", ", stop.real, " and ", step.real);
    }
    const double length = std::ceil((stop.real - start.real) / step.real);
    return static_cast<int64_t>(
        std::clamp(length, 0.0, static_cast<double>(kHuge)));
  }
  const bool rising = step.integer > 0;
  if (rising ? stop.integer <= start.integer : stop.integer >= start.integer)
    return 0;
  // Unsigned arithmetic holds any difference of two int64 values.
  const uint64_t sign = rising ? 1 : std::numeric_limits<uint64_t>::max();
  const uint64_t distance = sign * (static_cast<uint64_t>(stop.integer) -
                                    static_cast<uint64_t>(start.integer));
  const uint64_t stride = sign * static_cast<uint64_t>(step.integer);
  return static_cast<int64_t>(
      std::min<uint64_t>((distance - 1) / stride + 1, kHuge));
}

}  // namespace

constinit const Schema<IotaAttributes> kIota({
    .name = "Iota",
    .num_inputs = 0,
    .infer =
        [](const OpCall& call, int) {
          return TensorType{
              DType::kInt64,
              RequestedShape("Arange",
                             {AttributesOf<IotaAttributes>(call).size})};
        },
});

constinit const Schema<FullAttributes> kFull({
    .name = "Full",
    .infer =
        [](const OpCall& call, int) {
          if (call.input(0).rank() != 0) {
            Fail("Full", "needs a value of rank 0, got ", call.input(0).type());
          }
          return TensorType{
              call.input(0).dtype(),
              RequestedShape("Full", AttributesOf<FullAttributes>(call).shape)};
        },
    .expand_complex = ApplyToEachPart,
    .takes_narrow = true,
});

void AddCreationOps(OpRegistry& ops) {
  ops.Add({&kIota, &kFull});
  ops.AddFunction("Zeros", Zeros, {"shape", {"dtype", DType::kFloat32}});
  ops.AddFunction("Ones", Ones, {"shape", {"dtype", DType::kFloat32}});
  ops.AddFunction("Eye", Eye, {"n", {"dtype", DType::kFloat32}});
  ops.AddFunction("ZerosLike", ZerosLike);
  ops.AddFunction("OnesLike", OnesLike);
}

Tensor CopyOf(DType dtype, const void* values, size_t count,
              absl::Span<const int64_t> shape) {
  const TensorType type = {dtype, RequestedShape("Constant", shape)};
  if (static_cast<size_t>(type.shape.num_elements()) != count) {
    Fail("Constant", "shape ", type.shape, " needs ", type.shape.num_elements(),
         " values, got ", count);
  }
  return PlaceNew(FromMemory("Constant", type, values));
}

Tensor ScalarOf(const char* op, Number number, DType dtype) {
  if (!IsValid(dtype)) Fail(op, "got an invalid dtype");
  if (IsComplex(number.dtype) && !IsComplex(dtype)) {
    Fail(op, "got a complex number with dtype ", dtype,
         "; Cast the tensor to a complex dtype, or use MakeComplex");
  }
  return VisitAnyDType(dtype, [&]<class T>(T value) {
    if constexpr (std::is_same_v<T, ComplexElement<double>>) {
      value = {number.real, number.imag};
    } else if constexpr (std::is_same_v<T, ComplexElement<float>>) {
      value = {RoundToFloat(number.real), RoundToFloat(number.imag)};
    } else if constexpr (std::is_same_v<T, double>) {
      value = number.real;
    } else if constexpr (std::is_same_v<T, float>) {
      value = RoundToFloat(number.real);
    } else if constexpr (NarrowElement<T>) {
      value = Narrowed<T>(RoundToFloat(IsInteger(number.dtype)
                                           ? RoundedToOdd(number.integer)
                                           : RoundedToOdd(number.real)));
    } else {
      static_assert(std::is_integral_v<T>);
      if (IsFloating(number.dtype)) {
        Fail(op, "got the floating number ", number.real, " with dtype ", dtype,
             "; use an integer, or Cast the tensor to a floating dtype");
      }
      value = static_cast<T>(number.integer);
      if (static_cast<int64_t>(value) != number.integer) {
        Fail(op, "the number ", number.integer, " does not fit in ", dtype);
      }
    }
    // Every op on a number comes here, and a store is cheaper than a copy.
    Tensor scalar = HostBackend().Allocate(op, {dtype, {}});
    *reinterpret_cast<T*>(As<HostHandle>(scalar).data()) = value;
    return scalar;
  });
}

Tensor Filled(const TensorType& type, int value) {
  return BroadcastTo(ScalarOf("Full", value, type.dtype), type.shape);
}

Tensor FilledLike(const Tensor& x, int value) {
  return Composite(x, [&](const Tensor& x) { return Filled(x.type(), value); });
}

}  // namespace internal

using internal::FullOf;
using internal::Number;

Tensor Full(absl::Span<const int64_t> shape, Number value) {
  return FullOf("Full", shape, value, value.dtype);
}

Tensor Full(absl::Span<const int64_t> shape, Number value, DType dtype) {
  return FullOf("Full", shape, value, dtype);
}

Tensor Zeros(absl::Span<const int64_t> shape, DType dtype) {
  return FullOf("Zeros", shape, 0, dtype);
}

Tensor Ones(absl::Span<const int64_t> shape, DType dtype) {
  return FullOf("Ones", shape, 1, dtype);
}

Tensor ZerosLike(const Tensor& x) {
  return internal::Composite(
      x, [&](const Tensor& x) { return Zeros(x.shape(), x.dtype()); });
}

Tensor OnesLike(const Tensor& x) {
  return internal::Composite(
      x, [&](const Tensor& x) { return Ones(x.shape(), x.dtype()); });
}

Tensor Arange(Number stop) { return Arange(0, stop); }

Tensor Arange(Number start, Number stop, Number step) {
  const internal::DefaultFloatMode mode;
  DType dtype = DType::kInt64;
  for (const Number& number : {start, stop, step})
    dtype = internal::Promoted(dtype, number.dtype);
  if (internal::IsComplex(dtype))
    internal::Fail("Arange", "needs real numbers, got a complex one");
  const bool floating = internal::IsFloating(dtype);
  Tensor counts =
      internal::Apply(internal::kIota, {},
                      {internal::RangeLength(start, stop, step, floating)});
  if (floating)
    return Cast(Cast(counts, DType::kFloat64) * step.real + start.real, dtype);
  return std::move(counts) * step.integer + start.integer;
}

Tensor Eye(int64_t n, DType dtype) {
  internal::RequestedShape("Eye", {n, n});
  // The diagonal of a flattened n x n matrix is every (n + 1)th element.
  return Reshape(internal::Unslice(Ones({n}, dtype), 0, 0, n + 1, n * n),
                 {n, n});
}

}  // namespace tapeflow
