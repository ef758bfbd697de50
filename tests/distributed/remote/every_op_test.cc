// A worker's checks must let through every call that the host accepts.

#include "tests/distributed/remote/remote_testing.h"
#include "tests/ops/op_case.h"

namespace tapeflow::testing::every_op_test {
namespace {

TEST_CASE("Every op gives on a worker what it gives on the host") {
  const Device device = StartDirect()->NewDevice();
  ForEachSample(Size::kSmall, [&](const Sample& sample) {
    Tensors here = sample.MakeInputs();
    Tensors there = CopyTo(here, device);
    for (size_t i = 0; i < there.size(); ++i) {
      if (sample.input(i).variable) there[i] = Variable(there[i]);
    }
    const Tensors expected = sample.row.op(here).all;
    const Tensors got = sample.row.op(there).all;
    REQUIRE(got.size() == expected.size());
    for (size_t i = 0; i < got.size(); ++i)
      CHECK_THAT(got[i], IsCloseTo(expected[i], 1e-5, 1e-5));
  });
}

}  // namespace
}  // namespace tapeflow::testing::every_op_test
