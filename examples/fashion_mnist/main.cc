// Checks a classifier's gradients, then trains it on Fashion-MNIST twice from
// the same seed: eagerly, and with the same step traced.

#include <tapeflow/tapeflow.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

#include "examples/common/flags.h"
#include "examples/common/progress_bar.h"
#include "examples/fashion_mnist/images.h"
#include "examples/fashion_mnist/model.h"

namespace fashion_mnist {
namespace {

using tapeflow::Mode;
using Clock = std::chrono::steady_clock;

constexpr int64_t kBatchSize = 128;

struct Options {
  std::string data = kDefaultDirectory;
  int64_t epochs = 6;
  int64_t seed = 1;
};

struct Outcome {
  std::vector<double> losses;  // One for each step.
  double accuracy = 0;
};

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Finite differences need float64. They take two evaluations for each element,
// so only some of each tensor's are probed, on a few images.
bool GradientsAreRight(const Examples& train, const Options& options) {
  const Examples few = nn::Batches(train, 4, {.shuffle = false})[0];
  tapeflow::SetSeed(options.seed);
  const tapeflow::CheckReport report = tapeflow::CheckGradients(
      [&](const Network& network) { return Loss(network, few); },
      RandomNetwork(DType::kFloat64), {.order = 1, .max_elements = 20});
  std::cout << "gradient check: " << (report.ok() ? "passed" : "FAILED")
            << '\n';
  if (!report.ok()) std::cout << report << '\n';
  return report.ok();
}

Outcome Train(Mode mode, const Examples& train, const Examples& test,
              const Options& options) {
  // Each epoch drops its partial batch, so that every step has one shape.
  const int64_t batch_size = std::min(kBatchSize, train.size());
  const int64_t steps = train.size() / batch_size * options.epochs;
  tapeflow::SetSeed(options.seed);
  const Network network = RandomNetwork(DType::kFloat32);
  const tapeflow::optim::Adam adam(
      network,
      {.learning_rate = 2e-3, .schedule = tapeflow::optim::CosineDecay(steps)});
  const auto eager_step = [&](const Examples& batch) {
    const auto [loss, gradients] = tapeflow::ValueAndGrad(Loss)(network, batch);
    adam.Step(gradients, loss);
    return loss;
  };
  const auto traced_step = tapeflow::Trace(eager_step);

  std::cout << (mode == Mode::kTraced ? "\ntraced\n" : "\neager\n");
  examples::ProgressBar bar(steps);
  Outcome outcome;
  std::vector<double> step_seconds;
  const Clock::time_point start = Clock::now();
  for (int64_t epoch = 0; epoch < options.epochs; ++epoch) {
    for (const Examples& batch :
         nn::Batches(train, batch_size, {.drop_last = true})) {
      const Clock::time_point step_start = Clock::now();
      const Tensor loss =
          mode == Mode::kTraced ? traced_step(batch) : eager_step(batch);
      outcome.losses.push_back(loss.item<float>());
      step_seconds.push_back(SecondsSince(step_start));
      bar.Advance(outcome.losses.back());
    }
  }
  const double seconds = SecondsSince(start);

  outcome.accuracy = Accuracy(
      [&](const Tensor& images) { return Logits(network, images); }, test);
  std::ranges::sort(step_seconds);
  std::printf("test accuracy: %.1f%%\n", 100 * outcome.accuracy);
  std::printf("step time: %.3f ms (median of %zu steps, %.1f s in all)\n",
              1e3 * step_seconds[steps / 2], step_seconds.size(), seconds);
  return outcome;
}

// Training amplifies any difference in rounding, so the losses are compared
// closely only at first, and the accuracies loosely.
bool Agree(const Outcome& eager, const Outcome& traced) {
  const size_t steps = std::min<size_t>(20, eager.losses.size());
  double loss_gap = 0;
  for (size_t i = 0; i < steps && !std::isnan(loss_gap); ++i) {
    loss_gap = std::max(std::abs(eager.losses[i] - traced.losses[i]), loss_gap);
  }
  const double accuracy_gap = std::abs(eager.accuracy - traced.accuracy);
  const bool agree = loss_gap < 1e-3 && accuracy_gap < 0.01;
  std::printf(
      "\neager and traced %s: the first %zu losses differ by at most %.2g, "
      "the accuracies by %.2f points\n",
      agree ? "agree" : "DISAGREE", steps, loss_gap, 100 * accuracy_gap);
  return agree;
}

bool Run(const Options& options) {
  const Examples train = LoadExamples(options.data, "train");
  const Examples test = LoadExamples(options.data, "t10k");
  std::cout << "Fashion-MNIST: " << train.size() << " images to train on, "
            << test.size() << " to test on\n";
  if (!GradientsAreRight(train, options)) return false;
  const Outcome eager = Train(Mode::kEager, train, test, options);
  const Outcome traced = Train(Mode::kTraced, train, test, options);
  return Agree(eager, traced);
}

}  // namespace
}  // namespace fashion_mnist

int main(int argc, char** argv) {
  fashion_mnist::Options options;
  examples::Flags flags("fashion-mnist");
  flags.AddText("--data", "DIR", options.data);
  flags.AddInteger("--epochs", 1, options.epochs);
  flags.AddInteger("--seed", 0, options.seed);
  return flags.Run(argc, argv, [&] { return fashion_mnist::Run(options); });
}
