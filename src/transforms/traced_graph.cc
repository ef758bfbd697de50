#include "tapeflow/graph/traced_graph.h"

#include "src/core/fail.h"
#include "src/core/host.h"
#include "src/core/variable_handle.h"
#include "src/graph/device_function.h"
#include "src/graph/interpreter.h"
#include "src/transforms/capture_watch.h"
#include "src/transforms/engine.h"

namespace tapeflow {
namespace {

using internal::Fail;
using internal::Graph;

// `given`, checked against the values `ids`. A variable that stands for a plain
// value is read.
std::vector<Tensor> Checked(const char* who, const Graph& graph,
                            absl::Span<const internal::ValueId> ids,
                            absl::Span<const Tensor> given) {
  if (given.size() != ids.size())
    Fail(who, "takes ", ids.size(), " tensors, got ", given.size());
  std::vector<Tensor> checked;
  for (size_t i = 0; i < ids.size(); ++i) {
    const Graph::Value& value = graph.values[ids[i]];
    if (!given[i].defined() || given[i].type() != value.type) {
      Fail(who, "input ", i, " must be ", value.type, ", got ",
           given[i].defined() ? internal::Text(given[i].type())
                              : "an undefined tensor");
    }
    if (value.is_variable && !given[i].handle().assignable())
      Fail(who, "input ", i, " must be a variable, got a plain tensor");
    checked.push_back(value.is_variable ? given[i]
                                        : internal::Snapshot(given[i]));
  }
  return checked;
}

// A tape that watches a tensor rebinds the caller's copy, but the graph still
// holds the old handle, and there is no function to trace again. A variable is
// safe, since the tape sees its reads.
void CheckNoCaptureIsWatched(const Graph& graph) {
  internal::Level::ForEachOpen([&](const internal::Level& level) {
    if (!level.RebindsSources()) return;
    for (const Tensor& source : level.sources()) {
      if (source.handle().assignable() ||
          !internal::UsesHandle(graph, &source.handle()))
        continue;
      internal::FailWith(
          ErrorCode::kFailedPrecondition, "TracedGraph", "a tape watches a ",
          source.type(),
          " tensor that this graph captured when it was traced, so its "
          "gradient would be lost. Pass that tensor as an argument");
    }
  });
}

}  // namespace

std::string_view TracedGraph::Node::op() const {
  return graph_->nodes[index_].op->name;
}

absl::Span<const int32_t> TracedGraph::Node::inputs() const {
  return graph_->nodes[index_].inputs;
}

absl::Span<const int32_t> TracedGraph::Node::outputs() const {
  return graph_->nodes[index_].outputs;
}

absl::Span<const Attribute> TracedGraph::Node::attributes() const {
  return graph_->nodes[index_].attributes;
}

absl::Span<const char* const> TracedGraph::Node::attribute_names() const {
  return graph_->nodes[index_].op->attribute_names;
}

std::vector<Tensor> TracedGraph::Node::operator()(
    absl::Span<const Tensor> operands) const {
  const Graph::Node& node = graph_->nodes[index_];
  const std::vector<Tensor> checked =
      Checked(node.op->name, *graph_, node.inputs, operands);
  std::vector<Tensor> results(node.outputs.size());
  internal::Apply({*node.op, internal::Borrow(checked), node.attributes,
                   absl::MakeSpan(results)});
  return results;
}

TracedGraph::TracedGraph(const std::shared_ptr<const Graph>& graph)
    : as_traced_(std::make_shared<const internal::Interpreter>(*graph)) {}

const Graph& TracedGraph::graph() const {
  return (optimized_ != nullptr ? optimized_ : as_traced_)->graph();
}

const Graph& TracedGraph::graph_as_traced() const {
  return as_traced_->graph();
}

std::vector<TracedGraph::Value> TracedGraph::values() const {
  std::vector<Value> all;
  for (const Graph::Value& value : graph().values)
    all.push_back({value.type, value.is_variable});
  for (const Graph::Capture& capture : graph().captures)
    all[capture.value].captured = capture.tensor;
  return all;
}

absl::Span<const int32_t> TracedGraph::inputs() const { return graph().inputs; }

absl::Span<const int32_t> TracedGraph::outputs() const {
  return graph().outputs;
}

std::vector<TracedGraph::Node> TracedGraph::nodes() const {
  const std::shared_ptr<const Graph> shared(
      optimized_ != nullptr ? optimized_ : as_traced_, &graph());
  std::vector<Node> all;
  all.reserve(shared->nodes.size());
  for (size_t i = 0; i < shared->nodes.size(); ++i) all.push_back({shared, i});
  return all;
}

std::vector<Tensor> TracedGraph::operator()(
    absl::Span<const Tensor> arguments) const {
  const Graph& traced = graph_as_traced();
  const std::vector<Tensor> checked =
      Checked("TracedGraph", traced, traced.inputs, arguments);
  CheckNoCaptureIsWatched(traced);
  internal::InputList operands = internal::Borrow(checked);
  std::vector<Tensor> results(traced.outputs.size());
  if (internal::PrepareForEngine(absl::MakeSpan(operands)) &&
      optimized_ != nullptr && !internal::NeedsPlacement(operands) &&
      !internal::UsesWatchedVariable(traced, operands)) {
    optimized_->Run(operands, absl::MakeSpan(results));
  } else {
    internal::Replay(*as_traced_, operands, absl::MakeSpan(results));
  }
  return results;
}

TracedGraph TracedGraph::Optimized(OptimizeOptions options) const {
  if (internal::UsesDevices(graph_as_traced())) {
    internal::FailWith(ErrorCode::kFailedPrecondition, "Optimized",
                       "the graph uses devices, and each of those optimises "
                       "its own share when the function is called");
  }
  return {as_traced_, internal::FindEngine("Optimized", "compiler", options)(
                          as_traced_, internal::HostBackend())};
}

}  // namespace tapeflow
