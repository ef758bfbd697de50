#include <algorithm>
#include <utility>
#include <vector>

#include "src/compiler/passes.h"
#include "src/compiler/passes/rewriter.h"
#include "src/core/read.h"
#include "src/graph/replay.h"
#include "src/graph/widening.h"
#include "src/ops/control/loop_ops.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

// Unrolled, a scan fuses across steps, its products merge, and its gradient's
// second forward pass is a common subexpression. These bound the time to
// compile that.
constexpr int64_t kMaxUnrolledNodes = 6000;
constexpr int64_t kMaxUnrolledInGraph = 30000;

// These bound the memory that unrolling adds, past what goes with the size of
// the stacks that a scan has anyway.
constexpr double kMaxUnrolledBytes = 32 << 20;
constexpr double kMaxUnrolledBytesInGraph = 128 << 20;

// The bytes that one step computes. Unrolled, those of all the steps may be
// alive at once, since fusion starts each op as early as it can. Left out are
// views, what all steps share, and products that are added up in a carry, as a
// weight's gradient is.
double BytesOfStep(const ScanAttributes& parts) {
  const Graph& body = parts.body->graph();
  const GraphIndex index(body);
  const auto carries =
      absl::MakeConstSpan(body.outputs).first(parts.num_carried);
  const auto sums_product = [&](const Node& node) {
    return Is<formula::Add>(node) &&
           std::ranges::count(carries, node.outputs[0]) > 0 &&
           std::ranges::any_of(node.inputs, [&](ValueId term) {
             return index.producer(term) != nullptr &&
                    IsProduct(*index.producer(term));
           });
  };
  std::vector<bool> varies(body.values.size());
  for (size_t i = parts.num_captures; i < body.inputs.size(); ++i)
    varies[body.inputs[i]] = true;
  double bytes = 0;
  for (const Node& node : body.nodes) {
    if (!IsEffect(node) &&
        std::ranges::none_of(node.inputs,
                             [&](ValueId id) -> bool { return varies[id]; }))
      continue;
    const bool is_summed =
        sums_product(node) ||
        (IsProduct(node) && index.has_one_use(node.outputs[0]) &&
         sums_product(body.nodes[index.users(node.outputs[0])[0]]));
    for (const ValueId output : node.outputs) {
      varies[output] = true;
      if (!is_summed && !IsView(node) && node.op != &kSplit)
        bytes += static_cast<double>(BytesOf(index.type(output)));
    }
  }
  return bytes;
}

// What unrolling the scan may add to its memory, past twice its stacks.
double ExtraBytesUnrolled(const GraphIndex& index, const Node& scan) {
  const auto parts = AttributesOf<ScanAttributes>(scan);
  const auto length = static_cast<double>(index.shape(scan.inputs.back())[0]);
  double bytes = (length - 1) * BytesOfStep(parts);
  for (size_t i = parts.num_captures + parts.num_carried;
       i < scan.inputs.size(); ++i)
    bytes -= 2 * static_cast<double>(BytesOf(index.type(scan.inputs[i])));
  for (size_t i = parts.num_carried; i < scan.outputs.size(); ++i)
    bytes -= 2 * static_cast<double>(BytesOf(index.type(scan.outputs[i])));
  return std::max(bytes, 0.0);
}

// How many ops a scan of this body may be unrolled to. Steps fuse with each
// other only if they are elementwise, and that pays only for values that would
// leave the cache. Only large products gain from merging. Any other body runs
// as fast in a loop, which keeps far fewer values.
int64_t UnrollingLimit(const Graph& body) {
  constexpr int64_t kMaxOtherNodes = 200;
  constexpr int64_t kMinLargeTerms = 4096;
  constexpr int64_t kMinLargeBytes = 256 << 10;
  const GraphIndex index(body);
  // A sum that is only added to another is the gradient of a broadcast.
  const auto feeds_map = [&](const Node& sum) {
    return std::ranges::any_of(index.users(sum.outputs[0]), [&](NodeId user) {
      return IsMap(body.nodes[user]) && !Is<formula::Add>(body.nodes[user]);
    });
  };
  bool is_elementwise = true;
  for (const Node& node : body.nodes) {
    is_elementwise &= IsMap(node) || node.op == &kBroadcastTo ||
                      node.op == &kReshape ||
                      (node.op == &kSum && !feeds_map(node)) ||
                      (node.op->only_for_gradients && node.op != &kSplit);
    if (!IsProduct(node)) continue;
    const Shape& a = body.values[node.inputs[0]].type.shape;
    const int64_t size = body.values[node.outputs[0]].type.shape.num_elements();
    if (size > 0 && a[TransposesA(node) ? -2 : -1] > kMinLargeTerms / size)
      return kMaxUnrolledNodes;
  }
  const bool leaves_cache =
      std::ranges::any_of(body.values, [](const Graph::Value& value) {
        return BytesOf(value.type) >= kMinLargeBytes;
      });
  return is_elementwise && leaves_cache ? kMaxUnrolledNodes : kMaxOtherNodes;
}

// A loop's body, of which the part that depends only on the captures has run.
// A loop of no steps must not fail, so an op that could is left inside.
class HoistedBody {
 public:
  HoistedBody(Graph body, Leaves captures)
      : body_(std::move(body)), num_captures_(captures.size()) {
    RemoveDeadCode(body_);
    values_ = InitialValues(body_, captures);
    for (const Node& node : body_.nodes) {
      const bool invariant =
          std::ranges::all_of(node.inputs, [&](ValueId input) {
            return values_[input].defined() &&
                   !WidensLargeTensor(*node.op, values_[input].type(),
                                      node.attributes);
          });
      if (invariant && !node.op->may_fail) {
        ApplyNode(node, values_);
      } else {
        varying_.push_back(&node);
      }
    }
  }

  Tensors operator()(Leaves rest) const {
    Tensors values = values_;
    for (size_t i = 0; i < rest.size(); ++i)
      values[body_.inputs[num_captures_ + i]] = rest[i];
    for (const Node* node : varying_) ApplyNode(*node, values);
    return ValuesAt(values, body_.outputs);
  }

 private:
  Graph body_;
  size_t num_captures_;
  Tensors values_;
  std::vector<const Node*> varying_;
};

void HoistScan(Rewriter& rewriter, const Node& node) {
  const auto parts = AttributesOf<ScanAttributes>(node);
  const Tensors inputs = rewriter.InputsOf(node);
  Graph body = parts.body->graph();
  std::vector<ValueId> kept;
  body.outputs.clear();
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const ValueId output = node.outputs[i];
    if (i >= parts.num_carried && rewriter.users(output).empty() &&
        !rewriter.is_output(output))
      continue;
    kept.push_back(output);
    body.outputs.push_back(parts.body->graph().outputs[i]);
  }
  const Tensors outputs =
      FlatScan(HoistedBody(std::move(body), parts.Captures(inputs)),
               parts.Carry(inputs), parts.Xs(inputs), {parts.reverse});
  for (size_t i = 0; i < kept.size(); ++i) rewriter[kept[i]] = outputs[i];
}

void HoistWhile(Rewriter& rewriter, const Node& node) {
  const auto parts = AttributesOf<WhileAttributes>(node);
  const Tensors inputs = rewriter.InputsOf(node);
  const HoistedBody condition(parts.condition->graph(), parts.Captures(inputs));
  const HoistedBody body(parts.body->graph(), parts.Captures(inputs));
  const auto holds = [&](Leaves carry) {
    return Tensors{condition(carry).back()};
  };
  const Tensors last =
      FlatWhile(holds, body, parts.Carry(inputs), parts.options());
  for (size_t i = 0; i < last.size(); ++i) rewriter[node.outputs[i]] = last[i];
}

}  // namespace

Graph SimplifyLoops(const Graph& graph) {
  Rewriter rewriter(graph);
  int64_t budget = kMaxUnrolledInGraph;
  double bytes_left = kMaxUnrolledBytesInGraph;
  return rewriter.Run([&](const Node& node) {
    if (IsWhile(*node.op)) return HoistWhile(rewriter, node);
    if (node.op->control == Control::kBranch &&
        HasValues(rewriter[node.inputs[0]]))
      return rewriter.Copy(node, node.op->run);
    if (!IsScan(*node.op)) return rewriter.Copy(node);
    const Graph& body = AttributesOf<ScanAttributes>(node).body->graph();
    const int64_t length =
        std::min(rewriter.shape(node.inputs.back())[0], kMaxUnrolledNodes + 1);
    int64_t step_ops = 0;
    for (const Node& inner : body.nodes)
      step_ops += inner.op == &kSplit ? std::ssize(inner.outputs) : 1;
    const int64_t unrolled = length * std::max<int64_t>(step_ops, 1);
    const bool is_innermost =
        std::ranges::none_of(body.nodes, [](const Node& inner) {
          return inner.op->num_outputs == kVariadic &&
                 !inner.op->only_for_gradients;
        });
    if (!is_innermost || unrolled > std::min(budget, UnrollingLimit(body)))
      return HoistScan(rewriter, node);
    const double bytes = ExtraBytesUnrolled(rewriter, node);
    if (bytes > std::min(bytes_left, kMaxUnrolledBytes))
      return HoistScan(rewriter, node);
    budget -= unrolled;
    bytes_left -= bytes;
    rewriter.Copy(node, node.op->run);
  });
}

}  // namespace tapeflow::internal
