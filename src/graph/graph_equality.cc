#include "src/graph/graph_equality.h"

#include <algorithm>
#include <string>

#include "src/core/host.h"
#include "src/core/level.h"

namespace tapeflow::internal {
std::string ElementBytes(const Tensor& constant) {
  std::string bytes(constant.size() * SizeOf(constant.dtype()), '\0');
  ToMemory(OnHost(constant), bytes.data());
  return bytes;
}

bool AreSameGraph(const Graph& a, const Graph& b) {
  const auto same_node = [](const Graph::Node& x, const Graph::Node& y) {
    return x.op == y.op && x.inputs == y.inputs && x.outputs == y.outputs &&
           x.attributes == y.attributes && x.origin == y.origin;
  };
  const auto same_capture = [](const Graph::Capture& x,
                               const Graph::Capture& y) {
    return x.value == y.value && x.tensor.type() == y.tensor.type() &&
           ElementBytes(x.tensor) == ElementBytes(y.tensor);
  };
  return a.inputs == b.inputs && a.outputs == b.outputs &&
         std::ranges::equal(a.nodes, b.nodes, same_node) &&
         std::ranges::equal(a.values, b.values, {}, &Graph::Value::type,
                            &Graph::Value::type) &&
         std::ranges::equal(a.captures, b.captures, same_capture);
}

}  // namespace tapeflow::internal
