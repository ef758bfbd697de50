// Derives forward mode from reverse mode, and the other way around. A
// derivative rule is a linear map, so its own gradient, taken anywhere, is its
// transpose.

#ifndef TAPEFLOW_SRC_TAPE_TRANSPOSE_H_
#define TAPEFLOW_SRC_TAPE_TRANSPOSE_H_

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "src/tape/rule.h"

namespace tapeflow::internal {

struct LinearMap {
  // These two start the error for a map that is seen not to be linear. `what`
  // is the requirement, such as "needs a gradient function that is linear".
  const char* op;
  const char* what;
  // The type of each argument, or null for one that is left undefined.
  absl::Span<const TensorType* const> domain;
  absl::FunctionRef<TensorList(absl::Span<Tensor>)> apply;
  // A user's map is also checked to take 0 to 0, if the values can be read.
  bool by_user;
  // Gives some tensor on the device where argument i belongs.
  absl::FunctionRef<Tensor(int i)> beside;
};

// A tensor for each of the map's arguments, from one for each of its results.
// Undefined tensors are zeros.
TensorList ApplyTranspose(const RuleTable& rules, const LinearMap& map,
                          absl::Span<const Tensor> seeds);

// Forward mode from `rule.backward`.
void TransposeBackward(const Rule& rule, const ForwardOperation& op,
                       absl::Span<const Tensor> dx, absl::Span<Tensor> dy);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TAPE_TRANSPOSE_H_
