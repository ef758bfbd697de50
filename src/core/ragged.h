// Ragged tensors: those of a parallel device whose components differ in shape.
//
// Their type has unknown sizes, which an op's kernel never sees, but which
// would mislead any code that computes with a shape. So such code, be it a
// composite function or a transform's rule, runs on one component at a time.

#ifndef TAPEFLOW_SRC_CORE_RAGGED_H_
#define TAPEFLOW_SRC_CORE_RAGGED_H_

#include "src/core/op.h"
#include "src/core/placement.h"

namespace tapeflow::internal {

// A size on which they differ is unknown. Throws in the name of `who` unless
// they have one dtype and rank.
TensorType TypeOfComponents(const char* who, Inputs components);

bool HasUnknownSize(const Shape& shape);

// The device of the first of `tensors` that is on a parallel one, or null.
AbstractDevice* ParallelDeviceOf(Inputs tensors);

// AnyRagged, once devices are in use.
bool HasRagged(Inputs tensors);

inline bool AnyRagged(Inputs tensors) {
  return DevicesInUse() && HasRagged(tensors);
}

inline bool IsRagged(const Tensor& tensor) { return AnyRagged({&tensor}); }

// A graph has fixed shapes. Trace catches this and runs its function eagerly.
struct RaggedError : Error {
  using Error::Error;
};

[[noreturn]] void ThrowRagged(const char* who, const TensorType& type);

inline void RefuseRagged(const char* who, absl::Span<const Tensor> tensors) {
  for (const Tensor& tensor : tensors) {
    if (IsRagged(tensor)) ThrowRagged(who, tensor.type());
  }
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_RAGGED_H_
