// What an operator sees of one node as a model runs.

#ifndef TAPEFLOW_SRC_IO_ONNX_NODE_H_
#define TAPEFLOW_SRC_IO_ONNX_NODE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "src/core/fail.h"
#include "src/io/onnx/element_type.h"
#include "tapeflow/core/shape.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow {
struct Generator;
}  // namespace tapeflow

namespace tapeflow::internal::onnx {

struct Body;
class Frame;
struct Step;

// What flows along an edge: a tensor, a sequence of tensors, or nothing, which
// is an omitted input or an empty optional.
struct Value {
  Value() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  Value(Tensor x) : tensor(std::move(x)), type(ElementTypeOf(tensor.dtype())) {}
  Value(Tensor x, ElementType type) : tensor(std::move(x)), type(type) {}

  bool defined() const { return tensor.defined() || sequence != nullptr; }

  Tensor tensor;
  std::shared_ptr<const std::vector<Tensor>> sequence;
  ElementType type = ElementType::kUndefined;
};

// Every accessor throws if the file lacks what it asks for, or has another kind
// of thing there. The model puts the node's operator and name in front of any
// Error that an operator throws.
class Node {
 public:
  Node(const Step& step, Frame& frame, absl::Span<const Value> inputs)
      : step_(step), frame_(frame), inputs_(inputs) {}

  // Such as "Conv".
  std::string_view op_type() const;
  // The version of the operator's domain that the model imports.
  int64_t opset() const;
  // Whether PyTorch's exporter wrote the model.
  bool is_from_pytorch() const;

  size_t num_inputs() const { return inputs_.size(); }
  bool HasInput(size_t i) const {
    return i < inputs_.size() && inputs_[i].defined();
  }
  const Tensor& Input(size_t i) const;
  // Undefined if it is omitted.
  Tensor OptionalInput(size_t i) const {
    return HasInput(i) ? Input(i) : Tensor();
  }
  // All of them from `first` on.
  std::vector<Tensor> AllInputs(size_t first = 0) const;
  // It differs from the tensor's dtype for a widened integer.
  ElementType InputType(size_t i) const { return InputValue(i).type; }
  const Value& InputValue(size_t i) const;

  // The elements of an input that decides a shape, of any rank. Under Trace the
  // graph then serves only calls with those values, so use ordinary ops where
  // they will do. The integer forms take any integer or bool dtype, and the
  // floating forms any real one. The singular forms need exactly one element.
  Dims KnownInts(size_t i) const;
  int64_t KnownInt(size_t i) const;
  std::vector<double> KnownFloats(size_t i) const;
  double KnownFloat(size_t i) const;

  // A list that older opsets have in an attribute and newer ones in input i.
  // Empty if the node has neither.
  Dims IntsOrKnownInts(std::string_view name, size_t i) const {
    return HasInput(i) ? KnownInts(i) : Ints(name);
  }

  // Attributes. One without a default is required, and a missing list is empty.
  bool Has(std::string_view name) const;
  int64_t Int(std::string_view name) const;
  int64_t Int(std::string_view name, int64_t otherwise) const;
  bool Flag(std::string_view name, bool otherwise = false) const {
    return Int(name, otherwise ? 1 : 0) != 0;
  }
  double Float(std::string_view name) const;
  double Float(std::string_view name, double otherwise) const;
  std::string_view String(std::string_view name) const;
  std::string_view String(std::string_view name,
                          std::string_view otherwise) const;
  Dims Ints(std::string_view name) const;
  std::vector<double> Floats(std::string_view name) const;
  std::vector<std::string> Strings(std::string_view name) const;
  // An integer attribute that names a type, such as Cast's "to".
  ElementType Type(std::string_view name) const;
  ElementType Type(std::string_view name, ElementType otherwise) const;
  const Value& TensorAttribute(std::string_view name) const;

  // The graph in an attribute. It sees the values around the node.
  const Body& GraphAttribute(std::string_view name) const;
  std::vector<Value> RunGraph(std::string_view name,
                              absl::Span<const Value> inputs) const;

  // What to draw from. It is a refusal if the model was given none.
  const Generator& generator() const;

  size_t num_outputs() const;
  // Whether the node gives output i a name.
  bool WantsOutput(size_t i) const;
  // Gives the next output. Those that are not wanted are dropped, and may be
  // skipped with Output({}). To leave out one that is wanted is a refusal.
  void Output(Value value) { outputs_.push_back(std::move(value)); }

  // For a node that breaks ONNX's rules.
  template <class... Parts>
  [[noreturn]] void Reject(const Parts&... parts) const {
    ThrowMessage(ErrorCode::kInvalidArgument, {MessagePart(parts)...});
  }
  // For a valid node that we cannot run: "`parts` is not supported".
  template <class... Parts>
  [[noreturn]] void Refuse(const Parts&... parts) const {
    ThrowMessage(ErrorCode::kUnimplemented,
                 {MessagePart(parts)..., MessagePart(" is not supported")});
  }

  // These are for control flow, and for what runs the nodes.
  Frame& frame() const { return frame_; }
  std::vector<Value>& outputs() { return outputs_; }

 private:
  const Step& step_;
  Frame& frame_;
  absl::Span<const Value> inputs_;
  std::vector<Value> outputs_;
};

}  // namespace tapeflow::internal::onnx

#endif  // TAPEFLOW_SRC_IO_ONNX_NODE_H_
