// From the payload of a file to a graph. Each graph is traced anew, so it holds
// nothing that a shape rule has not accepted.

#include <algorithm>
#include <memory>
#include <utility>

#include "src/graph/tracer.h"
#include "src/io/bytes.h"
#include "src/io/functions/function_file.h"
#include "src/io/functions/saved_call.h"
#include "src/io/functions/tensor_bytes.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {
namespace {

// The fewest bytes that each item can take.
constexpr size_t kSizeBytes = 4;
constexpr size_t kTypeBytes = 1 + kSizeBytes;
constexpr size_t kFourListsBytes = 4 * kSizeBytes;

const OpDef& FindSavedOp(std::string_view name) {
  try {
    return FindOp(name);
  } catch (const Error&) {
    throw Error(ErrorCode::kNotFound,
                Text("it uses the op '", name,
                     "', which this program lacks. Register it with RegisterOp "
                     "before loading, or use the tapeflow that saved it"));
  }
}

class Decoder {
 public:
  explicit Decoder(std::string_view payload) : in_(payload) {}

  DecodedFunction Decode() && {
    DecodedFunction function;
    for (size_t n = in_.Count(1 + kTypeBytes); n > 0; --n) {
      tensors_.push_back(ReadTensor());
      if (tensors_.back().handle().assignable())
        function.variables.push_back(tensors_.back());
    }
    const size_t num_graphs = in_.Count(kFourListsBytes);
    if (num_graphs == 0) FailMalformed("there is no graph");
    while (inner_.size() < num_graphs - 1) {
      Graph graph = ReadGraph();
      graph.used_tensors.clear();
      inner_.push_back(
          {std::make_shared<const Subgraph>(std::move(graph)), height_});
    }
    function.graph = ReadGraph();
    if (in_.size() > 0) FailMalformed(in_.size(), " bytes follow the graphs");
    return function;
  }

 private:
  struct InnerGraph {
    std::shared_ptr<const Subgraph> graph;
    int height;
    bool is_known_body = false;
  };

  Tensor ReadTensor() {
    const bool is_variable = in_.Flag();
    const Tensor value = ReadValue(in_);
    return is_variable ? NewVariable(value) : value;
  }

  Graph ReadGraph() {
    height_ = 0;
    std::vector<Graph::Value> inputs(in_.Count(1 + kTypeBytes));
    for (Graph::Value& input : inputs) {
      input.is_variable = in_.Flag();
      input.type = ReadType(in_);
    }
    return TraceGraph(inputs, [&](Leaves arguments) {
      std::vector<Tensor> values(arguments.begin(), arguments.end());
      for (size_t n = in_.Count(kSizeBytes); n > 0; --n)
        values.push_back(tensors_[in_.Index("tensor", tensors_.size())]);
      for (size_t n = in_.Count(kFourListsBytes); n > 0; --n) ReadNode(values);
      return ReadValues(values);
    });
  }

  std::vector<Tensor> ReadValues(Leaves values) {
    std::vector<Tensor> chosen(in_.Count(kSizeBytes));
    for (Tensor& value : chosen)
      value = values[in_.Index("value", values.size())];
    return chosen;
  }

  // Applies the node, and appends its outputs to `values`.
  void ReadNode(std::vector<Tensor>& values) {
    const OpDef& op = FindSavedOp(in_.String());
    const std::vector<Tensor> inputs = ReadValues(values);
    const std::vector<Attribute> attributes = ReadAttributes(op);
    std::vector<Tensor> outputs(in_.Count(kTypeBytes));
    const InputList borrowed = Borrow(inputs);
    const OpCall call = {op, borrowed, attributes, absl::MakeSpan(outputs)};
    CheckSavedCall(call);
    Apply(call);
    for (Tensor& output : outputs) {
      const TensorType saved = ReadType(in_);
      if (output.type() != saved)
        Fail(op.name, "gives ", output.type(), " where the file has ", saved);
      values.push_back(std::move(output));
    }
  }

  std::vector<Attribute> ReadAttributes(const OpDef& op) {
    const auto names = op.attribute_names;
    const size_t count = in_.Count(kSizeBytes);
    if (count != names.size())
      Fail(op.name, "has ", names.size(), " attributes, got ", count);
    std::vector<Attribute> attributes(count);
    std::vector<bool> given(count);
    for (size_t n = 0; n < count; ++n) {
      const std::string_view name = in_.String();
      const size_t i =
          std::find(names.begin(), names.end(), name) - names.begin();
      if (i == count) Fail(op.name, "has no attribute '", name, "'");
      if (given[i]) Fail(op.name, "got attribute '", name, "' twice");
      given[i] = true;
      const auto kind = in_.Number<AttributeKind>();
      CheckAttributeKind(op, i, kind);
      attributes[i] = ReadAttribute(kind);
    }
    return attributes;
  }

  Attribute ReadAttribute(AttributeKind kind) {
    switch (kind) {
      case AttributeKind::kInteger:
        return in_.Number<int64_t>();
      case AttributeKind::kFlag:
        return in_.Flag();
      case AttributeKind::kReal:
        return in_.Number<double>();
      case AttributeKind::kDType:
        return ReadDType(in_);
      case AttributeKind::kDims:
        return ReadDims(in_);
      case AttributeKind::kString:
        return std::string(in_.String());
      case AttributeKind::kBody:
        return ReadBody();
      case AttributeKind::kRule:
        return ReadRule();
      case AttributeKind::kOpaque:
        break;
    }
    FailMalformed("there is no attribute kind ", static_cast<int>(kind));
  }

  std::shared_ptr<const Function> ReadBody() {
    InnerGraph& inner = ReadInnerGraph();
    if (!std::exchange(inner.is_known_body, true))
      CheckIsBody(inner.graph->graph());
    return inner.graph;
  }

  std::shared_ptr<const Function> ReadRule() {
    SavedRule rule;
    const size_t num_arguments = in_.Count(1);
    for (size_t i = 0; i < num_arguments; ++i)
      rule.has_gradient.push_back(in_.Flag());
    if (in_.Flag()) rule.graph = ReadInnerGraph().graph;
    return std::make_shared<const CustomRule>(num_arguments, std::move(rule));
  }

  // Only an earlier graph can be named, so none lies within itself.
  InnerGraph& ReadInnerGraph() {
    InnerGraph& inner = inner_[in_.Index("graph", inner_.size())];
    height_ = std::max(height_, inner.height + 1);
    if (height_ > kMaxNesting)
      FailMalformed("bodies nest more than ", kMaxNesting, " deep");
    return inner;
  }

  ByteReader in_;
  std::vector<Tensor> tensors_;
  std::vector<InnerGraph> inner_;
  // How deep others lie within the graph that is being read.
  int height_ = 0;
};

}  // namespace

DecodedFunction DecodeFunction(std::string_view payload) {
  try {
    return Decoder(payload).Decode();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kNotFound ||
        error.code() == ErrorCode::kResourceExhausted)
      throw;
    FailMalformed("its content is invalid: ", error.what());
  }
}

}  // namespace tapeflow::internal
