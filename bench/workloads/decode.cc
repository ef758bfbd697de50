// One token of a Llama-style decoder: products of a vector and a matrix, and
// small writes into large variables.

#include <cmath>
#include <cstdint>
#include <vector>

#include "bench/workloads/workloads.h"

namespace tapeflow::bench {
namespace {

constexpr int64_t kQueryHeads = 6;
constexpr int64_t kKeyHeads = 2;

struct DecoderLayer {
  Tensor attention_norm;
  Tensor query_key_value;
  Tensor projection;
  Tensor feed_forward_norm;
  Tensor gate_and_up;
  Tensor down;
  TAPEFLOW_FIELDS(attention_norm, query_key_value, projection,
                  feed_forward_norm, gate_and_up, down);
};

struct Decoder {
  Tensor words;
  Tensor frequencies;  // Of the rotary position embedding.
  std::vector<DecoderLayer> layers;
  Tensor final_norm;
  Tensor output;
  TAPEFLOW_FIELDS(words, frequencies, layers, final_norm, output);
};

// Variables of shape [rows, key heads, depth].
struct LayerCache {
  Tensor keys;
  Tensor values;
  TAPEFLOW_FIELDS(keys, values);
};

// Turns element i of each head's first half with element i of its second.
Tensor RotateHalves(const Tensor& heads, const Tensor& angles) {
  const Tensors halves = Split(heads, 2, -1);
  const Tensor cosine = Cos(angles);
  const Tensor sine = Sin(angles);
  return Concat({halves[0] * cosine - halves[1] * sine,
                 halves[0] * sine + halves[1] * cosine},
                -1);
}

Tensor AttendToCache(const Tensor& packed, const LayerCache& cache,
                     const Tensor& position, const Tensor& angles) {
  const Tensors parts =
      Split(Reshape(packed, {kQueryHeads + 2 * kKeyHeads, -1}),
            {kQueryHeads, kKeyHeads, kKeyHeads});
  Assign(cache.keys,
         Scatter(cache.keys, position, RotateHalves(parts[1], angles)));
  Assign(cache.values, Scatter(cache.values, position, parts[2]));
  const Tensor query = ExpandDims(RotateHalves(parts[0], angles), 0);
  return Reshape(Attention(query, cache.keys, cache.values,
                           {.mask = Arange(cache.keys.shape()[0]) <= position}),
                 {-1});
}

Tensor NextLogits(const Decoder& model, const std::vector<LayerCache>& caches,
                  const Tensor& token, const Tensor& position) {
  const Tensor angles = Cast(position, DType::kFloat32) * model.frequencies;
  Tensor x = Embedding(model.words, token);
  for (size_t i = 0; i < caches.size(); ++i) {
    const DecoderLayer& layer = model.layers[i];
    const Tensor packed =
        MatMul(RmsNorm(x, layer.attention_norm), layer.query_key_value);
    x += MatMul(AttendToCache(packed, caches[i], position, angles),
                layer.projection);
    const Tensors hidden = Split(
        MatMul(RmsNorm(x, layer.feed_forward_norm), layer.gate_and_up), 2);
    x += MatMul(Silu(hidden[0]) * hidden[1], layer.down);
  }
  return MatMul(RmsNorm(x, model.final_norm), model.output);
}

}  // namespace

Task DecodeTask(Mode mode, Scale scale) {
  const int64_t half_depth = scale(24);
  const int64_t depth = 2 * half_depth;
  const int64_t width = kQueryHeads * depth;
  const int64_t hidden = scale(768);
  const int64_t words = scale(4000);
  const int64_t rows = scale(1024);
  const auto matrix = [](int64_t inputs, int64_t outputs) {
    return RandomNormal({inputs, outputs}) / std::sqrt(inputs);
  };
  Decoder model = {
      .words = RandomNormal({words, width}),
      .frequencies =
          Pow(1e-4, Cast(Arange(half_depth), DType::kFloat32) / half_depth),
      .layers = {},
      .final_norm = Ones({width}),
      .output = matrix(width, words)};
  std::vector<LayerCache> caches;
  for (int64_t i = 0; i < scale.Work(3); ++i) {
    model.layers.push_back(
        {.attention_norm = Ones({width}),
         .query_key_value = matrix(width, width + 2 * kKeyHeads * depth),
         .projection = matrix(width, width),
         .feed_forward_norm = Ones({width}),
         .gate_and_up = matrix(width, 2 * hidden),
         .down = matrix(hidden, width)});
    caches.push_back(
        {.keys = Variable(RandomNormal({rows, kKeyHeads, depth})),
         .values = Variable(RandomNormal({rows, kKeyHeads, depth}))});
  }
  const auto decode = [=](const Decoder& decoder, const Tensor& token,
                          const Tensor& position) {
    return NextLogits(decoder, caches, token, position);
  };
  Task task = MakeTask(mode, decode, model, RandomInteger(0, words, {}),
                       Scalar(rows * 700 / 1024));
  task.inputs = LeavesOf(caches, task.inputs);
  return task;
}

}  // namespace tapeflow::bench
