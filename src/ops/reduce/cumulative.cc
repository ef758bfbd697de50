#include "tapeflow/ops/cumulative.h"

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

TensorType InferCumulative(const OpCall& call, int /*output*/) {
  CheckedAxis(call, AttributesOf<CumulativeAttributes>(call).axis);
  const Tensor& x = call.input(0);
  if (x.dtype() != DType::kInt64 || call.inputs.size() > 1)
    CheckFloating(call.op.name, x);
  for (const Tensor* other : call.inputs) {
    if (other->dtype() != x.dtype() || !MayEqual(other->shape(), x.shape())) {
      Fail(call.op.name, "needs inputs of one type, got ", x.type(), " and ",
           other->type());
    }
  }
  return x.type();
}

// After the step of length k, each element is the product of the 2k that end
// with it.
void ExpandComplexCumProd(const OpCall& call) {
  const auto [given, reverse] = AttributesOf<CumulativeAttributes>(call);
  const int64_t axis = CheckedAxis(call, given);
  Tensor z = call.input(0);
  const int64_t n = z.shape()[axis];
  for (int64_t k = 1; k < n; k *= 2) {
    const Tensor products = Slice(z, axis, 0, n - k) * Slice(z, axis, k, n);
    z = reverse ? Concat({products, Slice(z, axis, n - k, n)}, axis)
                : Concat({Slice(z, axis, 0, k), products}, axis);
  }
  call.outputs[0] = z;
}

constexpr OpDef Cumulative(
    const char* name, int num_inputs, Linearity linearity,
    decltype(OpDef::expand_complex) expand_complex = nullptr) {
  return {.name = name,
          .num_inputs = num_inputs,
          .infer = InferCumulative,
          .batch = BatchAlongAxes,
          .linearity = linearity,
          .expand_complex = expand_complex};
}

Tensor Accumulate(const Schema<CumulativeAttributes>& op, const Tensor& x,
                  int64_t axis, CumulativeOptions options) {
  const Tensor wide = WidenIntegers(x);
  return Apply(op, {&wide},
               {NormalizeAxis(op.name, axis, x.shape()), options.reverse});
}

}  // namespace

constinit const Schema<CumulativeAttributes> kCumSum(
    Cumulative("CumSum", 1, Linearity::kLinear));
constinit const Schema<CumulativeAttributes> kCumProd(
    Cumulative("CumProd", 1, Linearity::kNone, ExpandComplexCumProd));
constinit const Schema<CumulativeAttributes> kLinearRecurrence(
    Cumulative("LinearRecurrence", 2, Linearity::kInFirst));

void AddCumulativeOps(OpRegistry& ops) {
  ops.Add({&kCumSum, &kCumProd, &kLinearRecurrence});
  ops.AddFunction("CumSum", CumSum, {{"axis", -1}});
  ops.AddFunction("CumProd", CumProd, {{"axis", -1}});
}

}  // namespace internal

Tensor CumSum(const Tensor& x, int64_t axis, CumulativeOptions options) {
  return internal::Accumulate(internal::kCumSum, x, axis, options);
}

Tensor CumProd(const Tensor& x, int64_t axis, CumulativeOptions options) {
  return internal::Accumulate(internal::kCumProd, x, axis, options);
}

}  // namespace tapeflow
