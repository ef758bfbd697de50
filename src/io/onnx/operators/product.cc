#include <cmath>

#include "src/io/onnx/operator.h"
#include "src/io/onnx/operators/layers.h"
#include "src/ops/checks.h"
#include "tapeflow/ops/matmul.h"

namespace tapeflow::internal::onnx {
namespace {

void RunMatMul(Node& node) {
  node.Output(MatMul(node.Input(0), node.Input(1)));
}

// `x` times the attribute of this name.
Tensor ScaledByAttribute(const Node& node, const char* name, const Tensor& x) {
  const double factor = node.Float(name, 1);
  if (factor == 1) return x;
  if (IsFloating(x.dtype())) return x * factor;
  if (factor != std::trunc(factor) || std::abs(factor) >= 0x1p31)
    node.Refuse(name, " = ", factor, " for integers");
  return x * static_cast<int64_t>(factor);
}

void RunGemm(Node& node) {
  const Tensor& a = node.Input(0);
  const Tensor& b = node.Input(1);
  if (a.rank() != 2 || b.rank() != 2)
    node.Reject("needs two matrices, got ", a.type(), " and ", b.type());
  Tensor y = ScaledByAttribute(
      node, "alpha",
      Computed(MatMul(a, b, {node.Flag("transA"), node.Flag("transB")})));
  // As in BLAS, C is not read if beta is 0.
  if (node.HasInput(2) && node.Float("beta", 1) != 0) {
    const Tensor& c = node.Input(2);
    if (BroadcastShapes("C", y.shape(), c.shape()) != y.shape())
      node.Reject("C of shape ", c.shape(), " does not broadcast to ",
                  y.shape());
    y += ScaledByAttribute(node, "beta", Computed(c));
  }
  node.Output(Cast(y, a.dtype()));
}

constexpr Operator kProductOperators[] = {
    {"Gemm", 1, RunGemm, "A B C", "alpha beta broadcast transA transB",
     kWrapsType},
    {"MatMul", 1, RunMatMul, "A B", "", kWrapsType},
};

}  // namespace

Operators ProductOperators() { return kProductOperators; }

}  // namespace tapeflow::internal::onnx
