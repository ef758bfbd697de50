// What selections by a mask share.

#ifndef TAPEFLOW_SRC_OPS_ARRAY_MASK_H_
#define TAPEFLOW_SRC_OPS_ARRAY_MASK_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "src/core/schema.h"

namespace tapeflow::internal {

// TruePlaces(mask) gives the first `count` places at which the last axis of a
// bool tensor is true, as int64. Zeros follow if there are fewer.
struct TruePlacesAttributes {
  int64_t count;
};
extern const Schema<TruePlacesAttributes> kTruePlaces;

// The row-major positions of all the true elements. It reads their number.
Tensor PlacesOfMask(const char* op, const Tensor& mask);

// Composite, for a body that reads values if `reads_values` is set. Those may
// differ between the components of a parallel tensor even if no shape does.
Tensor CompositeOfValues(Inputs inputs, bool reads_values,
                         absl::FunctionRef<Tensor(Inputs)> body);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_ARRAY_MASK_H_
