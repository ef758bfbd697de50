// A thousand ops on eight elements, which measures the overhead of an op.

#include "bench/workloads/workloads.h"

namespace tapeflow::bench {
namespace {

struct Coefficients {
  Tensor a;
  Tensor b;
  TAPEFLOW_FIELDS(a, b);
};

}  // namespace

Task ChainTask(Mode mode, Scale scale) {
  const auto chain = [length = scale.Work(250)](
                         const Coefficients& coefficients,
                         const Tensor& start) {
    Tensor x = start;
    for (int64_t i = 0; i < length; ++i) {
      x = Tanh(x * coefficients.a + coefficients.b) + x;
    }
    return Sum(x);
  };
  // Small coefficients keep the gradient clear of subnormal numbers.
  const Coefficients coefficients = {.a = 0.05 * RandomNormal({scale(8)}),
                                     .b = 0.05 * RandomNormal({scale(8)})};
  return MakeTask(mode, Grad(chain), coefficients, RandomNormal({scale(8)}));
}

}  // namespace tapeflow::bench
