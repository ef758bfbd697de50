// GPT-2. The fields have the names that its checkpoints use.

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "examples/lora/model.h"

namespace lora {
namespace gpt2 {
namespace {

struct Dense {
  Tensor operator()(const Tensor& x) const { return MatMul(x, weight) + bias; }

  Tensor weight;  // [inputs, outputs]
  Tensor bias;
  TAPEFLOW_FIELDS(weight, bias);
};

struct Norm {
  Tensor weight;
  Tensor bias;
  TAPEFLOW_FIELDS(weight, bias);
};

struct SelfAttention {
  Dense c_attn;  // Queries, keys and values, side by side.
  Dense c_proj;
  TAPEFLOW_FIELDS(c_attn, c_proj);
};

struct FeedForward {
  Dense c_fc;
  Dense c_proj;
  TAPEFLOW_FIELDS(c_fc, c_proj);
};

struct Block {
  Norm ln_1;
  SelfAttention attn;
  Norm ln_2;
  FeedForward mlp;
  TAPEFLOW_FIELDS(ln_1, attn, ln_2, mlp);
};

struct Weights {
  Table wte;
  Table wpe;
  std::vector<Block> h;
  Norm ln_f;
  TAPEFLOW_FIELDS(wte, wpe, h, ln_f);
};

Weights Placeholders(const Config& c) {
  const auto dense = [&](int64_t inputs, int64_t outputs) {
    return Dense{Placeholder({inputs, outputs}, c.dtype),
                 Placeholder({outputs})};
  };
  const Norm norm = {Placeholder({c.width}), Placeholder({c.width})};
  const Block block = {
      .ln_1 = norm,
      .attn = {dense(c.width, 3 * c.width), dense(c.width, c.width)},
      .ln_2 = norm,
      .mlp = {dense(c.width, c.hidden_width), dense(c.hidden_width, c.width)}};
  return {.wte = {Placeholder({c.vocabulary, c.width}, c.dtype)},
          .wpe = {Placeholder({c.context, c.width}, c.dtype)},
          .h = std::vector(c.layers, block),
          .ln_f = norm};
}

std::string AdaptedLayer(size_t block) {
  return "transformer.h." + std::to_string(block) + ".attn.c_attn";
}

class Model final : public LanguageModel {
 public:
  Model(const Config& config, const std::string& folder)
      : LanguageModel(config), weights_(Placeholders(config)) {
    // Loading into an empty tree lists the names, and reads no tensor.
    std::vector<Tensor> nothing;
    const auto names =
        tapeflow::LoadInto(folder, nothing, {.allow_extra = true}).extra;
    // OpenAI's own checkpoints have no prefix.
    const std::string prefix =
        std::ranges::count(names, "wte.weight") > 0 ? "" : "transformer.";
    const auto rename = [&](const std::string& path) { return prefix + path; };
    // The extra tensors are causal masks.
    tapeflow::LoadInto(folder, weights_,
                       {.allow_extra = true, .rename = rename});
  }

  Adapter NewAdapter(int64_t rank) const override {
    Adapter adapter;
    for (size_t i = 0; i < weights_.h.size(); ++i)
      adapter[AdaptedLayer(i)] =
          LowRank::New(config().width, 3 * config().width, rank);
    return adapter;
  }

 private:
  Tensor Normalize(const Norm& norm, const Tensor& x) const {
    return LayerNorm(x, norm.weight, norm.bias, {.epsilon = config().epsilon});
  }

  Tensor Features(const Tensor& tokens, const Pass& pass) const override {
    Tensor x = weights_.wte(tokens) + weights_.wpe(pass.positions);
    for (size_t i = 0; i < weights_.h.size(); ++i) {
      const auto& [ln_1, attn, ln_2, mlp] = weights_.h[i];
      const Tensor y = Normalize(ln_1, x);
      const Tensor joined =
          attn.c_attn(y) + pass.adapter.at(AdaptedLayer(i))(y);
      const auto qkv = Split(SplitHeads(joined, config().depth), 3, 2);
      x += attn.c_proj(pass.Attend(i, qkv[0], qkv[1], qkv[2]));
      x +=
          mlp.c_proj(Gelu(mlp.c_fc(Normalize(ln_2, x)), {.approximate = true}));
    }
    return Normalize(weights_.ln_f, x);
  }

  const Tensor& output_weights() const override { return weights_.wte.weight; }

  Weights weights_;
};

}  // namespace
}  // namespace gpt2

std::unique_ptr<LanguageModel> LoadGpt2(const Config& config,
                                        const std::string& folder) {
  return std::make_unique<gpt2::Model>(config, folder);
}

}  // namespace lora
