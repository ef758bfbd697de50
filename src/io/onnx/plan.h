// A model with its names resolved and its functions inlined. Every value of
// every graph has a slot of its own, so a subgraph reads the values around it
// where they are.

#ifndef TAPEFLOW_SRC_IO_ONNX_PLAN_H_
#define TAPEFLOW_SRC_IO_ONNX_PLAN_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "src/io/onnx/operator.h"
#include "src/io/onnx/proto.h"

namespace tapeflow::internal::onnx {

using Slot = int32_t;

// It stands for an input or an output that is omitted, and is always empty.
inline constexpr Slot kOmitted = 0;

struct Step;

// A graph: the model's own, a branch, or the body of a loop.
struct Body {
  const GraphProto* proto = nullptr;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<Step> steps;
  // Those of its own values that last until it has given its outputs.
  std::vector<Slot> freed;
};

struct StepAttribute {
  std::string_view name;
  const AttributeProto* value;
  Body body;  // If it is a graph.
};

struct Step {
  const NodeProto* proto = nullptr;
  const Operator* row = nullptr;
  int64_t opset = 0;
  bool is_from_pytorch = false;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  std::vector<StepAttribute> attributes;
  // The values that no later step reads.
  std::vector<Slot> freed;
};

// A tensor that is stored in the file.
struct Initializer {
  std::string name;
  Slot slot;
  Value value;
};

struct Plan {
  Body main;
  // The declarations of the inputs of `main`.
  std::vector<const ValueInfoProto*> inputs;
  // Those of all the graphs, under distinct names.
  std::vector<Initializer> initializers;
  Slot num_slots = kOmitted + 1;
};

// Throws one Error that lists all that the model needs and we lack. The plan
// points into `model`.
Plan MakePlan(const ModelProto& model, bool may_draw);

}  // namespace tapeflow::internal::onnx

#endif  // TAPEFLOW_SRC_IO_ONNX_PLAN_H_
