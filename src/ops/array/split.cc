

#include "src/core/schema.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

void CheckSizes(const OpCall& call) {
  const Shape& shape = call.input(0).shape();
  const auto [axis, sizes] = AttributesOf<SplitAttributes>(call);
  CheckedAxis(call, axis);
  int64_t total = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || __builtin_add_overflow(total, size, &total)) {
      total = -2;
      break;
    }
  }
  if (total < 0 || !MayEqual(total, shape.size_or_unknown(axis))) {
    Fail("Split", "sizes ", Listed{sizes}, " must be 0 or more and add up to ",
         shape.size_or_unknown(axis), ", the size of axis ", axis, " of shape ",
         shape);
  }
  if (sizes.size() != call.outputs.size())
    Fail("Split", "has ", sizes.size(), " outputs, got ", call.outputs.size());
}

TensorType InferSplitPart(const OpCall& call, int output) {
  if (output == 0) CheckSizes(call);
  Dims dims = DimsOf(call.input(0).shape());
  const auto split = AttributesOf<SplitAttributes>(call);
  dims[split.axis] = split.sizes[output];
  return {call.input(0).dtype(), Shape(dims, "Split")};
}

void TakeSlices(const OpCall& call) {
  CheckSizes(call);
  int64_t start = 0;
  Tensor* part = call.outputs.data();
  const auto split = AttributesOf<SplitAttributes>(call);
  for (const int64_t size : split.sizes) {
    *part++ = SliceCount(call.input(0), split.axis, start, 1, size);
    start += size;
  }
}

}  // namespace

constinit const Schema<SplitAttributes> kSplit({
    .name = "Split",
    .num_outputs = kVariadic,
    .infer = InferSplitPart,
    .batch = BatchAlongAxes,
    .run = TakeSlices,
    .linearity = Linearity::kLinear,
    .may_fail = false,
    .only_for_gradients = true,
});

}  // namespace tapeflow::internal
