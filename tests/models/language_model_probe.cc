// Runs the model of examples/lora for check_language_model.py. It reads
// text.txt in the work folder, and writes there the first adapter and
// results.safetensors.

#include <tapeflow/tapeflow.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "examples/common/flags.h"
#include "examples/lora/steps.h"
#include "examples/lora/tokenizer.h"

namespace lora {
namespace {

constexpr int64_t kSteps = 20;
constexpr int64_t kPrompt = 5;
constexpr int64_t kGenerated = 20;

struct Options {
  std::string model;
  std::string work = ".";
  int64_t batch = 1;
  int64_t length = 16;
  double learning_rate = 1e-3;
};

using Results = std::map<std::string, Tensor>;

// Writes the likeliest tokens with the cache, and then rates them without it.
void Generate(const LanguageModel& model, const Adapter& adapter,
              const Tensor& prompt, Results& results) {
  const Step eager = DecodingStep(model, adapter, 128);
  const auto traced = tapeflow::Trace(eager);
  std::vector<Tensor> tokens = {Reshape(prompt, {1, -1})};
  std::vector<Tensor> logits = {eager(tokens[0])};
  while (std::ssize(logits) < kGenerated) {
    tokens.push_back(Reshape(ArgMax(logits.back()), {1, 1}));
    logits.push_back(traced(tokens.back()));
  }
  results["cached"] = Stack(logits);
  results["uncached"] = Slice(model.Logits(adapter, Concat(tokens, 1))[0], 0,
                              kPrompt - 1, kPrompt - 1 + kGenerated);
}

bool Probe(const Options& options) {
  const Tensor tokens = tapeflow::Constant(
      Tokenizer(options.model + "/tokenizer.json")
          .Encode(tapeflow::ReadFileBytes(options.work + "/text.txt")));
  const auto model =
      LoadModel(ReadConfig(options.model + "/config.json"), options.model);
  tapeflow::SetSeed(1);
  const Adapter adapter = model->NewAdapter(8);
  SaveAdapter(options.work, adapter);

  const Tensor batches = Reshape(
      Slice(tokens, 0, 0, kSteps * options.batch * (options.length + 1)),
      {kSteps, options.batch, -1});
  Results results = {{"tokens", tokens},
                     {"batches", batches},
                     {"logits", model->Logits(adapter, batches[0])}};
  const auto step =
      tapeflow::Trace(TrainingStep(*model, adapter, options.learning_rate));
  std::vector<Tensor> losses;
  for (const Tensor& batch : Unstack(batches)) losses.push_back(step(batch));
  results["losses"] = Stack(losses);
  Generate(*model, adapter, Slice(tokens, 0, 0, kPrompt), results);
  SaveAll(options.work + "/results.safetensors", results);
  return true;
}

}  // namespace
}  // namespace lora

int main(int argc, char** argv) {
  lora::Options options;
  examples::Flags flags("language-model-probe");
  flags.AddOperand("MODEL_FOLDER", options.model);
  flags.AddText("--work", "FOLDER", options.work);
  flags.AddInteger("--batch", 1, options.batch);
  flags.AddInteger("--length", 1, options.length);
  flags.AddPositive("--learning-rate", options.learning_rate);
  return flags.Run(argc, argv, [&] { return lora::Probe(options); });
}
