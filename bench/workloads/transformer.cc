// A training step of a small language model: two pre-LayerNorm blocks of causal
// attention and a feed-forward network.

#include <cstdint>
#include <vector>

#include "bench/workloads/network.h"
#include "bench/workloads/workloads.h"

namespace tapeflow::bench {
namespace {

constexpr int kBlocks = 2;
constexpr int64_t kHeads = 4;

struct Normalization {
  Tensor scale;
  Tensor offset;
  TAPEFLOW_FIELDS(scale, offset);
};

struct Block {
  Normalization attention_norm;
  Dense query_key_value;
  Dense projection;
  Normalization feed_forward_norm;
  Dense expansion;
  Dense contraction;
  TAPEFLOW_FIELDS(attention_norm, query_key_value, projection,
                  feed_forward_norm, expansion, contraction);
};

struct Transformer {
  Tensor tokens;
  Tensor positions;
  std::vector<Block> blocks;
  Normalization final_norm;
  Dense output;
  TAPEFLOW_FIELDS(tokens, positions, blocks, final_norm, output);
};

Transformer RandomTransformer(int64_t vocabulary, int64_t length,
                              int64_t width) {
  const auto dense = [](int64_t inputs, int64_t outputs) {
    return RandomNetwork({inputs, outputs})[0];
  };
  const Normalization norm = {Ones({width}), Zeros({width})};
  Transformer model = {.tokens = 0.02 * RandomNormal({vocabulary, width}),
                       .positions = 0.02 * RandomNormal({length, width}),
                       .blocks = {},
                       .final_norm = norm,
                       .output = dense(width, vocabulary)};
  for (int i = 0; i < kBlocks; ++i) {
    model.blocks.push_back({.attention_norm = norm,
                            .query_key_value = dense(width, 3 * width),
                            .projection = dense(width, width),
                            .feed_forward_norm = norm,
                            .expansion = dense(width, 4 * width),
                            .contraction = dense(4 * width, width)});
  }
  return model;
}

Tensor Apply(const Dense& layer, const Tensor& x) {
  return MatMul(x, layer.weights) + layer.bias;
}

Tensor Apply(const Normalization& norm, const Tensor& x) {
  return LayerNorm(x, norm.scale, norm.offset);
}

Tensor SelfAttention(const Block& block, const Tensor& x) {
  std::vector<Tensor> parts = Split(Apply(block.query_key_value, x), 3, -1);
  for (Tensor& part : parts)
    part = Reshape(part, {x.shape()[0], x.shape()[1], kHeads, -1});
  const Tensor heads =
      Attention(parts[0], parts[1], parts[2], {.causal = true});
  return Apply(block.projection, Reshape(heads, x.shape()));
}

Tensor FeedForward(const Block& block, const Tensor& x) {
  return Apply(block.contraction,
               Gelu(Apply(block.expansion, x), {.approximate = true}));
}

Tensor Loss(const Transformer& model, const Tensor& tokens,
            const Tensor& labels) {
  Tensor x = Embedding(model.tokens, tokens) + model.positions;
  for (const Block& block : model.blocks) {
    x += SelfAttention(block, Apply(block.attention_norm, x));
    x += FeedForward(block, Apply(block.feed_forward_norm, x));
  }
  const Tensor logits = Apply(model.output, Apply(model.final_norm, x));
  return Mean(SoftmaxCrossEntropy(logits, labels));
}

}  // namespace

Task TransformerTask(Mode mode, Scale scale) {
  const int64_t vocabulary = scale(256);
  const int64_t length = scale(128);
  const int64_t batch = scale.Work(16);
  const Transformer model =
      Variable(RandomTransformer(vocabulary, length, kHeads * scale(32)));
  const optim::Adam optimizer(model, {.learning_rate = 1e-3});
  return MakeTraining(mode, optimizer, Grad(Loss), model,
                      RandomInteger(0, vocabulary, {batch, length}),
                      RandomInteger(0, vocabulary, {batch, length}));
}

}  // namespace tapeflow::bench
