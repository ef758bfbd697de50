#include "src/core/ragged.h"

#include <algorithm>

#include "src/core/device.h"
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
    type.shape = Shape::Ragged(dims);
  }
  return type;
}

bool HasUnknownSize(const Shape& shape) {
  return shape.is_ragged() || (shape.num_elements() <= 0 &&
                               std::ranges::count(shape, kUnknownDim) > 0);
}

AbstractDevice* ParallelDeviceOf(Inputs tensors) {
  for (const Tensor* tensor : tensors) {
    const Tensor& root = StripAllLevels(*tensor);
    if (root.defined() && DeviceOf(root).num_components() > 0)
      return &DeviceOf(root);
  }
  return nullptr;
}

bool HasRagged(Inputs tensors) {
  return std::ranges::any_of(tensors, [](const Tensor* tensor) {
    return tensor->defined() && HasUnknownSize(tensor->shape()) &&
           ParallelDeviceOf({tensor}) != nullptr;
  });
}

void ThrowRagged(const char* who, const TensorType& type) {
  throw RaggedError(
      ErrorCode::kFailedPrecondition,
      Text(who, ": cannot take a ", type,
           " tensor whose components differ in shape; pad them to one shape, "
           "or take it apart with Unpack"));
}

}  // namespace tapeflow::internal
