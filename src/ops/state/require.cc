#include "src/ops/state/require.h"

#include <cstdint>
#include <string>

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow::internal {
namespace {

TensorType InferRequire(const OpCall& call, int /*output*/) {
  const Tensor& x = call.input(0);
  const Tensor& holds = call.input(1);
  if (holds.dtype() != DType::kBool || !MayEqual(holds.shape(), x.shape())) {
    Fail(call.op.name, "needs a bool tensor of shape ", x.shape(), ", got ",
         holds.type());
  }
  return x.type();
}

}  // namespace

constinit const Schema<RequireAttributes> kRequire({.name = "Require",
                                                    .num_inputs = 2,
                                                    .infer = InferRequire,
                                                    .batch = BatchLeadingAxes});

void AddRequireOps(OpRegistry& ops) { ops.Add({&kRequire}); }

Tensor Require(const char* caller, const Tensor& x, const Tensor& holds,
               const std::string& requirement) {
  const Tensor value = IsDifferentiable(x.dtype()) ? StopGradient(x) : x;
  return Apply(kRequire, {&value, &holds}, {caller, requirement.c_str()});
}

Tensor CheckedLabels(const char* caller, const Tensor& labels, int64_t classes,
                     const char* advice) {
  Tensor wide = WidenIntegers(labels);
  // Only InferTypes leaves the number unknown, and that runs nothing.
  if (classes == kUnknownDim) return wide;
  const Tensor holds = wide >= 0 && wide < classes;
  const std::string requirement =
      "labels from 0 to " + std::to_string(classes - 1) + advice;
  return Apply(kRequire, {&wide, &holds},
               {.caller = caller,
                .requirement = requirement.c_str(),
                .of_indices = true});
}

}  // namespace tapeflow::internal
