// The classical Runge-Kutta method on y₀' = x₀, yᵢ' = xᵢ yᵢ₋₁, from 0 to 2.

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <tuple>
#include <utility>
#include <vector>

#include "bench/gradbench/tensors.h"

namespace tapeflow::gradbench::ode {
namespace {

using Vector = std::vector<double>;

void PlainSlope(const Vector& x, const Vector& y, Vector& slope) {
  slope[0] = x[0];
  for (size_t i = 1; i < x.size(); ++i) slope[i] = x[i] * y[i - 1];
}

Vector PlainOde(const Vector& x, int64_t steps) {
  const size_t n = x.size();
  const double h = 2 / static_cast<double>(steps);
  Vector y(n);
  Vector trial(n);
  Vector k1(n);
  Vector k2(n);
  Vector k3(n);
  Vector k4(n);
  for (int64_t step = 0; step < steps; ++step) {
    PlainSlope(x, y, k1);
    for (size_t i = 0; i < n; ++i) trial[i] = y[i] + h / 2 * k1[i];
    PlainSlope(x, trial, k2);
    for (size_t i = 0; i < n; ++i) trial[i] = y[i] + h / 2 * k2[i];
    PlainSlope(x, trial, k3);
    for (size_t i = 0; i < n; ++i) trial[i] = y[i] + h * k3[i];
    PlainSlope(x, trial, k4);
    for (size_t i = 0; i < n; ++i)
      y[i] += h / 6 * (k1[i] + 2 * k2[i] + 2 * k3[i] + k4[i]);
  }
  return y;
}

Tensor LastOfOde(const Tensor& x, int64_t steps) {
  const int64_t n = x.size();
  const double h = 2 / static_cast<double>(steps);
  const auto slope = [&](const Tensor& y) {
    return x * Concat({Ones({1}, x.dtype()), Slice(y, 0, 0, n - 1)});
  };
  const auto step = [&](const Tensor& y, const Tensor& /*number*/) {
    const Tensor k1 = slope(y);
    const Tensor k2 = slope(y + h / 2 * k1);
    const Tensor k3 = slope(y + h / 2 * k2);
    const Tensor k4 = slope(y + h * k3);
    return std::pair(y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4), std::tuple());
  };
  const Tensor y = Scan(step, Zeros({n}, x.dtype()), steps).first;
  return Sum(Slice(y, 0, n - 1, n));
}

Job Primal(const Input& input) {
  Vector x = input["x"].Doubles();
  if (x.empty()) throw std::invalid_argument("ode: x is empty");
  return MakeJob([x = std::move(x), steps = input["s"].AsInteger()] {
    return PlainOde(x, steps);
  });
}

Job Gradient(const Input& input) {
  return TracedJob(Grad(LastOfOde), TensorOutput, ReadTensor(input["x"]),
                   input["s"].AsInteger());
}

const Eval kEval("ode", {{"primal", Primal}, {"gradient", Gradient}});

}  // namespace
}  // namespace tapeflow::gradbench::ode
