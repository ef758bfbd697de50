#include "src/ops/math/elementwise_def.h"

#include <algorithm>
#include <array>
#include <bit>

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/complex/parts.h"
#include "src/ops/math/narrow.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow::internal {

template <>
struct formula::Algebra<Tensor> {
  static Tensor Like(const Tensor& x, double value) {
    return ScalarOf("Like", value, x.dtype());
  }
  static Tensor Select(const Tensor& mask, const Tensor& if_true,
                       const Tensor& if_false) {
    return Where(mask, if_true, if_false);
  }
  static Tensor ChainMul(const Tensor& a, const Tensor& b) {
    return tapeflow::ChainMul(a, b);
  }
  template <class Op, class... Operands>
  static Tensor ValueOf(const Operands&... operands) {
    return Map<Op>(operands...);
  }
};

namespace {

using formula::Domain;

TensorType InferElementwise(const OpCall& call, int /*output*/) {
  const formula::Signature& signature =
      static_cast<const ElementwiseDef&>(call.op).signature;
  const Tensor& first = call.input(0);
  for (const Tensor* input : call.inputs)
    CheckSameDType(signature.name, first, *input);
  if (signature.domain == Domain::kFloating)
    CheckFloating(signature.name, first);
  if (signature.domain == Domain::kNumeric) CheckNumeric(signature.name, first);
  if (signature.domain == Domain::kBool && first.dtype() != DType::kBool) {
    Fail(signature.name, "needs bool, got ", first.type(),
         "; compare it with 0 first");
  }
  return {signature.is_predicate ? DType::kBool : first.dtype(),
          BroadcastInputs(call)};
}

template <class... Ops>
constexpr std::array<ElementwiseDef, sizeof...(Ops)> Define(
    formula::OpList<Ops...> list) {
  return {ElementwiseDef{{.name = Ops::kSignature.name,
                          .num_inputs = Ops::kSignature.arity,
                          .infer = InferElementwise,
                          .batch = BatchElementwise,
                          .linearity = Ops::kSignature.linearity,
                          .elementwise = true,
                          .may_fail = false,
                          .expand_complex = ExpandComplexFormula},
                         list.template IndexOf<Ops>(),
                         Ops::kSignature}...};
}

// Numbers alone take the widest of their own dtypes.
DType CommonDType(absl::Span<const Operand* const> operands) {
  DType widest = DType::kBool;
  for (const Operand* operand : operands) {
    if (operand->tensor() != nullptr) return operand->tensor()->dtype();
    widest = Promoted(widest, operand->number().dtype);
  }
  return widest;
}

// Whether operand i is a real number that multiplies or divides a tensor.
bool IsRealFactor(const OpDef& op, absl::Span<const Operand* const> operands,
                  size_t i) {
  return (op.linearity == Linearity::kBilinear ||
          (&op == &DefOf<formula::Div>() && i == 1)) &&
         !IsComplex(operands[i]->number().dtype) &&
         operands[1 - i]->tensor() != nullptr;
}

// That takes two real ops where a complex factor takes six, and makes no NaN of
// an infinite part.
[[gnu::noinline]] Tensor ScaleEachPart(const OpDef& op, const Tensor& z,
                                       const Operand& factor) {
  return MapParts(z, [&](const Operand& part) {
    return ApplyToOperands(op, {&part, &factor});
  });
}

// In arithmetic with a narrow tensor, a number keeps the digits and the range
// of float32.
[[gnu::noinline]] Tensor ApplyInFloat32(
    const OpDef& op, absl::Span<const Operand* const> operands) {
  const Operand& first = **std::ranges::find_if(
      operands, [](const Operand* each) { return each->tensor() != nullptr; });
  const Widening wide(op.name, *first.tensor());
  const bool compares =
      op.infer == InferElementwise &&
      static_cast<const ElementwiseDef&>(op).signature.is_predicate;
  TensorList inputs;
  for (const Operand* each : operands)
    inputs.push_back(compares ? wide.OfComparand(*each)
                              : wide.OfOperand(*each));
  Tensor output;
  const uint32_t all = (1U << inputs.size()) - 1;
  Apply({op, Borrow(inputs), {}, {&output, 1}, /*donated=*/all});
  return wide.Round(output);
}

using Partial = Tensor (*)(const formula::Point<Tensor>&);

template <class Op, int I>
constexpr Partial PartialOf() {
  if constexpr (Op::kSignature.reads[I] != 0) {
    return Op::template Partial<I, Tensor>;
  } else {
    return nullptr;
  }
}

template <class... Ops>
constexpr auto Tabulate(formula::OpList<Ops...> /*list*/) {
  return std::array{std::array{PartialOf<Ops, 0>(), PartialOf<Ops, 1>(),
                               PartialOf<Ops, 2>()}...};
}

constexpr auto kPartials = Tabulate(formula::ElementwiseOps{});

// The mask of a, b, c and y that follow g among the inputs.
unsigned CheckedReads(const OpCall& call) {
  const auto partial = AttributesOf<PartialAttributes>(call);
  const auto position = static_cast<size_t>(partial.formula);
  const auto operand = static_cast<size_t>(partial.operand);
  const unsigned reads =
      position < kPartials.size() && operand < 3
          ? kElementwiseDefs[position].signature.reads[operand]
          : 0;
  if (reads == 0 || std::popcount(reads) + 1 != std::ssize(call.inputs)) {
    Fail(call.op.name, "the attributes name no partial derivative of ",
         call.inputs.size(), " inputs");
  }
  return reads;
}

TensorType InferScaled(const OpCall& call, int /*output*/) {
  CheckedReads(call);
  CheckFloating(call.op.name, call.input(0));
  for (const Tensor* input : call.inputs)
    CheckSameDType(call.op.name, call.input(0), *input);
  return {call.input(0).dtype(), BroadcastInputs(call)};
}

void ExpandScaled(const OpCall& call) {
  const unsigned reads = CheckedReads(call);
  const Tensor unread;
  size_t next = 1;
  const auto take = [&](unsigned bit) -> const Tensor& {
    return (reads & bit) != 0 ? call.input(next++) : unread;
  };
  const formula::Point<Tensor> point = {take(formula::kA), take(formula::kB),
                                        take(formula::kC), take(formula::kY)};
  const auto partial = AttributesOf<PartialAttributes>(call);
  call.outputs[0] = ChainMul(
      call.input(0), kPartials[partial.formula][partial.operand](point));
}

}  // namespace

constinit const std::array<ElementwiseDef, formula::ElementwiseOps::kSize>
    kElementwiseDefs = Define(formula::ElementwiseOps{});

Tensor ApplyToOperands(const OpDef& op,
                       absl::Span<const Operand* const> operands,
                       size_t first_typed) {
  constexpr size_t kMaxOperands = 3;
  Tensor numbers[kMaxOperands];
  const Tensor* inputs[kMaxOperands];
  uint32_t donated = 0;
  for (size_t i = 0; i < operands.size(); ++i) {
    inputs[i] = operands[i]->tensor();
    donated |= static_cast<uint32_t>(operands[i]->expiring()) << i;
    if (inputs[i] != nullptr) continue;
    const DType dtype = CommonDType(operands.subspan(first_typed));
    if (IsComplex(dtype) && IsRealFactor(op, operands, i)) [[unlikely]]
      return ScaleEachPart(op, *operands[1 - i]->tensor(), *operands[i]);
    if (IsNarrow(dtype) && !op.takes_narrow) [[unlikely]]
      return ApplyInFloat32(op, operands);
    numbers[i] = ScalarOf(op.name, operands[i]->number(), dtype);
    inputs[i] = &numbers[i];
  }
  Tensor output;
  Apply({op, {inputs, operands.size()}, {}, {&output, 1}, donated});
  return output;
}

Tensor ApplyFormula(int position, const Tensor& x) {
  return Apply(kElementwiseDefs[position], {&x});
}

Tensor ApplyFormula(int position, const Operand& a, const Operand& b) {
  return ApplyToOperands(kElementwiseDefs[position], {&a, &b});
}

Tensor ApplyFormula(int position, const Operand& a, const Operand& b,
                    const Operand& c) {
  return ApplyToOperands(kElementwiseDefs[position], {&a, &b, &c});
}

// The chain rule of every elementwise op, as one composite op. Under a
// transform it expands to the op's formula on tensors; on a device it is the
// same formula on SIMD vectors, in one pass.
constinit const Schema<PartialAttributes> kScaleByPartial({
    .name = "ScaleByPartial",
    .num_inputs = kVariadic,
    .infer = InferScaled,
    .expand = ExpandScaled,
    .elementwise = true,
    .may_fail = false,
});

Tensor ScaleByPartial(const ElementwiseDef& op, int operand, Tensor&& g,
                      const std::array<const Tensor*, 4>& point) {
  const Tensor* inputs[5] = {&g};
  size_t count = 1;
  for (size_t i = 0; i < point.size(); ++i) {
    if ((op.signature.reads[operand] >> i & 1) != 0) inputs[count++] = point[i];
  }
  const auto attributes = ToList(PartialAttributes{op.position, operand});
  Tensor output;
  Apply({kScaleByPartial,
         {inputs, count},
         attributes,
         {&output, 1},
         /*donated=*/1});
  return output;
}

}  // namespace tapeflow::internal
