// A physics-informed network solves Burgers' equation
//
//   u_t + u u_x = ν u_xx,   u(x, 0) = -sin πx,   u(±1, t) = 0,
//
// in which a wave steepens into a shock. It sees only the equation, and is then
// compared with the exact solution.

#include <tapeflow/tapeflow.h>

#include <cmath>
#include <cstdint>
#include <iostream>
#include <numbers>
#include <string>
#include <tuple>
#include <vector>

#include "examples/common/flags.h"
#include "examples/common/plot.h"
#include "examples/common/progress_bar.h"

namespace {

using namespace tapeflow;  // NOLINT(google-build-using-namespace)
using Network = std::vector<nn::Dense>;

constexpr double kPi = std::numbers::pi;
constexpr double kViscosity = 0.01;
constexpr int64_t kPoints = 1024;
constexpr int64_t kWidth = 32;

// `x` and `t` are columns. The form meets the initial and boundary conditions
// whatever the network gives.
Tensor Solution(const Network& network, const Tensor& x, const Tensor& t) {
  Tensor h = Concat({4 * x, 2 * t - 1}, 1);
  for (const nn::Dense& layer : network)
    h = &layer == &network.back() ? layer(h) : Tanh(layer(h));
  return t * (1 - x * x) * h - Sin(kPi * x);
}

// Each row of u depends on one point alone, so the gradient of their sum holds
// the slopes at every point.
Tensor Loss(const Network& network, const Tensor& x, const Tensor& t) {
  const auto total = [&](const Tensor& position, const Tensor& time) {
    const Tensor u = Solution(network, position, time);
    return std::pair(Sum(u), u);
  };
  const auto with_slopes = [&](const Tensor& position) {
    const auto [value, slopes] = ValueAndGrad<0, 1>(total)(position, t);
    return std::tuple(value.second, std::get<0>(slopes), std::get<1>(slopes));
  };
  const auto [values, by_x] = Jvp(with_slopes, x, OnesLike(x));
  const auto& [u, u_x, u_t] = values;
  return Mean(Square(u_t + u * u_x - kViscosity * std::get<1>(by_x)));
}

// By the Cole-Hopf transform, u is a weighted mean of the initial values.
double Exact(double x, double t) {
  double sum = 0;
  double total = 0;
  for (int i = -800; i <= 800; ++i) {
    const double z = 0.01 * i;
    const double y = x - std::sqrt(4 * kViscosity * t) * z;
    const double weight =
        std::exp(-z * z - std::cos(kPi * y) / (2 * kPi * kViscosity));
    sum -= weight * std::sin(kPi * y);
    total += weight;
  }
  return sum / total;
}

Network Train(int64_t steps) {
  Network network = {
      {2, kWidth}, {kWidth, kWidth}, {kWidth, kWidth}, {kWidth, 1}};
  const optim::Adam adam(network, {.learning_rate = 5e-3,
                                   .schedule = optim::CosineDecay(steps),
                                   .clip_norm = 1.0});
  const auto step = Trace([&] {
    // Fresh points at each step, crowded toward the shock at x = 0.
    const Tensor even = 2 * RandomUniform({kPoints, 1}) - 1;
    const auto [loss, gradients] = ValueAndGrad(Loss)(
        network, even * Sqrt(Abs(even)), RandomUniform({kPoints, 1}));
    adam.Step(gradients, loss);
    return loss;
  });
  examples::ProgressBar bar(steps);
  for (int64_t i = 0; i < steps; ++i) bar.Advance(step().item<float>());
  return network;
}

void Report(const Network& network, const std::string& picture) {
  constexpr int64_t kGrid = 401;
  const Tensor x =
      Reshape(Cast(Arange(kGrid), DType::kFloat32) * (2.0 / (kGrid - 1)) - 1,
              {kGrid, 1});
  const auto doubles = [](const Tensor& values) {
    return Cast(values, DType::kFloat64).ToVector<double>();
  };
  examples::Plot plot = {
      "Burgers' equation: the network (lines) and the exact solution (dots)",
      "x",
      "u",
      {}};
  double error = 0;
  double size = 0;
  int colour = 0;
  for (const char* time : {"0.1", "0.3", "0.6", "1.0"}) {
    const double t = std::stod(time);
    const examples::Series learned = {
        std::string("t = ") + time, doubles(x),
        doubles(Solution(network, x, t * OnesLike(x))), false, colour};
    examples::Series exact = {"", {}, {}, true, colour++};
    for (int64_t i = 0; i < kGrid; ++i) {
      const double u = Exact(learned.x[i], t);
      error += std::pow(learned.y[i] - u, 2);
      size += u * u;
      if (i % 10 != 0) continue;
      exact.x.push_back(learned.x[i]);
      exact.y.push_back(u);
    }
    plot.series.insert(plot.series.end(), {learned, exact});
  }
  std::cout << "relative error: " << 100 * std::sqrt(error / size) << "%\n";
  examples::SaveSvg(picture, plot);
}

}  // namespace

int main(int argc, char** argv) {
  int64_t steps = 10000;
  std::string picture = "burgers.svg";
  examples::Flags flags("burgers");
  flags.AddInteger("--steps", 1, steps);
  flags.AddText("--plot", "FILE", picture);
  return flags.Run(argc, argv, [&] {
    Report(Train(steps), picture);
    return true;
  });
}
