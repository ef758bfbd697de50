// From a graph to the payload of its file.

#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "src/compiler/passes.h"
#include "src/core/read.h"
#include "src/graph/replay.h"
#include "src/graph/subgraph.h"
#include "src/graph/tracer.h"
#include "src/io/bytes.h"
#include "src/io/functions/function_file.h"
#include "src/io/functions/tensor_bytes.h"
#include "src/transforms/custom_gradient.h"

namespace tapeflow::internal {
namespace {

using FunctionPointer = std::shared_ptr<const Function>;

// The same graph in ops that are saved by name.
Graph Expanded(const Graph& graph) {
  if (graph.HasHiddenInputs()) {
    throw Error(ErrorCode::kFailedPrecondition,
                "the function captured a tensor of a tape or transform. Pass "
                "that tensor as an argument");
  }
  return TraceLike(graph, [&](Leaves arguments) {
    return ReplayWith(graph, arguments, [](const OpCall& call) {
      IsSavedByName(call.op) ? Apply(call) : call.op.expand(call);
    });
  });
}

// A graph from the node's inputs and then dy, to the gradients that are not
// zero. Sets `has_gradient` to tell which those are.
Graph TraceRule(const CustomRule& rule, const Graph& graph,
                const Graph::Node& node, std::vector<bool>& has_gradient) {
  std::vector<Graph::Value> inputs;
  for (const ValueId id : node.inputs) inputs.push_back(graph.values[id]);
  for (const ValueId id : node.outputs) inputs.push_back(graph.values[id]);
  const size_t num_x = rule.num_arguments;
  const size_t num_y = node.outputs.size();
  Graph traced = TraceGraph(inputs, [&](Leaves all) {
    std::vector<Tensor> dx = rule.pull(
        {.x = all.first(num_x),
         .effects = all.first(node.inputs.size()).subspan(num_x + num_y),
         .y = all.subspan(num_x, num_y),
         .dy = all.last(num_y)});
    for (const Tensor& gradient : dx)
      has_gradient.push_back(gradient.defined());
    std::erase_if(dx, [](const Tensor& leaf) { return !leaf.defined(); });
    return dx;
  });
  // A rule calls its function again, and seldom uses all of that.
  RemoveDeadCode(traced);
  return traced;
}

void WriteTensor(ByteWriter& out, const Tensor& tensor) {
  out.Flag(tensor.handle().assignable());
  WriteValue(out, HostValue(tensor, "SaveFunction"));
}

class Encoder {
 public:
  std::string Encode(const Graph& graph) && {
    AddGraph(graph, /*rules=*/0);
    ByteWriter out;
    out.Size(tensors_.size());
    for (const Tensor& tensor : tensors_) WriteTensor(out, tensor);
    out.Size(heights_.size());
    out.Append(graphs_.bytes());
    return std::move(out).bytes();
  }

 private:
  // A graph that is being written.
  struct Draft {
    Graph graph;
    int rules;       // How many rules it lies within.
    int height = 0;  // How deep others lie within it.
    ByteWriter out = {};
  };

  size_t AddTensor(const Tensor& tensor) {
    const auto [entry, is_new] =
        tensor_indices_.try_emplace(&tensor.handle(), tensors_.size());
    if (is_new) tensors_.push_back(tensor);
    return entry->second;
  }

  // Writes the graph after those within it, and gives its index.
  size_t AddGraph(const Graph& source, int rules) {
    Draft draft = {Expanded(source), rules};
    const Graph& graph = draft.graph;
    ByteWriter& out = draft.out;
    // In the file, values are numbered as they appear.
    std::vector<size_t> numbers(graph.values.size());
    size_t next = 0;
    const auto write_values = [&](absl::Span<const ValueId> ids) {
      out.Size(ids.size());
      for (const ValueId id : ids) out.Size(numbers[id]);
    };

    out.Size(graph.inputs.size());
    for (const ValueId id : graph.inputs) {
      numbers[id] = next++;
      out.Flag(graph.values[id].is_variable);
      WriteType(out, graph.values[id].type);
    }
    out.Size(graph.captures.size());
    for (const Graph::Capture& capture : graph.captures) {
      numbers[capture.value] = next++;
      out.Size(AddTensor(capture.tensor));
    }
    out.Size(graph.nodes.size());
    for (const Graph::Node& node : graph.nodes) {
      if (node.op->crosses_devices) {
        FailWith(ErrorCode::kFailedPrecondition, node.op->name,
                 "cannot be saved, since a file names no devices");
      }
      out.String(node.op->name);
      write_values(node.inputs);
      out.Size(node.attributes.size());
      for (size_t i = 0; i < node.attributes.size(); ++i) {
        out.String(node.op->attribute_names[i]);
        WriteAttribute(draft, node, node.attributes[i]);
      }
      out.Size(node.outputs.size());
      for (const ValueId id : node.outputs) {
        numbers[id] = next++;
        WriteType(out, graph.values[id].type);
      }
    }
    write_values(graph.outputs);

    graphs_.Append(out.bytes());
    heights_.push_back(draft.height);
    return heights_.size() - 1;
  }

  void WriteAttribute(Draft& draft, const Graph::Node& node,
                      const Attribute& attribute) {
    ByteWriter& out = draft.out;
    if (const auto* integer = std::get_if<int64_t>(&attribute)) {
      out.Number(AttributeKind::kInteger);
      out.Number(*integer);
    } else if (const auto* flag = std::get_if<bool>(&attribute)) {
      out.Number(AttributeKind::kFlag);
      out.Flag(*flag);
    } else if (const auto* real = std::get_if<double>(&attribute)) {
      out.Number(AttributeKind::kReal);
      out.Number(*real);
    } else if (const auto* dtype = std::get_if<DType>(&attribute)) {
      out.Number(AttributeKind::kDType);
      WriteDType(out, *dtype);
    } else if (const auto* dims = std::get_if<Dims>(&attribute)) {
      out.Number(AttributeKind::kDims);
      WriteDims(out, *dims);
    } else if (const auto* text = std::get_if<std::string>(&attribute)) {
      out.Number(AttributeKind::kString);
      out.String(*text);
    } else {
      WriteFunction(draft, node, std::get<FunctionPointer>(attribute));
    }
  }

  void WriteFunction(Draft& draft, const Graph::Node& node,
                     const FunctionPointer& function) {
    if (const auto* rule = dynamic_cast<const CustomRule*>(function.get()))
      return WriteRule(draft, node, *rule);
    const auto* body = dynamic_cast<const Subgraph*>(function.get());
    if (body == nullptr)
      Fail(node.op->name, "holds a function that cannot be saved");
    const auto [entry, is_new] = bodies_.try_emplace({function, draft.rules});
    if (is_new) entry->second = AddGraph(body->graph(), draft.rules);
    draft.out.Number(AttributeKind::kBody);
    WriteInnerGraph(draft, entry->second);
  }

  void WriteRule(Draft& draft, const Graph::Node& node,
                 const CustomRule& rule) {
    std::vector<bool> has_gradient;
    Graph traced;
    bool is_saved = draft.rules < kMaxRuleNesting;
    try {
      if (is_saved) traced = TraceRule(rule, draft.graph, node, has_gradient);
    } catch (const RuleNotSaved&) {
      is_saved = false;
    } catch (const Error& error) {
      FailWith(error.code(), "cannot trace the pullback of a CustomGradient",
               error.what());
    }
    draft.out.Number(AttributeKind::kRule);
    draft.out.Size(rule.num_arguments);
    for (size_t i = 0; i < rule.num_arguments; ++i)
      draft.out.Flag(is_saved && has_gradient[i]);
    draft.out.Flag(is_saved);
    if (is_saved) WriteInnerGraph(draft, AddGraph(traced, draft.rules + 1));
  }

  void WriteInnerGraph(Draft& draft, size_t index) {
    draft.height = std::max(draft.height, heights_[index] + 1);
    if (draft.height > kMaxNesting) {
      throw Error(ErrorCode::kResourceExhausted,
                  Text("bodies nest more than ", kMaxNesting, " deep"));
    }
    draft.out.Size(index);
  }

  std::vector<Tensor> tensors_;
  std::map<const AbstractTensorHandle*, size_t> tensor_indices_;
  ByteWriter graphs_;
  std::vector<int> heights_;
  std::map<std::pair<FunctionPointer, int>, size_t> bodies_;
};

}  // namespace

std::string EncodeFunction(const Graph& graph) {
  return Encoder().Encode(graph);
}

}  // namespace tapeflow::internal
