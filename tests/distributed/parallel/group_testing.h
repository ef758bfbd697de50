// The same tests of collectives run on parallel devices and under mpirun.

#ifndef TAPEFLOW_TESTS_DISTRIBUTED_PARALLEL_GROUP_TESTING_H_
#define TAPEFLOW_TESTS_DISTRIBUTED_PARALLEL_GROUP_TESTING_H_

#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing {

// Each test program defines this.
std::vector<Group> GroupsUnderTest();

// Row r of `rows` for rank r.
inline Tensor OwnRow(const Tensor& rows, const Group& group) {
  return Gather(rows, group.ranks());
}

// Checks that each rank of this process has its row of `rows`.
inline void CheckRows(const Tensor& actual, const Tensor& rows,
                      const Group& group, double tolerance = 0) {
  const auto local = [&](const Tensor& x) {
    return group.size() == 1 || group.device() == Device()
               ? std::vector{x}
               : Unpack(x, group.device());
  };
  const std::vector<Tensor> ranks = local(group.ranks());
  const std::vector<Tensor> values = local(actual);
  for (size_t i = 0; i < ranks.size(); ++i) {
    const auto rank = ranks[i].item<int64_t>();
    CAPTURE(rank);
    CHECK_THAT(values[i],
               IsCloseTo(Gather(rows, Scalar(rank)), tolerance, tolerance));
  }
}

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_DISTRIBUTED_PARALLEL_GROUP_TESTING_H_
