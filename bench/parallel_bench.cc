// What a parallel device of two components gains over one thread, and what it
// costs for each op.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <limits>
#include <vector>

#include "tapeflow/tapeflow.h"

namespace tapeflow {
namespace {

// For one call, in the best of many short rounds.
template <class F>
double BestMicroseconds(int calls, const F& f) {
  using Clock = std::chrono::steady_clock;
  double best = std::numeric_limits<double>::infinity();
  for (int round = 0; round < 300; ++round) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < calls; ++i) f();
    const std::chrono::duration<double, std::micro> time = Clock::now() - start;
    best = std::min(best, time.count() / calls);
  }
  return best;
}

// Adam on a 784-128-10 network, with 128 examples for each component.
double StepOn(const Device& device) {
  const DeviceScope scope(device);
  const std::vector<nn::Dense> layers = {{784, 128}, {128, 10}};
  const Tensor x = RandomNormal({128, 784});
  const Tensor labels = RandomInteger(0, 10, {128});
  const optim::Adam adam(layers);
  const auto loss = [&](const std::vector<nn::Dense>& at) {
    return Mean(SoftmaxCrossEntropy(at[1](Tanh(at[0](x))), labels));
  };
  return BestMicroseconds(3, Trace([&] { adam.Step(Grad(loss)(layers)); }));
}

void Run() {
  const Context context({.cpu_devices = 2, .threads = 1});
  const ParallelDevice both(context.devices());
  const double alone = StepOn(Device());
  const double together = StepOn(both);
  std::printf(
      "traced step: %.0f us alone, %.0f us for two: %.2f times the "
      "throughput\n",
      alone, together, 2 * alone / together);
  const Tensor x = both.Scalars({1.0, 2.0});
  std::printf("eager op: %.2f us\n",
              BestMicroseconds(100, [&] { return x + x; }));
}

}  // namespace
}  // namespace tapeflow

int main() { tapeflow::Run(); }
