// Seen over all ranks at once each collective is linear, so its gradient is its
// transpose: AllReduce is its own, AllGather and ReduceScatter are each
// other's, and that of Broadcast sums onto the root.

#include "src/ops/collective/collective.h"

#include <utility>
#include <vector>

#include "gradients/families.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow::internal {
namespace {

std::vector<Tensor> TransposeCollective(const Collective& forward,
                                        const Group& group,
                                        std::vector<Tensor> gradients) {
  using Kind = Collective::Kind;
  const Kind kind = forward.kind == Kind::kAllGather ? Kind::kReduceScatter
                    : forward.kind == Kind::kReduceScatter ? Kind::kAllGather
                                                           : Kind::kAllReduce;
  if (forward.mean && kind == Kind::kAllGather) {
    for (Tensor& g : gradients) g = g / group.size();
  }
  gradients = ApplyCollective({.kind = kind,
                               .axis = forward.axis,
                               .mean = forward.mean && kind == Kind::kAllReduce,
                               .order = forward.order + 1},
                              group, std::move(gradients));
  if (forward.kind == Kind::kBroadcast) {
    const Tensor is_root = Equal(group.ranks(), forward.root);
    for (Tensor& g : gradients) g = Where(is_root, g, 0);
  }
  return gradients;
}

// A gradient that is zero here need not be so on other ranks, so it is sent.
void CollectiveGradient(const ForwardOperation& op, Adjoints dy, Adjoints dx) {
  std::vector<Tensor> wanted;
  for (int i = 0; i < op.num_inputs(); ++i) {
    if (op.wants(i)) wanted.push_back(OrZeros(dy[i], op.output_type(i)));
  }
  wanted = TransposeCollective(CollectiveOf(op.op(), op.attributes()),
                               GroupOf(op.attributes()), std::move(wanted));
  auto next = wanted.begin();
  for (int i = 0; i < op.num_inputs(); ++i) {
    if (op.wants(i)) dx[i] = std::move(*next++);
  }
}

}  // namespace

void AddCollectiveRules(RuleTable& rules) {
  // Only some ranks may be at a singular point, so they cannot ask the others.
  for (const OpDef& op : kCollectives)
    rules.Add(op,
              {.backward = CollectiveGradient, .masking = Masking::kUnknown});
}

}  // namespace tapeflow::internal
