#ifndef TAPEFLOW_EXAMPLES_LORA_CONFIG_H_
#define TAPEFLOW_EXAMPLES_LORA_CONFIG_H_

#include <tapeflow/core/dtype.h>

#include <cstdint>
#include <string>
#include <vector>

#include "examples/common/hub.h"

namespace lora {

enum class Family : uint8_t { kGpt2, kLlama };

// What config.json says of a model.
struct Config {
  Family family = Family::kGpt2;
  int64_t vocabulary = 0;
  int64_t context = 0;  // The most tokens in a sequence.
  int64_t layers = 0;
  int64_t width = 0;
  int64_t hidden_width = 0;  // Of the feed-forward layers.
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t depth = 0;  // Of one head.
  double epsilon = 0;
  std::vector<double> rotary_frequencies;  // One for each pair of features.
  bool is_tied = true;  // Whether the output layer is the embedding.
  // Of the matrices. All else is float32.
  tapeflow::DType dtype = tapeflow::DType::kFloat32;
  std::vector<int64_t> end_tokens;
};

// Throws for a model that this example would not run as it was trained.
Config ReadConfig(const std::string& path);

// Takes "float32", "bfloat16" or "float16".
tapeflow::DType DTypeNamed(const std::string& name);

// Fetches model.safetensors, or the index and its shards, and gives the folder.
std::string FetchCheckpoint(const examples::ModelFiles& files);

}  // namespace lora

#endif  // TAPEFLOW_EXAMPLES_LORA_CONFIG_H_
