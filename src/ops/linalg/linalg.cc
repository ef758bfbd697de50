#include "tapeflow/ops/linalg.h"

#include <algorithm>
#include <initializer_list>

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/complex/linalg.h"
#include "src/ops/composite.h"
#include "src/ops/linalg/factor_ops.h"
#include "src/ops/math/narrow.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/diagonal.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

void CheckMatrix(const char* op, const Tensor& a) {
  CheckFloatingOrComplex(op, a);
  if (a.rank() < 2)
    Fail(op, "needs a matrix or a batch of them, got shape ", a.shape());
}

void CheckSquare(const char* op, const Tensor& a) {
  CheckMatrix(op, a);
  if (!MayEqual(a.shape().size_or_unknown(-2), a.shape().size_or_unknown(-1)))
    Fail(op, "needs square matrices, got shape ", a.shape());
}

Shape BatchOf(const Tensor& x) {
  return Shape({x.shape().data(), x.rank() > 2 ? x.shape().size() - 2 : 0});
}

Dims Append(const Shape& batch, std::initializer_list<int64_t> sizes) {
  Dims dims = DimsOf(batch);
  dims.insert(dims.end(), sizes);
  return dims;
}

// The type of a result that has `sizes` for each matrix of the first input.
TensorType PerMatrix(const OpCall& call, std::initializer_list<int64_t> sizes) {
  const Tensor& a = call.input(0);
  return {a.dtype(), Shape(Append(BatchOf(a), sizes), call.op.name)};
}

// Checks `b` as the right side of a x = b, and gives their common batch.
Shape CheckRightSide(const char* op, const Tensor& a, const Tensor& b) {
  CheckSameDType(op, a, b);
  if (b.rank() == 0 ||
      !MayEqual(a.shape()[-2], b.shape()[b.rank() == 1 ? -1 : -2])) {
    Fail(op, "for a of shape ", a.shape(), ", b must be a vector of size ",
         a.shape()[-2], " or matrices with that many rows, got shape ",
         b.shape());
  }
  return BroadcastShapes(op, BatchOf(a), BatchOf(b));
}

TensorType InferSolution(const OpCall& call, int /*output*/) {
  const Tensor& b = call.input(0);
  const Tensor& a = call.input(1);
  CheckSquare(call.op.name, a);
  CheckRightSide(call.op.name, a, b);
  if (b.rank() != a.rank() || !MayEqual(BatchOf(a), BatchOf(b))) {
    Fail(call.op.name, "the op itself needs matrices of one batch shape, got ",
         a.shape(), " and ", b.shape());
  }
  return b.type();
}

TensorType InferSquare(const OpCall& call, int /*output*/) {
  if (call.inputs.empty()) Fail(call.op.name, "needs a matrix, got no inputs");
  const Tensor& first = call.input(0);
  CheckSquare(call.op.name, first);
  for (const Tensor* other : call.inputs) {
    CheckSameDType(call.op.name, first, *other);
    if (!MayEqual(first.shape(), other->shape())) {
      Fail(call.op.name, "needs inputs of one shape, got ", first.shape(),
           " and ", other->shape());
    }
  }
  return first.type();
}

TensorType InferLu(const OpCall& call, int /*output*/) {
  CheckSquare(call.op.name, call.input(0));
  const int64_t n = call.input(0).shape().size_or_unknown(-1);
  return PerMatrix(call, {n == kUnknownDim ? n : n + 1, n});
}

TensorType InferLuSolution(const OpCall& call, int output) {
  TensorType solution = InferSolution(call, output);
  const Tensor& factors = call.input(2);
  CheckSameDType(call.op.name, call.input(1), factors);
  const Shape expected = InferLu(call.With(call.inputs.subspan(1, 1)), 0).shape;
  if (!MayEqual(expected, factors.shape())) {
    Fail(call.op.name, "needs factors of shape ", expected, ", got ",
         factors.shape());
  }
  return solution;
}

TensorType InferTriangleOfProduct(const OpCall& call, int /*output*/) {
  const Tensor& a = call.input(0);
  CheckMatrix(call.op.name, a);
  CheckSameDType(call.op.name, a, call.input(1));
  if (!MayEqual(a.shape(), call.input(1).shape())) {
    Fail(call.op.name, "needs inputs of one shape, got ", a.shape(), " and ",
         call.input(1).shape());
  }
  const int64_t n = a.shape().size_or_unknown(-2);
  return PerMatrix(call, {n, n});
}

TensorType InferDeterminant(const OpCall& call, int /*output*/) {
  CheckSquare(call.op.name, call.input(0));
  return PerMatrix(call, {});
}

TensorType InferEigh(const OpCall& call, int output) {
  const Tensor& a = call.input(0);
  CheckSquare(call.op.name, a);
  return output == 0 ? PerMatrix(call, {a.shape()[-1]}) : a.type();
}

// The sizes of an m x n matrix and of its diagonal.
struct ThinSizes {
  explicit ThinSizes(const OpCall& call) {
    CheckMatrix(call.op.name, call.input(0));
    m = call.input(0).shape()[-2];
    n = call.input(0).shape()[-1];
    static_assert(kUnknownDim < 0, "an unknown size must be the minimum");
    k = std::min(m, n);
  }
  int64_t m, n, k;
};

TensorType InferQr(const OpCall& call, int output) {
  const auto [m, n, k] = ThinSizes(call);
  return output == 0 ? PerMatrix(call, {m, k}) : PerMatrix(call, {k, n});
}

// u and vᵀ have the shapes of q and r.
TensorType InferSvd(const OpCall& call, int output) {
  if (output == 1) return PerMatrix(call, {ThinSizes(call).k});
  return InferQr(call, output);
}

// Up to this order, factorising again for a gradient costs less than keeping
// the factors.
constexpr int64_t kMaxRefactoredOrder = 8;

// Brings vectors and batches to the primitive. A batch against one matrix
// becomes more columns, so that the matrix is factorised once.
Tensor SolveSystem(const OpDef& op, const Tensor& a, const Tensor& b,
                   Attributes attributes) {
  if (const Widening wide(op.name, a); wide)
    return wide.Round(SolveSystem(op, wide(a), wide(b), attributes));
  return Composite(a, b, [&](const Tensor& a, const Tensor& b) {
    CheckSquare(op.name, a);
    const Shape batch = CheckRightSide(op.name, a, b);
    const int64_t n = a.shape()[-1];
    if (b.rank() == 1) {
      return Reshape(SolveSystem(op, a, Reshape(b, {n, 1}), attributes),
                     Append(batch, {n}));
    }
    if (a.rank() == 2 && b.rank() > 2 && b.size() > 0) {
      const Tensor rows = MoveAxis(b, -2, 0);
      const Tensor x = SolveSystem(op, a, Reshape(rows, {n, -1}), attributes);
      return MoveAxis(Reshape(x, rows.shape()), 0, -2);
    }
    const Tensor left = BroadcastTo(a, Append(batch, {n, n}));
    const Tensor right = BroadcastTo(b, Append(batch, {n, b.shape()[-1]}));
    if (&op == &kSolve && !FromList<SolveAttributes>(attributes).chain &&
        n > kMaxRefactoredOrder && b.shape()[-1] != 0 &&
        !IsComplex(a.dtype())) {
      const Tensor fixed = StopGradient(left);
      const Tensor factors = Apply(kLu, {&fixed});
      return Apply(kLuSolve, {&right, &left, &factors}, attributes);
    }
    return Apply(op, {&right, &left}, attributes);
  });
}

void BatchSolve(const BatchedCall& batch) {
  const OpCall& call = batch.call;
  call.outputs[0] =
      SolveSystem(call.op, *batch.values[1], *batch.values[0], call.attributes);
}

// Right sides that share their factors become more columns.
void BatchLuSolve(const BatchedCall& batch) {
  if (batch.batched[1] || batch.batched[2]) return BatchLeadingAxes(batch);
  const Tensor sides = MoveAxis(*batch.values[0], 0, -1);
  const Tensor merged = MergeAxes(sides, {sides.rank() - 2, sides.rank() - 1});
  const Tensor x = Apply(kLuSolve, {&merged, batch.values[1], batch.values[2]},
                         batch.call.attributes);
  batch.call.outputs[0] = MoveAxis(Reshape(x, sides.shape()), -1, 0);
}

// Ā = L⁻ᵀ MirrorLower(Lᵀ G) L⁻¹ / 2, made symmetric to the last bit.
void ExpandCholeskyGradient(const OpCall& call) {
  const Tensor& l = call.input(1);
  const auto solve = [&](const Tensor& b) {
    return ChainTriangularSolve(l, b, {.transpose = true});
  };
  const Tensor middle =
      MirrorLower(ChainMatMul(l, call.input(0), {.transpose_a = true}));
  const Tensor da = solve(SwapAxes(solve(0.5 * middle), -2, -1));
  call.outputs[0] = 0.5 * (da + SwapAxes(da, -2, -1));
}

void ExpandTriangleOfProduct(const OpCall& call) {
  const auto [lower, strict] = AttributesOf<TriangleAttributes>(call);
  const Tensor whole =
      ChainMatMul(call.input(0), call.input(1), {.transpose_b = true});
  call.outputs[0] =
      lower ? Tril(whole, strict ? -1 : 0) : Triu(whole, strict ? 1 : 0);
}

constexpr OpDef SolveOp(const char* name,
                        decltype(OpDef::expand_complex) expand_complex) {
  return {.name = name,
          .num_inputs = 2,
          .infer = InferSolution,
          .batch = BatchSolve,
          .linearity = Linearity::kInFirst,
          .expand_complex = expand_complex};
}

constexpr OpDef MatrixOp(
    const char* name, decltype(OpDef::infer) infer, int num_outputs = 1,
    decltype(OpDef::expand_complex) expand_complex = nullptr) {
  return {.name = name,
          .num_outputs = num_outputs,
          .infer = infer,
          .batch = BatchLeadingAxes,
          .expand_complex = expand_complex};
}

// Its kernel keeps a matrix for each subset of the directions.
TensorType InferExpDerivative(const OpCall& call, int output) {
  if (call.inputs.size() > 20) Fail(call.op.name, "needs at most 20 inputs");
  return InferSquare(call, output);
}

constexpr OpDef DerivativeOp(const char* name, decltype(OpDef::infer) infer) {
  return {.name = name,
          .num_inputs = kVariadic,
          .infer = infer,
          .batch = BatchLeadingAxes,
          .linearity = Linearity::kInFirst};
}

Tensor SolveTriangular(const Tensor& a, const Tensor& b,
                       TriangularOptions options, bool chain) {
  const TriangularSolveAttributes attributes = {
      {chain, options.transpose}, options.lower, options.unit_diagonal};
  return SolveSystem(kTriangularSolve, a, b, ToList(attributes));
}

TensorList Factors(const OpDef& op, const Tensor& a,
                   Attributes attributes = {}) {
  TensorList outputs(op.num_outputs);
  Apply({op, {&a}, attributes, absl::MakeSpan(outputs)});
  return outputs;
}

QrResult FactorQr(const Tensor& a, bool needs_full_rank) {
  const TensorList factors =
      Factors(kQr, a, ToList(QrAttributes{needs_full_rank}));
  return {factors[0], factors[1]};
}

}  // namespace

constinit const Schema<SolveAttributes> kSolve(SolveOp("Solve",
                                                       ExpandComplexSolve));
constinit const Schema<TriangularSolveAttributes> kTriangularSolve(
    SolveOp("TriangularSolve", ExpandComplexTriangularSolve));
constinit const OpDef kLu = MatrixOp("Lu", InferLu);
constinit const Schema<SolveAttributes> kLuSolve({
    .name = "LuSolve",
    .num_inputs = 3,
    .infer = InferLuSolution,
    .batch = BatchLuSolve,
    .linearity = Linearity::kInFirst,
    .may_fail = false,
});
constinit const OpDef kCholeskyGradient = {
    .name = "CholeskyGradient",
    .num_inputs = 2,
    .infer = InferSquare,
    .expand = ExpandCholeskyGradient,
    .may_fail = false,
};
constinit const Schema<TriangleAttributes> kTriangleOfProduct({
    .name = "TriangleOfProduct",
    .num_inputs = 2,
    .infer = InferTriangleOfProduct,
    .expand = ExpandTriangleOfProduct,
    .may_fail = false,
});
constinit const OpDef kInverse =
    MatrixOp("Inverse", InferSquare, 1, ApplyToRealForm);
constinit const OpDef kDet =
    MatrixOp("Det", InferDeterminant, 1, ExpandComplexDet);
constinit const OpDef kLogDet =
    MatrixOp("LogDet", InferDeterminant, 2, ExpandComplexLogDet);
constinit const OpDef kCholesky =
    MatrixOp("Cholesky", InferSquare, 1, ExpandComplexCholesky);
constinit const Schema<QrAttributes> kQr(MatrixOp("Qr", InferQr, 2));
constinit const OpDef kEigh = MatrixOp("Eigh", InferEigh, 2, ExpandComplexEigh);
constinit const OpDef kSvd = MatrixOp("Svd", InferSvd, 3);
constinit const OpDef kMatrixExp =
    MatrixOp("MatrixExp", InferSquare, 1, ApplyToRealForm);
constinit const OpDef kCofactor = MatrixOp("Cofactor", InferSquare);
constinit const OpDef kCofactorDerivative =
    DerivativeOp("CofactorDerivative", InferSquare);
constinit const OpDef kMatrixExpDerivative =
    DerivativeOp("MatrixExpDerivative", InferExpDerivative);

void AddLinalgOps(OpRegistry& ops) {
  ops.Add({&kSolve, &kTriangularSolve, &kInverse, &kDet, &kLogDet, &kCholesky,
           &kQr, &kEigh, &kSvd, &kMatrixExp, &kCofactor, &kCofactorDerivative,
           &kMatrixExpDerivative, &kLu, &kLuSolve, &kCholeskyGradient,
           &kTriangleOfProduct});
  ops.AddFunction("Solve", Solve);
  ops.AddFunction("TriangularSolve", TriangularSolve);
  ops.AddFunction("LeastSquares", LeastSquares);
  ops.AddFunction("Qr", Qr);
}

Tensor MirrorLower(const Tensor& x) {
  return Tril(x) + SwapAxes(Tril(x, -1), -2, -1);
}

Tensor ChainSolve(const Tensor& a, const Tensor& b, bool transpose) {
  return SolveSystem(
      kSolve, a, b,
      ToList(SolveAttributes{.chain = true, .transpose = transpose}));
}

Tensor ChainTriangularSolve(const Tensor& a, const Tensor& b,
                            TriangularOptions options) {
  return SolveTriangular(a, b, options, /*chain=*/true);
}

}  // namespace internal

Tensor Solve(const Tensor& a, const Tensor& b) {
  return internal::SolveSystem(internal::kSolve, a, b,
                               ToList(internal::SolveAttributes()));
}

Tensor TriangularSolve(const Tensor& a, const Tensor& b,
                       TriangularOptions options) {
  return internal::SolveTriangular(a, b, options, /*chain=*/false);
}

// For a = q r, x = r⁻¹ qᵀ b. For a wide a = (q r)ᵀ, x = q r⁻ᵀ b.
Tensor LeastSquares(const Tensor& a, const Tensor& b) {
  if (const internal::Widening wide("LeastSquares", a); wide)
    return wide.Round(LeastSquares(wide(a), wide(b)));
  return internal::Composite(a, b, [&](const Tensor& a, const Tensor& b) {
    internal::CheckMatrix("LeastSquares", a);
    const Shape batch = internal::CheckRightSide("LeastSquares", a, b);
    if (b.rank() == 1) {
      return Reshape(LeastSquares(a, Reshape(b, {b.size(), 1})),
                     internal::Append(batch, {a.shape()[-1]}));
    }
    if (internal::IsComplex(a.dtype())) {
      return internal::FromRealRows(
          LeastSquares(internal::RealForm(a), internal::RealRows(b)));
    }
    const bool wide = a.shape()[-2] < a.shape()[-1];
    const auto [q, r] = internal::FactorQr(wide ? SwapAxes(a, -2, -1) : a,
                                           /*needs_full_rank=*/true);
    const TriangularOptions options = {.lower = false, .transpose = wide};
    return wide ? MatMul(q, TriangularSolve(r, b, options))
                : TriangularSolve(r, MatMul(q, b, {.transpose_a = true}),
                                  options);
  });
}

Tensor Inverse(const Tensor& a) {
  return internal::Apply(internal::kInverse, {&a});
}

Tensor Det(const Tensor& a) { return internal::Apply(internal::kDet, {&a}); }

LogDetResult LogDet(const Tensor& a) {
  const auto parts = internal::Factors(internal::kLogDet, a);
  return {parts[0], parts[1]};
}

Tensor Cholesky(const Tensor& a) {
  return internal::Apply(internal::kCholesky, {&a});
}

QrResult Qr(const Tensor& a) {
  return internal::FactorQr(a, /*needs_full_rank=*/false);
}

EighResult Eigh(const Tensor& a) {
  const auto factors = internal::Factors(internal::kEigh, a);
  return {factors[0], factors[1]};
}

SvdResult Svd(const Tensor& a) {
  const auto factors = internal::Factors(internal::kSvd, a);
  return {factors[0], factors[1], factors[2]};
}

Tensor MatrixExp(const Tensor& a) {
  return internal::Apply(internal::kMatrixExp, {&a});
}

}  // namespace tapeflow
