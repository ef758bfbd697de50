// Checks a traced graph by running it beside its function, or beside another
// graph.

#ifndef TAPEFLOW_SRC_TRANSFORMS_TRIAL_RUN_H_
#define TAPEFLOW_SRC_TRANSFORMS_TRIAL_RUN_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "src/graph/graph.h"

namespace tapeflow::internal {

// Calls `eager` on copies of the variables, then `run`, which runs `graph` and
// sets `outputs`. Throws if the two differ in an output or a variable. Inside a
// trace or a Vmap there are no values to compare, and only `run` is called.
void RunBesideEager(
    const Graph& graph, Inputs inputs, absl::Span<const Tensor> outputs,
    absl::FunctionRef<void()> run,
    absl::FunctionRef<std::vector<Tensor>(absl::Span<const Tensor>)> eager);

// Whether the two graphs are seen to differ in an output or a variable when
// each runs on `inputs` and on copies of the variables. It serves for graphs
// whose ops call C++ functions, which cannot be compared otherwise.
bool GiveDifferentResults(const Graph& a, const Graph& b, Inputs inputs);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TRANSFORMS_TRIAL_RUN_H_
