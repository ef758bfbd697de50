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

Step ChainStep(Mode mode) {
  const auto chain = [](const Coefficients& coefficients, const Tensor& start) {
    Tensor x = start;
    for (int i = 0; i < 250; ++i) {
      x = Tanh(x * coefficients.a + coefficients.b) + x;
    }
    return Sum(x);
  };
  // Small coefficients keep the gradient clear of subnormal numbers.
  const Coefficients coefficients = {.a = 0.05 * RandomNormal({8}),
                                     .b = 0.05 * RandomNormal({8})};
  return MakeStep(mode, Grad(chain), coefficients, RandomNormal({8}));
}

}  // namespace tapeflow::bench
