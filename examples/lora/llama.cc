// Llama. The fields have the names that its checkpoints use.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "examples/lora/model.h"

namespace lora {
namespace llama {
namespace {

struct Linear {
  Tensor operator()(const Tensor& x) const {
    return MatMul(x, weight, {.transpose_b = true});
  }

  Tensor weight;  // [outputs, inputs]
  TAPEFLOW_FIELDS(weight);
};

struct Norm {
  Tensor weight;
  TAPEFLOW_FIELDS(weight);
};

struct SelfAttention {
  Linear q_proj;
  Linear k_proj;
  Linear v_proj;
  Linear o_proj;
  TAPEFLOW_FIELDS(q_proj, k_proj, v_proj, o_proj);
};

struct FeedForward {
  Tensor operator()(const Tensor& x) const {
    return down_proj(Silu(gate_proj(x)) * up_proj(x));
  }

  Linear gate_proj;
  Linear up_proj;
  Linear down_proj;
  TAPEFLOW_FIELDS(gate_proj, up_proj, down_proj);
};

struct Block {
  Norm input_layernorm;
  SelfAttention self_attn;
  Norm post_attention_layernorm;
  FeedForward mlp;
  TAPEFLOW_FIELDS(input_layernorm, self_attn, post_attention_layernorm, mlp);
};

struct Weights {
  Table embed_tokens;
  std::vector<Block> layers;
  Norm norm;
  std::optional<Linear> lm_head;  // Unless it is tied.
  TAPEFLOW_FIELDS(embed_tokens, layers, norm, lm_head);
};

Weights Placeholders(const Config& c) {
  const auto linear = [&](int64_t inputs, int64_t outputs) {
    return Linear{Placeholder({outputs, inputs}, c.dtype)};
  };
  const Norm norm = {Placeholder({c.width})};
  const Linear narrow = linear(c.width, c.key_heads * c.depth);
  const Linear wide = linear(c.width, c.hidden_width);
  const Block block = {
      .input_layernorm = norm,
      .self_attn = {linear(c.width, c.heads * c.depth), narrow, narrow,
                    linear(c.heads * c.depth, c.width)},
      .post_attention_layernorm = norm,
      .mlp = {wide, wide, linear(c.hidden_width, c.width)}};
  const Linear output = linear(c.width, c.vocabulary);
  return {.embed_tokens = {output.weight},
          .layers = std::vector(c.layers, block),
          .norm = norm,
          .lm_head = c.is_tied ? std::nullopt : std::optional(output)};
}

std::string AdaptedLayer(size_t block, const char* name) {
  return "model.layers." + std::to_string(block) + ".self_attn." + name;
}

class Model final : public LanguageModel {
 public:
  Model(const Config& config, const std::string& folder)
      : LanguageModel(config), weights_(Placeholders(config)) {
    const auto rename = [](const std::string& path) {
      return path.starts_with("lm_head") ? path : "model." + path;
    };
    // Older checkpoints also have the rotary embedding's frequencies.
    tapeflow::LoadInto(folder, weights_,
                       {.allow_extra = true, .rename = rename});
  }

  Adapter NewAdapter(int64_t rank) const override {
    const Config& c = config();
    Adapter adapter;
    for (size_t i = 0; i < weights_.layers.size(); ++i) {
      adapter[AdaptedLayer(i, "q_proj")] =
          LowRank::New(c.width, c.heads * c.depth, rank);
      adapter[AdaptedLayer(i, "v_proj")] =
          LowRank::New(c.width, c.key_heads * c.depth, rank);
    }
    return adapter;
  }

 private:
  Tensor Normalize(const Norm& norm, const Tensor& x) const {
    return RmsNorm(x, norm.weight, {.epsilon = config().epsilon});
  }

  Tensor Features(const Tensor& tokens, const Pass& pass) const override {
    const auto heads = [&](const Tensor& x) {
      return SplitHeads(x, config().depth);
    };
    const Tensor frequencies = tapeflow::Constant(config().rotary_frequencies);
    const auto rotated = [&](const Tensor& x) {
      return RotaryEmbedding(heads(x), pass.positions,
                             {.frequencies = frequencies});
    };
    Tensor x = weights_.embed_tokens(tokens);
    for (size_t i = 0; i < weights_.layers.size(); ++i) {
      const auto& [attention_norm, attention, mlp_norm, mlp] =
          weights_.layers[i];
      const Tensor y = Normalize(attention_norm, x);
      const Tensor query =
          attention.q_proj(y) + pass.adapter.at(AdaptedLayer(i, "q_proj"))(y);
      const Tensor key = attention.k_proj(y);
      const Tensor value =
          attention.v_proj(y) + pass.adapter.at(AdaptedLayer(i, "v_proj"))(y);
      x += attention.o_proj(
          pass.Attend(i, rotated(query), rotated(key), heads(value)));
      x += mlp(Normalize(mlp_norm, x));
    }
    return Normalize(weights_.norm, x);
  }

  const Tensor& output_weights() const override {
    return weights_.lm_head ? weights_.lm_head->weight
                            : weights_.embed_tokens.weight;
  }

  Weights weights_;
};

}  // namespace
}  // namespace llama

std::unique_ptr<LanguageModel> LoadLlama(const Config& config,
                                         const std::string& folder) {
  return std::make_unique<llama::Model>(config, folder);
}

}  // namespace lora
