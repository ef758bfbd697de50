// The messages of onnx.proto, as far as running a model needs them.

#ifndef TAPEFLOW_SRC_IO_ONNX_PROTO_H_
#define TAPEFLOW_SRC_IO_ONNX_PROTO_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "src/io/onnx/node.h"

namespace tapeflow::internal::onnx {

// The most messages and strings in a file. Each takes two bytes there and
// perhaps a hundred times that in memory.
inline constexpr int64_t kMaxProtoEntries = int64_t{1} << 22;

// The most graphs and calls of functions that lie one within another.
inline constexpr int kMaxGraphDepth = 32;

struct GraphProto;

struct TensorProto {
  std::string name;
  int64_t data_type = 0;
  Value value;  // Undefined if no dtype holds `data_type`.
};

struct AttributeProto {
  // AttributeProto.AttributeType. No operator reads any of the others.
  enum class Kind : uint8_t {
    kOther = 0,
    kFloat = 1,
    kInt = 2,
    kString = 3,
    kTensor = 4,
    kGraph = 5,
    kFloats = 6,
    kInts = 7,
    kStrings = 8,
  };

  std::string name;
  // Within a function, the attribute of the call that this one stands for.
  std::string reference;
  Kind kind = Kind::kOther;
  // A single number or string is a list of one.
  std::vector<double> floats;
  std::vector<int64_t> ints;
  std::vector<std::string> strings;
  std::unique_ptr<TensorProto> tensor;
  std::unique_ptr<GraphProto> graph;
};

struct NodeProto {
  std::string name;
  std::string op_type;
  std::string domain;  // Empty for ONNX's own.
  std::string overload;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<AttributeProto> attributes;
};

struct ValueInfoProto {
  std::string name;
  // Such as "sequence", if it is declared to be no tensor.
  const char* container = nullptr;
  int64_t element_type = 0;
  bool has_shape = false;
  std::vector<int64_t> dims;
  std::vector<std::string> dim_names;
};

using ProtoMetadata = std::map<std::string, std::string>;

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorProto> initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
  bool has_sparse_initializer = false;
  ProtoMetadata metadata;
  // That of each value in `value_info` that has any.
  std::map<std::string, ProtoMetadata> value_metadata;
};

// The version of each domain.
using Opsets = std::map<std::string, int64_t>;

struct FunctionProto {
  std::string name;
  std::string domain;
  std::string overload;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<AttributeProto> defaults;
  std::vector<NodeProto> nodes;
  Opsets opsets;
};

struct ModelProto {
  std::string producer;
  GraphProto graph;
  Opsets opsets;
  std::vector<FunctionProto> functions;
};

// Reads the file, and the external data that it names.
ModelProto ReadModel(const std::string& path);

}  // namespace tapeflow::internal::onnx

#endif  // TAPEFLOW_SRC_IO_ONNX_PROTO_H_
