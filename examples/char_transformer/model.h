// A transformer that predicts each token from those before it.

#ifndef TAPEFLOW_EXAMPLES_CHAR_TRANSFORMER_MODEL_H_
#define TAPEFLOW_EXAMPLES_CHAR_TRANSFORMER_MODEL_H_

#include <tapeflow/tapeflow.h>

#include <array>
#include <cstdint>

namespace char_transformer {

namespace nn = tapeflow::nn;
using tapeflow::Tensor;

inline constexpr int64_t kContext = 64;
inline constexpr int64_t kWidth = 128;
inline constexpr int64_t kHeads = 4;

struct Block {
  Tensor operator()(Tensor x, nn::Phase phase) const {
    x += dropout(attention(attention_norm(x), {.causal = true}), phase);
    const Tensor wide = Gelu(expand(dense_norm(x)), {.approximate = true});
    return x + dropout(contract(wide), phase);
  }

  nn::LayerNorm attention_norm{kWidth};
  nn::MultiHeadAttention attention{kWidth, kHeads};
  nn::LayerNorm dense_norm{kWidth};
  nn::Dense expand{kWidth, 4 * kWidth};
  nn::Dense contract{4 * kWidth, kWidth};
  nn::Dropout dropout{0.1};
  TAPEFLOW_FIELDS(attention_norm, attention, dense_norm, expand, contract,
                  dropout);
};

struct Transformer {
  explicit Transformer(int64_t vocabulary)
      : characters(vocabulary, kWidth, {.initializer = nn::GlorotNormal}),
        positions(kContext, kWidth, {.initializer = nn::GlorotNormal}),
        output(kWidth, vocabulary) {}

  // From [..., length] tokens, the logits of the one after each.
  Tensor operator()(const Tensor& tokens, nn::Phase phase) const {
    Tensor x = characters(tokens) +
               positions(tapeflow::Arange(tokens.shape()[tokens.rank() - 1]));
    for (const Block& block : blocks) x = block(x, phase);
    return output(norm(x));
  }

  nn::Embedding characters;
  nn::Embedding positions;
  std::array<Block, 2> blocks;
  nn::LayerNorm norm{kWidth};
  nn::Dense output;
  TAPEFLOW_FIELDS(characters, positions, blocks, norm, output);
};

// The mean over `windows`, which are [batch, kContext + 1] tokens.
inline Tensor Loss(const Transformer& model, const Tensor& windows,
                   nn::Phase phase) {
  const Tensor logits = model(Slice(windows, 1, 0, kContext), phase);
  return Mean(SoftmaxCrossEntropy(logits, Slice(windows, 1, 1, kContext + 1)));
}

}  // namespace char_transformer

#endif  // TAPEFLOW_EXAMPLES_CHAR_TRANSFORMER_MODEL_H_
