// Trains a transformer on the bytes of a text file, and lets it write.

#include <tapeflow/tapeflow.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <iostream>
#include <numbers>
#include <string>
#include <vector>

#include "examples/char_transformer/corpus.h"
#include "examples/char_transformer/model.h"
#include "examples/common/flags.h"
#include "examples/common/loss_curve.h"
#include "examples/common/plot.h"
#include "examples/common/progress_bar.h"

namespace char_transformer {
namespace {

namespace optim = tapeflow::optim;

constexpr int64_t kBatchSize = 16;
constexpr int64_t kWindow = kContext + 1;
constexpr int64_t kMaxHeldOutWindows = 256;
constexpr int64_t kEvaluations = 10;
// Below 1, sampling favours the likelier characters.
constexpr double kTemperature = 0.7;

struct Options {
  std::string text;
  std::string plot = "transformer-loss.svg";
  int64_t steps = 2000;
  int64_t sample = 400;
  int64_t seed = 1;
};

struct History {
  std::vector<double> training;
  examples::Series held_out = {
      .label = "held out", .x = {}, .y = {}, .colour = 1};
};

Tensor WindowsAt(const Tensor& tokens, const Tensor& starts) {
  return Gather(tokens, ExpandDims(starts, 1) + tapeflow::Arange(kWindow));
}

// On windows that are spread evenly over `tokens`.
double HeldOutLoss(const Transformer& model, const Tensor& tokens) {
  const int64_t count = std::min(kMaxHeldOutWindows, tokens.size() / kWindow);
  const Tensor windows =
      WindowsAt(tokens, tapeflow::Arange(count) * (tokens.size() / count));
  double total = 0;
  for (const Tensor& batch :
       nn::Batches(windows, kBatchSize, {.shuffle = false})) {
    total += (Loss(model, batch, nn::Phase::kEvaluation) * batch.shape()[0])
                 .item<float>();
  }
  return total / static_cast<double>(count);
}

History Train(const Transformer& model, const Corpus& corpus, int64_t steps) {
  const int64_t warmup = steps / 20;
  const optim::AdamW adam(model,
                          {.learning_rate = 3e-3,
                           .beta2 = 0.99,
                           .weight_decay = 0.1,
                           .schedule = optim::LinearWarmup(
                               warmup, optim::CosineDecay(steps - warmup)),
                           .clip_norm = 1});
  const auto step = tapeflow::Trace([&](const Tensor& windows) {
    const auto [loss, gradients] =
        tapeflow::ValueAndGrad(Loss)(model, windows, nn::Phase::kTraining);
    adam.Step(gradients, loss);
    return loss;
  });

  examples::ProgressBar bar(steps);
  History history;
  const int64_t period = std::max<int64_t>(1, steps / kEvaluations);
  for (int64_t done = 1; done <= steps; ++done) {
    const Tensor starts = tapeflow::RandomInteger(
        0, corpus.training.size() - kContext, {kBatchSize});
    history.training.push_back(
        step(WindowsAt(corpus.training, starts)).item<float>());
    bar.Advance(history.training.back());
    if ((steps - done) % period != 0) continue;
    history.held_out.x.push_back(static_cast<double>(done));
    history.held_out.y.push_back(HeldOutLoss(model, corpus.held_out));
  }
  return history;
}

// Goes on from the start of the held-out text.
std::string Sample(const Transformer& model, const Corpus& corpus,
                   int64_t length) {
  Tensor context =
      Cast(Slice(corpus.held_out, 0, 0, kContext), tapeflow::DType::kInt64);
  std::string text;
  while (std::ssize(text) < length) {
    const Tensor logits = model(context, nn::Phase::kEvaluation);
    const Tensor next =
        RandomCategorical(Slice(logits, 0, -1, kContext) / kTemperature);
    text += corpus.alphabet[next.item<int64_t>()];
    context = tapeflow::Concat({Slice(context, 0, 1, kContext), next});
  }
  return text;
}

bool Run(const Options& options) {
  const Corpus corpus = ReadCorpus(options.text, kWindow);
  std::cout << options.text << ": " << corpus.training.size()
            << " bytes to train on, " << corpus.held_out.size() << " held out, "
            << corpus.alphabet.size() << " different\n";
  tapeflow::SetSeed(options.seed);
  const Transformer model(std::ssize(corpus.alphabet));
  const History history = Train(model, corpus, options.steps);

  const double loss = history.held_out.y.back();
  std::printf(
      "held-out loss: %.3f, or %.2f bits a byte (a blind guess: %.3f)\n", loss,
      loss / std::numbers::ln2, std::log(corpus.alphabet.size()));
  std::cout << "\nsample:\n" << Sample(model, corpus, options.sample) << "\n\n";
  examples::SaveSvg(
      options.plot,
      {.title = "A character-level transformer",
       .x_label = "step",
       .y_label = "cross-entropy",
       .series = {examples::LossCurve(history.training), history.held_out}});
  return true;
}

}  // namespace
}  // namespace char_transformer

int main(int argc, char** argv) {
  char_transformer::Options options;
  examples::Flags flags("char-transformer");
  flags.AddOperand("TEXT_FILE", options.text);
  flags.AddInteger("--steps", 1, options.steps);
  flags.AddInteger("--sample", 0, options.sample);
  flags.AddInteger("--seed", 0, options.seed);
  flags.AddText("--plot", "FILE", options.plot);
  return flags.Run(argc, argv, [&] { return char_transformer::Run(options); });
}
