// Fine-tunes a pretrained GPT-2 or Llama on a text file with LoRA, and lets it
// write.

#include <tapeflow/tapeflow.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "examples/common/flags.h"
#include "examples/common/hub.h"
#include "examples/common/progress_bar.h"
#include "examples/lora/model.h"
#include "examples/lora/steps.h"
#include "examples/lora/tokenizer.h"

namespace lora {
namespace {

struct Options {
  std::string text;
  std::string model = "distilbert/distilgpt2";
  std::string dtype;
  std::string load;
  std::string save = "adapter";
  std::string prompt;
  int64_t steps = 100;
  int64_t batch = 2;
  int64_t length = 128;
  int64_t rank = 8;
  double learning_rate = 1e-3;
  int64_t sample = 100;
  double temperature = 0.7;
  int64_t seed = 1;
};

void Train(const LanguageModel& model, const Adapter& adapter,
           const Tensor& tokens, const Options& options) {
  const auto step =
      tapeflow::Trace(TrainingStep(model, adapter, options.learning_rate));
  const Tensor window = tapeflow::Arange(options.length + 1);
  examples::ProgressBar bar(options.steps);
  for (int64_t i = 0; i < options.steps; ++i) {
    const Tensor starts = tapeflow::RandomInteger(
        0, tokens.size() - options.length, {options.batch, 1});
    bar.Advance(step(Gather(tokens, starts + window)).item<float>());
  }
}

void Generate(const LanguageModel& model, const Adapter& adapter,
              const Tokenizer& tokenizer, const std::vector<int64_t>& prompt,
              const Options& options) {
  for (const int64_t token : prompt) std::cout << tokenizer.Decode(token);
  const Step eager =
      DecodingStep(model, adapter, std::ssize(prompt) + options.sample);
  const auto traced = tapeflow::Trace(eager);
  Tensor tokens = tapeflow::Constant(prompt);
  for (int64_t i = 0; i < options.sample; ++i) {
    // The prompt's length comes only once, so it is not worth a graph.
    tokens = Reshape(tokens, {1, -1});
    const Tensor logits = i == 0 ? eager(tokens) : traced(tokens);
    tokens = RandomCategorical(logits / options.temperature);
    const auto token = tokens.item<int64_t>();
    if (std::ranges::count(model.config().end_tokens, token) > 0) break;
    std::cout << tokenizer.Decode(token) << std::flush;
  }
  std::cout << '\n';
}

void CheckAtMost(int64_t tokens, const std::string& what, int64_t most,
                 const std::string& limit) {
  if (tokens <= most) return;
  throw std::runtime_error(what + " needs " + std::to_string(tokens) +
                           " tokens, and " + limit + " has only " +
                           std::to_string(most));
}

bool Run(const Options& options) {
  const std::string text = tapeflow::ReadFileBytes(options.text);
  const examples::ModelFiles files(options.model);
  Config config = ReadConfig(files.Fetch("config.json"));
  if (!options.dtype.empty()) config.dtype = DTypeNamed(options.dtype);
  const Tokenizer tokenizer(files.Fetch("tokenizer.json"));
  const std::vector<int64_t> tokens = tokenizer.Encode(text);
  std::cout << options.text << ": " << tokens.size() << " tokens\n";
  std::vector<int64_t> prompt = tokenizer.Encode(options.prompt);
  if (options.prompt.empty() || prompt.empty()) {
    CheckAtMost(1, "without --prompt, the sample", std::ssize(tokens),
                "the text");
    prompt.assign(tokens.begin(),
                  tokens.begin() + std::min<int64_t>(8, std::ssize(tokens)));
  }
  CheckAtMost(options.sample, "after the prompt, --sample",
              config.context - std::ssize(prompt), "the model's context");
  if (options.steps > 0) {
    CheckAtMost(options.length, "--length", config.context,
                "the model's context");
    CheckAtMost(options.length + 1, "--length", std::ssize(tokens), "the text");
    // A folder that cannot be made should not cost the training.
    std::filesystem::create_directories(options.save);
  }

  const auto model = LoadModel(config, FetchCheckpoint(files));
  tapeflow::SetSeed(options.seed);
  const Adapter adapter = model->NewAdapter(options.rank);
  if (!options.load.empty()) LoadAdapter(options.load, adapter);
  if (options.steps > 0) {
    Train(*model, adapter, tapeflow::Constant(tokens), options);
    SaveAdapter(options.save, adapter);
    std::cout << "saved the adapter in " << options.save << "\n\n";
  }
  Generate(*model, adapter, tokenizer, prompt, options);
  return true;
}

}  // namespace
}  // namespace lora

int main(int argc, char** argv) {
  lora::Options options;
  examples::Flags flags("lora");
  flags.AddOperand("TEXT_FILE", options.text);
  flags.AddText("--model", "NAME_OR_FOLDER", options.model);
  flags.AddText("--dtype", "float32|bfloat16|float16", options.dtype);
  flags.AddText("--load", "FOLDER", options.load);
  flags.AddText("--save", "FOLDER", options.save);
  flags.AddInteger("--steps", 0, options.steps);
  flags.AddInteger("--batch", 1, options.batch);
  flags.AddInteger("--length", 1, options.length);
  flags.AddInteger("--rank", 1, options.rank);
  flags.AddPositive("--learning-rate", options.learning_rate);
  flags.AddText("--prompt", "TEXT", options.prompt);
  flags.AddInteger("--sample", 0, options.sample);
  flags.AddPositive("--temperature", options.temperature);
  flags.AddInteger("--seed", 0, options.seed);
  return flags.Run(argc, argv, [&] { return lora::Run(options); });
}
