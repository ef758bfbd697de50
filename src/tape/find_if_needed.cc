// The parts of the search for singular points that look into a trace.

#include <algorithm>
#include <cstdint>
#include <exception>
#include <new>
#include <vector>

#include "src/core/built_ins.h"
#include "src/core/level.h"
#include "src/core/placement.h"
#include "src/graph/tracer.h"
#include "src/tape/reach.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

std::vector<Tensor> MasksOf(const std::vector<Reach>& sets) {
  std::vector<Tensor> masks;
  for (const Reach& set : sets) {
    if (set.mask().defined()) masks.push_back(set.mask());
  }
  return masks;
}

// Elementwise work that is small beside its results fuses with the rest of the
// graph. That costs less than the branch that would skip it.
bool IsCheaperInline(const Graph& graph) {
  constexpr int64_t kMaxOpsPerElement = 8;
  const auto size_of = [&](ValueId value) {
    return graph.values[value].type.shape.num_elements();
  };
  int64_t budget = 0;
  for (const ValueId output : graph.outputs)
    budget += kMaxOpsPerElement * size_of(output);
  for (const Graph::Node& node : graph.nodes) {
    if (!node.op->elementwise && node.op->linearity != Linearity::kLinear)
      return false;
    budget -= size_of(node.outputs[0]);
  }
  return budget >= 0;
}

}  // namespace

std::vector<Reach> FindIfNeeded(absl::FunctionRef<Tensor()> needed,
                                absl::FunctionRef<std::vector<Reach>()> find) {
  if (thread_state.tracer == nullptr) {
    const Tensor holds = needed();
    return holds.defined() && HoldsAnywhere(holds) ? find()
                                                   : std::vector<Reach>();
  }
  // A branch runs on one device, and the values may be on several.
  if (DevicesInUse()) return find();
  std::vector<Reach> sets;
  const Graph trial = TraceGraph({}, [&](auto /*inputs*/) {
    sets = find();
    return MasksOf(sets);
  });
  if (trial.outputs.empty()) return sets;
  if (IsCheaperInline(trial)) return find();

  const Tensor holds = needed();
  if (!holds.defined()) return {};
  const auto wholes = [&](auto /*inputs*/) {
    std::vector<Tensor> masks;
    masks.reserve(trial.outputs.size());
    for (const ValueId output : trial.outputs)
      masks.push_back(
          BroadcastTo(Scalar(true), trial.values[output].type.shape));
    return masks;
  };
  const std::vector<Tensor> masks = kBuiltIns.cond(
      holds, [&](auto /*inputs*/) { return MasksOf(find()); }, wholes);
  auto next = masks.begin();
  for (Reach& set : sets) {
    if (set.mask().defined()) set = Reach(*next++);
  }
  return sets;
}

bool IsRepeatable(absl::FunctionRef<void()> f) {
  try {
    // A trace records effects and copies, and does not run them.
    const Graph graph = TraceGraph({}, [&](auto /*inputs*/) {
      f();
      return std::vector<Tensor>();
    });
    return !graph.CrossesDevices() &&
           std::ranges::none_of(graph.nodes, [](const Graph::Node& node) {
             return node.op->num_variables > 0;
           });
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace tapeflow::internal
