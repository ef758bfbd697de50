// Compares graphs by running them, where their ops call C++ functions that
// cannot be compared otherwise.

#ifndef TAPEFLOW_SRC_TRANSFORMS_TRIAL_RUN_H_
#define TAPEFLOW_SRC_TRANSFORMS_TRIAL_RUN_H_

#include "src/graph/graph.h"

namespace tapeflow::internal {

// Whether the two graphs are seen to differ in an output or a variable when
// each runs on `inputs` and on copies of the variables.
bool GiveDifferentResults(const Graph& a, const Graph& b, Inputs inputs);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TRANSFORMS_TRIAL_RUN_H_
