// The collectives among processes. MPI only moves bytes. Each element is summed
// by one rank, in the order of the ranks, so the bits are the same everywhere
// and the same as on a parallel device, which MPI_Allreduce does not promise.

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/core/fail.h"
#include "src/distributed/mpi/world.h"
#include "src/distributed/parallel/host_parts.h"
#include "src/ops/checks.h"
#include "src/ops/collective/collective.h"
#include "tapeflow/device/mpi.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

// Both limits count the bytes that go to each rank. A tensor below the first is
// packed into a bucket with others, since copying it costs less than messages
// of its own. The second bounds a bucket and a round of messages, so that what
// arrives is summed while it is in the cache.
constexpr int64_t kBucketBelow = int64_t{64} << 10;
constexpr int64_t kRoundBytes = int64_t{1} << 20;

using Memory = MpiWorld::Memory;

Memory MemoryOf(const Tensor& dense) {
  return {cpu::Host(dense).data(),
          static_cast<size_t>(dense.size() * SizeOf(dense.dtype()))};
}

// One call's work on this rank, for dense tensors on the host.
class RankTransfer {
 public:
  RankTransfer(const MpiWorld& world, const Collective& collective)
      : world_(world), collective_(collective), name_(NameOf(collective)) {}

  void Run(std::vector<Tensor>& parts) const {
    using Kind = Collective::Kind;
    if (collective_.kind == Kind::kAllReduce) return AllReduceInBuckets(parts);
    for (Tensor& x : parts) {
      x = collective_.kind == Kind::kBroadcast   ? Broadcast(x)
          : collective_.kind == Kind::kAllGather ? AllGather(x)
                                                 : ReduceScatter(x);
    }
  }

 private:
  // `whole` is cut, between elements of `dtype`, into a shard for each rank.
  // This gives that of `rank`.
  Memory Shard(Memory whole, DType dtype, int rank) const {
    const size_t count = whole.size() / SizeOf(dtype);
    const auto start = [&](int r) {
      return count * r / world_.size() * SizeOf(dtype);
    };
    return whole.subspan(start(rank), start(rank + 1) - start(rank));
  }

  // Sets `sum` to the sum of this rank's shard of every rank's `whole`.
  void SumShards(Memory whole, DType dtype, Memory sum) const {
    const int64_t count = std::ssize(sum) / SizeOf(dtype);
    const Tensor inbox = cpu::Allocate(name_, {dtype, {world_.size(), count}});
    const auto outgoing = [&](int r) { return Shard(whole, dtype, r); };
    const auto incoming = [&](int r) {
      return Shard(MemoryOf(inbox), dtype, r);
    };
    world_.Exchange(outgoing, incoming);
    std::vector<const char*> terms(world_.size());
    for (int r = 0; r < world_.size(); ++r)
      terms[r] = (r == world_.rank() ? outgoing(r) : incoming(r)).data();
    AddInOrder(dtype, terms, count, collective_.mean, sum.data());
  }

  // Fills the other shards of `whole` from the ranks that have them.
  void GatherShards(Memory whole, DType dtype) const {
    world_.Exchange([&](int) { return Shard(whole, dtype, world_.rank()); },
                    [&](int r) { return Shard(whole, dtype, r); });
  }

  Tensor AllReduce(const Tensor& x) const {
    Tensor sum = cpu::Allocate(name_, x.type());
    const size_t round = kRoundBytes * world_.size();
    for (size_t at = 0; at < MemoryOf(x).size(); at += round) {
      const Memory out = MemoryOf(sum).subspan(at, round);
      SumShards(MemoryOf(x).subspan(at, round), x.dtype(),
                Shard(out, x.dtype(), world_.rank()));
      GatherShards(out, x.dtype());
    }
    return sum;
  }

  // The results are views of one buffer, so nothing is copied back.
  void AllReduceBucket(absl::Span<Tensor* const> members) const {
    if (members.empty()) return;
    int64_t count = 0;
    for (const Tensor* x : members) count += x->size();
    Tensor bucket = cpu::Allocate(name_, {members[0]->dtype(), {count}});
    for (char* next = MemoryOf(bucket).data(); const Tensor* x : members)
      next = std::ranges::copy(MemoryOf(*x), next).out;
    bucket = AllReduce(bucket);
    for (int64_t at = 0; Tensor * x : members) {
      *x = cpu::View(bucket, x->type(), at, nullptr);
      at += x->size();
    }
  }

  void AllReduceInBuckets(std::vector<Tensor>& parts) const {
    std::vector<Tensor*> bucket;
    int64_t held = 0;
    for (Tensor& x : parts) {
      const int64_t bytes = std::ssize(MemoryOf(x));
      if (bytes >= kBucketBelow * world_.size()) {
        x = AllReduce(x);
        continue;
      }
      if (held + bytes > kRoundBytes * world_.size()) {
        AllReduceBucket(std::exchange(bucket, {}));
        held = 0;
      }
      bucket.push_back(&x);
      held += bytes;
    }
    AllReduceBucket(bucket);
  }

  Tensor Broadcast(const Tensor& x) const {
    Tensor result =
        world_.rank() == collective_.root ? x : cpu::Allocate(name_, x.type());
    world_.Broadcast(MemoryOf(result), static_cast<int>(collective_.root));
    return result;
  }

  // The number of elements before the collective's axis, and from it on.
  std::pair<int64_t, int64_t> AroundAxis(const Shape& shape) const {
    const AxisSplit split(shape, NormalizeAxis(name_, collective_.axis, shape));
    return {split.outer, split.size * split.inner};
  }

  Tensor AllGather(const Tensor& x) const {
    const auto [outer, inner] = AroundAxis(x.shape());
    const Tensor by_rank =
        cpu::Allocate(name_, {x.dtype(), {world_.size(), outer, inner}});
    std::ranges::copy(
        MemoryOf(x), Shard(MemoryOf(by_rank), x.dtype(), world_.rank()).data());
    GatherShards(MemoryOf(by_rank), x.dtype());
    return Reshape(Transpose(by_rank, {1, 0, 2}),
                   ResultTypeOf(collective_, x, world_.size()).shape);
  }

  Tensor ReduceScatter(const Tensor& x) const {
    Tensor sum =
        cpu::Allocate(name_, ResultTypeOf(collective_, x, world_.size()));
    const auto [outer, inner] = AroundAxis(sum.shape());
    const Tensor by_rank = cpu::Dense(
        name_, Transpose(Reshape(x, {outer, world_.size(), inner}), {1, 0, 2}));
    SumShards(MemoryOf(by_rank), x.dtype(), MemoryOf(sum));
    return sum;
  }

  const MpiWorld& world_;
  const Collective& collective_;
  const char* name_;
};

// As in "a gradient's AllReduce(float32[2], mean)".
std::string DescribeCall(const Collective& collective,
                         absl::Span<const Tensor> parts) {
  return Text(collective.order > 0 ? "a gradient's " : "", NameOf(collective),
              "(", TypesOfParts(parts),
              collective.axis != 0 ? Text(", axis ", collective.axis) : "",
              collective.root != 0 ? Text(", root ", collective.root) : "",
              collective.mean ? ", mean" : "", ")",
              collective.order > 1 ? Text(" of order ", collective.order) : "");
}

class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(MpiWorld& world)
      : Communicator(world.size(), world.rank(), Device()), world_(world) {}

  void Run(const Collective& collective, Inputs inputs,
           absl::Span<Tensor> outputs) const override {
    const char* name = NameOf(collective);
    std::vector<Tensor> parts = HostParts(name, inputs);
    for (const Tensor& part : parts) ResultTypeOf(collective, part, size());
    world_.Meet(name, DescribeCall(collective, parts),
                [&] { RankTransfer(world_, collective).Run(parts); });
    std::ranges::move(PlaceParts(parts, inputs), outputs.begin());
  }

  Tensor FromLeader(const Tensor& tensor) const override {
    return Broadcast(tensor, MpiGroup());
  }

 private:
  MpiWorld& world_;
};

}  // namespace
}  // namespace internal

Group MpiGroup() {
  internal::MpiWorld* world = internal::MpiWorld::Get();
  if (world == nullptr || world->size() == 1) return Group();
  return Group(std::make_shared<const internal::MpiCommunicator>(*world));
}

}  // namespace tapeflow
