// What Vmap saves in time and Checkpoint in memory, each as a ratio in one run,
// and the memory of Integrate's gradient.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <vector>

#include "bench/step_timer.h"
#include "bench/workloads/network.h"

namespace tapeflow::bench {
namespace {

void ComparePerExampleGradients() {
  constexpr int64_t kBatch = 32;
  const Network network = RandomNetwork({16, 64, 64, 1});
  const Tensor x = RandomNormal({kBatch, 16});
  const Tensor y = RandomNormal({kBatch, 1});
  const auto gradient = Grad(SquaredError);
  const auto mapped = Vmap(gradient, {.in_axes = {kUnmapped, 0, 0}});
  // The loop is given its rows ready cut, and need not stack its results.
  std::vector<Tensor> xs;
  std::vector<Tensor> ys;
  for (int64_t i = 0; i < kBatch; ++i) {
    xs.push_back(Slice(x, 0, i, i + 1));
    ys.push_back(Slice(y, 0, i, i + 1));
  }
  std::vector<Network> results(kBatch);
  const Step loop = [&] {
    for (int64_t i = 0; i < kBatch; ++i)
      results[i] = gradient(network, xs[i], ys[i]);
  };
  const Step vmap = [&] { mapped(network, x, y); };
  std::vector<double> ratios;
  for (int round = 0; round < 9; ++round) {
    const double loop_us = TimeStep(loop, 0.1).median_us;
    const double vmap_us = TimeStep(vmap, 0.1).median_us;
    std::printf("  loop %.1f us, Vmap %.1f us\n", loop_us, vmap_us);
    ratios.push_back(loop_us / vmap_us);
  }
  std::printf(
      "per-example gradients of small_mlp: Vmap is %.1f times as fast as a "
      "loop\n",
      Median(ratios));
}

// The peak resident memory of a process that does nothing but `work`.
double ChildPeakMegabytes(const std::function<void()>& work) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    work();
    std::_Exit(0);
  }
  int status = 1;
  rusage usage = {};
  if (child < 0 || wait4(child, &status, 0, &usage) < 0 || status != 0) {
    throw Error(ErrorCode::kInternal, "the measured process failed");
  }
  return static_cast<double>(usage.ru_maxrss) * 1024 / 1e6;
}

// h = tanh(h w + b) for 100 steps in each segment.
void Recurrence(int segments, bool checkpointed) {
  const auto loss = [&](const Network& layer) {
    const auto segment = [&](Tensor h) {
      for (int i = 0; i < 100; ++i)
        h = Tanh(MatMul(h, layer[0].weights) + layer[0].bias);
      return h;
    };
    Tensor h = RandomNormal({16, 128});
    for (int i = 0; i < segments; ++i)
      h = checkpointed ? Checkpoint(segment)(h) : segment(h);
    return Sum(h);
  };
  Grad(loss)(RandomNetwork({128, 128}));
}

void CompareCheckpointMemory() {
  const double idle = ChildPeakMegabytes([] { Recurrence(0, false); });
  const double plain =
      ChildPeakMegabytes([] { Recurrence(100, false); }) - idle;
  const double checkpointed =
      ChildPeakMegabytes([] { Recurrence(100, true); }) - idle;
  std::printf(
      "10,000-step recurrence: %.1f MB plain, %.1f MB with Checkpoint, a ratio "
      "of %.3f\n",
      plain, checkpointed, checkpointed / plain);
}

// The gradient through 2,048 driven equations, whose steps are in proportion to
// the duration.
void DrivenDecay(double duration) {
  const auto f = [](const Tensor& t, const Tensor& y, const Tensor& rates) {
    return Sin(t) - rates * y;
  };
  const Tensor y0 = Ones({2048}, DType::kFloat64);
  const auto loss = [&](const Tensor& rates) {
    return Sum(Integrate(f, y0, Constant<double>({0, duration}), rates));
  };
  Grad(loss)(y0);
}

void ShowIntegrateMemory() {
  const double idle = ChildPeakMegabytes([] { DrivenDecay(0); });
  for (const double duration : {10, 100, 1000}) {
    std::printf("gradient of Integrate from t = 0 to %g: %.1f MB\n", duration,
                ChildPeakMegabytes([=] { DrivenDecay(duration); }) - idle);
  }
}

}  // namespace
}  // namespace tapeflow::bench

int main() try {
  tapeflow::SetNumThreads(1);
  tapeflow::bench::CompareCheckpointMemory();
  tapeflow::bench::ShowIntegrateMemory();
  tapeflow::bench::ComparePerExampleGradients();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
