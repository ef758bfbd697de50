// The gradient through an explicit solver of a reaction-diffusion equation: a
// long loop over shifted copies of a field.

#include <cstdint>
#include <tuple>
#include <utility>

#include "bench/workloads/workloads.h"

namespace tapeflow::bench {
namespace {

// The five-point Laplacian, with zeros beyond the boundary.
Tensor FivePointLaplacian(const Tensor& u) {
  const int64_t n = u.shape()[0];
  const Tensor padded = Pad(u, {{1, 1}});
  const auto shifted = [&](int64_t i, int64_t j) {
    return StridedSlice(padded, {i, j}, {i + n, j + n});
  };
  return shifted(0, 1) + shifted(2, 1) + shifted(1, 0) + shifted(1, 2) - 4 * u;
}

}  // namespace

Task StencilTask(Mode mode, Scale scale) {
  const auto loss = [steps = scale.Work(200)](const Tensor& diffusivity,
                                              const Tensor& start) {
    const auto advance = [&](const Tensor& u, const Tensor& /*step*/) {
      return std::pair(
          u + 0.1 * (diffusivity * FivePointLaplacian(u) + 0.1 * u * (1 - u)),
          std::tuple());
    };
    return Mean(Square(Scan(advance, start, steps).first));
  };
  const int64_t side = scale(128);
  return MakeTask(mode, Grad(loss), 0.5 + Uniform64({side, side}),
                  Uniform64({side, side}));
}

}  // namespace tapeflow::bench
