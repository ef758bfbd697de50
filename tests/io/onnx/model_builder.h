// Writes small ONNX models for tests. The numbers of the fields are those of
// onnx.proto.

#ifndef TAPEFLOW_TESTS_IO_ONNX_MODEL_BUILDER_H_
#define TAPEFLOW_TESTS_IO_ONNX_MODEL_BUILDER_H_

#include <cstdint>
#include <initializer_list>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "src/io/tensors/stored_tensor.h"
#include "tapeflow/onnx.h"

namespace tapeflow::testing::onnx {

using Names = std::vector<std::string>;

// Fields in their wire format. A message is its fields one after another.
inline std::string Field(uint32_t number, const std::string& bytes) {
  std::string field;
  protozero::pbf_writer(field).add_bytes(number, bytes);
  return field;
}
inline std::string IntField(uint32_t number, int64_t value) {
  std::string field;
  protozero::pbf_writer(field).add_int64(number, value);
  return field;
}
inline std::string FloatField(uint32_t number, double value) {
  std::string field;
  protozero::pbf_writer(field).add_float(number, static_cast<float>(value));
  return field;
}
inline std::string Fields(uint32_t number, const Names& each) {
  std::string fields;
  for (const std::string& bytes : each) fields += Field(number, bytes);
  return fields;
}

inline int TypeNumber(DType dtype) { return internal::InfoOf(dtype).onnx; }

// A TensorProto that still lacks its elements.
inline std::string TensorHeader(const std::string& name, int type,
                                absl::Span<const int64_t> dims) {
  std::string bytes = Field(8, name) + IntField(2, type);
  for (const int64_t size : dims) bytes += IntField(1, size);
  return bytes;
}

inline std::string ElementBytes(const Tensor& x) {
  std::string bytes;
  internal::WithElements(x, [&](std::string_view raw) { bytes = raw; });
  return bytes;
}

inline std::string TensorBytes(const std::string& name, const Tensor& x) {
  return TensorHeader(name, TypeNumber(x.dtype()), x.shape()) +
         Field(9, ElementBytes(x));
}

struct Graph;

// As in {"axis", 1}, {"alpha", 0.5}, {"mode", "edge"} or {"pads", {1, 1}}.
struct Attribute {
  Attribute(const char* name, int value)
      : bytes(Head(name, 2) + IntField(3, value)) {}
  Attribute(const char* name, double value)
      : bytes(Head(name, 1) + FloatField(2, value)) {}
  Attribute(const char* name, const char* value)
      : bytes(Head(name, 3) + Field(4, value)) {}
  Attribute(const char* name, const Tensor& value)
      : bytes(Head(name, 4) + Field(5, TensorBytes("", value))) {}
  Attribute(const char* name, std::initializer_list<int64_t> values)
      : bytes(Head(name, 7)) {
    for (const int64_t value : values) bytes += IntField(8, value);
  }
  Attribute(const char* name, const Graph& graph);

  static Attribute Floats(const char* name, const std::vector<double>& values) {
    std::string bytes = Head(name, 6);
    for (const double value : values) bytes += FloatField(7, value);
    return Attribute(bytes);
  }
  static Attribute Strings(const char* name, const Names& values) {
    return Attribute(Head(name, 8) + Fields(9, values));
  }
  // Within a function, the attribute `of_call` of the node that calls it.
  static Attribute Reference(const char* name, const char* of_call) {
    return Attribute(Field(1, name) + Field(21, of_call));
  }

  std::string bytes;

 private:
  explicit Attribute(std::string whole) : bytes(std::move(whole)) {}
  static std::string Head(const char* name, int kind) {
    return Field(1, name) + IntField(20, kind);
  }
};

using Attributes = std::vector<Attribute>;

// The domain of "a.b.Op" is "a.b".
inline std::string NodeBytes(const std::string& op, const Names& inputs,
                             const Names& outputs,
                             const Attributes& attributes = {}) {
  const size_t start = op.rfind('.') + 1;
  std::string bytes =
      Fields(1, inputs) + Fields(2, outputs) + Field(4, op.substr(start));
  if (start > 0) bytes += Field(7, op.substr(0, start - 1));
  for (const Attribute& attribute : attributes)
    bytes += Field(5, attribute.bytes);
  return bytes;
}

struct Graph {
  // Each of `dims` is a size or a name. With none, any shape will do.
  Graph& Input(const std::string& name, DType dtype = DType::kFloat64,
               const Names& dims = {}) {
    return Add(11, ValueInfo(name, TypeNumber(dtype), dims));
  }
  // It has no declared type.
  Graph& Output(const std::string& name) { return Add(12, Field(1, name)); }
  Graph& Initializer(const std::string& name, const Tensor& x) {
    return Add(5, TensorBytes(name, x));
  }
  Graph& Node(const std::string& op, const Names& inputs, const Names& outputs,
              const Attributes& attributes = {}) {
    return Add(1, NodeBytes(op, inputs, outputs, attributes));
  }
  Graph& Add(uint32_t field, const std::string& message) {
    bytes += Field(field, message);
    return *this;
  }

  static std::string ValueInfo(const std::string& name, int type,
                               const Names& dims = {}) {
    std::string shape;
    for (const std::string& dim : dims) {
      const bool is_size =
          dim.find_first_not_of("0123456789") == std::string::npos;
      shape += Field(1, is_size ? IntField(1, std::stoll(dim)) : Field(2, dim));
    }
    return Field(1, name) +
           Field(2, Field(1, IntField(1, type) +
                                 (dims.empty() ? "" : Field(2, shape))));
  }

  std::string bytes;
};

inline Attribute::Attribute(const char* name, const Graph& graph)
    : bytes(Head(name, 5) + Field(6, graph.bytes)) {}

inline std::string OpsetBytes(const std::string& domain, int64_t version) {
  return Field(1, domain) + IntField(2, version);
}

inline std::string ModelBytes(const Graph& graph, int64_t opset = 21) {
  return IntField(1, 10) + Field(8, OpsetBytes("", opset)) +
         Field(8, OpsetBytes("ai.onnx.ml", 1)) + Field(7, graph.bytes);
}

inline OnnxModel LoadBytes(const std::string& bytes,
                           const OnnxOptions& options = {}) {
  const std::string path = "mem://onnx-test/model.onnx";
  WriteFileBytes(path, bytes);
  return LoadOnnx(path, options);
}

inline OnnxModel LoadGraph(const Graph& graph, int64_t opset = 21,
                           const OnnxOptions& options = {}) {
  return LoadBytes(ModelBytes(graph, opset), options);
}

// The outputs of one node. An undefined tensor is an omitted input.
inline std::vector<Tensor> RunNode(const std::string& op,
                                   const std::vector<Tensor>& inputs,
                                   const Attributes& attributes = {},
                                   int64_t opset = 21, int num_outputs = 1) {
  Graph graph;
  Names input_names, output_names;
  std::vector<Tensor> given;
  for (const Tensor& x : inputs) {
    input_names.push_back(x.defined() ? "x" + std::to_string(given.size())
                                      : "");
    if (!x.defined()) continue;
    graph.Input(input_names.back(), x.dtype());
    given.push_back(x);
  }
  for (int i = 0; i < num_outputs; ++i)
    graph.Output(output_names.emplace_back("y" + std::to_string(i)));
  graph.Node(op, input_names, output_names, attributes);
  return LoadGraph(graph, opset)(given);
}

}  // namespace tapeflow::testing::onnx

#endif  // TAPEFLOW_TESTS_IO_ONNX_MODEL_BUILDER_H_
