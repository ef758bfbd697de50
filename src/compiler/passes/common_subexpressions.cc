#include <algorithm>
#include <numeric>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/hash/hash.h"
#include "src/compiler/node_kinds.h"
#include "src/compiler/passes.h"
#include "src/core/hash_map.h"
#include "src/core/host.h"
#include "src/core/level.h"
#include "src/graph/graph_equality.h"
#include "src/graph/graph_index.h"

namespace tapeflow::internal {
namespace {

// Finds equal constants, in a time that does not depend on their sizes. A small
// one is known by its elements. A larger one is known by a sample of them, and
// is compared in full with the first that had the same, while a budget lasts.
class ConstantFinder {
 public:
  // An earlier value that holds the same as `capture`, or else its own.
  ValueId Find(const Graph::Capture& capture) {
    const Tensor& tensor = capture.tensor;
    const int64_t bytes = BytesOf(tensor.type());
    const bool is_small = bytes <= kSmallBytes;
    budget_ += kSmallBytes;
    const Graph::Capture& first =
        *seen_
             .try_emplace({tensor.dtype(),
                           Dims(tensor.shape().begin(), tensor.shape().end()),
                           is_small ? ElementBytes(tensor) : Sample(tensor)},
                          &capture)
             .first->second;
    if (is_small || &first == &capture || AreSameView(first.tensor, tensor))
      return first.value;
    if (bytes > budget_) return capture.value;
    budget_ -= bytes;
    return AreSameConstant(first.tensor, tensor) ? first.value : capture.value;
  }

 private:
  static constexpr int64_t kSmallBytes = 4 << 10;

  static std::string Sample(const Tensor& tensor) {
    constexpr int64_t kSamples = 8;
    const auto& host = As<HostHandle>(tensor);
    const int64_t size = SizeOf(tensor.dtype());
    std::string sample;
    for (int64_t i = 0; i < kSamples; ++i) {
      int64_t index = (tensor.size() - 1) / (kSamples - 1) * i;
      int64_t offset = host.dense() ? index : 0;
      for (int64_t axis = tensor.rank(); !host.dense() && axis-- > 0;) {
        offset += index % tensor.shape()[axis] * host.strides()[axis];
        index /= tensor.shape()[axis];
      }
      sample.append(host.data() + offset * size, size);
    }
    return sample;
  }

  // For tensors of one type.
  static bool AreSameView(const Tensor& a, const Tensor& b) {
    const auto& x = As<HostHandle>(a);
    const auto& y = As<HostHandle>(b);
    return x.data() == y.data() && x.dense() == y.dense() &&
           (x.dense() ||
            std::equal(x.strides(), x.strides() + a.rank(), y.strides()));
  }

  HashMap<std::tuple<DType, Dims, std::string>, const Graph::Capture*> seen_;
  int64_t budget_ = int64_t{1} << 20;  // In bytes.
};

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

  ConstantFinder constants;
  for (const Graph::Capture& capture : graph.captures) {
    if (!capture.tensor.handle().assignable())
      first[capture.value] = constants.Find(capture);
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
