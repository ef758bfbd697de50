#ifndef TAPEFLOW_TESTS_DISTRIBUTED_PARALLEL_TWO_COMPONENTS_H_
#define TAPEFLOW_TESTS_DISTRIBUTED_PARALLEL_TWO_COMPONENTS_H_

#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing {

// Two CPU devices that copy nothing unasked, and a parallel device over them.
struct TwoComponents {
  Tensor Of(const Tensor& a, const Tensor& b) const {
    return Pack({a, b}, both);
  }
  Tensor Part(const Tensor& x, int i) const { return Unpack(x, both)[i]; }

  Context context{{.cpu_devices = 2, .placement = Placement::kExplicit}};
  Device first = context.devices()[0];
  Device second = context.devices()[1];
  ParallelDevice both{context.devices()};
};

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_DISTRIBUTED_PARALLEL_TWO_COMPONENTS_H_
