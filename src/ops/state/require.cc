#include "src/ops/state/require.h"

#include <cstdint>
#include <string>
#include <utility>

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

constexpr const char* kRequireAttributes[] = {"caller", "requirement",
                                              "of_indices"};

}  // namespace

constinit const OpDef kRequire = {.name = "Require",
                                  .num_inputs = 2,
                                  .attribute_names = kRequireAttributes,
                                  .infer = InferRequire,
                                  .batch = BatchLeadingAxes};

OpDefs RequireOps() { return {&kRequire}; }

Tensor Require(const char* caller, const Tensor& x, const Tensor& holds,
               std::string requirement) {
  const Tensor value = IsFloating(x.dtype()) ? StopGradient(x) : x;
  return Apply(kRequire, {&value, &holds},
               {std::string(caller), std::move(requirement), false});
}

Tensor CheckedLabels(const char* caller, const Tensor& labels, int64_t classes,
                     const char* advice) {
  Tensor wide = WidenIntegers(labels);
  // Only InferTypes leaves the number unknown, and that runs nothing.
  if (classes == kUnknownDim) return wide;
  const Tensor holds = wide >= 0 && wide < classes;
  return Apply(
      kRequire, {&wide, &holds},
      {std::string(caller),
       "labels from 0 to " + std::to_string(classes - 1) + advice, true});
}

}  // namespace tapeflow::internal
