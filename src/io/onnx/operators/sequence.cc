// Sequences of tensors and optional values, which live only within a model.

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "src/io/onnx/operator.h"
#include "src/io/onnx/plan.h"
#include "src/ops/checks.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal::onnx {
namespace {

const std::vector<Tensor>& SequenceInput(const Node& node) {
  const Value& value = node.InputValue(0);
  if (value.sequence == nullptr) node.Reject("needs a sequence, got a tensor");
  return *value.sequence;
}

void OutputSequence(Node& node, std::vector<Tensor> tensors) {
  Value value;
  value.sequence =
      std::make_shared<const std::vector<Tensor>>(std::move(tensors));
  node.Output(std::move(value));
}

// The place that input i names, or else `last`, which is the greatest allowed.
int64_t SequencePlace(const Node& node, size_t i, int64_t last) {
  const int64_t size = std::ssize(SequenceInput(node));
  const int64_t given = node.HasInput(i) ? node.KnownInt(i) : last;
  const int64_t place = given < 0 ? given + size : given;
  if (place >= 0 && place <= last) return place;
  throw Error(ErrorCode::kOutOfRange,
              Text("a sequence of ", size, " tensors has no position ", given));
}

void RunSequenceConstruct(Node& node) {
  OutputSequence(node, node.AllInputs());
}

void RunSequenceLength(Node& node) {
  node.Output(Scalar<int64_t>(std::ssize(SequenceInput(node))));
}

void RunSequenceAt(Node& node) {
  const std::vector<Tensor>& tensors = SequenceInput(node);
  node.Output(tensors[SequencePlace(node, 1, std::ssize(tensors) - 1)]);
}

void RunSequenceInsert(Node& node) {
  std::vector<Tensor> tensors = SequenceInput(node);
  tensors.insert(tensors.begin() + SequencePlace(node, 2, std::ssize(tensors)),
                 node.Input(1));
  OutputSequence(node, std::move(tensors));
}

void RunSequenceErase(Node& node) {
  std::vector<Tensor> tensors = SequenceInput(node);
  tensors.erase(tensors.begin() +
                SequencePlace(node, 1, std::ssize(tensors) - 1));
  OutputSequence(node, std::move(tensors));
}

void RunConcatFromSequence(Node& node) {
  node.Output((node.Flag("new_axis") ? Stack : Concat)(SequenceInput(node),
                                                       node.Int("axis")));
}

void RunSplitToSequence(Node& node) {
  constexpr int64_t kMaxParts = int64_t{1} << 20;
  const Tensor& x = node.Input(0);
  const int64_t axis = NormalizeAxis("axis", node.Int("axis", 0), x.shape());
  if (node.HasInput(1) && node.Input(1).rank() > 0)
    return OutputSequence(node, Split(x, node.KnownInts(1), axis));
  const int64_t size = x.shape()[axis];
  const int64_t part = node.HasInput(1) ? node.KnownInt(1) : 1;
  if (part < 1) node.Reject("needs parts of a positive size, got ", part);
  if (size / part > kMaxParts)
    node.Refuse("a sequence of more than ", kMaxParts, " tensors");
  if (!node.HasInput(1) && !node.Flag("keepdims", true))
    return OutputSequence(node, Unstack(x, axis));
  Dims sizes(size / part, part);
  if (size % part > 0) sizes.push_back(size % part);
  OutputSequence(node, Split(x, sizes, axis));
}

void RunSequenceMap(Node& node) {
  const size_t length = SequenceInput(node).size();
  std::vector<std::vector<Tensor>> results(
      node.GraphAttribute("body").outputs.size());
  for (size_t place = 0; place < length; ++place) {
    std::vector<Value> inputs;
    for (size_t i = 0; i < node.num_inputs(); ++i) {
      const Value& input = node.InputValue(i);
      if (input.sequence != nullptr && input.sequence->size() != length)
        node.Reject("needs sequences of one length");
      inputs.push_back(input.sequence != nullptr ? (*input.sequence)[place]
                                                 : input);
    }
    const std::vector<Value> outputs = node.RunGraph("body", inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].tensor.defined() || IsWidened(outputs[i].type))
        node.Refuse("a result that is not a tensor of a dtype");
      results[i].push_back(outputs[i].tensor);
    }
  }
  for (std::vector<Tensor>& result : results)
    OutputSequence(node, std::move(result));
}

// An optional is its value, or nothing.
void RunOptional(Node& node) {
  node.Output(node.HasInput(0) ? node.InputValue(0) : Value());
}

void RunOptionalHasElement(Node& node) {
  node.Output(Scalar(node.HasInput(0)));
}
void RunOptionalGetElement(Node& node) { node.Output(node.InputValue(0)); }

constexpr Operator kSequenceOperators[] = {
    {"SequenceEmpty", 11, RunSequenceConstruct, "", "dtype"},
    {"SequenceConstruct", 11, RunSequenceConstruct, "inputs..."},
    {"SequenceLength", 11, RunSequenceLength, "input_sequence", "",
     kReadsShapes},
    {"SequenceAt", 11, RunSequenceAt, "input_sequence !position"},
    {"SequenceInsert", 11, RunSequenceInsert,
     "input_sequence tensor !position"},
    {"SequenceErase", 11, RunSequenceErase, "input_sequence !position"},
    {"ConcatFromSequence", 11, RunConcatFromSequence, "input_sequence",
     "axis new_axis"},
    {"SplitToSequence", 11, RunSplitToSequence, "input !split",
     "axis keepdims"},
    {"SequenceMap", 17, RunSequenceMap, "input_sequence additional_inputs...",
     "body"},
    {"Optional", 15, RunOptional, "input", "type", kOwnTypes},
    {"OptionalHasElement", 15, RunOptionalHasElement, "input", "",
     kOwnTypes | kReadsShapes},
    {"OptionalGetElement", 15, RunOptionalGetElement, "input", "", kOwnTypes},
};

}  // namespace

Operators SequenceOperators() { return kSequenceOperators; }

}  // namespace tapeflow::internal::onnx
