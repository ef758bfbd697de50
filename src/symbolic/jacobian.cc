// The entries of a Jacobian on Symbols. A sweep for one row or column visits
// only the nodes that it reaches, which suits a sparse matrix. A dense one is
// quicker as a single sweep with a lane for each.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "src/symbolic/linearization.h"
#include "src/symbolic/recorder.h"
#include "tapeflow/symbolic/transforms.h"

namespace tapeflow::internal::symbolic {
namespace {

struct JacobianPlan {
  Sweep sweep;
  int32_t count;  // Of rows or columns.
  int32_t lanes = 1;
  int64_t cost = 0;
  int32_t counted = 0;  // How many of them the cost is for.
};

JacobianPlan PlanInLanes(Linearization& map, JacobianPlan plan,
                         int32_t vector_lanes) {
  // Crossing to vectors and back takes about so many operations.
  constexpr int64_t kCrossing = 100;
  // The seeds are a table of this size squared.
  constexpr int32_t kMaxLanes = 1024;
  Linearization::Entries seeds;
  for (int32_t i = 0; i < plan.count; ++i) seeds.push_back({i, kNoNode});
  const int32_t vectors = (plan.count - 1) / vector_lanes + 1;
  plan.lanes = vectors * vector_lanes;
  plan.counted = plan.count;
  // A vector's slopes are loaded, where a scalar's are mostly in registers.
  plan.cost = plan.lanes > kMaxLanes
                  ? std::numeric_limits<int64_t>::max()
                  : map.CostOf(plan.sweep, seeds) * (vectors + 1) + kCrossing +
                        int64_t{map.num_inputs()} * map.num_outputs();
  return plan;
}

// The plans are counted in step, so that takes about as long as the cheapest.
JacobianPlan CheapestPlan(const Recorder& recorder, Linearization& map,
                          JacobianMode mode) {
  std::vector<JacobianPlan> plans;
  if (mode != JacobianMode::kForward)
    plans.push_back({Sweep::kReverse, map.num_outputs()});
  if (mode != JacobianMode::kReverse)
    plans.push_back({Sweep::kForward, map.num_inputs()});
  if (recorder.vector_lanes > 0 && recorder.may_batch() && map.is_plain()) {
    for (size_t i = plans.size(); i-- > 0;)
      plans.push_back(PlanInLanes(map, plans[i], recorder.vector_lanes));
  }
  for (;;) {
    JacobianPlan& least =
        *std::ranges::min_element(plans, {}, &JacobianPlan::cost);
    if (least.counted == least.count || least.cost > 8 * kMaxOperations)
      return least;
    least.cost += map.CostOf(least.sweep, {{least.counted++, kNoNode}});
  }
}

// Seed i is 1 in lane i, and 0 in the others.
Linearization::Entries SeedsInLanes(ScalarGraph& graph,
                                    const JacobianPlan& plan) {
  Linearization::Entries seeds;
  std::vector<Id> axis(plan.lanes, graph.Constant(0));
  for (int32_t i = 0; i < plan.count; ++i) {
    const Id zero = std::exchange(axis[i], graph.Constant(1));
    seeds.push_back({i, graph.Stack(axis)});
    axis[i] = zero;
  }
  return seeds;
}

// Of an entry and its mirror image, that of the shorter row serves for both.
std::vector<JacobianEntry> Mirrored(const std::vector<JacobianEntry>& entries,
                                    size_t size) {
  std::vector<int32_t> lengths(size);
  for (const JacobianEntry& entry : entries) ++lengths[entry.row];
  std::vector<JacobianEntry> both;
  for (const auto& [i, j, value] : entries) {
    if (std::pair(lengths[i], i) > std::pair(lengths[j], j)) continue;
    both.push_back({i, j, value});
    if (i != j) both.push_back({j, i, value});
  }
  return both;
}

}  // namespace

std::vector<JacobianEntry> JacobianEntries(SymbolSpan x, SymbolSpan y,
                                           JacobianMode mode,
                                           bool is_symmetric) {
  Recorder& recorder = Recorder::Current();
  ScalarGraph& graph = recorder.graph();
  Linearization map(recorder, recorder.NodesOf(x), recorder.NodesOf(y));
  const JacobianPlan plan = CheapestPlan(recorder, map, mode);
  std::vector<JacobianEntry> entries;
  const auto add = [&](int32_t seed, int32_t other, Id value) {
    if (std::ssize(entries) == kMaxOperations) FailTooLong();
    if (plan.sweep == Sweep::kForward) std::swap(seed, other);
    entries.push_back({seed, other, recorder.SymbolOf(value)});
  };
  if (plan.lanes > 1) {
    for (const auto [other, all] :
         map.Apply(plan.sweep, SeedsInLanes(graph, plan))) {
      for (int32_t seed = 0; seed < plan.count; ++seed)
        add(seed, other, graph.Extract(all, seed));
    }
  } else {
    for (int32_t seed = 0; seed < plan.count; ++seed) {
      for (const auto [other, value] :
           map.Apply(plan.sweep, {{seed, graph.Constant(1)}}))
        add(seed, other, value);
    }
  }
  return is_symmetric ? Mirrored(entries, x.size()) : entries;
}

}  // namespace tapeflow::internal::symbolic
