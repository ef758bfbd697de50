#ifndef TAPEFLOW_SRC_GRAPH_SUBGRAPH_H_
#define TAPEFLOW_SRC_GRAPH_SUBGRAPH_H_

#include <algorithm>
#include <cstddef>
#include <limits>
#include <memory>
#include <variant>
#include <vector>

#include "src/core/schema.h"
#include "src/graph/interpreter.h"

namespace tapeflow::internal {

// The body of an op such as Scan. It captures nothing but constants of rank 0
// on the host, so the variables of its effects are among its inputs.
class Subgraph : public Function {
 public:
  static constexpr AttributeKind kAttributeKind = AttributeKind::kBody;

  // Throws if bodies lie more than kMaxBodyDepth deep in one another.
  explicit Subgraph(Graph traced);

  bool crosses_devices() const override { return crosses_devices_; }
  bool sums_components() const override { return sums_components_; }

  // Whether it, or a body within it, takes a random key.
  bool draws() const { return draws_; }
  // Whether it changes a variable in any other way.
  bool assigns() const { return assigns_; }
  // Whether it changes the variable that is its input i, in either way.
  bool writes(size_t i) const {
    return !written_.empty() && written_[graph().inputs[i]];
  }

  const Graph& graph() const { return interpreter_.graph(); }
  size_t num_outputs() const { return graph().outputs.size(); }
  const TensorType& output_type(size_t i) const {
    return graph().values[graph().outputs[i]].type;
  }

  std::vector<Tensor> operator()(absl::Span<const Tensor> inputs) const {
    std::vector<Tensor> outputs(num_outputs());
    interpreter_.Run(Borrow(inputs), absl::MakeSpan(outputs));
    return outputs;
  }

 private:
  Interpreter interpreter_;
  bool crosses_devices_;
  bool sums_components_ = false;
  int depth_ = 1;  // 1 for a body that holds no other.
  bool draws_ = false;
  bool assigns_ = false;
  // For each value, or empty if there is no effect.
  std::vector<bool> written_;
};

// Null unless the attribute is a function of class T.
template <class T>
const T* FunctionAs(const Attribute& attribute) {
  const auto* held = std::get_if<std::shared_ptr<const Function>>(&attribute);
  return held == nullptr ? nullptr : dynamic_cast<const T*>(held->get());
}

inline const Subgraph& SubgraphOf(const Attribute& attribute) {
  return static_cast<const Subgraph&>(
      *std::get<std::shared_ptr<const Function>>(attribute));
}

// The attributes of an op that holds one body, or the first of them.
struct BodyAttributes {
  const Subgraph* body;
};

inline const Subgraph& BodyOf(Attributes attributes) {
  return *FromList<BodyAttributes>(attributes).body;
}

// The OpDef::num_variables of an op of which any input may be a variable.
inline constexpr int kAnyVariables = std::numeric_limits<int>::max();

// Whether `op` is the form of Cond, Scan, While or Checkpoint whose bodies have
// effects. It takes their variables by reference, among its captures.
inline bool HoldsEffects(const OpDef& op) {
  return op.num_variables > 0 && HoldsBody(op);
}

// The attributes that are the bodies of `op`, which come first.
inline Attributes BodiesIn(const OpDef& op, Attributes attributes) {
  return attributes.first(
      std::ranges::count(op.attribute_kinds, AttributeKind::kBody));
}

// The questions of a Subgraph, asked of any op with these attributes.
bool Draws(const OpDef& op, Attributes attributes);
bool Assigns(const OpDef& op, Attributes attributes);
bool WritesInput(const OpDef& op, Attributes attributes, size_t i);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_SUBGRAPH_H_
