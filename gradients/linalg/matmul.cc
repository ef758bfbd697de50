#include "tapeflow/ops/matmul.h"

#include <utility>

#include "gradients/families.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/elementwise.h"

namespace tapeflow::internal {
namespace {

// For C = A B, dA = G Bᵀ and dB = Aᵀ G. An operand that was stored transposed
// gets the transpose of that: B Gᵀ, or Gᵀ A.
Tensor ProductGradient(const ForwardOperation& op, const Tensor& dy, int i) {
  const auto [transpose_a, transpose_b] = AttributesOf<MatMulOptions>(op);
  const Tensor& other = op.input(1 - i);
  // A narrow gradient is rounded once, and so after any sum over a batch.
  const TensorType& type = op.input_type(i);
  const Tensor wide = IsNarrow(dy.dtype()) && dy.rank() > 2
                          ? Cast(dy, ComputedDTypeOf(dy.dtype()))
                          : Tensor();
  const Tensor& g = wide.defined() ? wide : dy;
  Tensor gradient;
  if (i == 0) {
    gradient = transpose_a ? ChainMatMul(other, g, {transpose_b, true})
                           : ChainMatMul(g, other, {false, !transpose_b});
  } else {
    gradient = transpose_b ? ChainMatMul(g, other, {true, transpose_a})
                           : ChainMatMul(other, g, {!transpose_a, false});
  }
  gradient = SumTo(std::move(gradient), type.shape);
  if (gradient.dtype() != type.dtype) gradient = Cast(gradient, type.dtype);
  return gradient;
}

// dC = dA B + A dB.
void ProductTangent(const ForwardOperation& op, absl::Span<const Tensor> dx,
                    absl::Span<Tensor> dy) {
  const auto options = AttributesOf<MatMulOptions>(op);
  const DType dtype = op.input_type(0).dtype;
  if (dx[0].defined() && dx[1].defined() && IsNarrow(dtype) &&
      dx[1].dtype() == dtype) {
    // The terms may cancel, so they are added before they are rounded.
    const DType wide = ComputedDTypeOf(dtype);
    dy[0] = Cast(ChainMatMul(Cast(dx[0], wide), op.input(1), options) +
                     ChainMatMul(Cast(op.input(0), wide), dx[1], options),
                 dtype);
    return;
  }
  if (dx[0].defined()) dy[0] = ChainMatMul(dx[0], op.input(1), options);
  if (dx[1].defined()) AddTo(dy[0], ChainMatMul(op.input(0), dx[1], options));
}

}  // namespace

void AddMatMulRules(RuleTable& rules) {
  Rule rule = MakeRule({ReadsInput(1), ReadsInput(0)}, ProductGradient);
  rule.forward = ProductTangent;
  rules.Add(kMatMul, rule);
  rules.Add(kChainMatMul, rule);
}

}  // namespace tapeflow::internal
