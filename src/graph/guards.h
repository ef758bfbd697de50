// A graph whose shapes were decided by values serves only the calls that give
// those values again. See KnownValue.

#ifndef TAPEFLOW_SRC_GRAPH_GUARDS_H_
#define TAPEFLOW_SRC_GRAPH_GUARDS_H_

#include <optional>
#include <string>
#include <vector>

#include "src/graph/graph.h"

namespace tapeflow::internal {

// A value of a graph, and the bytes that it had when that was traced.
struct Guard {
  ValueId value;
  std::string bytes;
};

// Computes single values of a graph, which may still be growing, ahead of its
// run. No node runs twice.
class PartialRun {
 public:
  // `arguments` are null for a body, whose inputs and variables change from
  // step to step.
  PartialRun(const Graph& graph, const Inputs* arguments)
      : graph_(graph), arguments_(arguments) {}

  // The value in host memory. Throws in the name of `who` if it cannot be known
  // before the graph runs.
  Tensor ValueOf(ValueId id, const char* who);
  Guard GuardOn(ValueId id, const char* who);

 private:
  const Graph& graph_;
  const Inputs* arguments_;
  std::vector<Tensor> values_;
};

// The first of `guards` that fails for `arguments`, with the bytes that they
// give. Later ones are not tried, since their nodes rely on it.
std::optional<Guard> FirstFailure(const Graph& graph,
                                  absl::Span<const Guard> guards,
                                  Inputs arguments);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_GUARDS_H_
