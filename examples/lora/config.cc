#include "examples/lora/config.h"

#include <stdexcept>

#include "examples/lora/json_file.h"

namespace lora {
namespace {

// Without `otherwise` it must be set.
int64_t SizeSetting(const Json& file, const char* key, int64_t otherwise = 0) {
  constexpr int64_t kLargest = 1 << 24;
  if (!Sets(file, key) && otherwise > 0) return otherwise;
  if (!Sets(file, key) || !file[key].is_number_integer() || file[key] < 1 ||
      file[key] > kLargest) {
    throw std::runtime_error(std::string(key) + " must be from 1 to " +
                             std::to_string(kLargest));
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
  config.layers = SizeSetting(file, "n_layer");
  config.width = SizeSetting(file, "n_embd");
  config.hidden_width = SizeSetting(file, "n_inner", 4 * config.width);
  config.heads = config.key_heads = SizeSetting(file, "n_head");
  config.depth = config.width / config.heads;
  if (config.width % config.heads != 0)
    throw std::runtime_error("n_head must divide n_embd");
  config.epsilon = file.value("layer_norm_epsilon", 1e-5);
}

void ReadLlama(const Json& file, Config& config) {
  Expect(file, "hidden_act", "silu");
  Expect(file, "attention_bias", false);
  Expect(file, "mlp_bias", false);
  Expect(file, "rope_scaling", nullptr);
  Expect(file, "rope_interleaved", false);
  // Version 5 of transformers moved these settings.
  const Json& rope =
      Sets(file, "rope_parameters") ? file["rope_parameters"] : file;
  Expect(rope, "rope_type", "default");
  Expect(rope, "type", "default");
  Expect(rope, "partial_rotary_factor", 1);
  config.family = Family::kLlama;
  config.context = SizeSetting(file, "max_position_embeddings");
  config.layers = SizeSetting(file, "num_hidden_layers");
  config.width = SizeSetting(file, "hidden_size");
  config.hidden_width = SizeSetting(file, "intermediate_size");
  config.heads = SizeSetting(file, "num_attention_heads");
  config.key_heads = SizeSetting(file, "num_key_value_heads", config.heads);
  config.depth = SizeSetting(file, "head_dim", config.width / config.heads);
  config.epsilon = file.value("rms_norm_eps", 1e-6);
  config.rotary_base = rope.value("rope_theta", file.value("rope_theta", 1e4));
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
