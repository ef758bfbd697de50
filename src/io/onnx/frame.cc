#include "src/io/onnx/frame.h"

#include <new>
#include <stdexcept>
#include <string>
#include <typeinfo>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "src/io/onnx/quoted.h"

namespace tapeflow::internal::onnx {
namespace {

// Such as "Conv 'layer1/conv'". A node without a name goes by its output.
std::string Describe(const Step& step) {
  const NodeProto& node = *step.proto;
  const bool is_named = !node.name.empty() || node.outputs.empty();
  return Text(step.row->name, " ",
              Quoted(is_named ? node.name : node.outputs[0]));
}

// The type of the first input that is widened, if there is one.
std::optional<ElementType> WidenedTypeAmong(absl::Span<const Value> inputs) {
  for (const Value& input : inputs) {
    if (input.tensor.defined() &&
        input.type != ElementTypeOf(input.tensor.dtype()))
      return input.type;
  }
  return std::nullopt;
}

void RunOperator(const Operator& row, absl::Span<const Value> inputs,
                 Node& node) {
  const std::optional<ElementType> widened = WidenedTypeAmong(inputs);
  if (!widened || (row.traits & kOwnTypes) != 0) return row.run(node);
  if ((row.traits & (kKeepsType | kWrapsType)) == 0)
    node.Refuse("the type ", NameOf(*widened));
  row.run(node);
  Value& first = node.outputs().at(0);
  if (first.tensor.dtype() != DTypeOf(*widened))
    node.Refuse("the type ", NameOf(*widened), " beside another");
  first = {(row.traits & kWrapsType) != 0 ? WrapTo(first.tensor, *widened)
                                          : first.tensor,
           *widened};
}

}  // namespace

std::vector<Value> Frame::Run(const Body& body,
                              absl::Span<const Value> inputs) {
  if (inputs.size() != body.inputs.size()) {
    throw Error(ErrorCode::kInvalidArgument,
                Text("its graph takes ", body.inputs.size(),
                     " inputs, but should take ", inputs.size()));
  }
  for (size_t i = 0; i < inputs.size(); ++i)
    values_[body.inputs[i]] = inputs[i];
  for (const Step& step : body.steps) {
    try {
      RunStep(step);
    } catch (const Error& error) {
      // A transform catches its own kinds of Error, so they must keep their
      // type.
      if (typeid(error) != typeid(Error)) throw;
      FailWith(error.code(), Describe(step), error.what());
    } catch (const std::bad_alloc&) {
      FailWith(ErrorCode::kResourceExhausted, Describe(step), "out of memory");
    } catch (const std::length_error&) {
      FailWith(ErrorCode::kResourceExhausted, Describe(step), "out of memory");
    }
  }
  std::vector<Value> outputs;
  outputs.reserve(body.outputs.size());
  for (const Slot slot : body.outputs) outputs.push_back(values_[slot]);
  for (const Slot slot : body.freed) values_[slot] = {};
  return outputs;
}

void Frame::RunStep(const Step& step) {
  absl::InlinedVector<Value, 4> inputs;
  for (const Slot slot : step.inputs) inputs.push_back(values_[slot]);
  Node node(step, *this, inputs);
  RunOperator(*step.row, inputs, node);
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    if (step.outputs[i] == kOmitted) continue;
    if (i >= node.outputs().size()) node.Refuse("output ", i);
    values_[step.outputs[i]] = std::move(node.outputs()[i]);
  }
  for (const Slot slot : step.freed) values_[slot] = {};
}

}  // namespace tapeflow::internal::onnx
