#include "src/ops/math/narrow.h"

#include "tapeflow/ops/elementwise.h"

namespace tapeflow::internal {

void ExpandNarrow(const OpCall& call) {
  const auto types = InferTypes(call);
  TensorList wide;
  for (const Tensor* input : call.inputs)
    wide.push_back(Cast(*input, ComputedDTypeOf(input->dtype())));
  Apply({call.op, Borrow(wide), call.attributes, call.outputs});
  for (size_t i = 0; i < types.size(); ++i)
    call.outputs[i] = Cast(call.outputs[i], types[i].dtype);
}

}  // namespace tapeflow::internal
