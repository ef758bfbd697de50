// Groups of one process, for collectives_test.cc and data_parallel_test.cc, and
// what is true of them alone.

#include <vector>

#include "tapeflow/device/parallel.h"
#include "tests/distributed/parallel/group_testing.h"

namespace tapeflow::testing {

std::vector<Group> GroupsUnderTest() {
  const auto of_cpus = [](int count) {
    return Group(ParallelDevice(Context({.cpu_devices = count}).devices()));
  };
  return {Group(), of_cpus(2), of_cpus(3)};
}

namespace {

TEST_CASE("Components that differ in shape cannot meet", "[threads]") {
  const Group group = GroupsUnderTest()[1];
  const Tensor x = Pack({Vec({1}), Vec({1, 2})}, group.device());
  CHECK_THROWS_MATCHES(
      AllReduce(x, group), Error,
      ErrorSays({"AllReduce", "rank 0 has float64[1]", "1 has float64[2]"}));
}

TEST_CASE("A group of parallel devices joins like components", "[threads]") {
  const std::vector<Device> cpus = Context({.cpu_devices = 4}).devices();
  const ParallelDevice left({cpus[0], cpus[1]});
  const ParallelDevice right({cpus[2], cpus[3]});
  const ParallelDevice outer({left, right});
  const Group group(outer);
  const Tensor x = Pack(
      {Pack({Vec({1}), Vec({2})}, left), Pack({Vec({10}), Vec({20})}, right)},
      outer);
  const auto leaves = [&](const Tensor& nested) {
    const std::vector<Tensor> halves = Unpack(nested, outer);
    std::vector<double> values;
    for (const Tensor& half : halves) {
      for (const Tensor& leaf : Unpack(half, half.device()))
        values.push_back(leaf.item<double>());
    }
    return values;
  };
  CHECK(leaves(AllReduce(x, group)) == std::vector<double>{11, 22, 11, 22});
  const auto loss = [&](const Tensor& y) {
    return Sum(Square(AllReduce(y, group)));
  };
  CHECK(leaves(Trace(Grad(loss))(x)) == std::vector<double>{44, 88, 44, 88});

  const ParallelDevice uneven({left, cpus[2]});
  CHECK_THROWS_MATCHES(AllReduce(Vec({1}), Group(uneven)), Error,
                       ErrorSays({"AllReduce", "same shapes"}));
}

}  // namespace
}  // namespace tapeflow::testing
