#ifndef TAPEFLOW_OPS_ROTARY_H_
#define TAPEFLOW_OPS_ROTARY_H_

#include <cstdint>
#include <optional>

#include "tapeflow/core/tensor.h"

namespace tapeflow {

// For example {.base = 500000}. The defaults are Llama's.
struct RotaryOptions {
  // Pair i of n has the frequency base^(-i / n).
  double base = 10000;
  // Pair i is features 2i and 2i + 1, as in GPT-J, and not i and i + n.
  bool interleaved = false;
  // How many leading features turn: an even number, and by default all.
  std::optional<int64_t> width = std::nullopt;
  // A floating vector with a frequency for each pair, in place of `base` and
  // `width`. It is for rescaled and learned frequencies.
  Tensor frequencies = {};
};

// Turns each pair of features by its frequency times the position.
//
//   x          [..., length, heads, depth], as for Attention
//   positions  [..., length], integers or floating; its leading axes broadcast
//
// The angles are found in float64, so late positions lose no accuracy.
Tensor RotaryEmbedding(const Tensor& x, const Tensor& positions,
                       const RotaryOptions& options = {});

namespace internal {

// Turns the first pairs on the last axis of `x`. `cosines` and `sines` have an
// entry for each of them on their last axis, and the dtype that `x` is computed
// in.
Tensor RotatePairs(const Tensor& x, const Tensor& cosines, const Tensor& sines,
                   bool interleaved);

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_ROTARY_H_
