// A physics-informed network for Burgers' equation: reverse mode over forward
// over reverse.

#include <cstdint>
#include <tuple>
#include <utility>

#include "bench/workloads/network.h"
#include "bench/workloads/workloads.h"

namespace tapeflow::bench {
namespace {

// `x` and `t` are columns. Each row of u depends on one point alone, so the
// gradient of their sum holds the slope at every point.
Tensor MeanSquareResidual(const Network& network, const Tensor& x,
                          const Tensor& t) {
  const auto solution = [&](const Tensor& position, const Tensor& time) {
    const Tensor u = Forward(network, Concat({position, time}, 1),
                             [](const Tensor& z) { return Tanh(z); });
    return std::pair(Sum(u), u);
  };
  const auto with_slopes = [&](const Tensor& position) {
    const auto [value, slopes] = ValueAndGrad<0, 1>(solution)(position, t);
    return std::tuple(value.second, std::get<0>(slopes), std::get<1>(slopes));
  };
  const auto [values, by_x] = Jvp(with_slopes, x, OnesLike(x));
  const auto& [u, u_x, u_t] = values;
  const Tensor& u_xx = std::get<1>(by_x);
  return Mean(Square(u_t + u * u_x - 0.01 * u_xx));
}

}  // namespace

Task PinnTask(Mode mode, Scale scale) {
  const int64_t width = scale(64);
  const int64_t points = scale.Work(1024);
  return MakeTask(mode, Grad(MeanSquareResidual),
                  RandomNetwork({2, width, width, width, 1}),
                  2 * RandomUniform({points, 1}) - 1,
                  RandomUniform({points, 1}));
}

}  // namespace tapeflow::bench
