#include "src/transforms/trial_run.h"

#include <algorithm>
#include <exception>
#include <map>
#include <optional>
#include <vector>

#include "src/core/level.h"
#include "src/core/placement.h"
#include "src/core/variable_handle.h"
#include "src/graph/graph_equality.h"
#include "src/graph/replay.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {
namespace {

using VariableCopies = std::map<const AbstractTensorHandle*, Tensor>;

const Tensor& CopyIn(VariableCopies& copies, const Tensor& variable) {
  Tensor& copy = copies[&StripTransparent(variable).handle()];
  if (!copy.defined()) copy = NewVariable(variable);
  return copy;
}

// Gives the outputs and then the variables, or nothing if the run fails. It
// works on copies of the variables in `start`, so both runs begin alike even if
// another thread assigns the originals.
std::optional<std::vector<Tensor>> RunOnCopies(const Graph& graph,
                                               Inputs inputs,
                                               VariableCopies& start) {
  VariableCopies copies;
  const auto stand_in = [&](const Tensor& tensor) {
    return tensor.handle().assignable() ? CopyIn(copies, CopyIn(start, tensor))
                                        : StripTransparent(tensor);
  };
  std::vector<Tensor> arguments;
  for (const Tensor* input : inputs) arguments.push_back(stand_in(*input));
  try {
    std::vector<Tensor> results = ReplayWith(graph, arguments, Apply, stand_in);
    for (const auto& [variable, copy] : copies)
      results.push_back(Snapshot(copy));
    return results;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace

bool GiveDifferentResults(const Graph& a, const Graph& b, Inputs inputs) {
  const auto is_concrete = [](const Tensor* input) {
    return StripTransparent(*input).handle().level() == 0;
  };
  // Other processes would not join in a collective that only this one runs.
  if (a.CrossesDevices() || !std::ranges::all_of(inputs, is_concrete))
    return false;
  const OutsideTransforms outside;
  VariableCopies start;
  // The call itself will meet any error of `a`, and report it.
  const auto first = RunOnCopies(a, inputs, start);
  if (!first) return false;
  const auto second = RunOnCopies(b, inputs, start);
  return !second || !std::ranges::equal(*first, *second, AreSameConstant);
}

}  // namespace tapeflow::internal
