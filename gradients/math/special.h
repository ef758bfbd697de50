#ifndef TAPEFLOW_GRADIENTS_MATH_SPECIAL_H_
#define TAPEFLOW_GRADIENTS_MATH_SPECIAL_H_

#include "src/tape/rule.h"

namespace tapeflow::internal {

// Rule::singular for a special function, or for any derivative of one.
Tensor IsSingularEnd(const ForwardOperation& op, int output);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_GRADIENTS_MATH_SPECIAL_H_
