#include "src/ops/reduce/share_among_ties.h"

#include "src/core/schema.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/reduction.h"

namespace tapeflow::internal {
namespace {

Tensor ShareByMask(const Tensor& g, const Tensor& x, const Tensor& y,
                   absl::Span<const int64_t> axes) {
  const Tensor attains = x == y || IsNan(x);
  const Tensor ties = Sum(Cast(attains, x.dtype()), axes, {.keep_dims = true});
  return Where(attains, g / ties, 0);
}

TensorType InferShares(const OpCall& call, int /*output*/) {
  return call.input(1).type();
}

void ExpandShares(const OpCall& call) {
  const Tensor shares = ShareByMask(call.input(0), call.input(1), call.input(2),
                                    AttributesOf<TieAttributes>(call).axes);
  call.outputs[0] = call.inputs.size() > 3 ? call.input(3) + shares : shares;
}

}  // namespace

constinit const Schema<TieAttributes> kShareAmongTies({
    .name = "ShareAmongTies",
    .num_inputs = kVariadic,
    .infer = InferShares,
    .expand = ExpandShares,
});

Tensor ShareAmongTies(const Tensor& g, const Tensor& x, const Tensor& y,
                      absl::Span<const int64_t> axes, bool is_max) {
  if (axes.empty() || axes.front() + std::ssize(axes) != x.rank())
    return ShareByMask(g, x, y, axes);
  // The result is piecewise constant in these two. Saying so keeps an outer
  // derivative from expanding the op for their sake.
  const Tensor entries = StopGradient(x);
  const Tensor extremum = StopGradient(y);
  return Apply(kShareAmongTies, {&g, &entries, &extremum}, {axes, is_max});
}

}  // namespace tapeflow::internal
