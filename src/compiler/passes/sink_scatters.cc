// The gradient of a scan sums that of each captured table in a carry of the
// table's size, though a step may touch only a few rows.

#include <algorithm>
#include <utility>
#include <vector>

#include "src/compiler/passes.h"
#include "src/compiler/passes/rewriter.h"
#include "src/ops/array/scatter.h"
#include "src/ops/checks.h"
#include "src/ops/control/loop_ops.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

using Scatters = std::vector<const Node*>;

// The scatters that a step adds to a carry, if it has no other use for either,
// and if those of all the steps are few.
Scatters ScattersInto(const GraphIndex& body, ValueId carry, ValueId next,
                      int64_t length) {
  if (!body.has_one_use(carry) || !body.users(next).empty() ||
      std::ranges::count(body.graph().outputs, next) != 1)
    return {};
  Scatters scatters;
  int64_t rows = 0;
  bool has_carry = false;
  for (std::vector<ValueId> terms = {next}; !terms.empty();) {
    const ValueId term = terms.back();
    terms.pop_back();
    const Node* node = body.producer(term);
    has_carry |= term == carry;
    if (term == carry) continue;
    if (node == nullptr || body.type(term) != body.type(carry) ||
        (term != next && !body.has_one_use(term)))
      return {};
    if (Is<formula::Add>(*node)) {
      terms.insert(terms.end(), node->inputs.begin(), node->inputs.end());
      continue;
    }
    if (node->op != &kScatterAdd ||
        AttributesOf<ScatterAddAttributes>(*node).axes.axis != 0)
      return {};
    scatters.push_back(node);
    rows += body.shape(node->inputs[1]).num_elements();
  }
  const bool are_few = rows > 0 && length <= body.shape(carry)[0] / rows &&
                       StaysSparse(body.type(carry), length * rows);
  return has_carry && are_few ? scatters : Scatters();
}

// `stacks` has the updates and the indices of each scatter in turn.
Tensor ScatterAll(const TensorType& table, Leaves stacks) {
  SparseRows all;
  for (size_t i = 0; i < stacks.size(); i += 2) {
    const Tensor indices = Cast(stacks[i + 1], DType::kInt64);
    Dims dims = DimsOf(table.shape);
    dims[0] = indices.size();
    const SparseRows rows = {Reshape(indices, {indices.size()}),
                             Reshape(stacks[i], dims)};
    all = all.defined() ? JoinRows(all, rows) : rows;
  }
  return BatchScatterAdd(all.values, all.indices, 0, 0, table.shape[0]);
}

// For each carry, the scatters that can leave the loop.
std::vector<Scatters> FindScatters(const Graph& graph, const Node& node) {
  if (node.op != &kScan) return {};
  const auto parts = AttributesOf<ScanAttributes>(node);
  const Graph& body = parts.body->graph();
  const int64_t length = graph.values[node.inputs.back()].type.shape[0];
  if (length == 0 ||
      std::ranges::count(body.nodes, &kScatterAdd, &Node::op) == 0)
    return {};
  const GraphIndex index(body);
  std::vector<Scatters> all(parts.num_carried);
  for (size_t i = 0; i < all.size(); ++i)
    all[i] = ScattersInto(index, body.inputs[parts.num_captures + i],
                          body.outputs[i], length);
  if (std::ranges::all_of(all, &Scatters::empty)) all.clear();
  return all;
}

void RewriteScan(Rewriter& rewriter, const Node& node,
                 const std::vector<Scatters>& scatters) {
  const auto parts = AttributesOf<ScanAttributes>(node);
  const Tensors inputs = rewriter.InputsOf(node);
  Graph body = parts.body->graph();
  Tensors carry = Copy(parts.Carry(inputs));
  for (size_t i = scatters.size(); i-- > 0;) {
    if (scatters[i].empty()) continue;
    const auto place = static_cast<int64_t>(i);
    carry.erase(carry.begin() + place);
    body.inputs.erase(body.inputs.begin() + std::ssize(parts.Captures(inputs)) +
                      place);
    body.outputs.erase(body.outputs.begin() + place);
  }
  const size_t num_kept = body.outputs.size();
  for (const Scatters& each : scatters) {
    for (const Node* scatter : each)
      body.outputs.insert(body.outputs.end(), scatter->inputs.begin(),
                          scatter->inputs.end());
  }
  RemoveDeadCode(body);
  const auto step = [&](Leaves rest) {
    return ReplayWith(body, Join({parts.Captures(inputs), rest}), Apply);
  };
  const Tensors outputs =
      FlatScan(step, carry, parts.Xs(inputs), {parts.reverse});
  auto kept = outputs.begin();
  Leaves stacks = Leaves(outputs).subspan(num_kept);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (i >= scatters.size() || scatters[i].empty()) {
      rewriter[node.outputs[i]] = *kept++;
      continue;
    }
    const Tensor& start = parts.Carry(inputs)[i];
    rewriter[node.outputs[i]] =
        start + ScatterAll(start.type(), stacks.first(2 * scatters[i].size()));
    stacks.remove_prefix(2 * scatters[i].size());
  }
}

}  // namespace

Graph SinkScatters(Graph graph) {
  if (std::ranges::all_of(graph.nodes, [&](const Node& node) {
        return FindScatters(graph, node).empty();
      }))
    return graph;
  Rewriter rewriter(graph);
  return rewriter.Run([&](const Node& node) {
    const std::vector<Scatters> scatters = FindScatters(graph, node);
    scatters.empty() ? rewriter.Copy(node)
                     : RewriteScan(rewriter, node, scatters);
  });
}

}  // namespace tapeflow::internal
