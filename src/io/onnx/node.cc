#include "src/io/onnx/node.h"

#include <optional>

#include "src/core/placement.h"
#include "src/core/read.h"
#include "src/io/onnx/frame.h"
#include "src/io/onnx/plan.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow::internal::onnx {
namespace {

using AttributeKind = AttributeProto::Kind;

// Such as "input 1 (shape)".
std::string DescribeInput(const Step& step, size_t i) {
  std::string_view name = ListedInput(*step.row, i);
  if (name.find_first_of("!~?") == 0) name.remove_prefix(1);
  return name.empty() ? Text("input ", i) : Text("input ", i, " (", name, ")");
}

const StepAttribute* FindAttribute(const Step& step, std::string_view name) {
  for (const StepAttribute& attribute : step.attributes) {
    if (attribute.name == name) return &attribute;
  }
  return nullptr;
}

const StepAttribute& RequiredAttribute(const Step& step, std::string_view name,
                                       AttributeKind kind) {
  static constexpr const char* kKindNames[] = {"",
                                               "a float",
                                               "an integer",
                                               "a string",
                                               "a tensor",
                                               "a graph",
                                               "a list of floats",
                                               "a list of integers",
                                               "a list of strings"};
  const StepAttribute* attribute = FindAttribute(step, name);
  if (attribute != nullptr && attribute->value->kind == kind) return *attribute;
  throw Error(ErrorCode::kInvalidArgument,
              Text("needs ", kKindNames[static_cast<int>(kind)],
                   " as its attribute ", name));
}

template <class T>
std::vector<T> KnownElements(const Node& node, const Step& step, size_t i) {
  // No list of sizes or settings is nearly as long.
  constexpr int64_t kMaxKnownElements = int64_t{1} << 24;
  const Tensor& x = node.Input(i);
  if (IsComplex(x.dtype()) ||
      (IsFloating(x.dtype()) && std::is_integral_v<T>)) {
    node.Reject(DescribeInput(step, i), " needs ",
                std::is_integral_v<T> ? "integers" : "real numbers", ", got ",
                x.type());
  }
  if (x.size() > kMaxKnownElements) {
    throw Error(ErrorCode::kResourceExhausted,
                Text(DescribeInput(step, i), " has ", x.size(),
                     " elements; the limit is ", kMaxKnownElements));
  }
  const Tensor known = KnownValue(x, "reading an input that decides a shape");
  const OutsideTransforms outside;
  return (known.dtype() == kDTypeOf<T> ? known : Cast(known, kDTypeOf<T>))
      .template ToVector<T>();
}

template <class T>
T KnownElement(const Node& node, const Step& step, size_t i) {
  if (node.Input(i).size() != 1) {
    node.Reject(DescribeInput(step, i), " needs one element, got ",
                node.Input(i).type());
  }
  return KnownElements<T>(node, step, i)[0];
}

}  // namespace

std::string_view Node::op_type() const { return step_.proto->op_type; }

int64_t Node::opset() const { return step_.opset; }

bool Node::is_from_pytorch() const { return step_.is_from_pytorch; }

const Value& Node::InputValue(size_t i) const {
  if (!HasInput(i)) Reject(DescribeInput(step_, i), " is missing");
  return inputs_[i];
}

const Tensor& Node::Input(size_t i) const {
  const Tensor& tensor = InputValue(i).tensor;
  if (!tensor.defined())
    Reject(DescribeInput(step_, i), " needs a tensor, got a sequence");
  return tensor;
}

std::vector<Tensor> Node::AllInputs(size_t first) const {
  std::vector<Tensor> tensors;
  for (size_t i = first; i < num_inputs(); ++i) tensors.push_back(Input(i));
  return tensors;
}

Dims Node::KnownInts(size_t i) const {
  const std::vector<int64_t> values = KnownElements<int64_t>(*this, step_, i);
  return {values.begin(), values.end()};
}

int64_t Node::KnownInt(size_t i) const {
  return KnownElement<int64_t>(*this, step_, i);
}

std::vector<double> Node::KnownFloats(size_t i) const {
  return KnownElements<double>(*this, step_, i);
}

double Node::KnownFloat(size_t i) const {
  return KnownElement<double>(*this, step_, i);
}

bool Node::Has(std::string_view name) const {
  return FindAttribute(step_, name) != nullptr;
}

int64_t Node::Int(std::string_view name) const {
  return RequiredAttribute(step_, name, AttributeKind::kInt).value->ints[0];
}

int64_t Node::Int(std::string_view name, int64_t otherwise) const {
  return Has(name) ? Int(name) : otherwise;
}

double Node::Float(std::string_view name) const {
  return RequiredAttribute(step_, name, AttributeKind::kFloat).value->floats[0];
}

double Node::Float(std::string_view name, double otherwise) const {
  return Has(name) ? Float(name) : otherwise;
}

std::string_view Node::String(std::string_view name) const {
  return RequiredAttribute(step_, name, AttributeKind::kString)
      .value->strings[0];
}

std::string_view Node::String(std::string_view name,
                              std::string_view otherwise) const {
  return Has(name) ? String(name) : otherwise;
}

Dims Node::Ints(std::string_view name) const {
  if (!Has(name)) return {};
  const std::vector<int64_t>& values =
      RequiredAttribute(step_, name, AttributeKind::kInts).value->ints;
  return {values.begin(), values.end()};
}

std::vector<double> Node::Floats(std::string_view name) const {
  if (!Has(name)) return {};
  return RequiredAttribute(step_, name, AttributeKind::kFloats).value->floats;
}

std::vector<std::string> Node::Strings(std::string_view name) const {
  if (!Has(name)) return {};
  return RequiredAttribute(step_, name, AttributeKind::kStrings).value->strings;
}

ElementType Node::Type(std::string_view name) const {
  const std::optional<ElementType> type = FindElementType(Int(name));
  if (!type) Refuse("the type ", ElementTypeName(Int(name)));
  return *type;
}

ElementType Node::Type(std::string_view name, ElementType otherwise) const {
  return Int(name, 0) != 0 ? Type(name) : otherwise;
}

const Value& Node::TensorAttribute(std::string_view name) const {
  return RequiredAttribute(step_, name, AttributeKind::kTensor)
      .value->tensor->value;
}

const Body& Node::GraphAttribute(std::string_view name) const {
  return RequiredAttribute(step_, name, AttributeKind::kGraph).body;
}

std::vector<Value> Node::RunGraph(std::string_view name,
                                  absl::Span<const Value> inputs) const {
  return frame_.Run(GraphAttribute(name), inputs);
}

const Generator& Node::generator() const {
  if (!frame_.options.generator)
    Refuse("a random draw without OnnxOptions::generator");
  ++frame_.draws;
  return *frame_.options.generator;
}

size_t Node::num_outputs() const { return step_.outputs.size(); }

bool Node::WantsOutput(size_t i) const {
  return i < num_outputs() && step_.outputs[i] != kOmitted;
}

}  // namespace tapeflow::internal::onnx
