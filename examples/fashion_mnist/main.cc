// Checks a classifier's gradients, then trains it on Fashion-MNIST twice from
// the same seed: eagerly, and with the same step traced.

#include <tapeflow/tapeflow.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <numbers>
#include <numeric>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "examples/common/progress_bar.h"
#include "examples/fashion_mnist/dataset.h"
#include "examples/fashion_mnist/model.h"

namespace fashion_mnist {
namespace {

using tapeflow::Constant;
using tapeflow::Mode;
using Clock = std::chrono::steady_clock;

constexpr int64_t kBatchSize = 128;
constexpr double kPeakLearningRate = 2e-3;
constexpr char kUsage[] =
    "usage: fashion-mnist [--data DIR] [--epochs N] [--seed N]";

struct Options {
  std::string data = "/usr/share/datasets/fashion-mnist";
  int epochs = 6;
  int seed = 1;
};

struct Examples {
  Tensor images;
  Tensor labels;

  int64_t size() const { return labels.size(); }

  Examples Select(std::span<const int64_t> rows) const {
    const Tensor indices = Constant<int64_t>(rows, {std::ssize(rows)});
    return {Gather(images, indices, 0), Gather(labels, indices, 0)};
  }
};

struct Outcome {
  std::vector<double> losses;  // One for each step.
  double accuracy = 0;
};

int ParseInteger(const std::string& flag, const std::string& text, int least) {
  int value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end || value < least) {
    throw std::runtime_error(flag + " takes an integer of at least " +
                             std::to_string(least) + ", not '" + text + "'");
  }
  return value;
}

Options ParseOptions(const std::vector<std::string>& arguments) {
  Options options;
  for (size_t i = 0; i < arguments.size(); i += 2) {
    const std::string& flag = arguments[i];
    const auto value = [&] {
      if (i + 1 < arguments.size()) return arguments[i + 1];
      throw std::runtime_error(flag + " needs a value\n" + kUsage);
    };
    if (flag == "--data") {
      options.data = value();
    } else if (flag == "--epochs") {
      options.epochs = ParseInteger(flag, value(), 1);
    } else if (flag == "--seed") {
      options.seed = ParseInteger(flag, value(), 0);
    } else {
      throw std::runtime_error("unknown option '" + flag + "'\n" + kUsage);
    }
  }
  return options;
}

Examples LoadExamples(const Options& options, const std::string& name) {
  const Split split = ReadSplit(options.data, name);
  const int64_t count = std::ssize(split.labels);
  return {Constant<uint8_t>(split.pixels, {count, kPixels}),
          Constant<int64_t>(split.labels, {count})};
}

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Finite differences need float64. They take two evaluations for each element,
// so only some of each tensor's are probed, on a few images.
bool GradientsAreRight(const Examples& train, const Options& options) {
  const int64_t count = std::min<int64_t>(4, train.size());
  const Tensor images = Slice(train.images, 0, 0, count);
  const Tensor labels = Slice(train.labels, 0, 0, count);
  const tapeflow::CheckReport report = tapeflow::CheckGradients(
      [&](const Network& network) { return Loss(network, images, labels); },
      RandomNetwork(options.seed, DType::kFloat64),
      {.order = 1, .max_elements = 20});
  std::cout << "gradient check: " << (report.ok() ? "passed" : "FAILED")
            << '\n';
  if (!report.ok()) std::cout << report << '\n';
  return report.ok();
}

// Half a cosine, from the peak to zero as `progress` goes from 0 to 1.
double LearningRate(double progress) {
  return kPeakLearningRate * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

Outcome Train(Mode mode, const Examples& train, const Examples& test,
              const Options& options) {
  const Network network =
      tapeflow::Variable(RandomNetwork(options.seed, DType::kFloat32));
  tapeflow::optim::Adam adam(network, {.learning_rate = kPeakLearningRate});
  const auto eager_step = [&](const Tensor& images, const Tensor& labels) {
    const auto [loss, gradients] =
        tapeflow::ValueAndGrad(Loss)(network, images, labels);
    adam.Step(gradients);
    return loss;
  };
  const auto traced_step = tapeflow::Trace(eager_step);

  // Each epoch drops its partial batch, so that every step has one shape.
  const int64_t batch_size = std::min(kBatchSize, train.size());
  const int64_t steps_per_epoch = train.size() / batch_size;
  const int64_t steps = steps_per_epoch * options.epochs;
  std::vector<int64_t> order(train.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937_64 shuffler(options.seed);

  std::cout << (mode == Mode::kTraced ? "\ntraced\n" : "\neager\n");
  examples::ProgressBar bar(std::cout, isatty(STDOUT_FILENO) != 0, steps);
  Outcome outcome;
  std::vector<double> step_seconds;
  const Clock::time_point start = Clock::now();
  for (int64_t step = 0; step < steps; ++step) {
    const int64_t first = step % steps_per_epoch * batch_size;
    if (first == 0) std::ranges::shuffle(order, shuffler);
    const Examples batch =
        train.Select(std::span(order).subspan(first, batch_size));
    adam.SetLearningRate(LearningRate(static_cast<double>(step) / steps));

    const Clock::time_point step_start = Clock::now();
    const Tensor loss = mode == Mode::kTraced
                            ? traced_step(batch.images, batch.labels)
                            : eager_step(batch.images, batch.labels);
    outcome.losses.push_back(loss.item<float>());
    step_seconds.push_back(SecondsSince(step_start));
    bar.Advance(outcome.losses.back());
  }
  const double seconds = SecondsSince(start);

  outcome.accuracy = Accuracy(network, test.images, test.labels);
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
  const Examples train = LoadExamples(options, "train");
  const Examples test = LoadExamples(options, "t10k");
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
  try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    if (std::ranges::count(arguments, "--help") > 0) {
      std::cout << fashion_mnist::kUsage << '\n';
      return 0;
    }
    return fashion_mnist::Run(fashion_mnist::ParseOptions(arguments)) ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << "fashion-mnist: " << error.what() << '\n';
    return 1;
  }
}
