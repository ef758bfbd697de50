// If and Scan. Loop has a file of its own.

#include "tapeflow/transforms/control_flow.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "src/core/read.h"
#include "src/io/onnx/frame.h"
#include "src/io/onnx/operator.h"
#include "src/io/onnx/operators/staging.h"
#include "src/transforms/flat.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/subscript.h"

namespace tapeflow::internal::onnx {
namespace {

void RunIf(Node& node) {
  const Tensor condition = CheckedPredicate("cond", node.Input(0));
  const auto branch = [&](bool holds) {
    return node.RunGraph(holds ? "then_branch" : "else_branch", {});
  };
  if (const std::optional<bool> holds = Decision(condition)) {
    node.outputs() = branch(*holds);
    return;
  }
  const std::optional<std::string> why = WhyNotStaged([&] {
    StagedTypes types;
    const std::vector<Tensor> results = FlatCond(
        condition, [&](Leaves) { return types.Flatten(branch(true)); },
        [&](Leaves) { return types.Flatten(branch(false)); });
    node.outputs() = types.Unflatten(results);
  });
  if (why) node.outputs() = branch(KnownCondition(condition, *why));
}

// An attribute with an entry for each of `count` tensors, 0 by default.
Dims ForEachScanned(const Node& node, const char* name, size_t count) {
  Dims values = node.Has(name) ? node.Ints(name) : Dims(count, 0);
  if (values.size() != count) node.Reject(name, " needs ", count, " entries");
  return values;
}

// The number of states among `count` inputs.
size_t CountStates(const Node& node, size_t count) {
  const int64_t scanned = node.Int("num_scan_inputs");
  if (scanned < 1 || std::cmp_greater(scanned, count))
    node.Reject("num_scan_inputs must be from 1 to ", count, ", got ", scanned);
  return count - scanned;
}

// FlatScan. If a step needs the values of its inputs, as a Slice by one of them
// does, a trace records the steps one by one instead.
std::vector<Tensor> ScanOrUnroll(
    const Node& node, absl::FunctionRef<std::vector<Tensor>(Leaves)> step,
    std::vector<Tensor> carry, const std::vector<Tensor>& xs) {
  const auto length_of = [](const Tensor& x) { return x.shape()[0]; };
  if (!IsTracing() || length_of(xs[0]) == 0 ||
      std::ranges::count(xs, length_of(xs[0]), length_of) != std::ssize(xs))
    return FlatScan(step, carry, xs, {});
  const std::optional<std::string> why =
      WhyNotStaged([&] { carry = FlatScan(step, carry, xs, {}); });
  if (!why) return carry;
  const size_t states = carry.size();
  std::vector<std::vector<Tensor>> rows;
  for (int64_t i = 0; i < length_of(xs[0]); ++i) {
    CountUnrolledStep(node.frame(), *why);
    for (const Tensor& x : xs) carry.push_back(x[i]);
    carry = step(carry);
    rows.resize(carry.size() - states);
    for (size_t k = 0; k < rows.size(); ++k)
      rows[k].push_back(carry[states + k]);
    carry.resize(states);
  }
  for (const std::vector<Tensor>& parts : rows) carry.push_back(Stack(parts));
  return carry;
}

// From the initial states and the scanned inputs, to the last states and the
// scanned outputs.
std::vector<Value> ScanValues(const Node& node,
                              absl::Span<const Value> inputs) {
  const size_t states = CountStates(node, inputs.size());
  StagedTypes input_types, state_types, output_types;
  const std::vector<Tensor> carry = state_types.Flatten(inputs.first(states));
  std::vector<Tensor> xs = input_types.Flatten(inputs);
  xs.erase(xs.begin(), xs.begin() + std::ssize(carry));
  const Dims axes = ForEachScanned(node, "scan_input_axes", xs.size());
  const Dims backward = ForEachScanned(
      node, node.opset() < 9 ? "directions" : "scan_input_directions",
      xs.size());
  for (size_t i = 0; i < xs.size(); ++i) {
    xs[i] = MoveAxis(xs[i], axes[i], 0);
    if (backward[i] != 0) xs[i] = Flip(xs[i], {0});
  }
  const auto step = [&](Leaves now) {
    const std::vector<Value> next =
        node.RunGraph("body", input_types.Unflatten(now));
    state_types.Flatten(absl::MakeConstSpan(next).subspan(0, states));
    return output_types.Flatten(next);
  };
  const std::vector<Tensor> tensors = ScanOrUnroll(node, step, carry, xs);
  std::vector<Value> results = output_types.Unflatten(tensors);
  const size_t count = results.size() - states;
  const Dims output_axes = ForEachScanned(node, "scan_output_axes", count);
  const Dims prepends = ForEachScanned(node, "scan_output_directions", count);
  for (size_t i = 0; i < count; ++i) {
    Tensor& y = results[states + i].tensor;
    y = MoveAxis(prepends[i] != 0 ? Flip(y, {0}) : y, 0, output_axes[i]);
  }
  return results;
}

std::vector<Value> ScanInputs(const Node& node, size_t first) {
  std::vector<Value> values;
  for (size_t i = first; i < node.num_inputs(); ++i)
    values.push_back(node.InputValue(i));
  return values;
}

void RunScanOperator(Node& node) {
  node.outputs() = ScanValues(node, ScanInputs(node, 0));
}

// In opset 8, every input and output has a batch axis in front.
void RunBatchedScan(Node& node) {
  if (node.HasInput(0)) node.Refuse("sequence_lens");
  StagedTypes inputs, outputs;
  const std::vector<Tensor> results = FlatScan(
      [&](Leaves example) {
        return outputs.Flatten(ScanValues(node, inputs.Unflatten(example)));
      },
      {}, inputs.Flatten(ScanInputs(node, 1)), {});
  node.outputs() = outputs.Unflatten(results);
}

constexpr Operator kControlFlowOperators[] = {
    {"If", 1, RunIf, "?cond", "then_branch else_branch"},
    {"Loop", 1, RunLoop, "!M ?cond v_initial...", "body", kOwnTypes},
    {"Scan", 8, RunBatchedScan, "!sequence_lens inputs...",
     "body num_scan_inputs directions=0|1", kOwnTypes},
    {"Scan", 9, RunScanOperator, "inputs...",
     "body num_scan_inputs scan_input_axes scan_output_axes "
     "scan_input_directions=0|1 scan_output_directions=0|1",
     kOwnTypes},
};

}  // namespace

bool KnownCondition(const Tensor& condition, const std::string& why) {
  try {
    return KnownValue(condition, "its condition").item<bool>();
  } catch (const Error& error) {
    if (typeid(error) != typeid(Error)) throw;
    throw Error(error.code(),
                why + ". Nor can it follow one path: " + error.what());
  }
}

void CountUnrolledStep(Frame& frame, const std::string& why) {
  constexpr int64_t kMaxUnrolledSteps = 10'000;
  if (++frame.unrolled_steps <= kMaxUnrolledSteps) return;
  throw Error(ErrorCode::kResourceExhausted,
              Text("a trace unrolls at most ", kMaxUnrolledSteps,
                   " steps, and this loop cannot stay a loop: ", why));
}

Operators ControlFlowOperators() { return kControlFlowOperators; }

}  // namespace tapeflow::internal::onnx
