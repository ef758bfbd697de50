#include "src/ops/math/elementwise_def.h"

#include <utility>

#include "src/ops/batching.h"
#include "src/ops/checks.h"

namespace tapeflow::internal {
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
                          .may_fail = false},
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
    numbers[i] = ScalarOf(op.name, operands[i]->number(),
                          CommonDType(operands.subspan(first_typed)));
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

}  // namespace tapeflow::internal
