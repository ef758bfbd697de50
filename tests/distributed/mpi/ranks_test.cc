// Runs under mpirun, beside the tests of collectives that any group must pass.

#include <cstdint>
#include <cstdlib>
#include <vector>

#include "src/backends/cpu/runtime/thread_count.h"
#include "tapeflow/device/mpi.h"
#include "tapeflow/device/parallel.h"
#include "tests/distributed/parallel/group_testing.h"

namespace tapeflow::testing {

std::vector<Group> GroupsUnderTest() { return {MpiGroup()}; }

namespace {

int64_t OwnRank() { return MpiGroup().ranks().item<int64_t>(); }

TEST_CASE("The group is the job's processes, which share the cores") {
  const Group group = MpiGroup();
  CHECK(std::to_string(group.size()) == std::getenv("OMPI_COMM_WORLD_SIZE"));
  CHECK(std::to_string(OwnRank()) == std::getenv("OMPI_COMM_WORLD_RANK"));
  CHECK(group.is_leader() == (OwnRank() == 0));
  if (std::getenv("TAPEFLOW_NUM_THREADS") != nullptr) return;
  CHECK(NumThreads() ==
        std::max(1, internal::cpu::DefaultNumThreads() / group.size()));
}

TEST_CASE("Ranks that disagree all get an error, and can go on") {
  const Group group = MpiGroup();
  const bool odd = OwnRank() == 1;
  const Tensor x = Vec({1, 2});
  CHECK_THROWS_MATCHES(AllReduce(odd ? Reshape(x, {1, 2}) : x, group), Error,
                       ErrorSays({"rank 0 is at AllReduce(float64[2])",
                                  "rank 1 is at AllReduce(float64[1, 2])"}));
  CHECK_THROWS_MATCHES(AllReduce(odd ? Arange(2) : x, group), Error,
                       ErrorSays({"int64[2]", "float64[2]"}));
  CHECK_THROWS_MATCHES(odd ? AllGather(x, group) : AllReduce(x, group), Error,
                       ErrorSays({"AllGather", "AllReduce"}));
  CHECK_THROWS_MATCHES(Broadcast(x, group, odd ? 1 : 0), Error,
                       ErrorSays({"root 1"}));
  CHECK_THROWS_MATCHES(
      AllReduce(x, group, odd ? ReduceOp::kMean : ReduceOp::kSum), Error,
      ErrorSays({"mean"}));

  // Rank 1 skips the gradient's collective, and goes on to one of its shape.
  const auto loss = [&](const Tensor& y) {
    const Tensor sum = AllReduce(y, group);
    return Sum(odd ? y : sum);
  };
  CHECK_THROWS_MATCHES(AllReduce(Grad(loss)(x), group), Error,
                       ErrorSays({"rank 0 is at a gradient's AllReduce"}));
  CHECK_THAT(AllReduce(x, group), IsCloseTo(group.size() * x));
}

TEST_CASE("A result stays on its input's device") {
  const Group group = MpiGroup();
  const double n = group.size();
  const ParallelDevice pair(Context({.cpu_devices = 2}).devices());
  const Tensor on_cpu = AllReduce(CopyTo(Vec({1}), pair.devices()[1]), group);
  CHECK(on_cpu.device() == pair.devices()[1]);
  CHECK_THAT(on_cpu, HasValues({n}));
  const Tensor x = Pack({Vec({1}), Vec({10})}, pair);
  CHECK_THAT(AllGather(AllReduce(x, group), Group(pair)),
             HasValues({n, 10 * n}));
}

void CheckLongTensor(int64_t bytes) {
  const Group group = MpiGroup();
  const Tensor mark = Cast(group.ranks() + 1, DType::kUInt8);
  const Tensor x = BroadcastTo(mark, {bytes});
  const auto check_all = [](const Tensor& y, int expected) {
    CHECK(Min(y).item<uint8_t>() == expected);
    CHECK(Max(y).item<uint8_t>() == expected);
  };
  check_all(Broadcast(x, group, 1), 2);
  check_all(AllReduce(x, group), group.size() * (group.size() + 1) / 2);
}

TEST_CASE("A tensor may be longer than a message") {
  const Group group = MpiGroup();
  constexpr int64_t kBytes = (int64_t{1} << 24) + 5;
  CheckLongTensor(kBytes);
  const Tensor all =
      AllGather(BroadcastTo(group.ranks(), {1, kBytes / 8 + 1}), group);
  CHECK_THAT(Min(all, {1}), IsCloseTo(Arange(group.size())));
  CHECK_THAT(Max(all, {1}), IsCloseTo(Arange(group.size())));
}

// It needs over 4 GB for each rank, so it runs only by name.
TEST_CASE("A tensor may have more elements than an int counts", "[.huge]") {
  CheckLongTensor((int64_t{1} << 31) + 5);
}

}  // namespace
}  // namespace tapeflow::testing
