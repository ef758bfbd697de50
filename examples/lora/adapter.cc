#include "examples/lora/adapter.h"

#include <cmath>
#include <filesystem>
#include <stdexcept>

namespace lora {
namespace {

constexpr int64_t kScale = 2;
constexpr const char* kSettingsFile = "/adapter_config.json";
constexpr const char* kWeightsFile = "/adapter_model.safetensors";

// The same variables, as peft names them.
std::map<std::string, Tensor> PeftWeights(const Adapter& adapter) {
  std::map<std::string, Tensor> named;
  for (const auto& [layer, factors] : adapter) {
    named["base_model.model." + layer + ".lora_A.weight"] = factors.down;
    named["base_model.model." + layer + ".lora_B.weight"] = factors.up;
  }
  return named;
}

std::string PeftSettings(const Adapter& adapter) {
  const int64_t rank = adapter.begin()->second.down.shape()[0];
  std::string layers;
  for (const auto& [layer, factors] : adapter)
    layers += (layers.empty() ? "\"" : ", \"") + layer + "\"";
  return R"({"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": )" +
         std::to_string(rank) + R"(, "lora_alpha": )" +
         std::to_string(kScale * rank) + R"(, "target_modules": [)" + layers +
         "]}\n";
}

}  // namespace

LowRank LowRank::New(int64_t inputs, int64_t outputs, int64_t rank) {
  const Tensor noise = 2 * tapeflow::RandomUniform({rank, inputs}) - 1;
  return tapeflow::Variable(LowRank{.down = noise / std::sqrt(inputs),
                                    .up = tapeflow::Zeros({outputs, rank})});
}

Tensor LowRank::operator()(const Tensor& x) const {
  const Tensor thin = MatMul(x, down, {.transpose_b = true});
  return MatMul(kScale * thin, up, {.transpose_b = true});
}

void SaveAdapter(const std::string& folder, const Adapter& adapter) {
  std::filesystem::create_directories(folder);
  SaveAll(folder + kWeightsFile, PeftWeights(adapter));
  tapeflow::WriteFileBytes(folder + kSettingsFile, PeftSettings(adapter));
}

void LoadAdapter(const std::string& folder, const Adapter& adapter) {
  if (tapeflow::ReadFileBytes(folder + kSettingsFile) !=
      PeftSettings(adapter)) {
    throw std::runtime_error(
        folder + " was not saved by this example for this model and rank");
  }
  LoadInto(folder + kWeightsFile, PeftWeights(adapter));
}

}  // namespace lora
