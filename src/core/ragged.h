// Ragged tensors: those of a parallel device whose components differ in shape.

#ifndef TAPEFLOW_SRC_CORE_RAGGED_H_
#define TAPEFLOW_SRC_CORE_RAGGED_H_

#include "src/core/op.h"

namespace tapeflow::internal {

// A size on which they differ is unknown. Throws in the name of `who` unless
// they have one dtype and rank.
TensorType TypeOfComponents(const char* who, Inputs components);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_CORE_RAGGED_H_
