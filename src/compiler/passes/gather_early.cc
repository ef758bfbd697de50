// The gradient of a scan keeps the carry of every step. If that is a table of
// which a step reads a few rows, those rows are all that it needs to keep.

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "src/compiler/node_kinds.h"
#include "src/compiler/passes.h"
#include "src/graph/graph_index.h"
#include "src/graph/replay.h"
#include "src/ops/batching.h"
#include "src/ops/control/loop_ops.h"
#include "tapeflow/ops/indexing.h"

namespace tapeflow::internal {
namespace {

template <class List>
int64_t PlaceOf(ValueId value, const List& list) {
  return std::ranges::find(list, value) - list.begin();
}

// Moves the gathers from one stack out of the scan that reads it, and into the
// scan that writes it.
class GatherMover {
 public:
  GatherMover(Node& writer, Node& reader, ValueId stack)
      : writer_(writer),
        reader_(reader),
        stack_(stack),
        gathers_(AttributesOf<ScanAttributes>(reader).body->graph()) {}

  // Gives false, and changes nothing, if it is not possible or would not pay.
  bool Move(Graph& graph) {
    if (!FindGathers() || !FindSources()) return false;
    const int64_t length = graph.values[stack_].type.shape[0];
    std::vector<ValueId> stacks;
    for (const ValueId rows : gathers_.outputs) {
      const TensorType& type = gathers_.values[rows].type;
      stacks.push_back(static_cast<ValueId>(graph.values.size()));
      graph.values.push_back(
          {{type.dtype, Shape(Prepend(length, type.shape), "Scan")}});
    }
    RewriteWriter(stacks);
    RewriteReader(stacks);
    return true;
  }

 private:
  // Cuts `gathers_` down to the gathers, and what they need.
  bool FindGathers() {
    constexpr int64_t kMinSaving = 4;
    const GraphIndex index(gathers_);
    const ValueId table = gathers_.inputs[PlaceOf(stack_, reader_.inputs)];
    std::vector<ValueId> picked;
    int64_t room = BytesOf(index.type(table)) / kMinSaving;
    for (const NodeId id : index.users(table)) {
      const Node& user = gathers_.nodes[id];
      if (user.op != &kGather || user.inputs[1] == table) return false;
      picked.push_back(user.outputs[0]);
      room -= BytesOf(index.type(user.outputs[0]));
      if (room < 0) return false;
    }
    if (index.is_output(table)) return false;
    gathers_.outputs = std::move(picked);
    RemoveDeadCode(gathers_);
    return true;
  }

  // Whether a step of the writer has all that the gathers need.
  bool FindSources() {
    const auto ours = AttributesOf<ScanAttributes>(writer_);
    const auto theirs = AttributesOf<ScanAttributes>(reader_);
    // What the inputs and then the outputs of the writer's step are parts of.
    std::vector<ValueId> wholes(writer_.inputs.begin(), writer_.inputs.end());
    wholes.insert(wholes.end(), writer_.outputs.begin(), writer_.outputs.end());
    std::fill_n(wholes.begin() + std::ssize(writer_.inputs), ours.num_carried,
                -1);
    const auto captures = absl::MakeConstSpan(wholes).first(ours.num_captures);
    const size_t first_x = ours.num_captures + ours.num_carried;
    const auto stacks = absl::MakeConstSpan(wholes).subspan(first_x);
    const GraphIndex index(gathers_);
    sources_.assign(gathers_.inputs.size(), -1);
    for (size_t i = 0; i < sources_.size(); ++i) {
      if (index.users(gathers_.inputs[i]).empty()) continue;
      const bool is_capture = i < theirs.num_captures;
      if (!is_capture && i < theirs.num_captures + theirs.num_carried)
        return false;
      const auto candidates = is_capture ? captures : stacks;
      const int64_t place = PlaceOf(reader_.inputs[i], candidates);
      if (place == std::ssize(candidates)) return false;
      sources_[i] = candidates.data() - wholes.data() + place;
    }
    return true;
  }

  static void SetBody(Node& scan, Graph graph) {
    RemoveDeadCode(graph);
    auto parts = AttributesOf<ScanAttributes>(scan);
    const auto body = std::make_shared<const Subgraph>(std::move(graph));
    parts.body = body.get();
    scan.attributes = NodeAttributes(parts);
  }

  void RewriteWriter(const std::vector<ValueId>& stacks) {
    const Subgraph& old = *AttributesOf<ScanAttributes>(writer_).body;
    const auto step = [&](Leaves inputs) {
      const Tensors outputs = old(inputs);
      const Tensors all = Join({inputs, outputs});
      Tensors values = InitialValues(gathers_, {});
      for (size_t i = 0; i < sources_.size(); ++i) {
        if (sources_[i] >= 0) values[gathers_.inputs[i]] = all[sources_[i]];
      }
      for (const Node& node : gathers_.nodes) ApplyNode(node, values);
      return Join({outputs, ValuesAt(values, gathers_.outputs)});
    };
    Graph body = TraceLike(old.graph(), step, Folding::kHarmless);
    body.used_tensors.clear();
    const int64_t place = PlaceOf(stack_, writer_.outputs);
    body.outputs.erase(body.outputs.begin() + place);
    writer_.outputs.erase(writer_.outputs.begin() + place);
    writer_.outputs.insert(writer_.outputs.end(), stacks.begin(), stacks.end());
    SetBody(writer_, std::move(body));
  }

  void RewriteReader(const std::vector<ValueId>& stacks) {
    Graph body = AttributesOf<ScanAttributes>(reader_).body->graph();
    const int64_t place = PlaceOf(stack_, reader_.inputs);
    std::erase_if(body.nodes, [&](const Node& node) {
      return node.op == &kGather && node.inputs[0] == body.inputs[place];
    });
    body.inputs.erase(body.inputs.begin() + place);
    body.inputs.insert(body.inputs.end(), gathers_.outputs.begin(),
                       gathers_.outputs.end());
    reader_.inputs.erase(reader_.inputs.begin() + place);
    reader_.inputs.insert(reader_.inputs.end(), stacks.begin(), stacks.end());
    SetBody(reader_, std::move(body));
  }

  Node& writer_;
  Node& reader_;
  const ValueId stack_;
  Graph gathers_;
  // For each input of `gathers_`, its place among the inputs and then the
  // outputs of the writer's step, or -1 if it is not read.
  std::vector<int64_t> sources_;
};

}  // namespace

void GatherEarly(Graph& graph) {
  // A smaller carry is as quick to keep whole.
  constexpr int64_t kMinBytes = 8 << 10;
  if (std::ranges::count(graph.nodes, &kScan, &Node::op) < 2) return;
  // A move changes nothing that this says about the stacks that remain.
  const GraphIndex index(graph);
  for (Node& reader : graph.nodes) {
    if (reader.op != &kScan) continue;
    const auto parts = AttributesOf<ScanAttributes>(reader);
    const size_t first_x = parts.num_captures + parts.num_carried;
    const auto xs = absl::MakeConstSpan(reader.inputs).subspan(first_x);
    for (const ValueId stack : std::vector(xs.begin(), xs.end())) {
      const int64_t length = index.shape(stack)[0];
      // A scan counts its steps by its stacks, so it keeps one.
      if (index.producer(stack) == nullptr || !index.has_one_use(stack) ||
          length == 0 || BytesOf(index.type(stack)) / length < kMinBytes ||
          reader.inputs.size() == first_x + 1)
        continue;
      Node& writer = graph.nodes[index.producer_id(stack)];
      if (writer.op == &kScan &&
          std::cmp_greater_equal(
              PlaceOf(stack, writer.outputs),
              AttributesOf<ScanAttributes>(writer).num_carried))
        GatherMover(writer, reader, stack).Move(graph);
    }
  }
}

}  // namespace tapeflow::internal
