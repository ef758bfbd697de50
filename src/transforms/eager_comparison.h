#ifndef TAPEFLOW_SRC_TRANSFORMS_EAGER_COMPARISON_H_
#define TAPEFLOW_SRC_TRANSFORMS_EAGER_COMPARISON_H_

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

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TRANSFORMS_EAGER_COMPARISON_H_
