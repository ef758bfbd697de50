#ifndef TAPEFLOW_SRC_GRAPH_GRAPH_INDEX_H_
#define TAPEFLOW_SRC_GRAPH_GRAPH_INDEX_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "src/graph/graph.h"

namespace tapeflow::internal {

using NodeId = int32_t;
inline constexpr NodeId kNoNode = -1;

inline int64_t BytesOf(const TensorType& type) {
  return type.shape.num_elements() * SizeOf(type.dtype);
}

// Who makes and who uses each value of a graph.
class GraphIndex {
 public:
  explicit GraphIndex(const Graph& graph);

  const Graph& graph() const { return graph_; }
  const TensorType& type(ValueId value) const {
    return graph_.values[value].type;
  }
  const Shape& shape(ValueId value) const { return type(value).shape; }

  // kNoNode for an input or a capture.
  NodeId producer_id(ValueId value) const { return producers_[value]; }
  const Graph::Node* producer(ValueId value) const {
    return producers_[value] == kNoNode ? nullptr
                                        : &graph_.nodes[producers_[value]];
  }
  // In order, with a node once for each of its inputs that is this value.
  absl::Span<const NodeId> users(ValueId value) const {
    return absl::MakeConstSpan(users_).subspan(
        first_user_[value], first_user_[value + 1] - first_user_[value]);
  }
  bool is_output(ValueId value) const { return is_output_[value]; }
  bool has_one_use(ValueId value) const {
    return users(value).size() == 1 && !is_output(value);
  }

  // Some nodes, in order, as a graph of their own.
  struct Part {
    Graph graph;
    // The values of the whole that it takes and that it gives.
    std::vector<ValueId> inputs;
    std::vector<ValueId> outputs;
  };
  Part Extract(absl::Span<const NodeId> nodes) const;

 private:
  const Graph& graph_;
  std::vector<NodeId> producers_;
  std::vector<size_t> first_user_;
  std::vector<NodeId> users_;
  std::vector<bool> is_output_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_GRAPH_INDEX_H_
