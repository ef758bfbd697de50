#include "tapeflow/ops/complex.h"

#include <utility>

#include "src/core/variable_handle.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/complex/parts.h"
#include "src/ops/composite.h"
#include "src/ops/math/narrow.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementary.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

TensorType InferMakeComplex(const OpCall& call, int /*output*/) {
  const Tensor& re = call.input(0);
  const Tensor& im = call.input(1);
  CheckFloating(call.op.name, re);
  CheckSameDType(call.op.name, re, im);
  if (!MayEqual(re.shape(), im.shape())) {
    Fail(call.op.name, "the op itself needs parts of one shape, got ",
         re.shape(), " and ", im.shape());
  }
  return {ComplexDTypeOf(re.dtype()), re.shape()};
}

TensorType InferComplexParts(const OpCall& call, int /*output*/) {
  const Tensor& z = call.input(0);
  if (!IsComplex(z.dtype()))
    Fail(call.op.name, "needs a complex tensor, got ", z.type());
  return {RealDTypeOf(z.dtype()), z.shape()};
}

// Two operands as tensors of float32 or float64.
Parts RealOperands(const char* op, const Operand& a, const Operand& b) {
  const Tensor* typed = a.tensor() != nullptr ? a.tensor() : b.tensor();
  if (typed != nullptr) {
    CheckFloating(op, *typed);
    if (const Widening wide(op, *typed); wide)
      return {wide.OfOperand(a), wide.OfOperand(b)};
  }
  const DType dtype =
      typed != nullptr
          ? typed->dtype()
          : RealDTypeOf(Promoted(Promoted(a.number().dtype, b.number().dtype),
                                 DType::kFloat32));
  Parts both = {TensorOf(op, a, dtype), TensorOf(op, b, dtype)};
  CheckSameDType(op, both.re, both.im);
  return both;
}

// The real ops would not see that an operand was real, and the other not.
void CheckAllComplexAlike(const OpCall& call) {
  const Tensor* first = nullptr;
  for (const Tensor* input : call.inputs) {
    if (!IsDifferentiable(input->dtype())) continue;
    if (first == nullptr) first = input;
    CheckSameDType(call.op.name, *first, *input);
  }
}

}  // namespace

constinit const OpDef kMakeComplex = {
    .name = "MakeComplex",
    .num_inputs = 2,
    .infer = InferMakeComplex,
    .batch = BatchLeadingAxes,
    .linearity = Linearity::kLinear,
    .may_fail = false,
    .inverse = &kComplexParts,
    .expand_complex = RefuseComplex,
};

constinit const OpDef kComplexParts = {
    .name = "ComplexParts",
    .num_outputs = 2,
    .infer = InferComplexParts,
    .batch = BatchLeadingAxes,
    .linearity = Linearity::kLinear,
    .may_fail = false,
    .inverse = &kMakeComplex,
    .takes_complex = true,
};

void AddComplexOps(OpRegistry& ops) {
  ops.Add({&kMakeComplex, &kComplexParts});
  ops.AddFunction("MakeComplex", MakeComplex);
  ops.AddFunction("FromPolar", FromPolar);
  ops.AddFunction("RealPart", RealPart);
  ops.AddFunction("ImagPart", ImagPart);
  ops.AddFunction("Conj", Conj);
  ops.AddFunction("Angle", Angle);
}

Parts PartsOf(const Tensor& z) {
  Tensor parts[2];
  Apply({kComplexParts, {&z}, {}, parts});
  return {std::move(parts[0]), std::move(parts[1])};
}

std::pair<TensorList, TensorList> PartsOfEach(Inputs inputs) {
  std::pair<TensorList, TensorList> lists;
  for (const Tensor* input : inputs) {
    auto [re, im] =
        IsComplex(input->dtype()) ? PartsOf(*input) : Parts{*input, *input};
    lists.first.push_back(std::move(re));
    lists.second.push_back(std::move(im));
  }
  return lists;
}

Tensor MapParts(const Tensor& x, absl::FunctionRef<Tensor(const Tensor&)> f) {
  if (!IsComplex(x.dtype())) return f(x);
  const auto [re, im] = PartsOf(x);
  return FromParts({f(re), f(im)});
}

Tensor StackedParts(const Tensor& z) {
  const auto [re, im] = PartsOf(z);
  return Stack({re, im}, -1);
}

void ExpandComplex(const OpCall& call) {
  if (call.op.expand_complex != nullptr) return call.op.expand_complex(call);
  if (call.op.linearity == Linearity::kLinear) return ApplyToEachPart(call);
  if (call.op.linearity == Linearity::kBilinear) return MultiplyParts(call);
  RefuseComplex(call);
}

void ApplyToEachPart(const OpCall& call) {
  // A collective's inputs are separate tensors, and not operands.
  if (!call.op.crosses_devices) CheckAllComplexAlike(call);
  const auto [re, im] = PartsOfEach(call.inputs);
  TensorList imaginary(call.outputs.size());
  Apply({call.op, Borrow(re), call.attributes, call.outputs});
  Apply({call.op, Borrow(im), call.attributes, absl::MakeSpan(imaginary)});
  for (size_t i = 0; i < imaginary.size(); ++i) {
    if (!call.op.crosses_devices || IsComplex(call.input(i).dtype()))
      call.outputs[i] = MakeComplex(call.outputs[i], imaginary[i]);
  }
}

void MultiplyParts(const OpCall& call) {
  CheckSameDType(call.op.name, call.input(0), call.input(1));
  const Parts a = PartsOf(call.input(0));
  const Parts b = PartsOf(call.input(1));
  const auto times = [&](const Tensor& x, const Tensor& y) {
    return Apply(call.op, {&x, &y}, call.attributes);
  };
  call.outputs[0] = FromParts({times(a.re, b.re) - times(a.im, b.im),
                               times(a.re, b.im) + times(a.im, b.re)});
}

void RefuseComplex(const OpCall& call) {
  const Tensor* const* z = call.inputs.data();
  while (!IsComplex((*z)->dtype())) ++z;
  Fail(call.op.name, "needs real numbers, got ", (*z)->type(),
       "; take its RealPart, ImagPart or Abs first");
}

Tensor CastFromComplex(const Tensor& z, DType dtype) {
  if (dtype == z.dtype()) return Snapshot(z);
  if (dtype == DType::kBool) return z != 0;
  if (!IsValid(dtype) || !IsComplex(dtype)) {
    Fail("Cast", "would drop the imaginary part of ", z.type(), " to make ",
         dtype, "; take its RealPart, ImagPart or Abs first");
  }
  return MapParts(
      z, [&](const Tensor& part) { return Cast(part, RealDTypeOf(dtype)); });
}

}  // namespace internal

Tensor MakeComplex(const Operand& re, const Operand& im) {
  const internal::Parts z = internal::RealOperands("MakeComplex", re, im);
  return internal::Composite(z.re, z.im, [](const Tensor& x, const Tensor& y) {
    if (x.shape() == y.shape())
      return internal::Apply(internal::kMakeComplex, {&x, &y});
    const Shape shape =
        internal::BroadcastShapes("MakeComplex", x.shape(), y.shape());
    const Tensor parts[] = {BroadcastTo(x, shape), BroadcastTo(y, shape)};
    return internal::Apply(internal::kMakeComplex, internal::Borrow(parts));
  });
}

Tensor FromPolar(const Operand& magnitude, const Operand& angle) {
  const auto [r, theta] = internal::RealOperands("FromPolar", magnitude, angle);
  return internal::FromParts({r * Cos(theta), r * Sin(theta)});
}

Tensor RealPart(const Tensor& z) {
  return internal::IsComplex(z.dtype()) ? internal::PartsOf(z).re
                                        : internal::Snapshot(z);
}

Tensor ImagPart(const Tensor& z) {
  return internal::IsComplex(z.dtype()) ? internal::PartsOf(z).im
                                        : ZerosLike(z);
}

Tensor Conj(const Tensor& z) {
  if (!internal::IsComplex(z.dtype())) return internal::Snapshot(z);
  const auto [re, im] = internal::PartsOf(z);
  return MakeComplex(re, -im);
}

Tensor Angle(const Tensor& z) {
  internal::CheckFloatingOrComplex("Angle", z);
  if (!internal::IsComplex(z.dtype())) return Atan2(0, z);
  const auto [re, im] = internal::PartsOf(z);
  return Atan2(im, re);
}

}  // namespace tapeflow
