// Trains a convolutional network on Fashion-MNIST.

#include <tapeflow/tapeflow.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

#include "examples/common/flags.h"
#include "examples/common/loss_curve.h"
#include "examples/common/plot.h"
#include "examples/common/progress_bar.h"
#include "examples/fashion_mnist/images.h"

namespace fashion_mnist {
namespace {

namespace nn = tapeflow::nn;
namespace optim = tapeflow::optim;

constexpr int64_t kBatchSize = 64;
// Of the training images' pixels.
constexpr double kMeanBrightness = 73;
constexpr double kBrightnessDeviation = 90;
constexpr tapeflow::ConvOptions kSame = {.padding = tapeflow::Padding::kSame};

struct Options {
  std::string data = kDefaultDirectory;
  std::string plot = "cnn-loss.svg";
  int64_t epochs = 3;
  int64_t seed = 1;
};

struct Cnn {
  // The logits.
  Tensor operator()(const Tensor& images) const {
    Tensor x = (Cast(images, DType::kFloat32) - kMeanBrightness) /
               kBrightnessDeviation;
    x = Reshape(x, {-1, kImageSide, kImageSide, 1});
    x = MaxPool2D(Relu(first(x)), 2);
    x = MaxPool2D(Relu(second(x)), 2);
    return output(Relu(hidden(Reshape(x, {x.shape()[0], -1}))));
  }

  nn::Conv2D first{1, 32, 3, kSame};
  nn::Conv2D second{32, 64, 3, kSame};
  nn::Dense hidden{kPixels / 16 * 64, 128};
  nn::Dense output{128, kClasses};
  TAPEFLOW_FIELDS(first, second, hidden, output);
};

Tensor Loss(const Cnn& cnn, const Examples& batch) {
  return Mean(SoftmaxCrossEntropy(cnn(batch.images), batch.labels));
}

// Gives the loss of each step.
std::vector<double> Train(const Cnn& cnn, const Examples& train,
                          int64_t epochs) {
  const int64_t batch_size = std::min(kBatchSize, train.size());
  const int64_t steps = train.size() / batch_size * epochs;
  const int64_t warmup = steps / 10;
  const optim::Adam adam(cnn,
                         {.learning_rate = 3e-3,
                          .schedule = optim::LinearWarmup(
                              warmup, optim::CosineDecay(steps - warmup))});
  const auto step = tapeflow::Trace([&](const Examples& batch) {
    const auto [loss, gradients] = tapeflow::ValueAndGrad(Loss)(cnn, batch);
    adam.Step(gradients, loss);
    return loss;
  });

  examples::ProgressBar bar(steps);
  std::vector<double> losses;
  for (int64_t epoch = 0; epoch < epochs; ++epoch) {
    for (const Examples& batch :
         nn::Batches(train, batch_size, {.drop_last = true})) {
      losses.push_back(step(batch).item<float>());
      bar.Advance(losses.back());
    }
  }
  return losses;
}

bool Run(const Options& options) {
  const Examples train = LoadExamples(options.data, "train");
  const Examples test = LoadExamples(options.data, "t10k");
  std::cout << "Fashion-MNIST: " << train.size() << " images to train on, "
            << test.size() << " to test on\n";
  tapeflow::SetSeed(options.seed);
  const Cnn cnn;
  const auto start = std::chrono::steady_clock::now();
  const std::vector<double> losses = Train(cnn, train, options.epochs);
  const std::chrono::duration<double> time =
      std::chrono::steady_clock::now() - start;
  std::printf("test accuracy: %.1f%% after %zu steps in %.1f s\n",
              100 * Accuracy(cnn, test), losses.size(), time.count());
  examples::SaveSvg(options.plot,
                    {.title = "A convolutional network on Fashion-MNIST",
                     .x_label = "step",
                     .y_label = "cross-entropy",
                     .series = {examples::LossCurve(losses)}});
  return true;
}

}  // namespace
}  // namespace fashion_mnist

int main(int argc, char** argv) {
  fashion_mnist::Options options;
  examples::Flags flags("fashion-mnist-cnn");
  flags.AddText("--data", "DIR", options.data);
  flags.AddInteger("--epochs", 1, options.epochs);
  flags.AddInteger("--seed", 0, options.seed);
  flags.AddText("--plot", "FILE", options.plot);
  return flags.Run(argc, argv, [&] { return fashion_mnist::Run(options); });
}
