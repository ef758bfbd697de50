// A graph as text and as Graphviz.

#include <ostream>
#include <sstream>
#include <string>
#include <variant>
#include <vector>

#include "src/core/fail.h"
#include "src/core/schema.h"
#include "src/graph/subgraph.h"
#include "src/graph/text.h"
#include "src/ops/math/elementwise_def.h"
#include "tapeflow/graph/traced_graph.h"

namespace tapeflow {
namespace internal {
namespace {

struct AttributeText {
  std::string operator()(int64_t value) const { return NumberText(value); }
  std::string operator()(bool value) const { return value ? "true" : "false"; }
  std::string operator()(double value) const { return NumberText(value); }
  std::string operator()(DType value) const { return Text(value); }
  std::string operator()(const Dims& value) const {
    return Text(Listed{value});
  }
  std::string operator()(const std::string& value) const {
    return '"' + Printable(value) + '"';
  }
  std::string operator()(const std::shared_ptr<const Function>& value) const {
    return value == nullptr ? "none" : "<C++ function>";
  }
};

std::string AttributeName(const Graph::Node& node, size_t i) {
  const auto& names = node.op->attribute_names;
  return i < names.size() ? Printable(names[i]) : Text(i);
}

// "name=value" for each attribute that is not a graph.
std::vector<std::string> Settings(const Graph::Node& node) {
  std::vector<std::string> settings;
  for (size_t i = 0; i < node.attributes.size(); ++i) {
    const Attribute& attribute = node.attributes[i];
    if (FunctionAs<Subgraph>(attribute) != nullptr) continue;
    const bool is_formula =
        node.op == &kScaleByPartial && AttributeName(node, i) == "formula";
    settings.push_back(
        AttributeName(node, i) + '=' +
        (is_formula ? kElementwiseDefs.at(std::get<int64_t>(attribute)).name
                    : std::visit(AttributeText(), attribute)));
  }
  return settings;
}

// Such as "%3: float32[2]".
std::string Declaration(const Graph& graph, ValueId id) {
  const Graph::Value& value = graph.values[id];
  return Text('%', id, ": ", value.is_variable ? "variable " : "", value.type);
}

// A real constant of one element shows its value.
std::string Description(const Graph::Capture& capture) {
  const Tensor& x = capture.tensor;
  if (x.handle().assignable()) return "captured";
  if (x.size() != 1 || IsComplex(x.dtype())) return "constant";
  return "constant " + VisitDType(ComputedDTypeOf(x.dtype()), [&]<class T>(T) {
           // The + shows a bool or a uint8 as a number.
           return NumberText(+x.item<T>());
         });
}

template <class Range, class Show>
std::string Joined(const Range& range, Show show) {
  std::string text;
  const char* before = "";
  for (const auto& each : range)
    text.append(std::exchange(before, ", ")).append(show(each));
  return text;
}

std::string References(absl::Span<const ValueId> ids) {
  return Joined(ids, [](ValueId id) { return Text('%', id); });
}

void WriteText(std::ostream& out, const Graph& graph,
               const std::string& indent) {
  const auto declare = [&](ValueId id) { return Declaration(graph, id); };
  const std::string inner = indent + "  ";
  out << "graph(" << Joined(graph.inputs, declare) << ") {\n";
  for (const Graph::Capture& capture : graph.captures) {
    out << inner << declare(capture.value) << " = " << Description(capture)
        << '\n';
  }
  for (const Graph::Node& node : graph.nodes) {
    out << inner << Joined(node.outputs, declare)
        << (node.outputs.empty() ? "" : " = ") << Printable(node.op->name)
        << '(' << References(node.inputs) << ')';
    for (const std::string& setting : Settings(node)) out << ' ' << setting;
    out << '\n';
    for (size_t i = 0; i < node.attributes.size(); ++i) {
      if (const auto* body = FunctionAs<Subgraph>(node.attributes[i])) {
        out << inner << "  " << AttributeName(node, i) << '=';
        WriteText(out, body->graph(), inner + "  ");
      }
    }
  }
  out << inner << "return" << (graph.outputs.empty() ? "" : " ")
      << References(graph.outputs) << '\n'
      << indent << "}\n";
}

// Names in the output are numbers of our own. A user's text goes in labels.
class DotWriter {
 public:
  std::string Write(const Graph& graph) {
    out_ << "digraph {\n  compound=true\n  node [shape=box]\n";
    WriteGraph(graph);
    out_ << "}\n";
    return out_.str();
  }

 private:
  std::string AddVertex(const std::string& label, const char* style = "") {
    std::string name = Text("n", count_++);
    out_ << "  " << name << " [label=" << DotString(label) << style << "]\n";
    return name;
  }

  void AddEdges(const std::vector<std::string>& makers,
                absl::Span<const ValueId> values, const std::string& user) {
    for (const ValueId id : values)
      out_ << "  " << makers[id] << " -> " << user << '\n';
  }

  void WriteBody(const Graph& body, const std::string& label,
                 const std::string& owner) {
    const std::string cluster = "cluster" + std::to_string(count_++);
    out_ << "  subgraph " << cluster << " {\n  label=" << DotString(label)
         << '\n';
    const std::string result = WriteGraph(body);
    out_ << "  }\n  " << result << " -> " << owner
         << " [style=dashed, ltail=" << cluster << "]\n";
  }

  // Gives the vertex that takes the outputs.
  std::string WriteGraph(const Graph& graph) {
    std::vector<std::string> makers(graph.values.size());
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      const ValueId id = graph.inputs[i];
      makers[id] = AddVertex(Text("input ", i, '\n', Declaration(graph, id)),
                             ", shape=ellipse");
    }
    for (const Graph::Capture& capture : graph.captures) {
      makers[capture.value] = AddVertex(
          Text(Description(capture), '\n', Declaration(graph, capture.value)),
          ", style=dotted");
    }
    for (const Graph::Node& node : graph.nodes) {
      std::string label =
          Text(Printable(node.op->name), '(', References(node.inputs), ')');
      for (const std::string& setting : Settings(node)) label += '\n' + setting;
      for (const ValueId id : node.outputs)
        label += '\n' + Declaration(graph, id);
      const std::string vertex = AddVertex(label);
      AddEdges(makers, node.inputs, vertex);
      for (const ValueId id : node.outputs) makers[id] = vertex;
      for (size_t i = 0; i < node.attributes.size(); ++i) {
        if (const auto* body = FunctionAs<Subgraph>(node.attributes[i]))
          WriteBody(body->graph(), AttributeName(node, i), vertex);
      }
    }
    std::string result =
        AddVertex("return " + References(graph.outputs), ", shape=ellipse");
    AddEdges(makers, graph.outputs, result);
    return result;
  }

  std::ostringstream out_ = ClassicStream();
  int64_t count_ = 0;
};

}  // namespace
}  // namespace internal

std::string TracedGraph::ToText() const { return internal::Text(*this); }

std::string TracedGraph::ToDot() const {
  return internal::DotWriter().Write(graph());
}

std::ostream& operator<<(std::ostream& out, const TracedGraph& graph) {
  internal::WriteText(out, graph.graph(), "");
  return out;
}

}  // namespace tapeflow
