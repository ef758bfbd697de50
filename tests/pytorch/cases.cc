#include "tests/pytorch/cases.h"

#include <tapeflow/tapeflow.h>

#include <limits>
#include <vector>

namespace tapeflow::testing {
namespace {

using Tensors = std::vector<Tensor>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Tensor PadColumns(const Tensor& x, PadMode mode) {
  return Pad(x, {{0, 0}, {1, 2}}, {.mode = mode});
}

Tensor FirstRow(const Tensor& x) { return Slice(x, -2, 0, 1); }

// These do not depend on the signs of a factorisation's vectors.
Tensors QrInvariants(const Tensor& a) {
  const auto [q, r] = Qr(a);
  return {q * Diagonal(r), r * ExpandDims(Diagonal(r), 1)};
}

Tensors EighInvariants(const Tensor& a) {
  const auto [values, vectors] = Eigh(a);
  return {values, vectors * FirstRow(vectors)};
}

Tensors SvdInvariants(const Tensor& a) {
  const auto [u, s, vt] = Svd(a);
  return {u * FirstRow(u), s, Transpose(vt) * FirstRow(u)};
}

// Of four parameters, the examples and their labels.
Tensor MlpLoss(const Tensors& x) {
  const Tensor hidden = Tanh(MatMul(x[4], x[0]) + x[1]);
  return Mean(SoftmaxCrossEntropy(MatMul(hidden, x[2]) + x[3], x[5]));
}

Tensors MlpGradient(const Tensors& x) {
  const auto loss = [&](Tensors parameters) {
    parameters.insert(parameters.end(), x.begin() + 4, x.end());
    return MlpLoss(parameters);
  };
  return Grad(loss)(Tensors(x.begin(), x.begin() + 4));
}

}  // namespace

// The expression gives any tree of tensors, from the inputs x[0], x[1], ...
#define TAPEFLOW_CASE(name, ...)                 \
  {name, []([[maybe_unused]] const Tensors& x) { \
     return internal::Flatten(__VA_ARGS__);      \
   }}

std::vector<PyTorchCase> PyTorchCases() {
  return {
      // Creation.
      TAPEFLOW_CASE("Zeros", Zeros({2, 3}, DType::kFloat64)),
      TAPEFLOW_CASE("Ones", Ones({2}, DType::kFloat64)),
      TAPEFLOW_CASE("Full", Full({2, 1}, 0.3)),
      TAPEFLOW_CASE("ZerosLike", ZerosLike(x[0])),
      TAPEFLOW_CASE("OnesLike", OnesLike(x[0])),
      TAPEFLOW_CASE("Arange", Arange(7, -2, -3)),
      TAPEFLOW_CASE("Arange.floating", Arange(0.5, 2, 0.4)),
      TAPEFLOW_CASE("Eye", Eye(3, DType::kFloat64)),
      // Arithmetic.
      TAPEFLOW_CASE("Neg", Neg(x[0])),
      TAPEFLOW_CASE("Add", Add(x[0], x[1])),
      TAPEFLOW_CASE("Sub", Sub(x[0], x[1])),
      TAPEFLOW_CASE("Mul", Mul(x[0], x[1])),
      TAPEFLOW_CASE("ChainMul", ChainMul(x[0], x[1])),
      TAPEFLOW_CASE("Div", Div(x[0], x[1])),
      TAPEFLOW_CASE("Square", Square(x[0])),
      TAPEFLOW_CASE("Sqrt", Sqrt(x[0])),
      TAPEFLOW_CASE("Rsqrt", Rsqrt(x[0])),
      TAPEFLOW_CASE("Cbrt", Cbrt(x[0])),
      TAPEFLOW_CASE("Reciprocal", Reciprocal(x[0])),
      TAPEFLOW_CASE("Pow", Pow(x[0], x[1])),
      TAPEFLOW_CASE("Pow.whole", Pow(x[0], 3)),
      TAPEFLOW_CASE("Pow.number", Pow(1.7, x[0])),
      TAPEFLOW_CASE("Hypot", Hypot(x[0], x[1])),
      TAPEFLOW_CASE("Fma", Fma(x[0], x[1], x[2])),
      TAPEFLOW_CASE("Ldexp", Ldexp(x[0], x[1])),
      TAPEFLOW_CASE("CopySign", CopySign(x[0], x[1])),
      // Elementary functions.
      TAPEFLOW_CASE("Exp", Exp(x[0])),
      TAPEFLOW_CASE("Exp2", Exp2(x[0])),
      TAPEFLOW_CASE("Expm1", Expm1(x[0])),
      TAPEFLOW_CASE("Log", Log(x[0])),
      TAPEFLOW_CASE("Log2", Log2(x[0])),
      TAPEFLOW_CASE("Log10", Log10(x[0])),
      TAPEFLOW_CASE("Log1p", Log1p(x[0])),
      TAPEFLOW_CASE("LogAddExp", LogAddExp(x[0], x[1])),
      TAPEFLOW_CASE("Sin", Sin(x[0])),
      TAPEFLOW_CASE("Cos", Cos(x[0])),
      TAPEFLOW_CASE("Tan", Tan(x[0])),
      TAPEFLOW_CASE("Asin", Asin(x[0])),
      TAPEFLOW_CASE("Acos", Acos(x[0])),
      TAPEFLOW_CASE("Atan", Atan(x[0])),
      TAPEFLOW_CASE("Atan2", Atan2(x[0], x[1])),
      TAPEFLOW_CASE("Sinh", Sinh(x[0])),
      TAPEFLOW_CASE("Cosh", Cosh(x[0])),
      TAPEFLOW_CASE("Tanh", Tanh(x[0])),
      TAPEFLOW_CASE("Asinh", Asinh(x[0])),
      TAPEFLOW_CASE("Acosh", Acosh(x[0] + 1)),
      TAPEFLOW_CASE("Atanh", Atanh(x[0])),
      // Special functions.
      TAPEFLOW_CASE("Erf", Erf(x[0])),
      TAPEFLOW_CASE("Erfc", Erfc(x[0])),
      TAPEFLOW_CASE("NormalCdf", NormalCdf(x[0])),
      TAPEFLOW_CASE("NormalCdf.tails", NormalCdf(x[0])),
      TAPEFLOW_CASE("LogNormalCdf", LogNormalCdf(x[0])),
      TAPEFLOW_CASE("LogNormalCdf.tails", LogNormalCdf(x[0])),
      TAPEFLOW_CASE("InverseNormalCdf", InverseNormalCdf(x[0])),
      TAPEFLOW_CASE("Tgamma", Tgamma(x[0])),
      TAPEFLOW_CASE("Lgamma", Lgamma(x[0])),
      TAPEFLOW_CASE("Digamma", Digamma(x[0])),
      TAPEFLOW_CASE("Polygamma.1", Polygamma(1, x[0])),
      TAPEFLOW_CASE("Polygamma.3", Polygamma(3, x[0])),
      TAPEFLOW_CASE("Sinc", Sinc(x[0])),
      // Activations.
      TAPEFLOW_CASE("Sigmoid", Sigmoid(x[0])),
      TAPEFLOW_CASE("LogSigmoid", LogSigmoid(x[0])),
      TAPEFLOW_CASE("Softplus", Softplus(x[0])),
      TAPEFLOW_CASE("Softplus.tails", Softplus(x[0])),
      TAPEFLOW_CASE("Relu", Relu(x[0])),
      TAPEFLOW_CASE("LeakyRelu", LeakyRelu(x[0])),
      TAPEFLOW_CASE("LeakyRelu.learned", LeakyRelu(x[0], x[1])),
      TAPEFLOW_CASE("Gelu", Gelu(x[0])),
      TAPEFLOW_CASE("Gelu.tails", Gelu(x[0])),
      TAPEFLOW_CASE("Gelu.approximate", Gelu(x[0], {.approximate = true})),
      TAPEFLOW_CASE("Silu", Silu(x[0])),
      // Kinks, ties and steps.
      TAPEFLOW_CASE("Sign", Sign(x[0])),
      TAPEFLOW_CASE("Abs", Abs(x[0])),
      TAPEFLOW_CASE("Maximum", Maximum(x[0], x[1])),
      TAPEFLOW_CASE("Minimum", Minimum(x[0], x[1])),
      TAPEFLOW_CASE("Fmax", Fmax(x[0], x[1])),
      TAPEFLOW_CASE("Fmin", Fmin(x[0], x[1])),
      TAPEFLOW_CASE("Fdim", Fdim(x[0], x[1])),
      TAPEFLOW_CASE("Clamp", Clamp(x[0], -0.5, 1.5)),
      TAPEFLOW_CASE("Clamp.tensors", Clamp(x[0], x[1], x[2])),
      TAPEFLOW_CASE("Floor", Floor(x[0])),
      TAPEFLOW_CASE("Ceil", Ceil(x[0])),
      TAPEFLOW_CASE("Trunc", Trunc(x[0])),
      TAPEFLOW_CASE("Round", Round(x[0])),
      TAPEFLOW_CASE("RoundHalfAway", RoundHalfAway(x[0])),
      TAPEFLOW_CASE("FloorDiv", FloorDiv(x[0], x[1])),
      TAPEFLOW_CASE("FloorDiv.whole", FloorDiv(x[0], x[1])),
      TAPEFLOW_CASE("Mod", Mod(x[0], x[1])),
      TAPEFLOW_CASE("Mod.whole", Mod(x[0], x[1])),
      TAPEFLOW_CASE("Fmod", Fmod(x[0], x[1])),
      TAPEFLOW_CASE("Remainder", Remainder(x[0], x[1])),
      // Logic and dtypes.
      TAPEFLOW_CASE("Equal", Equal(x[0], x[1])),
      TAPEFLOW_CASE("NotEqual", NotEqual(x[0], x[1])),
      TAPEFLOW_CASE("Less", Less(x[0], x[1])),
      TAPEFLOW_CASE("LessEqual", LessEqual(x[0], x[1])),
      TAPEFLOW_CASE("Greater", Greater(x[0], x[1])),
      TAPEFLOW_CASE("GreaterEqual", GreaterEqual(x[0], x[1])),
      TAPEFLOW_CASE("IsNan", IsNan(x[0])),
      TAPEFLOW_CASE("IsInf", IsInf(x[0])),
      TAPEFLOW_CASE("IsFinite", IsFinite(x[0])),
      TAPEFLOW_CASE("SignBit", SignBit(x[0])),
      TAPEFLOW_CASE("LogicalAnd", LogicalAnd(x[0], x[1])),
      TAPEFLOW_CASE("LogicalOr", LogicalOr(x[0], x[1])),
      TAPEFLOW_CASE("LogicalXor", LogicalXor(x[0], x[1])),
      TAPEFLOW_CASE("LogicalNot", LogicalNot(x[0])),
      TAPEFLOW_CASE("Where", Where(x[0], x[1], x[2])),
      TAPEFLOW_CASE("Cast.whole", Cast(x[0], DType::kInt64)),
      TAPEFLOW_CASE("Cast.floating", Cast(x[0], DType::kFloat64)),
      TAPEFLOW_CASE("StopGradient", x[0] * StopGradient(x[0])),
      // Reductions and scans.
      TAPEFLOW_CASE("Sum", Sum(x[0])),
      TAPEFLOW_CASE("Sum.axes", Sum(x[0], {0, 2}, {.keep_dims = true})),
      TAPEFLOW_CASE("Prod", Prod(x[0], {1})),
      TAPEFLOW_CASE("Prod.zero", Prod(x[0])),
      TAPEFLOW_CASE("Mean", Mean(x[0], {0, -1})),
      TAPEFLOW_CASE("Max", Max(x[0], {1})),
      TAPEFLOW_CASE("Min", Min(x[0])),
      TAPEFLOW_CASE("ArgMax", ArgMax(x[0])),
      TAPEFLOW_CASE("ArgMin", ArgMin(x[0], 1)),
      TAPEFLOW_CASE("Any", Any(x[0], {1})),
      TAPEFLOW_CASE("All", All(x[0], {0})),
      TAPEFLOW_CASE("LogSumExp", LogSumExp(x[0], {0, 1})),
      TAPEFLOW_CASE("Variance", Variance(x[0], {1})),
      TAPEFLOW_CASE("StdDev", StdDev(x[0], {0, 2}, {.ddof = 1})),
      TAPEFLOW_CASE("Norm", Norm(x[0], {1})),
      TAPEFLOW_CASE("Norm.0", Norm(x[0], kAllAxes, {.order = 0})),
      TAPEFLOW_CASE("Norm.1", Norm(x[0], kAllAxes, {.order = 1})),
      TAPEFLOW_CASE("Norm.3", Norm(x[0], {1}, {.order = 3})),
      TAPEFLOW_CASE("Norm.negative", Norm(x[0], {1}, {.order = -1.5})),
      TAPEFLOW_CASE("Norm.largest", Norm(x[0], {1}, {.order = kInfinity})),
      TAPEFLOW_CASE("Norm.smallest", Norm(x[0], {1}, {.order = -kInfinity})),
      TAPEFLOW_CASE("SquaredNorm", SquaredNorm(x[0])),
      TAPEFLOW_CASE("CumSum", CumSum(x[0], 1)),
      TAPEFLOW_CASE("CumSum.reverse", CumSum(x[0], 1, {.reverse = true})),
      TAPEFLOW_CASE("CumProd", CumProd(x[0], 1)),
      TAPEFLOW_CASE("CumProd.zero", CumProd(x[0])),
      TAPEFLOW_CASE("Sort", Sort(x[0])),
      TAPEFLOW_CASE("Sort.descending", Sort(x[0], 1, {.descending = true})),
      TAPEFLOW_CASE("ArgSort", ArgSort(x[0])),
      TAPEFLOW_CASE("TopK", TopK(x[0], 2, 1)),
      // Softmax and losses.
      TAPEFLOW_CASE("Softmax", Softmax(x[0], 1)),
      TAPEFLOW_CASE("LogSoftmax", LogSoftmax(x[0])),
      TAPEFLOW_CASE("SoftmaxCrossEntropy.labels",
                    SoftmaxCrossEntropy(x[0], x[1])),
      TAPEFLOW_CASE("SoftmaxCrossEntropy.weights",
                    SoftmaxCrossEntropy(x[0], x[1])),
      TAPEFLOW_CASE("SigmoidCrossEntropy", SigmoidCrossEntropy(x[0], x[1])),
      TAPEFLOW_CASE("Huber", Huber(x[0], x[1], 1.5)),
      // Shapes.
      TAPEFLOW_CASE("Reshape", Reshape(x[0], {3, -1})),
      TAPEFLOW_CASE("Transpose", Transpose(x[0])),
      TAPEFLOW_CASE("Transpose.permutation", Transpose(x[0], {1, 2, 0})),
      TAPEFLOW_CASE("MoveAxis", MoveAxis(x[0], 0, -1)),
      TAPEFLOW_CASE("SwapAxes", SwapAxes(x[0], 0, 1)),
      TAPEFLOW_CASE("BroadcastTo", BroadcastTo(x[0], {2, 2, 3})),
      TAPEFLOW_CASE("Squeeze", Squeeze(x[0])),
      TAPEFLOW_CASE("ExpandDims", ExpandDims(x[0], -2)),
      TAPEFLOW_CASE("Slice", Slice(x[0], 0, 1, -1, 3)),
      TAPEFLOW_CASE("StridedSlice", StridedSlice(x[0], {1, 0}, {2, 9}, {1, 2})),
      TAPEFLOW_CASE("Concat", Concat(x, 1)),
      TAPEFLOW_CASE("Stack", Stack(x, -1)),
      TAPEFLOW_CASE("Unstack", Unstack(x[0], 1)),
      TAPEFLOW_CASE("Split", Split(x[0], 3)),
      TAPEFLOW_CASE("Split.sizes", Split(x[0], {2, 1}, 1)),
      TAPEFLOW_CASE("Tile", Tile(x[0], {2, 1, 3})),
      TAPEFLOW_CASE("Pad", Pad(x[0], {{1, 0}, {0, 2}}, {.value = 0.5})),
      TAPEFLOW_CASE("Pad.edge", PadColumns(x[0], PadMode::kEdge)),
      TAPEFLOW_CASE("Pad.reflect", PadColumns(x[0], PadMode::kReflect)),
      TAPEFLOW_CASE("Pad.wrap", PadColumns(x[0], PadMode::kWrap)),
      TAPEFLOW_CASE("Flip", Flip(x[0], {0, 1})),
      TAPEFLOW_CASE("Roll", Roll(x[0], -4, 1)),
      TAPEFLOW_CASE("Diagonal", Diagonal(x[0], 1)),
      TAPEFLOW_CASE("Diag", Diag(x[0], -1)),
      TAPEFLOW_CASE("Tril", Tril(x[0], 1)),
      TAPEFLOW_CASE("Triu", Triu(x[0])),
      // Indexing.
      TAPEFLOW_CASE("Gather", Gather(x[0], x[1], 1)),
      TAPEFLOW_CASE("TakeAlongAxis", TakeAlongAxis(x[0], x[1], 1)),
      TAPEFLOW_CASE("ScatterAdd", ScatterAdd(x[0], x[1], x[2], 1)),
      TAPEFLOW_CASE("Scatter", Scatter(x[0], x[1], x[2], 1)),
      TAPEFLOW_CASE("OneHot", OneHot(x[0], 3, DType::kInt64)),
      // Products.
      TAPEFLOW_CASE("MatMul", MatMul(x[0], x[1])),
      TAPEFLOW_CASE("MatMul.batch", MatMul(x[0], x[1])),
      TAPEFLOW_CASE("MatMul.vector", MatMul(x[0], x[1])),
      TAPEFLOW_CASE(
          "MatMul.transposed",
          MatMul(x[0], x[1], {.transpose_a = true, .transpose_b = true})),
      TAPEFLOW_CASE("ChainMatMul", ChainMatMul(x[0], x[1])),
      TAPEFLOW_CASE("MatrixTrace", MatrixTrace(x[0])),
      TAPEFLOW_CASE("Dot", Dot(x[0], x[1])),
      TAPEFLOW_CASE("Outer", Outer(x[0], x[1])),
      TAPEFLOW_CASE("Einsum", Einsum("bij,bik,k->jb", x)),
      TAPEFLOW_CASE("Einsum.diagonal", Einsum("...ii->...i", x)),
      TAPEFLOW_CASE("Einsum.implicit", Einsum("kj,ij", x)),
      // Linear algebra.
      TAPEFLOW_CASE("Solve", Solve(x[0], x[1])),
      TAPEFLOW_CASE("Solve.vector", Solve(x[0], x[1])),
      TAPEFLOW_CASE("TriangularSolve", TriangularSolve(x[0], x[1])),
      TAPEFLOW_CASE(
          "TriangularSolve.transposed",
          TriangularSolve(x[0], x[1], {.lower = false, .transpose = true})),
      TAPEFLOW_CASE(
          "TriangularSolve.unit",
          TriangularSolve(x[0], x[1], {.lower = false, .unit_diagonal = true})),
      TAPEFLOW_CASE("LeastSquares.tall", LeastSquares(x[0], x[1])),
      TAPEFLOW_CASE("LeastSquares.wide", LeastSquares(x[0], x[1])),
      TAPEFLOW_CASE("Inverse", Inverse(x[0])),
      TAPEFLOW_CASE("Det", Det(x[0])),
      TAPEFLOW_CASE("LogDet", LogDet(x[0])),
      TAPEFLOW_CASE("Cholesky", Cholesky(x[0])),
      TAPEFLOW_CASE("Qr.tall", QrInvariants(x[0])),
      TAPEFLOW_CASE("Qr.wide", QrInvariants(x[0])),
      TAPEFLOW_CASE("Eigh", EighInvariants(x[0])),
      TAPEFLOW_CASE("Svd.tall", SvdInvariants(x[0])),
      TAPEFLOW_CASE("Svd.wide", SvdInvariants(x[0])),
      TAPEFLOW_CASE("MatrixExp", MatrixExp(x[0])),
      TAPEFLOW_CASE("MatrixExp.large", MatrixExp(5 * x[0])),
      // A perceptron. The gradient of its gradient is a Hessian-vector product.
      TAPEFLOW_CASE("Mlp", MlpLoss(x)),
      TAPEFLOW_CASE("Mlp.gradient", MlpGradient(x)),
  };
}

}  // namespace tapeflow::testing

#undef TAPEFLOW_CASE
