// Users' derivative functions as the parts of a Rule.

#ifndef TAPEFLOW_SRC_TAPE_USER_RULE_H_
#define TAPEFLOW_SRC_TAPE_USER_RULE_H_

#include "src/tape/rule.h"

namespace tapeflow::internal {

void SetBackward(Rule& rule, GradientFunction function, GradientReads reads);
// If the rule has no gradient function of its own, it gets the transpose of
// this tangent function.
void SetForward(Rule& rule, TangentFunction function);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TAPE_USER_RULE_H_
