#include "src/ops/array/split.h"

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"

namespace tapeflow::internal {
namespace {

void CheckSizes(const OpCall& call) {
  const Shape& shape = call.input(0).shape();
  const int64_t axis = CheckedAxis(call);
  const auto& sizes = call.attribute<Dims>(1);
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
  dims[CheckedAxis(call)] = call.attribute<Dims>(1)[output];
  return {call.input(0).dtype(), Shape(dims, "Split")};
}

void TakeSlices(const OpCall& call) {
  CheckSizes(call);
  int64_t start = 0;
  Tensor* part = call.outputs.data();
  for (const int64_t size : call.attribute<Dims>(1)) {
    *part++ =
        SliceCount(call.input(0), call.attribute<int64_t>(0), start, 1, size);
    start += size;
  }
}

constexpr const char* kSplitAttributes[] = {"axis", "sizes"};

}  // namespace

constinit const OpDef kSplit = {
    .name = "Split",
    .num_outputs = kVariadic,
    .attribute_names = kSplitAttributes,
    .infer = InferSplitPart,
    .batch = BatchAlongAxes,
    .run = TakeSlices,
    .linearity = Linearity::kLinear,
};

}  // namespace tapeflow::internal
