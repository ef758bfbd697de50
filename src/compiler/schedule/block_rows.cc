// Finds the nodes that treat the rows of a batch separately, or sum over them.
// What they need runs before them, and what needs their sums runs after.

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "src/compiler/compiler.h"
#include "src/compiler/node_kinds.h"
#include "src/compiler/passes.h"
#include "src/compiler/schedule/region_ops.h"
#include "src/graph/graph_index.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/nn/convolution.h"
#include "src/ops/reduce/log_softmax_at.h"
#include "src/ops/state/require.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/softmax.h"
#include "tapeflow/ops/statistics.h"

namespace tapeflow::internal {
namespace {

// What a block may store, and what all blocks may share, to stay in a core's
// cache.
constexpr int64_t kBlockBytes = 768 << 10;
constexpr int64_t kMaxSharedBytes = 512 << 10;
// With more, a block's part of each is too small to be worth a call.
constexpr int kMaxStoredValues = 256;
// With fewer rows a product spends its time on its other operand.
constexpr int64_t kMinProductRows = 32;
// A sum over the rows that is fed back to them ends a region, and starts
// another.
constexpr int kMaxRegions = 4;
// Images too large for the cache still go one at a time, which saves memory, if
// there are enough to keep the threads busy.
constexpr int64_t kMinSingleImages = 16;

// The nodes that a region may take. A network's dense layers want many rows at
// once and its convolutions few, so the second kind leaves the first out.
enum class Scope : uint8_t { kAll, kImages };

// How a node splits by rows.
struct RowSplit {
  // Bit i is set if input i is cut into blocks, and the last bit stands for all
  // later inputs. The other inputs are the same for every block.
  uint64_t cut_inputs;
  // Whether the node's output is the sum of the blocks' results.
  bool sums = false;

  bool Cuts(size_t input) const {
    return (cut_inputs >> std::min<size_t>(input, 63) & 1) != 0;
  }
};
constexpr uint64_t kFirstInput = 0b01;
constexpr uint64_t kSecondInput = 0b10;
constexpr uint64_t kAllInputs = ~uint64_t{0};

// Whether the node's attribute `axis` is 0, or its list `axes` has 0.
bool WorksAlongFirstAxis(const Node& node) {
  const auto* axis = FindAttribute<int64_t>(*node.op, node.attributes, "axis");
  const auto* axes = FindAttribute<Dims>(*node.op, node.attributes, "axes");
  return (axis != nullptr && *axis == 0) ||
         (axes != nullptr && std::ranges::count(*axes, 0) > 0);
}

std::optional<RowSplit> SplitOfWindows(const GraphIndex& index,
                                       const Node& node, int64_t rows) {
  const bool takes_kernel_first = node.op == &kConvolutionOps[kConvInput];
  if (index.shape(node.inputs[takes_kernel_first ? 1 : 0])[0] != rows)
    return std::nullopt;
  if (takes_kernel_first) return RowSplit{kSecondInput};
  if (node.op == &kConvolutionOps[kConvOutput]) return RowSplit{kFirstInput};
  return RowSplit{kAllInputs, node.op == &kConvolutionOps[kConvKernel]};
}

std::optional<RowSplit> SplitOf(const GraphIndex& index, const Node& node,
                                int64_t rows, Scope scope) {
  if (node.outputs.size() != 1 || node.inputs.empty() || IsEffect(node))
    return std::nullopt;
  const auto has_rows = [&](const Shape& shape) {
    return !shape.empty() && shape[0] == rows;
  };
  const Shape& out = index.shape(node.outputs[0]);
  const Shape& first = index.shape(node.inputs[0]);
  if (SlidesWindow(node)) return SplitOfWindows(index, node, rows);
  if (scope == Scope::kImages && out.size() < 3 && first.size() < 3)
    return std::nullopt;
  if (IsProduct(node) && out.size() == 2) {
    // A narrow sum of the blocks' results would be rounded many times.
    const DType dtype = index.type(node.outputs[0]).dtype;
    if (!has_rows(first) || !IsFloating(dtype) ||
        (TransposesA(node) && (TransposesB(node) || IsNarrow(dtype))))
      return std::nullopt;
    return TransposesA(node) ? RowSplit{kAllInputs, true}
                             : RowSplit{kFirstInput};
  }
  if (node.op == &kSum && has_rows(first) && WorksAlongFirstAxis(node))
    return RowSplit{kAllInputs, true};
  if (!has_rows(out)) return std::nullopt;
  if (IsMap(node) || IsProduct(node) || node.op == &kBroadcastTo) {
    RowSplit split = {0};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Shape& shape = index.shape(node.inputs[i]);
      if (shape.size() == out.size() && has_rows(shape))
        split.cut_inputs |= uint64_t{1} << i;
    }
    return split;
  }
  bool separate = node.op == &kReshape || node.op == &kRequire;
  if (node.op->reduction || node.op == &kShareAmongTies ||
      node.op->batch == BatchAlongAxes) {
    separate = !WorksAlongFirstAxis(node);
  } else if (node.op == &kTranspose) {
    separate = AttributesOf<TransposeAttributes>(node).permutation[0] == 0;
  } else if (node.op == &kGather || node.op == &kScatterAdd) {
    separate = AttributesOf<GatherAttributes>(node).batch_axes > 0;
  } else if (node.op == &kSoftmax || node.op == &kLogSoftmax ||
             node.op == &kLogSoftmaxAt || node.op == &kLogSoftmaxAtGradient ||
             node.op == &kLogSumExp || node.op == &kNorm) {
    separate = first.size() > 1;
  }
  return separate && has_rows(first) ? std::optional(RowSplit{kAllInputs})
                                     : std::nullopt;
}

// The size of a first axis that has the most bytes behind it, or 0.
int64_t CommonestRows(const GraphIndex& index) {
  std::map<int64_t, double> bytes = {{0, 2.0 * kBlockBytes}};
  for (const Node& node : index.graph().nodes) {
    for (const ValueId output : node.outputs) {
      if (!IsView(node) && !index.shape(output).empty())
        bytes[index.shape(output)[0]] +=
            static_cast<double>(BytesOf(index.type(output)));
    }
  }
  return std::ranges::max_element(
             bytes, {}, [](const auto& entry) { return entry.second; })
      ->first;
}

class RowBlocker {
 public:
  RowBlocker(const GraphIndex& index, int64_t rows, Scope scope)
      : index_(index),
        rows_(rows),
        kinds_(index.graph().values.size(), Kind::kBefore),
        roles_(kinds_.size(), Role::kUnused) {
    const std::vector<Node>& nodes = index.graph().nodes;
    bool effects_are_after = false;
    // Whether an op in the region, or one that runs after it, may fail.
    bool region_may_fail = false;
    for (NodeId id = 0; id < std::ssize(nodes); ++id) {
      const Node& node = nodes[id];
      const std::optional<RowSplit> split = SplitOf(index, node, rows, scope);
      Kind kind = Kind::kBefore;
      // An assignment and an op that may fail keep their order.
      const bool is_write = IsWrite(node) && !node.op->differs_by_example;
      const bool waits = (effects_are_after && node.op->may_fail) ||
                         (is_write && region_may_fail);
      if (split && !waits && Admit(node, *split)) {
        region_may_fail |= node.op->may_fail;
        kind = split->sums ? Kind::kSum : Kind::kRows;
      } else if (waits || std::ranges::any_of(node.inputs, [&](ValueId input) {
                   return kinds_[input] != Kind::kBefore;
                 })) {
        kind = Kind::kAfter;
        effects_are_after |= IsEffect(node);
        region_may_fail |= node.op->may_fail;
      }
      for (const ValueId output : node.outputs) kinds_[output] = kind;
      (kind == Kind::kBefore  ? before_
       : kind == Kind::kAfter ? after_
                              : region_)
          .push_back(id);
    }
  }

  // Gives 0 if blocks would not pay. Fusion alone serves a region of only
  // elementwise ops, joins and sums, so what counts is the values that some
  // other op reads or writes.
  int64_t ChooseBlockRows() const {
    std::vector<bool> stored(kinds_.size());
    double shared_bytes = 0;
    bool has_products = false;
    bool has_images = false;
    for (const NodeId id : region_) {
      const Node& node = index_.graph().nodes[id];
      const ValueId output = node.outputs[0];
      if (kinds_[output] == Kind::kSum)
        shared_bytes += static_cast<double>(BytesOf(index_.type(output)));
      has_products |= IsProduct(node) && index_.shape(output).size() == 2;
      has_images |= SlidesWindow(node);
      if (IsMap(node) || IsView(node) || IsJoin(node) ||
          (node.op == &kSum && kinds_[output] == Kind::kSum))
        continue;
      stored[output] = true;
      for (const ValueId input : node.inputs) stored[input] = true;
    }
    double stored_bytes = 0;
    double num_stored = 0;
    for (ValueId value = 0; value < std::ssize(kinds_); ++value) {
      const auto bytes = static_cast<double>(BytesOf(index_.type(value)));
      if (roles_[value] == Role::kShared) shared_bytes += bytes;
      if (kinds_[value] != Kind::kRows || !stored[value] || LeavesRegion(value))
        continue;
      stored_bytes += bytes;
      ++num_stored;
    }
    if (stored_bytes < 2 * kBlockBytes || num_stored > kMaxStoredValues)
      return 0;
    const double row_bytes = stored_bytes / static_cast<double>(rows_);
    if (shared_bytes > std::max<double>(kMaxSharedBytes, row_bytes)) return 0;
    auto most = static_cast<int64_t>(kBlockBytes / row_bytes);
    if (most == 0 && has_images && rows_ >= kMinSingleImages) most = 1;
    if (most < (has_products ? kMinProductRows : 1)) return 0;
    // Blocks of nearly equal size, in whole vectors if they are large.
    const int64_t blocks = (rows_ - 1) / most + 1;
    const int64_t even = (rows_ - 1) / blocks + 1;
    return even < kMinProductRows ? even : (even + 15) / 16 * 16;
  }

  std::vector<Node> BlockedNodes(int64_t block_rows,
                                 const OptimizeOptions& options,
                                 Backend& backend) const {
    GraphIndex::Part part = index_.Extract(region_);
    auto region = std::make_shared<RowRegion>(std::move(part.graph));
    region->rows = rows_;
    region->block_rows = block_rows;
    for (const ValueId input : part.inputs)
      region->input_is_cut.push_back(roles_[input] == Role::kCut);
    for (const ValueId output : part.outputs)
      region->output_is_summed.push_back(kinds_[output] == Kind::kSum);
    const auto compile = [&](int64_t rows) {
      return std::make_shared<const CompiledBody>(
          backend.Load(Fuse(Resized(*region, rows), options, backend.target()),
                       GraphUse::kFunction));
    };
    const auto block = compile(block_rows);
    const auto last =
        rows_ % block_rows == 0 ? block : compile(rows_ % block_rows);

    std::vector<Node> nodes;
    nodes.reserve(before_.size() + 1 + after_.size());
    for (const NodeId id : before_) nodes.push_back(index_.graph().nodes[id]);
    nodes.push_back({&kRowBlocks,
                     {part.inputs.begin(), part.inputs.end()},
                     NodeAttributes(RowBlocksAttributes{
                         region.get(), block.get(), last.get()}),
                     {part.outputs.begin(), part.outputs.end()}});
    for (const NodeId id : after_) nodes.push_back(index_.graph().nodes[id]);
    return nodes;
  }

 private:
  enum class Kind : uint8_t { kBefore, kRows, kSum, kAfter };
  // What the region does with a value from before it.
  enum class Role : uint8_t { kUnused, kCut, kShared };

  bool Admit(const Node& node, const RowSplit& split) {
    const auto role_of = [&](size_t i) {
      return split.Cuts(i) ? Role::kCut : Role::kShared;
    };
    if (node.inputs.size() == 2 && node.inputs[0] == node.inputs[1] &&
        role_of(0) != role_of(1))
      return false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      const bool fits =
          kinds_[input] == Kind::kBefore
              ? roles_[input] == Role::kUnused || roles_[input] == role_of(i)
              : kinds_[input] == Kind::kRows && split.Cuts(i);
      if (!fits) return false;
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (kinds_[node.inputs[i]] == Kind::kBefore)
        roles_[node.inputs[i]] = role_of(i);
    }
    return true;
  }

  bool LeavesRegion(ValueId value) const {
    return index_.is_output(value) ||
           std::ranges::any_of(index_.users(value), [&](NodeId user) {
             return std::ranges::binary_search(after_, user);
           });
  }

  Graph Resized(const RowRegion& region, int64_t rows) const {
    Graph graph = region.graph();
    const auto resize = [&](ValueId value) {
      Dims dims = DimsOf(graph.values[value].type.shape);
      dims[0] = rows;
      graph.values[value].type.shape = Shape(dims);
    };
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      if (region.input_is_cut[i]) resize(graph.inputs[i]);
    }
    for (size_t i = 0; i < region_.size(); ++i) {
      if (kinds_[index_.graph().nodes[region_[i]].outputs[0]] == Kind::kSum)
        continue;
      Node& node = graph.nodes[i];
      resize(node.outputs[0]);
      if (node.op == &kReshape || node.op == &kBroadcastTo)
        node.attributes = NodeAttributes(
            ShapeAttributes{graph.values[node.outputs[0]].type.shape});
    }
    return graph;
  }

  const GraphIndex& index_;
  int64_t rows_;
  std::vector<Kind> kinds_;
  std::vector<Role> roles_;
  std::vector<NodeId> before_;
  std::vector<NodeId> region_;
  std::vector<NodeId> after_;
};

// Gives whether it found a region that pays.
bool BlockOneRegion(Graph& graph, Scope scope, const OptimizeOptions& options,
                    Backend& backend) {
  const GraphIndex index(graph);
  const int64_t rows = CommonestRows(index);
  if (rows < 2) return false;
  const RowBlocker blocker(index, rows, scope);
  const int64_t block_rows = blocker.ChooseBlockRows();
  if (block_rows == 0 || block_rows >= rows) return false;
  graph.nodes = blocker.BlockedNodes(block_rows, options, backend);
  return true;
}

}  // namespace

Graph BlockRows(Graph graph, const OptimizeOptions& options, Backend& backend) {
  const bool has_images = std::ranges::any_of(graph.nodes, SlidesWindow);
  for (int round = 0; round < kMaxRegions; ++round) {
    if (!BlockOneRegion(graph, Scope::kAll, options, backend) &&
        !(has_images &&
          BlockOneRegion(graph, Scope::kImages, options, backend)))
      break;
  }
  return graph;
}

}  // namespace tapeflow::internal
