#include <numeric>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/hash/hash.h"
#include "src/compiler/node_kinds.h"
#include "src/compiler/passes.h"
#include "src/core/hash_map.h"
#include "src/graph/graph_equality.h"
#include "src/graph/graph_index.h"

namespace tapeflow::internal {
namespace {

// Larger constants are not compared.
constexpr int64_t kMaxComparedBytes = int64_t{1} << 20;

struct Computation {
  const Node* node;

  bool operator==(const Computation& other) const {
    return node->op == other.node->op && node->inputs == other.node->inputs &&
           node->attributes == other.node->attributes;
  }

  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const Computation& computation) {
    hash = Hash::combine(std::move(hash), computation.node->op,
                         computation.node->inputs);
    for (const Attribute& attribute : computation.node->attributes) {
      hash = std::visit(
          [&](const auto& value) {
            return Hash::combine(std::move(hash), value);
          },
          attribute);
    }
    return hash;
  }
};

}  // namespace

void MergeCommonSubexpressions(Graph& graph) {
  std::vector<ValueId> first(graph.values.size());
  std::iota(first.begin(), first.end(), 0);

  HashMap<std::tuple<DType, Dims, std::string>, ValueId> constants;
  for (const auto& [value, tensor] : graph.captures) {
    if (tensor.handle().assignable() ||
        BytesOf(tensor.type()) > kMaxComparedBytes)
      continue;
    const Dims dims(tensor.shape().begin(), tensor.shape().end());
    first[value] =
        constants
            .try_emplace({tensor.dtype(), dims, ElementBytes(tensor)}, value)
            .first->second;
  }

  FlatMap<Computation, const Node*> seen;
  seen.Reserve(graph.nodes.size());
  for (Node& node : graph.nodes) {
    for (ValueId& input : node.inputs) input = first[input];
    if (IsEffect(node)) continue;
    const Node& earliest = *seen.FindOrAdd({&node}, [&] { return &node; });
    for (size_t i = 0; i < node.outputs.size(); ++i)
      first[node.outputs[i]] = earliest.outputs[i];
  }
  for (ValueId& output : graph.outputs) output = first[output];
}

}  // namespace tapeflow::internal
