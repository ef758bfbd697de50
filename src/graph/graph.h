// A traced function: ops in the order they were called, over typed values.

#ifndef TAPEFLOW_SRC_GRAPH_GRAPH_H_
#define TAPEFLOW_SRC_GRAPH_GRAPH_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "src/core/op.h"
#include "src/core/origin.h"
#include "src/core/placement.h"

namespace tapeflow::internal {

using ValueId = int32_t;

inline bool HandleOrder(const Tensor& a, const Tensor& b) {
  return std::less<>()(&a.handle(), &b.handle());
}

// The attribute of that name, or null if the op has no such attribute of type
// T.
template <class T>
const T* FindAttribute(const OpDef& op, Attributes attributes,
                       std::string_view name) {
  const auto* found = std::ranges::find(op.attribute_names, name);
  if (found == op.attribute_names.end()) return nullptr;
  return std::get_if<T>(&attributes[found - op.attribute_names.begin()]);
}

struct Graph {
  struct Value {
    TensorType type;
    // Stands for a variable itself. Only effects take such a value.
    bool is_variable = false;
  };

  // A value from outside the function: a constant, a variable, or a handle of
  // an enclosing transform.
  struct Capture {
    ValueId value;
    Tensor tensor;
  };

  struct Node {
    const OpDef* op;
    absl::InlinedVector<ValueId, 4> inputs;
    std::vector<Attribute> attributes;
    absl::InlinedVector<ValueId, 2> outputs;
    SharedOrigin origin = nullptr;

    bool CrossesDevices() const {
      return op->crosses_devices || HoldsCrossingFunction(attributes);
    }
  };

  bool CrossesDevices() const {
    return std::ranges::any_of(nodes, &Node::CrossesDevices);
  }

  // Whether a capture is a handle of an enclosing transform. The graph is then
  // good only for as long as that transform runs.
  bool HasHiddenInputs() const {
    for (const Capture& capture : captures) {
      if (capture.tensor.handle().level() != 0) return true;
    }
    return false;
  }

  std::vector<Value> values;
  std::vector<ValueId> inputs;
  std::vector<Capture> captures;
  std::vector<Node> nodes;
  std::vector<ValueId> outputs;
  // The concrete tensors that the function used and that something else still
  // holds, with those that went only into constants. In HandleOrder.
  std::vector<Tensor> used_tensors;
};

// A graph that is ready to run.
class Executable {
 public:
  virtual ~Executable() = default;

  // The graph as it runs, after any passes.
  virtual const Graph& graph() const = 0;
  // The inputs have the graph's types. Several threads may call this at once.
  virtual void Run(Inputs inputs, absl::Span<Tensor> outputs) const = 0;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_GRAPH_H_
