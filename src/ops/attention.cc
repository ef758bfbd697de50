#include "tapeflow/ops/attention.h"

#include <cmath>
#include <limits>

#include "src/ops/checks.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/softmax.h"

namespace tapeflow {

Tensor Attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options) {
  for (const Tensor* x : {&query, &key, &value}) {
    internal::CheckFloating("Attention", *x);
    if (x->rank() < 3) {
      internal::Fail("Attention",
                     "needs shapes [..., length, heads, depth], got ",
                     x->shape());
    }
  }
  constexpr double kMasked = -std::numeric_limits<double>::infinity();
  const auto by_head = [](const Tensor& x) { return MoveAxis(x, -2, -3); };
  const double scale = options.scale.value_or(1 / std::sqrt(query.shape()[-1]));
  Tensor scores =
      MatMul(by_head(query), by_head(key), {.transpose_b = true}) * scale;
  if (options.bias.defined())
    scores = Where(options.bias == kMasked, kMasked, scores + options.bias);
  if (options.mask.defined()) scores = Where(options.mask, scores, kMasked);
  if (options.causal) {
    scores = Where(
        ExpandDims(Arange(query.shape()[-3]), 1) >= Arange(key.shape()[-3]),
        scores, kMasked);
  }
  return by_head(ChainMatMul(Softmax(scores), by_head(value)));
}

}  // namespace tapeflow
