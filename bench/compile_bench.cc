// How the time to compile a graph grows with its size.

#include <cmath>
#include <cstdio>
#include <functional>
#include <vector>

#include "bench/step_timer.h"
#include "tapeflow/tapeflow.h"

namespace tapeflow::bench {
namespace {

using Cell = std::function<Tensor(const Tensor& h, const Tensor& w)>;

void Measure(const char* name, int steps, const Cell& cell) {
  const auto loss = [&](const Tensor& w, Tensor h) {
    for (int i = 0; i < steps; ++i) h = cell(h, w);
    return Sum(h);
  };
  const auto gradient = Trace(Grad(loss));
  const Tensor x = Ones({8, 8});
  const double seconds = SecondsOf([&] { gradient(x, x); });
  const size_t ops = gradient.GraphFor(x, x).nodes().size();
  std::printf(
      "%-12s %7zu ops: traced, compiled and run once in %.3f s, %.1f us for "
      "each op\n",
      name, ops, seconds, 1e6 * seconds / static_cast<double>(ops));
}

// Each step of the function is five operations, one of them transcendental.
void MeasureScalars(int operations) {
  const auto f = [operations](auto x) {
    for (int i = 0; i < operations / 5; ++i) {
      using std::sin, std::tanh;
      const auto mixed = x[i % 16] * x[(7 * i + 3) % 16] + 1e-6 * i;
      x[i % 16] += 0.01 * (i % 2 == 0 ? sin(mixed) : tanh(mixed));
    }
    return x[0] + x[7];
  };
  const auto gradient = Trace(Grad(f));
  const double seconds = SecondsOf([&] { gradient(std::vector(16, 0.1)); });
  std::printf(
      "the gradient of %7d scalar operations: traced, compiled and run once in "
      "%.3f s\n",
      operations, seconds);
}

}  // namespace
}  // namespace tapeflow::bench

int main() try {
  using tapeflow::Tensor;
  for (const int operations : {100'000, 10'000, 1'000'000})
    tapeflow::bench::MeasureScalars(operations);
  for (const int steps : {1'000, 10'000, 30'000}) {
    tapeflow::bench::Measure(
        "elementwise", steps,
        [](const Tensor& h, const Tensor& w) { return Tanh(h * w + 0.5) + h; });
    tapeflow::bench::Measure("products", steps,
                             [](const Tensor& h, const Tensor& w) {
                               return Tanh(MatMul(h, w) + 0.5) + h;
                             });
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
