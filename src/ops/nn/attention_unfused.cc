// Attention and its derivatives in ordinary ops. With S = scale Q Kᵀ + bias and
// P = softmax(S), the result is P V.

#include <limits>

#include "src/core/schema.h"
#include "src/ops/checks.h"
#include "src/ops/nn/attention.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/softmax.h"

namespace tapeflow::internal {
namespace {

// Swaps the length and the heads, in either direction.
Tensor ByHead(const Tensor& x) { return MoveAxis(x, -2, -3); }

// [..., heads, rows, columns] with the rows of each `group` of heads stacked,
// so that one product serves them all.
Tensor StackGroups(const Tensor& x, int64_t group) {
  if (group == 1) return x;
  Dims dims = DimsOf(x.shape());
  dims.end()[-3] /= group;
  dims.end()[-2] *= group;
  return Reshape(x, dims);
}
Tensor UnstackGroups(const Tensor& x, int64_t group) {
  if (group == 1) return x;
  Dims dims = DimsOf(x.shape());
  dims.end()[-3] *= group;
  dims.end()[-2] /= group;
  return Reshape(x, dims);
}

// The dot product of each query's row of `a` with each key's row of `b`.
Tensor ChainDots(const Tensor& a, const Tensor& b, int64_t group) {
  return UnstackGroups(ChainMatMul(StackGroups(ByHead(a), group), ByHead(b),
                                   {.transpose_b = true}),
                       group);
}

// Sums of the rows of `x`, weighted by each row or each column of `weights`.
Tensor MixByRows(const Tensor& weights, const Tensor& x, int64_t group) {
  return ByHead(UnstackGroups(
      ChainMatMul(StackGroups(weights, group), ByHead(x)), group));
}
Tensor MixByColumns(const Tensor& weights, const Tensor& x, int64_t group) {
  return ByHead(ChainMatMul(StackGroups(weights, group),
                            StackGroups(ByHead(x), group),
                            {.transpose_a = true}));
}

// P, which is 0 where masked even in a row that has a NaN.
Tensor Weights(const AttentionOperands& x) {
  constexpr double kMasked = -std::numeric_limits<double>::infinity();
  Tensor scores =
      UnstackGroups(MatMul(StackGroups(ByHead(x.query * x.scale), x.group()),
                           ByHead(x.key), {.transpose_b = true}),
                    x.group());
  if (x.bias.defined())
    scores = Where(x.bias == kMasked, kMasked, scores + x.bias);
  if (x.mask.defined()) scores = Where(x.mask, scores, kMasked);
  if (x.causal) {
    const Tensor is_past =
        Arange(x.key.shape()[-3]) <= ExpandDims(Arange(x.query.shape()[-3]), 1);
    scores = Where(is_past, scores, kMasked);
  }
  return Where(scores == kMasked, 0, Softmax(scores));
}

// The Jacobian of softmax is diag(p) - p pᵀ, and so serves both modes.
Tensor ThroughSoftmax(const Tensor& p, const Tensor& d) {
  return ChainMul(p, d - Sum(ChainMul(p, d), {-1}, {.keep_dims = true}));
}

}  // namespace

Tensor UnfusedAttention(const AttentionOperands& x) {
  return MixByRows(Weights(x), x.value, x.group());
}

Tensor AttentionTangent(const AttentionOperands& x,
                        absl::Span<const Tensor> dx) {
  const int64_t group = x.group();
  Tensor d_scores;
  if (dx[0].defined())
    AddTo(d_scores, ChainDots(dx[0] * x.scale, x.key, group));
  if (dx[1].defined())
    AddTo(d_scores, ChainDots(x.query * x.scale, dx[1], group));
  if (x.bias.defined() && dx[3].defined()) AddTo(d_scores, dx[3]);

  const Tensor p = Weights(x);
  Tensor tangent;
  if (d_scores.defined())
    AddTo(tangent, MixByRows(ThroughSoftmax(p, d_scores), x.value, group));
  if (dx[2].defined()) AddTo(tangent, MixByRows(p, dx[2], group));
  return tangent;
}

std::vector<Tensor> UnfusedAttentionGradient(Inputs inputs,
                                             Attributes attributes) {
  const Tensor& g = *inputs[0];
  const AttentionOperands x(inputs.subspan(1), attributes);
  const int64_t group = x.group();
  const Tensor p = Weights(x);
  const Tensor d_scores = ThroughSoftmax(p, ChainDots(g, x.value, group));
  std::vector<Tensor> gradients = {
      MixByRows(d_scores, x.key, group) * x.scale,
      MixByColumns(d_scores, x.query * x.scale, group),
      MixByColumns(p, g, group)};
  if (FromList<AttentionGradientAttributes>(attributes).bias_gradient)
    gradients.push_back(SumTo(d_scores, x.bias.shape()));
  return gradients;
}

}  // namespace tapeflow::internal
