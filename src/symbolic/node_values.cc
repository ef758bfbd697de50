#include "src/symbolic/node_values.h"

#include <algorithm>
#include <array>

#include "src/backends/cpu/runtime/scalar_functions.h"
#include "src/core/float_mode.h"

namespace tapeflow::internal::symbolic {

std::span<const double> NodeValues::Find(Id id, int32_t lanes) {
  constexpr int64_t kMaxValues = int64_t{1} << 24;
  const DefaultFloatMode mode;
  runs_.resize(graph_.size());
  for (std::vector<Task> tasks = {{id, lanes}}; !tasks.empty();) {
    const Task task = tasks.back();
    if (runs_[task.id].lanes < task.lanes) {
      if (AddTasksFor(task, tasks)) continue;
      const auto start = static_cast<int32_t>(values_.size());
      if (task.lanes > 1) {
        num_in_lanes_ += task.lanes;
        if (num_in_lanes_ > kMaxValues) return {};
      }
      for (int32_t lane = 0; lane < task.lanes; ++lane)
        values_.push_back(Compute(task.id, lane));
      runs_[task.id] = {start, task.lanes};
    }
    tasks.pop_back();
  }
  return std::span(values_).subspan(runs_[id].start, lanes);
}

// Gives whether any operand is still to be computed.
bool NodeValues::AddTasksFor(Task task, std::vector<Task>& tasks) const {
  const size_t before = tasks.size();
  const ScalarNode& node = graph_[task.id];
  std::span<const Id> operands = graph_.OperandsOf(task.id);
  if (node.op == kStackOp) operands = operands.first(task.lanes);
  const bool reads_all = node.op == kExtractOp || node.op == kSumOp;
  for (const Id operand : operands) {
    const int32_t all = graph_[operand].lanes;
    const int32_t lanes = reads_all ? all : std::min(all, task.lanes);
    if (runs_[operand].lanes < lanes) tasks.push_back({operand, lanes});
  }
  return tasks.size() > before;
}

double NodeValues::Compute(Id id, int32_t lane) const {
  const ScalarNode& node = graph_[id];
  const auto [a, b, c] = node.operands;
  if (node.is_formula()) {
    std::array<double, 3> x = {};
    for (int i = 0; i < node.arity; ++i) x[i] = At(node.operands[i], lane);
    return cpu::ScalarFunctionOf(node.op)(x[0], x[1], x[2]);
  }
  switch (node.op) {
    case kWhereOp:
      return At(At(a, lane) != 0 ? b : c, lane);
    case kConstantOp:
      return node.constant();
    case kInputOp:
      return inputs_[a];
    case kStackOp:
      return At(graph_.OperandsOf(id)[lane], 0);
    case kExtractOp:
      return At(a, b);
    case kSumOp: {
      double sum = 0;
      for (int32_t each = 0; each < b; ++each) sum += At(a, each);
      return sum;
    }
    default:
      return At(a, lane);
  }
}

}  // namespace tapeflow::internal::symbolic
