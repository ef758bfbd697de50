#ifndef TAPEFLOW_OPS_ATTENTION_H_
#define TAPEFLOW_OPS_ATTENTION_H_

#include <cstdint>
#include <optional>

#include "tapeflow/core/tensor.h"

namespace tapeflow {

// `mask` and `bias` broadcast to [..., heads, query_length, key_length]. A
// query attends to a key only if `causal`, `mask` and `bias` all allow it.
struct AttentionOptions {
  // Query i attends to keys 0 to i + query_offset.
  bool causal = false;
  // Of dtype bool: true where a query may attend to a key.
  Tensor mask = {};
  // Added to the scaled scores, and differentiable. -∞ masks a key.
  Tensor bias = {};
  // Multiplies the dot products. The default is 1 / √depth.
  std::optional<double> scale = std::nullopt;
  // For `causal`: the place of the first query among the keys, which is the
  // number of cached keys. It must be given if there are fewer queries than
  // keys, and is otherwise 0.
  std::optional<int64_t> query_offset = std::nullopt;
};

// softmax(scale Q Kᵀ + bias) V for each head.
//
//   query   [..., query_length, heads, depth]
//   key     [..., key_length,   key_heads, depth]
//   value   [..., key_length,   key_heads, value_depth]
//   result  [..., query_length, heads, value_depth]
//
// The leading axes and the heads broadcast. `key_heads` may also be any divisor
// of `heads`: each then serves heads / key_heads consecutive heads of queries.
//
// A query with no key to attend to gives zeros. A masked key or value has no
// effect on the result or on any derivative, even if it is NaN or infinite.
Tensor Attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options = {});

}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_ATTENTION_H_
