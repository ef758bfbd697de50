// A physics-informed network for Burgers' equation: reverse mode over two
// levels of forward mode.

#include <cstdint>
#include <tuple>

#include "bench/workloads/network.h"
#include "bench/workloads/workloads.h"

namespace tapeflow::bench {
namespace {

// `x` and `t` are columns. Each row of u depends on one point alone, so a
// tangent of ones gives the derivative at every point.
Tensor MeanSquareResidual(const Network& network, const Tensor& x,
                          const Tensor& t) {
  const auto solution = [&](const Tensor& position, const Tensor& time) {
    return Forward(network, Concat({position, time}, 1),
                   [](const Tensor& z) { return Tanh(z); });
  };
  const Tensor ones = OnesLike(x);
  const auto in_time = [&](const Tensor& time) { return solution(x, time); };
  const auto in_space = [&](const Tensor& at) { return solution(at, t); };
  const auto with_slope = [&](const Tensor& at) {
    return std::tuple<Tensor, Tensor>(Jvp(in_space, at, ones));
  };
  const Tensor u_t = Jvp(in_time, t, ones).second;
  const auto [values, slopes] = Jvp(with_slope, x, ones);
  const auto& [u, u_x] = values;
  const Tensor& u_xx = std::get<1>(slopes);
  return Mean(Square(u_t + u * u_x - 0.01 * u_xx));
}

}  // namespace

Step PinnStep(Mode mode, Scale scale) {
  const int64_t width = scale(64);
  const int64_t points = scale(1024);
  return MakeStep(mode, Grad(MeanSquareResidual),
                  RandomNetwork({2, width, width, width, 1}),
                  2 * RandomUniform({points, 1}) - 1,
                  RandomUniform({points, 1}));
}

}  // namespace tapeflow::bench
