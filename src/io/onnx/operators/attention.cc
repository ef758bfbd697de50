#include "tapeflow/ops/attention.h"

#include <cmath>
#include <limits>
#include <vector>

#include "src/io/onnx/operator.h"
#include "src/io/onnx/operators/layers.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/softmax.h"

namespace tapeflow::internal::onnx {
namespace {

constexpr double kMaskedScore = -std::numeric_limits<double>::infinity();

// Input i as [batch, heads, length, depth].
Tensor InputByHead(const Node& node, size_t i, const char* heads_name) {
  const Tensor& x = node.Input(i);
  if (x.rank() != node.Input(0).rank() || (x.rank() != 3 && x.rank() != 4))
    node.Reject("Q, K and V must all have rank 3 or rank 4, got ", x.type());
  if (x.rank() == 4) return x;
  const int64_t heads = node.Int(heads_name);
  const Shape& shape = x.shape();
  if (heads < 1 || shape[2] % heads != 0)
    node.Reject(heads_name, " must divide the width of ", shape[2], ", got ",
                heads);
  return SwapAxes(Reshape(x, {shape[0], shape[1], heads, shape[2] / heads}), 1,
                  2);
}

// The mask and the bias, for `length` keys.
AttentionOptions MasksOf(const Node& node, int64_t length) {
  AttentionOptions options;
  if (node.HasInput(3)) {
    Tensor given = node.Input(3);
    if (given.rank() == 0 || given.rank() > 4)
      node.Reject("attn_mask must have rank 1 to 4, got ", given.type());
    const bool is_mask = given.dtype() == DType::kBool;
    if (!is_mask) given = Cast(given, ComputedDTypeOf(node.Input(0).dtype()));
    // The keys past the end of a short mask are masked. Opset 23 had only
    // broadcasting.
    if (given.shape()[-1] < length && node.opset() >= 24) {
      std::vector<PadWidth> widths(given.rank(), {0, 0});
      widths.back().after = length - given.shape()[-1];
      given = Pad(given, widths,
                  {.value = is_mask ? Number(false) : Number(kMaskedScore)});
    }
    (is_mask ? options.mask : options.bias) = given;
  }
  if (node.HasInput(6)) {
    const int64_t batch = node.Input(0).shape()[0];
    const Tensor is_real =
        Arange(length) <
        Reshape(InputOfShape(node, 6, {batch}), {batch, 1, 1, 1});
    options.mask = options.mask.defined() ? options.mask && is_real : is_real;
  }
  return options;
}

// Gives each head of keys or values to its run of the `heads` of queries.
Tensor RepeatHeads(const Tensor& x, int64_t heads) {
  const int64_t own = x.shape()[1];
  Dims dims = DimsOf(x.shape());
  dims.insert(dims.begin() + 2, heads / own);
  return Reshape(BroadcastTo(ExpandDims(x, 2), dims),
                 {dims[0], heads, dims[3], dims[4]});
}

// The attention weights, which this holds in memory. `stages` gets the scores
// after each step, in the order of qk_matmul_output_mode.
Tensor AttentionWeights(const Node& node, const Tensor& query,
                        const Tensor& key, const AttentionOptions& options,
                        Tensor (&stages)[4]) {
  const double scale = options.scale.value_or(
      1 / std::sqrt(static_cast<double>(query.shape()[3])));
  Tensor scores = stages[0] = scale * MatMul(query, key, {.transpose_b = true});
  if (const double cap = node.Float("softcap", 0); cap > 0)
    scores = cap * Tanh(scores / cap);
  stages[1] = scores;
  if (options.bias.defined()) scores += options.bias;
  if (options.mask.defined())
    scores = Where(options.mask, scores, kMaskedScore);
  if (options.query_offset) {
    const Tensor last =
        ExpandDims(Arange(query.shape()[2]), 1) + *options.query_offset;
    scores = Where(Arange(key.shape()[2]) <= last, scores, kMaskedScore);
  }
  if (scores.shape() != stages[0].shape())
    node.Reject("attn_mask must broadcast to the shape ", stages[0].shape());
  stages[2] = scores;
  return stages[3] = Softmax(scores);
}

void RunAttention(Node& node) {
  const DType dtype = node.Input(0).dtype();
  const Tensor query = Computed(InputByHead(node, 0, "q_num_heads"));
  Tensor key = InputByHead(node, 1, "kv_num_heads");
  Tensor value = InputByHead(node, 2, "kv_num_heads");
  const int64_t new_keys = key.shape()[2];
  if (node.HasInput(4) || node.HasInput(5)) {
    key = Concat({node.Input(4), key}, 2);
    value = Concat({node.Input(5), value}, 2);
  }
  const int64_t heads = query.shape()[1];
  if (key.shape()[1] == 0 || heads % key.shape()[1] != 0 ||
      value.shape()[1] != key.shape()[1])
    node.Reject("K and V need the same number of heads, which must divide the ",
                heads, " of Q");
  AttentionOptions options = MasksOf(node, key.shape()[2]);
  if (node.Has("scale")) options.scale = node.Float("scale");
  options.causal = node.Flag("is_causal");
  if (options.causal) options.query_offset = key.shape()[2] - new_keys;
  // Runtimes disagree on where the queries then lie among the keys.
  if (options.causal && node.HasInput(6) && query.shape()[2] != new_keys)
    node.Refuse("is_causal with nonpad_kv_seqlen and fewer queries than keys");

  const Tensor values = Cast(value, query.dtype());
  Tensor stages[4];
  Tensor y;  // By batch, length and head.
  if (node.Float("softcap", 0) > 0 || node.WantsOutput(3)) {
    const Tensor weights = AttentionWeights(
        node, query, RepeatHeads(Computed(key), heads), options, stages);
    y = SwapAxes(MatMul(weights, RepeatHeads(values, heads)), 1, 2);
  } else {
    y = Attention(SwapAxes(query, 1, 2), SwapAxes(Computed(key), 1, 2),
                  SwapAxes(values, 1, 2), options);
  }
  y = Cast(y, dtype);
  node.Output(node.Input(0).rank() == 3 ? MergeAxes(y, {2, 3})
                                        : SwapAxes(y, 1, 2));
  node.Output(key);
  node.Output(value);
  if (node.WantsOutput(3))
    node.Output(Cast(stages[node.Int("qk_matmul_output_mode", 0)], dtype));
}

// The softmax is always computed in float32 or better.
constexpr Operator kAttentionOperators[] = {
    {"Attention", 23, RunAttention,
     "Q K V attn_mask past_key past_value nonpad_kv_seqlen",
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode=0|1|2|3 scale "
     "softcap softmax_precision"},
};

}  // namespace

Operators AttentionOperators() { return kAttentionOperators; }

}  // namespace tapeflow::internal::onnx
