#include "src/core/ragged.h"

#include "src/core/fail.h"

namespace tapeflow::internal {

TensorType TypeOfComponents(const char* who, Inputs components) {
  TensorType type = components[0]->type();
  for (const Tensor* component : components) {
    if (component->type() == type) continue;
    if (component->dtype() != type.dtype ||
        component->shape().size() != type.shape.size()) {
      Fail(who, "needs components of one dtype and rank, got ",
           components[0]->type(), " and ", component->type());
    }
    Dims dims(type.shape.begin(), type.shape.end());
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (dims[axis] != component->shape().data()[axis])
        dims[axis] = kUnknownDim;
    }
    type.shape = Shape(dims);
  }
  return type;
}

}  // namespace tapeflow::internal
