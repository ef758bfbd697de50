// Times resizing, sampling, group norms, 3-D windows and the like on one core.
// bench/peers/model_ops_peer.py runs it, and PyTorch on the same problems.
//
// For each name on its standard input it prints the least CPU milliseconds of
// the value, eager and traced, and of the value with all gradients, likewise.

#include <tapeflow/tapeflow.h>

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <vector>

namespace {

using namespace tapeflow;  // NOLINT(google-build-using-namespace)
using Tensors = std::vector<Tensor>;
using X = const Tensors&;

struct Problem {
  Tensor (*f)(X);
  std::vector<Dims> shapes;
};

// They are the same in every run, and jump about.
Tensor Segments() { return Mod(Arange(100000) * 7919, 10000); }

std::map<std::string, Problem> Problems() {
  const Dims features = {8, 64, 64, 64};
  const Dims photos = {4, 256, 256, 3};
  const Dims volume = {2, 16, 32, 32, 32};
  const auto sample = [](X x) { return GridSample(x[0], x[1]); };
  const auto conv = [](X x) { return Conv3D(x[0], x[1], {.padding = 1}); };
  return {
      {"resize_nearest",
       {[](X x) { return Resize(x[0], {128, 128}, {SampleMode::kNearest}); },
        {features}}},
      {"resize_linear",
       {[](X x) { return Resize(x[0], {128, 128}); }, {features}}},
      {"resize_cubic_rgb",
       {[](X x) { return Resize(x[0], {384, 384}, {SampleMode::kCubic}); },
        {photos}}},
      {"resize_antialias_rgb",
       {[](X x) { return Resize(x[0], {96, 96}, {.antialias = true}); },
        {photos}}},
      {"grid_sample", {sample, {features, {8, 64, 64, 2}}}},
      {"grid_sample_rgb", {sample, {photos, {4, 256, 256, 2}}}},
      {"group_norm",
       {[](X x) { return GroupNorm(x[0], 8, x[1], x[2]); },
        {features, {64}, {64}}}},
      {"instance_norm",
       {[](X x) { return InstanceNorm(x[0], x[1], x[2]); },
        {features, {64}, {64}}}},
      {"conv3d", {conv, {volume, {3, 3, 3, 32, 32}}}},
      {"conv3d_first", {conv, {{2, 16, 64, 64, 1}, {3, 3, 3, 1, 32}}}},
      {"conv3d_transposed",
       {[](X x) { return ConvTranspose3D(x[0], x[1], {.stride = 2}); },
        {volume, {2, 2, 2, 32, 16}}}},
      {"max_pool3d", {[](X x) { return MaxPool3D(x[0], 2); }, {volume}}},
      {"adaptive_average",
       {[](X x) { return AdaptiveAveragePool2D(x[0], 7); }, {features}}},
      {"adaptive_max",
       {[](X x) { return AdaptiveMaxPool2D(x[0], 7); }, {features}}},
      {"scatter_max",
       {[](X x) { return ScatterMax(x[0], Segments(), x[1]); },
        {{10000, 32}, {100000, 32}}}},
      {"scatter_mean",
       {[](X x) { return ScatterMean(x[0], Segments(), x[1]); },
        {{10000, 32}, {100000, 32}}}},
      {"masked_select",
       {[](X x) { return MaskedSelect(x[0], x[0] > 0); }, {{1000, 1000}}}},
      {"rotary",
       {[](X x) { return RotaryEmbedding(x[0], Arange(512)); },
        {{4, 512, 12, 64}}}},
  };
}

double LeastCpuMilliseconds(const std::function<void()>& run) {
  double least = 1e300;
  for (int turn = 0; turn < 4; ++turn) {
    const std::clock_t start = std::clock();
    run();
    least = std::min(least, static_cast<double>(std::clock() - start));
  }
  return least * 1e3 / CLOCKS_PER_SEC;
}

}  // namespace

int main() {
  SetNumThreads(1);
  const std::map<std::string, Problem> problems = Problems();
  for (std::string name; std::cin >> name;) {
    const Problem& problem = problems.at(name);
    Tensors x;
    for (const Dims& shape : problem.shapes)
      x.push_back(2 * RandomUniform(shape) - 1);
    const Tensor g = RandomUniform(problem.f(x).shape());
    for (const bool with_gradients : {false, true}) {
      const auto f = [&](X at, const Tensor& incoming) {
        if (!with_gradients) return Tensors{problem.f(at)};
        const auto [y, pullback] = Vjp(problem.f, at);
        Tensors all = pullback(incoming);
        all.push_back(y);
        return all;
      };
      const auto traced = Trace(f);
      std::cout << LeastCpuMilliseconds([&] { f(x, g); }) << ' '
                << LeastCpuMilliseconds([&] { traced(x, g); }) << ' ';
    }
    std::cout << '\n' << std::flush;
  }
}
