#include "tapeflow/ops/scatter_reduce.h"

#include "src/ops/array/scatter.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/math/narrow.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

Tensor ScatterExtremum(bool is_max, const Tensor& x, const Tensor& indices,
                       const Operand& updates, int64_t axis,
                       ScatterOptions options) {
  const char* const op = is_max ? "ScatterMax" : "ScatterMin";
  if (!IsInteger(x.dtype())) CheckFloating(op, x);
  const Tensor values = TensorOf(op, updates, x.dtype());
  return Composite(Inputs({&x, &indices, &values}), [&](Inputs own) {
    const ScatterArguments writes(op, *own[0], *own[1], *own[2], axis);
    return Apply(kExtremumAt, {own[0], &writes.indices, &writes.updates},
                 {{writes.axis}, is_max, options.include_self});
  });
}

}  // namespace

constinit const Schema<ExtremumAtAttributes> kExtremumAt({
    .name = "ExtremumAt",
    .num_inputs = 3,
    .infer =
        [](const OpCall& call, int output) {
          CheckNumeric(call.op.name, call.input(0));
          return kAddAt.infer(call, output);
        },
    .batch = [](const BatchedCall& batch) { kAddAt.batch(batch); },
});

void AddScatterReduceOps(OpRegistry& ops) {
  ops.Add({&kExtremumAt});
  ops.AddFunction("ScatterMax", ScatterMax, {{"axis", 0}});
  ops.AddFunction("ScatterMin", ScatterMin, {{"axis", 0}});
  ops.AddFunction("ScatterMean", ScatterMean, {{"axis", 0}});
}

}  // namespace internal

Tensor ScatterMax(const Tensor& x, const Tensor& indices,
                  const Operand& updates, int64_t axis,
                  ScatterOptions options) {
  return internal::ScatterExtremum(true, x, indices, updates, axis, options);
}

Tensor ScatterMin(const Tensor& x, const Tensor& indices,
                  const Operand& updates, int64_t axis,
                  ScatterOptions options) {
  return internal::ScatterExtremum(false, x, indices, updates, axis, options);
}

Tensor ScatterMean(const Tensor& x, const Tensor& indices,
                   const Operand& updates, int64_t axis,
                   ScatterOptions options) {
  using internal::Inputs;
  constexpr const char* kName = "ScatterMean";
  internal::CheckFloating(kName, x);
  if (const internal::Widening wide(kName, x); wide) {
    return wide.Round(
        ScatterMean(wide(x), indices, wide.OfOperand(updates), axis, options));
  }
  const Tensor values = internal::TensorOf(kName, updates, x.dtype());
  return internal::Composite(Inputs({&x, &indices, &values}), [&](Inputs own) {
    const Tensor& table = *own[0];
    const internal::ScatterArguments writes(kName, table, *own[1], *own[2],
                                            axis);
    const int64_t size = table.shape()[writes.axis];
    const Tensor places =
        Apply(internal::kNormalizeIndices, {&writes.indices}, {size, kName});
    Dims along(table.rank() - writes.axis, 1);
    along[0] = size;
    const Tensor counts =
        Reshape(internal::BatchScatterAdd(internal::FilledLike(places, 1),
                                          places, 0, 0, size),
                along);
    if (options.include_self) {
      return ScatterAdd(table, places, writes.updates, writes.axis) /
             Cast(counts + 1, table.dtype());
    }
    const Tensor sums =
        internal::BatchScatterAdd(writes.updates, places, writes.axis, 0, size);
    return Where(counts > 0, sums / Cast(Maximum(counts, 1), table.dtype()),
                 table);
  });
}

}  // namespace tapeflow
