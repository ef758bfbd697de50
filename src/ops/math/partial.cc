// The chain rule of every elementwise op, as one composite op. Under a
// transform it expands to the op's formula on tensors; on a device it is the
// same formula on SIMD vectors, in one pass.

#include <array>
#include <bit>
#include <utility>

#include "src/ops/checks.h"
#include "src/ops/math/elementwise_def.h"
#include "src/ops/registry.h"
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

constinit const Schema<PartialAttributes> kScaleByPartial({
    .name = "ScaleByPartial",
    .num_inputs = kVariadic,
    .infer = InferScaled,
    .expand = ExpandScaled,
    .elementwise = true,
    .may_fail = false,
});

void AddPartialOps(OpRegistry& ops) { ops.Add({&kScaleByPartial}); }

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
