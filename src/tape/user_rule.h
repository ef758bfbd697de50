// Users' derivative functions as the parts of a Rule.

#ifndef TAPEFLOW_SRC_TAPE_USER_RULE_H_
#define TAPEFLOW_SRC_TAPE_USER_RULE_H_

#include "src/tape/rule.h"

namespace tapeflow::internal {

void SetBackward(Rule& rule, GradientFunction function, GradientReads reads);
// Unless the rule has a backward part, that becomes this one's transpose.
void SetForward(Rule& rule, TangentFunction function);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TAPE_USER_RULE_H_
