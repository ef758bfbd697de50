#include "src/ops/complex/linalg.h"

#include <algorithm>
#include <limits>

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/complex/parts.h"
#include "src/ops/composite.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "src/ops/state/require.h"
#include "tapeflow/ops/cumulative.h"
#include "tapeflow/ops/diagonal.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/linalg.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal {
namespace {

// a₀, b₀, a₁, b₁, ... along `axis`, which counts from the end.
Tensor Interleaved(const Tensor& a, const Tensor& b, int64_t axis) {
  return Composite(a, b, [&](const Tensor& a, const Tensor& b) {
    Dims dims = DimsOf(a.shape());
    dims[a.rank() + axis] *= 2;
    return Reshape(Stack({a, b}, axis), dims);
  });
}

Tensor EverySecond(const Tensor& x, int64_t axis, int64_t first) {
  return Composite(x, [&](const Tensor& x) {
    return SliceCount(x, x.rank() + axis, first, 2, x.shape()[axis] / 2);
  });
}

// The shape rule of the real op `kReal`, for a matrix given as two parts.
template <const OpDef& kReal>
TensorType InferFromParts(const OpCall& call, int output) {
  CheckFloating(call.op.name, call.input(0));
  InferTypes({kMakeComplex, call.inputs, {}, {}});
  return kReal.infer(call.With(call.inputs.first(1)),
                     std::min(output, kReal.num_outputs - 1));
}

TensorType InferRealRows(const OpCall& call, int /*output*/) {
  const char* const op = call.op.name;
  if (call.inputs.empty()) Fail(op, "needs a matrix, got no inputs");
  const Tensor& first = call.input(0);
  CheckFloating(op, first);
  const Shape& shape = first.shape();
  if (first.rank() < 2 ||
      (shape[-1] != kUnknownDim && !MayEqual(shape[-2], 2 * shape[-1]))) {
    Fail(op, "needs matrices with twice as many rows as columns, got shape ",
         shape);
  }
  for (const Tensor* other : call.inputs) {
    CheckSameDType(op, first, *other);
    if (!MayEqual(shape, other->shape()))
      Fail(op, "needs inputs of one shape, got ", shape, " and ",
           other->shape());
  }
  return first.type();
}

// Applies an op that takes a matrix as two parts, after the checks of the op
// that it stands for.
TensorList ApplyToMatrixParts(const OpDef& op, const OpCall& call) {
  InferTypes(call);
  const auto [re, im] = PartsOf(call.input(0));
  TensorList outputs(op.num_outputs);
  Apply({op, {&re, &im}, {}, absl::MakeSpan(outputs)});
  return outputs;
}

// Turns each column so that its first entry of largest magnitude is positive.
// Entries that differ only by rounding are tied.
Tensor WithPositivePivots(const Tensor& vectors) {
  if (vectors.shape()[-1] == 0) return vectors;
  const double tied = 1 - std::max(1e-9, 8 * EpsilonOf(vectors.dtype()));
  const Tensor sizes = Abs(StopGradient(vectors));
  const Tensor is_largest =
      sizes >= tied * Max(sizes, {-2}, {.keep_dims = true});
  const Tensor is_pivot = is_largest && CumSum(is_largest, -2) == 1;
  const Tensor pivots =
      Sum(Where(is_pivot, vectors, 0), {-2}, {.keep_dims = true});
  const auto [re, im] = PartsOf(vectors * Conj(Sign(pivots)));
  return MakeComplex(re, Where(is_pivot, 0, im));
}

}  // namespace

constinit const OpDef kHermitianEigh = {.name = "HermitianEigh",
                                        .num_inputs = 2,
                                        .num_outputs = 3,
                                        .infer = InferFromParts<kEigh>,
                                        .batch = BatchLeadingAxes};
constinit const OpDef kComplexDet = {.name = "ComplexDet",
                                     .num_inputs = 2,
                                     .num_outputs = 4,
                                     .infer = InferFromParts<kDet>,
                                     .batch = BatchLeadingAxes};
constinit const OpDef kComplexCofactor = {.name = "ComplexCofactor",
                                          .infer = InferRealRows,
                                          .batch = BatchLeadingAxes};
constinit const OpDef kComplexCofactorDerivative = {
    .name = "ComplexCofactorDerivative",
    .num_inputs = kVariadic,
    .infer = InferRealRows,
    .batch = BatchLeadingAxes,
    .linearity = Linearity::kInFirst};

void AddComplexLinalgOps(OpRegistry& ops) {
  ops.Add({&kHermitianEigh, &kComplexDet, &kComplexCofactor,
           &kComplexCofactorDerivative});
}

Tensor RealForm(const Tensor& a) {
  const auto [re, im] = PartsOf(a);
  return Interleaved(Interleaved(re, -im, -1), Interleaved(im, re, -1), -2);
}

Tensor RealRows(const Tensor& b) {
  const auto [re, im] = PartsOf(b);
  return Interleaved(re, im, -2);
}

Tensor FromRealRows(const Tensor& rows) {
  return MakeComplex(EverySecond(rows, -2, 0), EverySecond(rows, -2, 1));
}

void ApplyToRealForm(const OpCall& call) {
  InferTypes(call);
  const Tensor form = RealForm(call.input(0));
  call.outputs[0] = FromRealRows(EverySecond(Apply(call.op, {&form}), -1, 0));
}

void ExpandComplexSolve(const OpCall& call) {
  InferTypes(call);
  const auto [chain, transpose] = AttributesOf<SolveAttributes>(call);
  const Tensor a =
      RealForm(transpose ? SwapAxes(call.input(1), -2, -1) : call.input(1));
  const Tensor b = RealRows(call.input(0));
  call.outputs[0] =
      FromRealRows(chain ? ChainSolve(a, b, /*transpose=*/false) : Solve(a, b));
}

// A real form is triangular only if the diagonal is real, so each equation is
// first divided by its diagonal entry.
void ExpandComplexTriangularSolve(const OpCall& call) {
  InferTypes(call);
  const auto [solve, given_lower, unit] =
      AttributesOf<TriangularSolveAttributes>(call);
  const bool lower = given_lower != solve.transpose;
  Tensor a = solve.transpose ? SwapAxes(call.input(1), -2, -1) : call.input(1);
  Tensor b = call.input(0);
  if (!unit) {
    Tensor pivots = ExpandDims(Diagonal(a), -1);
    const Tensor sizes = Abs(StopGradient(pivots));
    const Tensor checked = Require(call.op.name, sizes, sizes != 0,
                                   "a diagonal with no zero on it");
    // The result depends on the check, so that no compiler drops it.
    pivots = Where(checked == 0, 0, pivots);
    a /= pivots;
    b /= pivots;
  }
  call.outputs[0] = FromRealRows(
      TriangularSolve(RealForm(lower ? Tril(a, -1) : Triu(a, 1)), RealRows(b),
                      {.lower = lower, .unit_diagonal = true}));
}

// The factor's diagonal is real, but for rounding.
void ExpandComplexCholesky(const OpCall& call) {
  ApplyToRealForm(call);
  const auto [re, im] = PartsOf(call.outputs[0]);
  call.outputs[0] = MakeComplex(re, Tril(im, -1));
}

void ExpandComplexDet(const OpCall& call) {
  const TensorList results = ApplyToMatrixParts(kComplexDet, call);
  call.outputs[0] = MakeComplex(results[0], results[1]);
}

void ExpandComplexLogDet(const OpCall& call) {
  const TensorList results = ApplyToMatrixParts(kComplexDet, call);
  const Tensor& log_abs = results[2];
  const Tensor is_regular = log_abs != -std::numeric_limits<double>::infinity();
  call.outputs[0] = FromPolar(Cast(is_regular, log_abs.dtype()), results[3]);
  call.outputs[1] = log_abs;
}

void ExpandComplexEigh(const OpCall& call) {
  const TensorList results = ApplyToMatrixParts(kHermitianEigh, call);
  call.outputs[0] = results[0];
  call.outputs[1] = WithPositivePivots(MakeComplex(results[1], results[2]));
}

}  // namespace tapeflow::internal
