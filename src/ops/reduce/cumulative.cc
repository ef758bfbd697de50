#include "tapeflow/ops/cumulative.h"

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"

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

constexpr OpDef Cumulative(const char* name, int num_inputs,
                           Linearity linearity) {
  return {.name = name,
          .num_inputs = num_inputs,
          .infer = InferCumulative,
          .batch = BatchAlongAxes,
          .linearity = linearity};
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
    Cumulative("CumProd", 1, Linearity::kNone));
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
