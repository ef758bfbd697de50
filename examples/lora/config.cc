#include "examples/lora/config.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <stdexcept>

#include "examples/lora/json_file.h"

namespace lora {
namespace {

// A layer takes memory before the checkpoint can show that it is not there.
constexpr int64_t kMostLayers = 1024;

// Without `otherwise` it must be set.
int64_t SizeSetting(const Json& file, const char* key, int64_t otherwise = 0,
                    int64_t largest = 1 << 24) {
  if (!Sets(file, key) && otherwise > 0) return otherwise;
  if (!Sets(file, key) || !file[key].is_number_integer() || file[key] < 1 ||
      file[key] > largest) {
    throw std::runtime_error(std::string(key) + " must be from 1 to " +
                             std::to_string(largest));
  }
  return file[key];
}

void ReadGpt2(const Json& file, Config& config) {
  if (file.value("activation_function", "") != "gelu_pytorch_tanh")
    Expect(file, "activation_function", "gelu_new");
  Expect(file, "scale_attn_weights", true);
  Expect(file, "scale_attn_by_inverse_layer_idx", false);
  Expect(file, "add_cross_attention", false);
  Expect(file, "tie_word_embeddings", true);
  config.family = Family::kGpt2;
  config.context = SizeSetting(file, "n_positions");
  config.layers = SizeSetting(file, "n_layer", 0, kMostLayers);
  config.width = SizeSetting(file, "n_embd");
  config.hidden_width = SizeSetting(file, "n_inner", 4 * config.width);
  config.heads = config.key_heads = SizeSetting(file, "n_head");
  config.depth = config.width / config.heads;
  if (config.width % config.heads != 0)
    throw std::runtime_error("n_head must divide n_embd");
  config.epsilon = file.value("layer_norm_epsilon", 1e-5);
}

// Llama 3.1 stretches its context by slowing the pairs that make few turns
// within the original one. Between two counts of turns, it does so in part.
void ScaleAsLlama3(const Json& rope, std::vector<double>& frequencies) {
  const double factor = rope.at("factor");
  const double few = rope.at("low_freq_factor");
  const double many = rope.at("high_freq_factor");
  const double context = rope.at("original_max_position_embeddings");
  if (factor <= 0 || few >= many) {
    throw std::runtime_error(
        "factor must be above 0, and high_freq_factor above low_freq_factor");
  }
  for (double& frequency : frequencies) {
    const double turns = context * frequency / (2 * std::numbers::pi);
    const double kept = std::clamp((turns - few) / (many - few), 0.0, 1.0);
    frequency *= kept + (1 - kept) / factor;
  }
}

std::vector<double> RotaryFrequencies(const Json& file, int64_t depth) {
  Expect(file, "rope_interleaved", false);
  Expect(file, "partial_rotary_factor", 1);
  // Version 5 of transformers renamed these settings.
  const std::string key =
      Sets(file, "rope_scaling") ? "rope_scaling" : "rope_parameters";
  const Json rope = Sets(file, key.c_str()) ? file[key] : Json::object();
  Expect(rope, "partial_rotary_factor", 1);
  const std::string type =
      rope.value("rope_type", rope.value("type", "default"));
  if (type != "default" && type != "llama3") {
    throw std::runtime_error(key + " is of type " + type +
                             ", and this example has only default and llama3");
  }
  const double base = rope.value("rope_theta", file.value("rope_theta", 1e4));
  if (base <= 0 || depth % 2 != 0)
    throw std::runtime_error("rope_theta must be above 0, and head_dim even");
  std::vector<double> frequencies;
  for (int64_t i = 0; i < depth; i += 2) {
    frequencies.push_back(
        std::pow(base, -static_cast<double>(i) / static_cast<double>(depth)));
  }
  if (type == "llama3") ScaleAsLlama3(rope, frequencies);
  return frequencies;
}

void ReadLlama(const Json& file, Config& config) {
  Expect(file, "hidden_act", "silu");
  Expect(file, "attention_bias", false);
  Expect(file, "mlp_bias", false);
  config.family = Family::kLlama;
  config.context = SizeSetting(file, "max_position_embeddings");
  config.layers = SizeSetting(file, "num_hidden_layers", 0, kMostLayers);
  config.width = SizeSetting(file, "hidden_size");
  config.hidden_width = SizeSetting(file, "intermediate_size");
  config.heads = SizeSetting(file, "num_attention_heads");
  config.key_heads = SizeSetting(file, "num_key_value_heads", config.heads);
  config.depth = SizeSetting(file, "head_dim", config.width / config.heads);
  config.epsilon = file.value("rms_norm_eps", 1e-6);
  config.rotary_frequencies = RotaryFrequencies(file, config.depth);
  config.is_tied = file.value("tie_word_embeddings", false);
}

}  // namespace

Config ReadConfig(const std::string& path) {
  return ReadJson(path, [](const Json& file) {
    Config config;
    const std::string family = file.value("model_type", "");
    if (family != "gpt2" && family != "llama") {
      throw std::runtime_error("model_type is \"" + family +
                               "\", and this example has only gpt2 and llama");
    }
    Expect(file, "architectures",
           Json::array(
               {family == "gpt2" ? "GPT2LMHeadModel" : "LlamaForCausalLM"}));
    Expect(file, "quantization_config", nullptr);
    (family == "gpt2" ? ReadGpt2 : ReadLlama)(file, config);
    config.vocabulary = SizeSetting(file, "vocab_size");
    for (const char* key : {"torch_dtype", "dtype"}) {
      if (Sets(file, key)) config.dtype = DTypeNamed(file[key]);
    }
    // It may be one number, which nlohmann iterates as a list of one.
    for (const Json& token : file.value("eos_token_id", Json()))
      config.end_tokens.push_back(token);
    return config;
  });
}

tapeflow::DType DTypeNamed(const std::string& name) {
  if (name == "float32") return tapeflow::DType::kFloat32;
  if (name == "bfloat16") return tapeflow::DType::kBFloat16;
  if (name == "float16") return tapeflow::DType::kFloat16;
  throw std::runtime_error(
      "the dtype must be float32, bfloat16 or float16, not '" + name + "'");
}

std::string FetchCheckpoint(const examples::ModelFiles& files) {
  const std::string whole = "model.safetensors";
  const std::string index = whole + ".index.json";
  // Asking the folder first lets a cached model load offline.
  if (files.Holds(whole) || (!files.Holds(index) && files.TryFetch(whole)))
    return files.folder();
  if (!files.TryFetch(index)) {
    throw std::runtime_error("the model has neither " + whole + " nor " +
                             index);
  }
  ReadJson(files.Fetch(index), [&](const Json& file) {
    for (const Json& shard : file.at("weight_map")) files.Fetch(shard);
  });
  return files.folder();
}

}  // namespace lora
