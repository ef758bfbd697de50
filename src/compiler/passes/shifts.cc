#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "src/compiler/node_kinds.h"
#include "src/compiler/passes.h"
#include "src/graph/graph_index.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

// A region that shifts runs on one thread, which a longer vector would miss.
constexpr int64_t kMaxShifted = int64_t{1} << 17;

void ExpandShift(const OpCall& call) {
  const Tensor& x = call.input(0);
  const bool takes_next = AttributesOf<ShiftAttributes>(call).takes_next;
  const Tensor edge =
      call.inputs.size() > 1 ? call.input(1) : Zeros({1}, x.dtype());
  const Tensor rest = SliceCount(x, 0, takes_next ? 1 : 0, 1, x.size() - 1);
  call.outputs[0] = takes_next ? Concat({rest, edge}) : Concat({edge, rest});
}

// `node` as a shift, if it puts all of a vector but one end at the other end.
std::optional<Node> AsShift(const GraphIndex& index, const Node& node) {
  const bool is_concat = node.op == &kConcat && node.inputs.size() == 2;
  const auto padded = [&] {
    return AttributesOf<UnsliceAttributes>(node).places;
  };
  if (!is_concat && (node.op != &kUnslice || padded().step != 1))
    return std::nullopt;
  const TensorType& type = index.type(node.outputs[0]);
  if (type.shape.size() != 1 || !IsFloating(type.dtype) || type.shape[0] < 3 ||
      type.shape[0] > kMaxShifted)
    return std::nullopt;
  const bool takes_next =
      is_concat ? index.shape(node.inputs[1])[0] == 1 : padded().start == 0;
  const Node* slice =
      index.producer(node.inputs[is_concat && !takes_next ? 1 : 0]);
  if (slice == nullptr || slice->op != &kSlice ||
      index.shape(slice->inputs[0]) != type.shape)
    return std::nullopt;
  const auto [places, count] = AttributesOf<SliceAttributes>(*slice);
  if (places.start != (takes_next ? 1 : 0) || places.step != 1 ||
      count != type.shape[0] - 1)
    return std::nullopt;
  Node shift = {&kShiftByOne,
                {slice->inputs[0]},
                NodeAttributes(ShiftAttributes{takes_next}),
                node.outputs,
                node.origin};
  if (is_concat) shift.inputs.push_back(node.inputs[takes_next ? 1 : 0]);
  return shift;
}

bool AdjoinsMap(const GraphIndex& index, const Node& shift) {
  const Node* source = index.producer(shift.inputs[0]);
  return (source != nullptr && IsMap(*source)) ||
         std::ranges::any_of(index.users(shift.outputs[0]), [&](NodeId user) {
           return IsMap(index.graph().nodes[user]);
         });
}

}  // namespace

constinit const Schema<ShiftAttributes> kShiftByOne({
    .name = "ShiftByOne",
    .num_inputs = kVariadic,
    .infer = [](const OpCall& call, int) { return call.input(0).type(); },
    .run = ExpandShift,
    .expand = ExpandShift,
    .may_fail = false,
});

void FindShifts(Graph& graph) {
  const GraphIndex index(graph);
  // A region can shift only in the dtype of its machine. So a vector is shifted
  // only if all the floating maps of its length have its dtype.
  std::set<std::pair<int64_t, DType>> mapped;
  for (const Node& node : graph.nodes) {
    if (!IsMap(node)) continue;
    const TensorType& type = index.type(node.outputs[0]);
    mapped.emplace(type.shape.num_elements(), type.dtype);
  }
  const auto is_only_dtype = [&](const TensorType& type) {
    const DType other =
        IsSinglePrecision(type.dtype) ? DType::kFloat64 : DType::kFloat32;
    return mapped.contains({type.shape[0], type.dtype}) &&
           !mapped.contains({type.shape[0], other});
  };
  bool has_found = false;
  for (Node& node : graph.nodes) {
    std::optional<Node> shift = AsShift(index, node);
    if (!shift || !AdjoinsMap(index, *shift) ||
        !is_only_dtype(index.type(node.outputs[0])))
      continue;
    node = std::move(*shift);
    has_found = true;
  }
  if (has_found) RemoveDeadCode(graph);
}

}  // namespace tapeflow::internal
