#include "src/compiler/schedule/fusion_plan.h"

#include <algorithm>

#include "src/compiler/loops/build_nest.h"
#include "src/compiler/loops/kernel.h"
#include "src/compiler/node_kinds.h"
#include "src/core/axis_split.h"
#include "tapeflow/ops/reduction.h"

namespace tapeflow::internal {
namespace {

// Counts of copies and of instructions stop here, so that they cannot overflow.
constexpr int64_t kVeryMany = 1 << 20;

// Unrolls as much as keeps the code of the whole graph quick to make.
loops::Unrolling UnrollingFor(const Graph& graph,
                              const CompilerTarget& target) {
  constexpr int64_t kMaxInstructions = 200'000;
  // An interpreter pays for each instruction once for a block of points.
  constexpr int64_t kMinInterpretedPoints = 64;
  if (target.loops == CompilerTarget::Loops::kAsWritten) return {};
  for (const int64_t max_copies : {7 * 7 * 7, 32, 8}) {
    const loops::Unrolling unrolling = {
        max_copies, target.loops == CompilerTarget::Loops::kCompiled
                        ? 1
                        : kMinInterpretedPoints};
    int64_t added = 0;
    for (const Node& node : graph.nodes) {
      if (IsMap(node) && loops::SpaceOf(graph, node).num_elements() > 0)
        added += (unrolling.Copies(loops::SpaceOf(graph, node)) - 1) *
                 loops::CostOf(*node.op);
    }
    if (added <= kMaxInstructions) return unrolling;
  }
  return {};
}

// The views that regions do not take in. One ends a long chain, which each
// reader would otherwise walk. Or it is a small slice of an argument: a region
// copies all of an input that is not dense, and only a whole scan does so just
// once.
std::vector<bool> FindLastingViews(const GraphIndex& index,
                                   bool is_whole_scan) {
  constexpr int kMaxChain = 24;
  constexpr int64_t kMinShrinking = 8;
  constexpr int64_t kMinBytes = 16 << 10;
  const std::vector<Node>& nodes = index.graph().nodes;
  std::vector<bool> lasts(nodes.size());
  std::vector<int> chain(nodes.size());
  // The size of the argument or constant that a region would be given for a
  // view.
  std::vector<int64_t> given_bytes(nodes.size());
  for (NodeId id = 0; id < std::ssize(nodes); ++id) {
    if (!IsView(nodes[id])) continue;
    const NodeId source = index.producer_id(nodes[id].inputs[0]);
    const int64_t bytes = BytesOf(index.type(nodes[id].outputs[0]));
    const int64_t given = source == kNoNode
                              ? BytesOf(index.type(nodes[id].inputs[0]))
                              : given_bytes[source];
    const int length = source == kNoNode ? 1 : chain[source] + 1;
    lasts[id] = length > kMaxChain || (!is_whole_scan && given >= kMinBytes &&
                                       bytes <= given / kMinShrinking);
    chain[id] = lasts[id] ? 0 : length;
    given_bytes[id] = lasts[id] ? bytes : given;
  }
  return lasts;
}

}  // namespace

FusionPlan::FusionPlan(const GraphIndex& index, const CompilerTarget& target,
                       bool copies_views)
    : index_(index),
      nodes_(index.graph().nodes),
      unrolling_(UnrollingFor(index.graph(), target)),
      first_edges_(nodes_.size()),
      roles_(nodes_.size(), Role::kOpaque),
      families_(nodes_.size(), Family::kMixed),
      recomputations_(nodes_.size()),
      readers_(nodes_.size()) {
  const auto count = [&](DType dtype) {
    return std::ranges::count(
        index.graph().values, dtype,
        [](const Graph::Value& value) { return value.type.dtype; });
  };
  const Family usual = count(DType::kFloat64) > count(DType::kFloat32)
                           ? Family::kFloat64
                           : Family::kFloat32;
  const std::vector<bool> stays_view = FindLastingViews(index, copies_views);
  for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
    if (stays_view[id] || !IsFusable(nodes_[id])) continue;
    roles_[id] = Role::kPlaced;
    if (target.loops == CompilerTarget::Loops::kCompiled)
      families_[id] = FamilyOf(id, usual);
    first_edges_[id] = edges_.size();
    for (const ValueId input : nodes_[id].inputs)
      edges_.push_back(EdgeOf(id, input));
    recomputations_[id] = RecomputationOf(id);
  }
  for (auto id = static_cast<NodeId>(nodes_.size()); id-- > 0;) {
    if (roles_[id] != Role::kOpaque) {
      readers_[id].need_memory |= index.is_output(nodes_[id].outputs[0]);
      roles_[id] = RoleOf(id, copies_views);
    }
    NoteReader(id);
  }
}

bool FusionPlan::IsFusable(const Node& node) const {
  // Each part of a join along a long axis has loops of its own.
  constexpr size_t kMaxParts = 16;
  // An op cannot be on a tensor this large, but its loops' sizes could
  // overflow.
  constexpr int64_t kMaxElements = int64_t{1} << 48;
  const bool reduces =
      (node.op == &kSum || node.op == &kMax || node.op == &kMin) &&
      index_.type(node.inputs[0]).dtype == index_.type(node.outputs[0]).dtype;
  const bool indexes = node.op == &kReshape || node.op == &kBroadcastTo ||
                       node.op == &kTranspose || node.op == &kSlice ||
                       (IsJoin(node) && node.inputs.size() <= kMaxParts);
  if (!reduces && !indexes && (!IsMap(node) || node.op == &kScaleByPartial))
    return false;
  const auto fits = [&](ValueId value) {
    const Shape& shape = index_.shape(value);
    return shape.num_elements() > 0 && shape.num_elements() <= kMaxElements &&
           (shape.size() <= loops::kMaxLoops ||
            unrolling_.LongSizes(shape).size() <= loops::kMaxLoops);
  };
  return fits(node.outputs[0]) && std::ranges::all_of(node.inputs, fits);
}

FusionPlan::Family FusionPlan::FamilyOf(NodeId id, Family usual) const {
  const Node& node = nodes_[id];
  DType found = ComputedDTypeOf(index_.type(node.outputs[0]).dtype);
  for (const ValueId input : node.inputs) {
    const DType dtype = ComputedDTypeOf(index_.type(input).dtype);
    if (found == DType::kBool) found = dtype;
    if (dtype != found && dtype != DType::kBool) return Family::kMixed;
  }
  if (IsFloating(found))
    return IsSinglePrecision(found) ? Family::kFloat32 : Family::kFloat64;
  if (found != DType::kBool) return Family::kMixed;
  for (const ValueId input : node.inputs) {
    const NodeId source = index_.producer_id(input);
    if (source != kNoNode && roles_[source] != Role::kOpaque)
      return families_[source];
  }
  return usual;
}

FusionPlan::Edge FusionPlan::EdgeOf(NodeId id, ValueId input) const {
  const Node& node = nodes_[id];
  const Shape& from = index_.shape(input);
  const Shape& to = loops::SpaceOf(index_.graph(), node);
  if (node.op == &kReshape && !loops::KeepsAxes(from, to)) return Edge::kStored;
  const NodeId source = index_.producer_id(input);
  if (source != kNoNode && roles_[source] != Role::kOpaque &&
      families_[source] != families_[id])
    return Edge::kRepeated;
  if (node.op == &kTranspose) {
    Dims order;
    for (const int64_t axis :
         AttributesOf<TransposeAttributes>(node).permutation) {
      if (from[axis] > unrolling_.ShortLimit(from)) order.push_back(axis);
    }
    return std::ranges::is_sorted(order) ? Edge::kAligned : Edge::kTransposed;
  }
  const bool has_same_loops =
      from == to || unrolling_.LongSizes(from) == unrolling_.LongSizes(to);
  if (node.op != &kSlice && !IsJoin(node))
    return has_same_loops ? Edge::kAligned : Edge::kRepeated;
  const int64_t axis = node.op == &kSlice
                           ? AttributesOf<StridedPlaces>(node).axis
                           : JoinedAxis(node);
  return has_same_loops && from[axis] <= unrolling_.ShortLimit(from) &&
                 to[axis] <= unrolling_.ShortLimit(to)
             ? Edge::kAligned
             : Edge::kShifted;
}

FusionPlan::Recomputation FusionPlan::RecomputationOf(NodeId id) const {
  constexpr int64_t kMinReuse = 16;
  const Node& node = nodes_[id];
  const int64_t size = index_.shape(node.outputs[0]).num_elements();
  Recomputation again = {IsMap(node) ? loops::CostOf(*node.op) : 0, true};
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const NodeId source = index_.producer_id(node.inputs[i]);
    const int64_t own_size = index_.shape(node.inputs[i]).num_elements();
    if (source == kNoNode || edge(id, i) >= Edge::kRepeated) {
      again.reads_little &= own_size * kMinReuse <= size;
      continue;
    }
    again.cost += recomputations_[source].cost;
    again.reads_little &= recomputations_[source].reads_little;
    if (node.op->reduction)
      again.cost = (again.cost + 1) * std::min(own_size / size, kVeryMany);
  }
  again.cost = std::min(again.cost, kVeryMany);
  return again;
}

FusionPlan::Role FusionPlan::RoleOf(NodeId id, bool copies_views) const {
  // Storing a value and loading it again costs about this many instructions,
  // while it is in the cache and when it is not.
  constexpr int64_t kCachedTraffic = 8;
  constexpr int64_t kDistantTraffic = 40;
  constexpr int64_t kMinDistantBytes = 2 << 20;
  constexpr int64_t kMinLargeBytes = 16 << 10;
  constexpr int64_t kMaxJoinCopies = 32;
  constexpr int kMaxJoins = 4;

  const Node& node = nodes_[id];
  const Readers& readers = readers_[id];
  const Shape& space = loops::SpaceOf(index_.graph(), node);
  const int64_t bytes = BytesOf(index_.type(node.outputs[0]));
  const auto is_long = [&](int64_t axis) {
    return space[axis] > unrolling_.ShortLimit(space);
  };
  if (IsView(node)) {
    return readers.need_memory && copies_views && node.op != &kReshape
               ? Role::kPlaced
               : Role::kInlined;
  }
  if (node.op->reduction &&
      std::ranges::any_of(AttributesOf<ReduceAttributes>(node).axes, is_long))
    return Role::kTotal;
  const bool is_wanted_whole =
      readers.need_memory || readers.worst == Edge::kRepeated;
  if (IsJoin(node)) {
    if (!is_wanted_whole && readers.copies <= kMaxJoinCopies &&
        readers.joins < kMaxJoins)
      return Role::kInlined;
    // The memory plan has such parts made in their places, with no copy.
    return node.op == &kConcat && !copies_views && bytes >= kMinLargeBytes &&
                   AxisSplit(space, JoinedAxis(node)).outer == 1
               ? Role::kOpaque
               : Role::kPlaced;
  }
  if (is_wanted_whole) return Role::kPlaced;
  const auto [cost, reads_little] = recomputations_[id];
  if (reads_little && bytes >= kMinLargeBytes &&
      cost <= (bytes >= kMinDistantBytes ? kDistantTraffic : kCachedTraffic))
    return Role::kInlined;
  if (readers.worst == Edge::kAligned) return Role::kPlaced;
  // Under a transpose, each array that it reads could be read against its
  // order.
  const int64_t repeats =
      readers.worst == Edge::kTransposed ? readers.copies : readers.copies - 1;
  return repeats * cost <= kCachedTraffic ? Role::kInlined : Role::kPlaced;
}

void FusionPlan::NoteReader(NodeId id) {
  const Node& node = nodes_[id];
  const bool is_inlined = roles_[id] == Role::kInlined;
  const Readers own = is_inlined ? readers_[id] : Readers{.copies = 1};
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const NodeId source = index_.producer_id(node.inputs[i]);
    if (source == kNoNode) continue;
    Readers& readers = readers_[source];
    if (roles_[id] == Role::kOpaque || edge(id, i) == Edge::kStored ||
        own.need_memory) {
      readers.need_memory = true;
      continue;
    }
    readers.worst = std::max({readers.worst, own.worst, edge(id, i)});
    readers.copies = std::min(readers.copies + own.copies, kVeryMany);
    readers.joins = std::max(readers.joins, own.joins + (IsJoin(node) ? 1 : 0));
  }
}

}  // namespace tapeflow::internal
