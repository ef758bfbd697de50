// The group of one device's components. The caller's thread has all the ranks'
// tensors in hand, so nothing waits for a rank.

#include "src/distributed/parallel/group.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/core/device.h"
#include "src/core/placement.h"
#include "src/distributed/parallel/host_parts.h"
#include "src/ops/checks.h"
#include "src/ops/collective/collective.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

using ByRank = std::vector<Tensor>;

Tensor SumOfRanks(const Collective& collective, const ByRank& values) {
  if (values.size() == 1) return values[0];
  std::vector<const char*> terms;
  for (const Tensor& value : values) terms.push_back(cpu::Host(value).data());
  Tensor sum = cpu::Allocate(NameOf(collective), values[0].type());
  AddInOrder(sum.dtype(), terms, sum.size(), collective.mean,
             cpu::Host(sum).data());
  return sum;
}

// Ranks that get the same result share its buffer.
ByRank CombineRanks(const Collective& collective, ByRank values) {
  Tensor whole;
  switch (collective.kind) {
    case Collective::Kind::kBroadcast:
      whole = values[collective.root];
      break;
    case Collective::Kind::kAllGather:
      whole = Concat(values, collective.axis);
      break;
    case Collective::Kind::kAllReduce:
    case Collective::Kind::kReduceScatter:
      whole = SumOfRanks(collective, values);
  }
  for (int64_t r = 0; r < std::ssize(values); ++r) {
    values[r] = whole;
    if (collective.kind != Collective::Kind::kReduceScatter) continue;
    const int64_t share = whole.shape()[collective.axis] / std::ssize(values);
    values[r] = Slice(whole, collective.axis, r * share, (r + 1) * share);
  }
  return values;
}

class DeviceCommunicator final : public Communicator {
 public:
  explicit DeviceCommunicator(const Device& device)
      : Communicator(std::max(1, device.shared()->num_components()), 0,
                     device) {}

  void Run(const Collective& collective, Inputs inputs,
           absl::Span<Tensor> outputs) const override {
    const char* name = NameOf(collective);
    AbstractDevice& target = *device().shared();
    // Both are indexed by rank first.
    std::vector<std::vector<Tensor>> tensors(size());
    std::vector<std::vector<Tensor>> parts(size());
    for (const Tensor* input : inputs) {
      const Tensor placed = Transfer(name, *input, target);
      const ByRank components =
          target.num_components() > 0 ? target.Unpack(placed) : ByRank{placed};
      for (int r = 0; r < size(); ++r) tensors[r].push_back(components[r]);
    }
    for (int r = 0; r < size(); ++r) {
      parts[r] = HostParts(name, Borrow(tensors[r]));
      if (!std::ranges::equal(parts[0], parts[r], {}, &Tensor::type,
                              &Tensor::type)) {
        Fail(name, "needs the same shapes on all ranks, but rank 0 has ",
             TypesOfParts(parts[0]), " and rank ", r, " has ",
             TypesOfParts(parts[r]));
      }
    }
    for (size_t i = 0; i < parts[0].size(); ++i) {
      ResultTypeOf(collective, parts[0][i], size());
      ByRank values;
      for (const auto& own : parts) values.push_back(own[i]);
      values = CombineRanks(collective, std::move(values));
      for (int r = 0; r < size(); ++r) parts[r][i] = std::move(values[r]);
    }
    for (int r = 0; r < size(); ++r)
      tensors[r] = PlaceParts(parts[r], Borrow(tensors[r]));
    for (size_t i = 0; i < outputs.size(); ++i)
      outputs[i] = ForEachRank([&](int r) { return tensors[r][i]; });
  }
};

}  // namespace

std::shared_ptr<const Communicator> MakeDeviceCommunicator(
    const Device& device) {
  return std::make_shared<DeviceCommunicator>(device);
}

}  // namespace tapeflow::internal
