#include "tapeflow/ops/elementwise.h"

#include <cstdint>
#include <limits>

#include "src/core/fail.h"
#include "src/core/variable_handle.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/complex/parts.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/math/narrow.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "src/ops/state/require.h"

namespace tapeflow {
namespace internal {
namespace {

// Formula(b, a), with errors in the name and the order that the caller used.
template <class Formula>
Tensor MapMirrored(const char* op, const Operand& a, const Operand& b) {
  const Tensor* left = a.tensor();
  const Tensor* right = b.tensor();
  if (left != nullptr && right != nullptr) {
    CheckSameDType(op, *left, *right);
    BroadcastShapes(op, left->shape(), right->shape());
  } else if (left != nullptr) {
    return Map<Formula>(Widening(op, *left).OfComparand(b), Widen(*left));
  } else if (right != nullptr) {
    return Map<Formula>(Widen(*right), Widening(op, *right).OfComparand(a));
  }
  return Map<Formula>(b, a);
}

// Checks the values, unless Integer holds all those of the dtype of `x`.
template <class Integer>
Tensor CastToInteger(const Tensor& x) {
  using Limits = std::numeric_limits<Integer>;
  constexpr DType kTarget = kDTypeOf<Integer>;
  if (Promoted(x.dtype(), kTarget) == kTarget) return UncheckedCast(x, kTarget);
  const Tensor value = Snapshot(x);
  const Tensor fits =
      IsFloating(x.dtype())
          ? !IsNan(value)
          : value >= int64_t{Limits::min()} && value <= int64_t{Limits::max()};
  return UncheckedCast(Require("Cast", value, fits,
                               Text("values that ", kTarget,
                                    " can hold (use Clamp or Where first)")),
                       kTarget);
}

}  // namespace

constinit const OpDef kWhere = {
    .name = "Where",
    .num_inputs = 3,
    .infer =
        [](const OpCall& call, int) {
          if (call.input(0).dtype() != DType::kBool) {
            Fail("Where", "the condition must be bool, got ",
                 call.input(0).type());
          }
          CheckSameDType("Where", call.input(1), call.input(2));
          return TensorType{call.input(1).dtype(), BroadcastInputs(call)};
        },
    .batch = BatchElementwise,
    .linearity = Linearity::kLinear,
    .elementwise = true,
    .may_fail = false,
    .takes_narrow = true,
};

constinit const Schema<CastAttributes> kCast({
    .name = "Cast",
    .infer =
        [](const OpCall& call, int) {
          const DType dtype = AttributesOf<CastAttributes>(call).dtype;
          if (!IsValid(dtype)) Fail("Cast", "got an invalid dtype");
          if (IsComplex(dtype))
            Fail("Cast", "the op itself needs a real dtype, got ", dtype);
          return TensorType{dtype, call.input(0).shape()};
        },
    .batch = BatchElementwise,
    .linearity = Linearity::kLinear,
    .elementwise = true,
    .may_fail = false,
    .expand_complex =
        [](const OpCall& call) {
          call.outputs[0] =
              Cast(call.input(0), AttributesOf<CastAttributes>(call).dtype);
        },
    .takes_narrow = true,
});

constinit const OpDef kStopGradient = {
    .name = "StopGradient",
    .infer = LikeFirstInput,
    .batch = BatchElementwise,
    .run = [](const OpCall& call) { call.outputs[0] = call.input(0); },
    .elementwise = true,
    .only_for_gradients = true,
    .takes_complex = true,
    .takes_narrow = true,
};

void AddElementwiseOps(OpRegistry& ops) {
  ops.Add({&kWhere, &kCast, &kStopGradient, &kScaleByPartial});
  for (const OpDef& op : kElementwiseDefs) ops.Add({&op});
  ops.AddFunction("Greater", Greater);
  ops.AddFunction("GreaterEqual", GreaterEqual);
  ops.AddFunction("Cast", Cast, {"dtype"});
}

Tensor UncheckedCast(const Tensor& x, DType dtype) {
  return x.dtype() == dtype ? Snapshot(x) : Apply(kCast, {&x}, {dtype});
}

void AddTo(Tensor& sum, Tensor term) {
  sum = sum.defined() ? std::move(sum) + std::move(term) : std::move(term);
}

}  // namespace internal

namespace formula = internal::formula;
using internal::Map;

Tensor Pow(const Operand& x, const Operand& y) {
  if (y.tensor() == nullptr && y.number().imag == 0 && x.tensor() != nullptr &&
      internal::IsComplex(x.tensor()->dtype())) {
    return internal::ComplexPower(*x.tensor(), y.number().real);
  }
  // The common case has the same values and derivatives as a cheaper op.
  if (y.tensor() == nullptr && y.number().real == 2 &&
      !internal::IsComplex(y.number().dtype) && x.tensor() != nullptr &&
      internal::IsFloating(x.tensor()->dtype())) {
    return Square(*x.tensor());
  }
  return Map<formula::Pow>(x, y);
}

Tensor Clamp(const Operand& x, const Operand& low, const Operand& high) {
  if (low.tensor() == nullptr && high.tensor() == nullptr &&
      low.number().real > high.number().real) {
    internal::Fail("Clamp", "the low bound, ", low.number().real,
                   ", must not be above the high one, ", high.number().real);
  }
  return Map<formula::Clamp>(x, low, high);
}

Tensor Greater(const Operand& a, const Operand& b) {
  return internal::MapMirrored<formula::Less>("Greater", a, b);
}
Tensor GreaterEqual(const Operand& a, const Operand& b) {
  return internal::MapMirrored<formula::LessEqual>("GreaterEqual", a, b);
}

Tensor Where(const Tensor& condition, const Operand& if_true,
             const Operand& if_false) {
  const Operand mask = condition;
  return internal::ApplyToOperands(
      internal::kWhere, {&mask, &if_true, &if_false}, /*first_typed=*/1);
}

// Cast refuses to make an integer of a NaN, or to wrap one.
Tensor Cast(const Tensor& x, DType dtype) {
  if (internal::IsComplex(x.dtype()))
    return internal::CastFromComplex(x, dtype);
  switch (dtype) {
    case DType::kComplex64:
    case DType::kComplex128:
      return MakeComplex(Cast(x, internal::RealDTypeOf(dtype)), 0);
    case DType::kUInt8:
      return internal::CastToInteger<uint8_t>(x);
    case DType::kInt32:
      return internal::CastToInteger<int32_t>(x);
    case DType::kInt64:
      return internal::CastToInteger<int64_t>(x);
    case DType::kBool:
    case DType::kFloat32:
    case DType::kFloat64:
    case DType::kFloat16:
    case DType::kBFloat16:
      break;
  }
  return internal::UncheckedCast(x, dtype);
}

Tensor StopGradient(const Tensor& x) {
  return internal::Apply(internal::kStopGradient, {&x});
}

}  // namespace tapeflow
