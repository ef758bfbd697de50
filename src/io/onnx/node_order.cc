#include "src/io/onnx/node_order.h"

#include <cstddef>
#include <functional>
#include <queue>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "src/core/hash_map.h"

namespace tapeflow::internal::onnx {
namespace {

// Its subgraphs may read outer values too.
void ForEachNameRead(const NodeProto& node,
                     absl::FunctionRef<void(std::string_view)> visit) {
  for (const std::string& name : node.inputs) visit(name);
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.graph == nullptr) continue;
    for (const NodeProto& inner : attribute.graph->nodes)
      ForEachNameRead(inner, visit);
    for (const ValueInfoProto& output : attribute.graph->outputs)
      visit(output.name);
  }
}

}  // namespace

// Kahn's algorithm, which always takes the earliest node that is ready.
void SortNodes(std::vector<NodeProto>& nodes) {
  HashMap<std::string_view, size_t> makers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].outputs) {
      if (!name.empty()) makers.emplace(name, i);
    }
  }
  std::vector<std::vector<size_t>> readers(nodes.size());
  std::vector<size_t> awaited(nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    ForEachNameRead(nodes[i], [&](std::string_view name) {
      const auto maker = makers.find(name);
      if (maker == makers.end() || maker->second == i) return;
      readers[maker->second].push_back(i);
      ++awaited[i];
    });
    if (awaited[i] == 0) ready.push(i);
  }
  std::vector<NodeProto> sorted;
  sorted.reserve(nodes.size());
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    sorted.push_back(std::move(nodes[next]));
    for (const size_t reader : readers[next]) {
      if (--awaited[reader] == 0) ready.push(reader);
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (awaited[i] != 0) sorted.push_back(std::move(nodes[i]));
  }
  nodes = std::move(sorted);
}

}  // namespace tapeflow::internal::onnx
