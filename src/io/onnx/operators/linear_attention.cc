// The two layers of a linear transformer, each of which carries a state from
// one call to the next.

#include <cmath>
#include <cstdint>
#include <string_view>
#include <vector>

#include "src/io/onnx/operator.h"
#include "src/io/onnx/operators/arithmetic.h"
#include "tapeflow/ops/convolution.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/transforms/control_flow.h"

namespace tapeflow::internal::onnx {
namespace {

// Input i, [batch, time, heads × depth], as [time, batch, heads, rows, depth].
Tensor ByTimeAndHead(const Node& node, size_t i, int64_t heads,
                     int64_t rows = 1) {
  const Tensor& x = node.Input(i);
  if (x.rank() != 3 || x.shape()[2] % (heads * rows) != 0)
    node.Reject("shape ", x.shape(), " is not [batch, time, ", heads * rows,
                " × depth]");
  return SwapAxes(
      Reshape(InComputedDType(x), {x.shape()[0], x.shape()[1], heads, rows,
                                   x.shape()[2] / (heads * rows)}),
      0, 1);
}

// Each head's state is a matrix S. A step scales its rows by exp(decay), adds
// kᵀv, or with the delta rule kᵀβ(v - kS), and then gives qS.
void RunLinearAttention(Node& node) {
  const int64_t heads = node.Int("kv_num_heads");
  const int64_t query_heads = node.Int("q_num_heads");
  if (heads < 1 || query_heads < 1 || query_heads % heads != 0)
    node.Reject("q_num_heads must be a positive multiple of kv_num_heads");
  const std::string_view rule = node.String("update_rule", "gated_delta");
  const bool is_gated = rule.starts_with("gated");
  const bool is_delta = rule.ends_with("delta");
  if (node.HasInput(4) != is_gated || node.HasInput(5) != is_delta)
    node.Reject("a gated rule alone takes decay, and a delta rule alone beta");
  std::vector<Tensor> xs = {ByTimeAndHead(node, 0, heads, query_heads / heads),
                            SwapAxes(ByTimeAndHead(node, 1, heads), -2, -1),
                            ByTimeAndHead(node, 2, heads)};
  if (is_gated)
    xs.push_back(Exp(SwapAxes(ByTimeAndHead(node, 4, heads), -2, -1)));
  if (is_delta)
    xs.push_back(
        ByTimeAndHead(node, 5, node.Input(5).shape()[-1] == 1 ? 1 : heads));
  const int64_t time = xs[0].shape()[0], batch = xs[0].shape()[1];
  const int64_t depth = xs[0].shape()[-1], value_depth = xs[2].shape()[-1];
  const Tensor past =
      node.HasInput(3)
          ? node.Input(3)
          : Zeros({batch, heads, depth, value_depth}, node.Input(0).dtype());
  const auto step = [&](absl::Span<const Tensor> now) {
    const Tensor& key = now[2];
    Tensor state = is_gated ? now[0] * now[4] : now[0];
    state +=
        key *
        (is_delta ? now.back() * (now[3] - MatMul(SwapAxes(key, -2, -1), state))
                  : now[3]);
    return std::vector<Tensor>{state, MatMul(now[1], state)};
  };
  const std::vector<Tensor> results =
      FlatScan(step, {Cast(past, xs[0].dtype())}, xs, {});
  double scale = node.Float("scale", 0);
  if (scale == 0) scale = 1 / std::sqrt(depth);
  const Tensor output = Reshape(SwapAxes(results[1], 0, 1),
                                {batch, time, query_heads * value_depth});
  node.Output(Cast(output * scale, node.Input(0).dtype()));
  node.Output(Cast(results[0], past.dtype()));
}

// A depthwise convolution of [batch, channels, time], whose state is the inputs
// that the next call's first windows still cover.
void RunCausalConvWithState(Node& node) {
  const Tensor& x = node.Input(0);
  const Tensor& weight = node.Input(1);
  if (x.rank() != 3 || weight.rank() != 3 || weight.shape()[2] == 0)
    node.Reject("needs 3 axes, got shapes ", x.shape(), " and ",
                weight.shape());
  const Shape kept = {x.shape()[0], x.shape()[1], weight.shape()[2] - 1};
  const Tensor past = node.HasInput(3) ? node.Input(3) : Zeros(kept, x.dtype());
  if (past.shape() != kept)
    node.Reject("needs a state of shape ", kept, ", got ", past.shape());
  const Tensor all = Concat({past, x}, 2);
  Tensor y =
      Conv1D(SwapAxes(InComputedDType(all), 1, 2),
             Transpose(InComputedDType(weight)), {.groups = x.shape()[1]});
  if (node.HasInput(2))
    y += Reshape(InComputedDType(node.Input(2)), {x.shape()[1]});
  if (node.String("activation", "none") != "none") y *= Sigmoid(y);
  node.Output(Cast(SwapAxes(y, 1, 2), x.dtype()));
  node.Output(Slice(all, 2, x.shape()[2], all.shape()[2]));
}

// `chunk_size` is a hint about speed, and has no bearing on the result.
constexpr Operator kLinearAttentionOperators[] = {
    {"LinearAttention", 27, RunLinearAttention,
     "query key value past_state decay beta",
     "q_num_heads kv_num_heads scale chunk_size "
     "update_rule=linear|gated|delta|gated_delta"},
    {"CausalConvWithState", 27, RunCausalConvWithState,
     "input weight bias past_state", "activation=none|silu|swish"},
};

}  // namespace

Operators LinearAttentionOperators() { return kLinearAttentionOperators; }

}  // namespace tapeflow::internal::onnx
