// The numbers of the fields are those of onnx.proto.

#include "src/io/onnx/proto.h"

#include <algorithm>
#include <protozero/exception.hpp>
#include <utility>

#include "src/io/byte_stream.h"
#include "src/io/file_systems/file_system.h"
#include "src/io/onnx/node_order.h"
#include "src/io/onnx/quoted.h"
#include "src/io/onnx/tensor_parser.h"
#include "src/io/onnx/wire.h"

namespace tapeflow::internal::onnx {
namespace {

// Protobuf's own limit. A larger model has external data.
constexpr uint64_t kMaxModelBytes = (uint64_t{1} << 31) - 1;

class ModelParser {
 public:
  explicit ModelParser(const std::string& path) : tensors_(path) {}

  ModelProto Parse(Message message) {
    ModelProto model;
    bool has_graph = false;
    while (message.next()) {
      switch (message.tag_and_type()) {
        case BytesField(2):
          model.producer = TakeString(message);
          break;
        case BytesField(7):
          ParseGraph(TakeMessage(message), model.graph, 0);
          has_graph = true;
          break;
        case BytesField(8):
          ParseOpset(TakeMessage(message), model.opsets);
          break;
        case BytesField(25):
          ParseFunction(TakeMessage(message), model.functions.emplace_back());
          break;
        default:
          message.skip();
      }
    }
    if (!has_graph) FailMalformed("it is no ONNX model: it has no graph");
    return model;
  }

 private:
  void CountEntry() {
    if (++entries_ <= kMaxProtoEntries) return;
    throw Error(ErrorCode::kResourceExhausted,
                Text("it has more than ", kMaxProtoEntries,
                     " nodes, attributes and names, which is the limit"));
  }

  Message TakeMessage(Message& message) {
    CountEntry();
    return message.get_message();
  }

  std::string TakeString(Message& message) {
    CountEntry();
    return message.get_string();
  }

  std::string TakeDomain(Message& message) {
    std::string domain = TakeString(message);
    if (domain == "ai.onnx") domain.clear();
    return domain;
  }

  void ParseOpset(Message message, Opsets& opsets) {
    std::string domain;
    int64_t version = 0;
    while (message.next()) {
      if (message.tag_and_type() == BytesField(1)) {
        domain = TakeDomain(message);
      } else if (message.tag_and_type() == VarintField(2)) {
        version = message.get_int64();
      } else {
        message.skip();
      }
    }
    // Where a domain is imported twice, the later version counts.
    opsets[domain] = std::max(opsets[domain], version);
  }

  void ParseGraph(Message message, GraphProto& graph, int depth) {
    if (depth > kMaxGraphDepth) {
      throw Error(ErrorCode::kResourceExhausted,
                  Text("its graphs are nested more than ", kMaxGraphDepth,
                       " deep, which is the limit"));
    }
    while (message.next()) {
      switch (message.tag_and_type()) {
        case BytesField(1):
          ParseNode(TakeMessage(message), graph.nodes.emplace_back(), depth);
          break;
        case BytesField(5):
          graph.initializers.push_back(tensors_.Parse(TakeMessage(message)));
          break;
        case BytesField(11):
          ParseValueInfo(TakeMessage(message), graph.inputs.emplace_back());
          break;
        case BytesField(12):
          ParseValueInfo(TakeMessage(message), graph.outputs.emplace_back());
          break;
        case BytesField(13):
          ParseValueMetadata(TakeMessage(message), graph);
          break;
        case BytesField(16):
          ParseMetadataEntry(TakeMessage(message), graph.metadata);
          break;
        case BytesField(15):
          graph.has_sparse_initializer = true;
          [[fallthrough]];
        default:
          message.skip();
      }
    }
    SortNodes(graph.nodes);
  }

  void ParseMetadataEntry(Message message, ProtoMetadata& metadata) {
    const auto [key, value] = KeyAndValueOf(message);
    metadata[std::string(key)] = value;
  }

  void ParseValueMetadata(Message message, GraphProto& graph) {
    std::string name;
    ProtoMetadata metadata;
    while (message.next()) {
      if (message.tag_and_type() == BytesField(1)) {
        name = TakeString(message);
      } else if (message.tag_and_type() == BytesField(4)) {
        ParseMetadataEntry(TakeMessage(message), metadata);
      } else {
        message.skip();
      }
    }
    if (!metadata.empty()) graph.value_metadata[name] = std::move(metadata);
  }

  void ParseNode(Message message, NodeProto& node, int depth) {
    while (message.next()) {
      switch (message.tag_and_type()) {
        case BytesField(1):
          node.inputs.push_back(TakeString(message));
          break;
        case BytesField(2):
          node.outputs.push_back(TakeString(message));
          break;
        case BytesField(3):
          node.name = TakeString(message);
          break;
        case BytesField(4):
          node.op_type = TakeString(message);
          break;
        case BytesField(5):
          ParseAttribute(TakeMessage(message), node.attributes.emplace_back(),
                         depth);
          break;
        case BytesField(7):
          node.domain = TakeDomain(message);
          break;
        case BytesField(8):
          node.overload = TakeString(message);
          break;
        default:
          message.skip();
      }
    }
  }

  void ParseAttribute(Message message, AttributeProto& attribute, int depth) {
    using Kind = AttributeProto::Kind;
    int64_t declared = 0;
    while (message.next()) {
      // A field that holds a value has the number of its kind, plus 1.
      const uint32_t field = message.tag();
      if (field >= 2 && field <= 9)
        attribute.kind = static_cast<Kind>(field - 1);
      switch (message.tag_and_type()) {
        case BytesField(1):
          attribute.name = TakeString(message);
          break;
        case Fixed32Field(2):
        case Fixed32Field(7):
          attribute.floats.push_back(message.get_float());
          break;
        case BytesField(7):
          for (const float value : message.get_packed_float())
            attribute.floats.push_back(value);
          break;
        case VarintField(3):
        case VarintField(8):
          attribute.ints.push_back(message.get_int64());
          break;
        case BytesField(8):
          for (const int64_t value : message.get_packed_int64())
            attribute.ints.push_back(value);
          break;
        case BytesField(4):
        case BytesField(9):
          attribute.strings.push_back(TakeString(message));
          break;
        case BytesField(5):
          attribute.tensor = std::make_unique<TensorProto>(
              tensors_.Parse(TakeMessage(message)));
          break;
        case BytesField(6):
          attribute.graph = std::make_unique<GraphProto>();
          ParseGraph(TakeMessage(message), *attribute.graph, depth + 1);
          break;
        case VarintField(20):
          declared = message.get_int64();
          break;
        case BytesField(21):
          attribute.reference = TakeString(message);
          break;
        default:
          message.skip();
      }
    }
    if (declared != 0) {
      const bool is_known =
          declared > 0 && declared <= static_cast<int64_t>(Kind::kStrings);
      attribute.kind = is_known ? static_cast<Kind>(declared) : Kind::kOther;
    }
    if (attribute.reference.empty()) CompleteAttribute(attribute);
  }

  // A writer may leave out a value that is zero or empty.
  static void CompleteAttribute(AttributeProto& attribute) {
    using Kind = AttributeProto::Kind;
    if (attribute.kind == Kind::kFloat) attribute.floats.resize(1);
    if (attribute.kind == Kind::kInt) attribute.ints.resize(1);
    if (attribute.kind == Kind::kString) attribute.strings.resize(1);
    if ((attribute.kind == Kind::kTensor && attribute.tensor == nullptr) ||
        (attribute.kind == Kind::kGraph && attribute.graph == nullptr))
      FailMalformed("attribute ", Quoted(attribute.name), " has no value");
  }

  void ParseValueInfo(Message message, ValueInfoProto& info) {
    while (message.next()) {
      if (message.tag_and_type() == BytesField(1)) {
        info.name = TakeString(message);
      } else if (message.tag_and_type() == BytesField(2)) {
        ParseType(TakeMessage(message), info);
      } else {
        message.skip();
      }
    }
  }

  void ParseType(Message message, ValueInfoProto& info) {
    while (message.next()) {
      if (message.tag_and_type() == BytesField(1)) {
        ParseTensorType(TakeMessage(message), info);
        continue;
      }
      if (message.tag() == 4) info.container = "sequence";
      if (message.tag() == 5) info.container = "map";
      if (message.tag() == 8) info.container = "sparse tensor";
      if (message.tag() == 9) info.container = "optional";
      message.skip();
    }
  }

  void ParseTensorType(Message message, ValueInfoProto& info) {
    while (message.next()) {
      if (message.tag_and_type() == VarintField(1)) {
        info.element_type = message.get_int64();
      } else if (message.tag_and_type() == BytesField(2)) {
        info.has_shape = true;
        Message shape = TakeMessage(message);
        while (shape.next(1, protozero::pbf_wire_type::length_delimited))
          ParseDimension(TakeMessage(shape), info);
      } else {
        message.skip();
      }
    }
  }

  void ParseDimension(Message message, ValueInfoProto& info) {
    int64_t& size = info.dims.emplace_back(kUnknownDim);
    std::string& name = info.dim_names.emplace_back();
    while (message.next()) {
      if (message.tag_and_type() == VarintField(1)) {
        size = std::max(message.get_int64(), kUnknownDim);
      } else if (message.tag_and_type() == BytesField(2)) {
        name = TakeString(message);
      } else {
        message.skip();
      }
    }
  }

  void ParseFunction(Message message, FunctionProto& function) {
    while (message.next()) {
      switch (message.tag_and_type()) {
        case BytesField(1):
          function.name = TakeString(message);
          break;
        case BytesField(4):
          function.inputs.push_back(TakeString(message));
          break;
        case BytesField(5):
          function.outputs.push_back(TakeString(message));
          break;
        case BytesField(7):
          ParseNode(TakeMessage(message), function.nodes.emplace_back(), 0);
          break;
        case BytesField(9):
          ParseOpset(TakeMessage(message), function.opsets);
          break;
        case BytesField(10):
          function.domain = TakeDomain(message);
          break;
        case BytesField(11):
          ParseAttribute(TakeMessage(message), function.defaults.emplace_back(),
                         0);
          break;
        case BytesField(13):
          function.overload = TakeString(message);
          break;
        default:
          message.skip();
      }
    }
    SortNodes(function.nodes);
  }

  TensorParser tensors_;
  int64_t entries_ = 0;
};

}  // namespace

ModelProto ReadModel(const std::string& path) {
  const std::unique_ptr<ReadableFile> file = OpenFile(path);
  CheckLimit("it", file->size(), kMaxModelBytes);
  const std::string bytes = ReadString(*file, 0, file->size());
  if (bytes.starts_with("version https://git-lfs"))
    FailMalformed("it is a pointer of Git LFS; fetch it with `git lfs pull`");
  try {
    return ModelParser(path).Parse(Message(bytes));
  } catch (const protozero::exception& error) {
    FailMalformed("it is truncated, or no ONNX model: ", error.what());
  }
}

}  // namespace tapeflow::internal::onnx
