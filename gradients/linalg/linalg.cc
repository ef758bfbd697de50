// Each rule is linear in the adjoints, and forward mode is its transpose. G is
// the adjoint of an only output, and Ā that of A.

#include "tapeflow/ops/linalg.h"

#include <utility>

#include "gradients/families.h"
#include "src/ops/complex/linalg.h"
#include "src/ops/complex/parts.h"
#include "src/ops/linalg/factor_ops.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/cumulative.h"
#include "tapeflow/ops/diagonal.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/statistics.h"

namespace tapeflow::internal {
namespace {

constexpr MatMulOptions kTransposeA = {.transpose_a = true};
constexpr MatMulOptions kTransposeB = {.transpose_b = true};

Tensor Transposed(const Tensor& x) { return SwapAxes(x, -2, -1); }
Tensor HermitianPart(const Tensor& x) {
  return 0.5 * (x + Transposed(Conj(x)));
}
Tensor AsRow(const Tensor& x) { return ExpandDims(x, -2); }
Tensor AsColumn(const Tensor& x) { return ExpandDims(x, -1); }

// For X = A⁻¹ B, B̄ = A⁻ᵀ G and Ā = -B̄ Xᵀ.
Tensor SystemGradient(const ForwardOperation& op, const Tensor& db) {
  return AttributesOf<SolveAttributes>(op).transpose
             ? ChainMatMul(op.output(), -db, kTransposeB)
             : ChainMatMul(-db, op.output(), kTransposeB);
}

void SolveGradient(const ForwardOperation& op, Adjoints dy, Adjoints dx) {
  dx[0] = ChainSolve(op.input(1), dy[0],
                     !AttributesOf<SolveAttributes>(op).transpose);
  if (op.wants(1)) dx[1] = SystemGradient(op, dx[0]);
}

void LuSolveGradient(const ForwardOperation& op, Adjoints dy, Adjoints dx) {
  const SolveAttributes back = {
      .chain = true, .transpose = !AttributesOf<SolveAttributes>(op).transpose};
  dx[0] =
      Apply(kLuSolve, {dy.data(), &op.input(1), &op.input(2)}, ToList(back));
  if (op.wants(1)) dx[1] = SystemGradient(op, dx[0]);
}

void TriangularSolveGradient(const ForwardOperation& op, Adjoints dy,
                             Adjoints dx) {
  const auto [solve, lower, unit] = AttributesOf<TriangularSolveAttributes>(op);
  dx[0] =
      ChainTriangularSolve(op.input(1), dy[0], {lower, !solve.transpose, unit});
  if (!op.wants(1)) return;
  const Tensor negated = -dx[0];
  const Tensor* const x = &op.output();
  dx[1] =
      Apply(kTriangleOfProduct,
            {solve.transpose ? x : &negated, solve.transpose ? &negated : x},
            ToList(TriangleAttributes{lower, unit}));
}

// For Y = A⁻¹, Ā = -Yᵀ G Yᵀ.
Tensor InverseGradient(const ForwardOperation& op, const Tensor& g) {
  const Tensor& y = op.output();
  return -ChainMatMul(ChainMatMul(y, g, kTransposeA), y, kTransposeB);
}

Tensor DetGradient(const ForwardOperation& op, const Tensor& g) {
  return ChainMul(AsColumn(AsColumn(g)), Apply(kCofactor, {&op.input(0)}));
}

// Ā = G A⁻ᵀ. The sign is a constant.
void LogDetGradient(const ForwardOperation& op, Adjoints dy, Adjoints dx) {
  if (!dy[1].defined()) return;
  const Tensor& a = op.input(0);
  const Tensor g =
      ChainMul(AsColumn(AsColumn(dy[1])), Eye(a.shape()[-1], a.dtype()));
  dx[0] = ChainSolve(a, g, /*transpose=*/true);
}

Tensor CofactorGradient(const ForwardOperation& op, const Tensor& g) {
  return Apply(kCofactorDerivative, {&g, &op.input(0)});
}

Tensor MatrixExpGradient(const ForwardOperation& op, const Tensor& g) {
  const Tensor direction = Transposed(g);
  return Apply(kMatrixExpDerivative, {&direction, &op.input(0)});
}

// The op is a derivative of the gradient of a scalar, det A or tr exp A. Paired
// with G it is a higher derivative of that scalar, which is symmetric in G and
// the directions. So G takes the place of a direction, or joins them.
Tensor DerivativeGradient(const ForwardOperation& op, const Tensor& g, int i) {
  InputList inputs = {&g};
  for (int j = 0; j < op.num_inputs(); ++j) {
    if (j != i || j == op.num_inputs() - 1) inputs.push_back(&op.input(j));
  }
  return Apply(op.op(), inputs);
}

Tensor CholeskyGradient(const ForwardOperation& op, const Tensor& g) {
  return Apply(kCholeskyGradient, {&g, &op.output()});
}

// A float32 kernel computes in float64 wherever the tests below could hold.
constexpr double kKernelEpsilon = EpsilonOf(DType::kFloat64);

// True on the diagonal of a square R where a column of A is a combination of
// the earlier ones but for rounding.
Tensor DependentPivots(const Tensor& q, const Tensor& r) {
  const Tensor fixed = StopGradient(r);
  const double tolerance =
      EpsilonOf(r.dtype()) + 4 * kKernelEpsilon * q.shape()[-2];
  return Abs(fixed) <= tolerance * AsRow(Norm(fixed, {-2})) &&
         Eye(r.shape()[-1], r.dtype()) != 0;
}

// For a square R, Ā = (Q̄ + Q MirrorLower(R R̄ᵀ - Q̄ᵀ Q)) R⁻ᵀ.
Tensor TallQrGradient(const Tensor& q, const Tensor& r, Tensor dq,
                      const Tensor& dr) {
  Tensor middle;
  if (dr.defined()) middle = ChainMatMul(r, dr, kTransposeB);
  if (dq.defined()) AddTo(middle, -ChainMatMul(dq, q, kTransposeA));
  AddTo(dq, ChainMatMul(q, MirrorLower(middle)));
  // Dividing by rounding noise would give a finite derivative where none
  // exists.
  const Tensor exact = r - Where(DependentPivots(q, r), StopGradient(r), 0);
  return Transposed(
      ChainTriangularSolve(exact, Transposed(dq), {.lower = false}));
}

// A wide A is [X Y], where the square X alone fixes Q, and R ends in Qᵀ Y.
void QrGradient(const ForwardOperation& op, Adjoints dy, Adjoints dx) {
  const Tensor& q = op.output(0);
  const Tensor& r = op.output(1);
  const int64_t k = r.shape()[-2];
  const int64_t n = r.shape()[-1];
  if (k == n) {
    dx[0] = TallQrGradient(q, r, dy[0], dy[1]);
    return;
  }
  const Tensor dr = dy[1].defined() ? dy[1] : Filled(r.type(), 0);
  const Tensor d_end = Slice(dr, -1, k, n);
  Tensor dq = dy[0];
  AddTo(dq,
        ChainMatMul(q, ChainMatMul(Slice(r, -1, k, n), d_end, kTransposeB)));
  dx[0] = Concat({TallQrGradient(q, Slice(r, -1, 0, k), std::move(dq),
                                 Slice(dr, -1, 0, k)),
                  ChainMatMul(q, d_end)},
                 -1);
}

// Whether values i and j are equal but for rounding, for each i and j.
Tensor RepeatedPairs(const Tensor& values) {
  const Tensor fixed = StopGradient(values);
  const Tensor sizes = Abs(fixed);
  const Tensor noise = EpsilonOf(values.dtype()) * sizes +
                       4 * kKernelEpsilon * values.shape()[-1] *
                           Max(sizes, {-1}, {.keep_dims = true});
  return Abs(AsRow(fixed) - AsColumn(fixed)) <= AsRow(noise) + AsColumn(noise);
}

// F[i, j] = 1 / (λ[j] - λ[i]), with a zero diagonal. Where two values are equal
// but for rounding, the factors do not determine the derivative of their
// vectors. F is NaN there, which the zero rule removes if they are unused.
Tensor InverseGaps(const Tensor& values) {
  const int64_t n = values.shape()[-1];
  Tensor gaps = AsRow(values) - AsColumn(values);
  if (n == 0) return gaps;
  const Tensor repeated = RepeatedPairs(values);
  // 0 / 0 for a repeated pair, and 0 / 1 on the diagonal.
  return Cast(!repeated, values.dtype()) /
         (gaps - Where(repeated, StopGradient(gaps), 0) +
          Eye(n, values.dtype()));
}

// Whether each value equals another.
Tensor IsRepeated(const Tensor& values) {
  return Sum(RepeatedPairs(values), {-1}) > 1;
}

// The vectors of a repeated value.
Tensor SingularInEigh(const ForwardOperation& op, int output) {
  if (output == 0 || op.output(0).shape()[-1] < 2) return {};
  return AsRow(IsRepeated(op.output(0)));
}

// The vectors of a singular value that is repeated or zero.
Tensor SingularInSvd(const ForwardOperation& op, int output) {
  const Tensor& s = op.output(1);
  if (output == 1 || s.shape()[-1] == 0) return {};
  const Tensor singular = IsRepeated(s) || s == 0;
  return output == 0 ? AsRow(singular) : AsColumn(singular);
}

// The columns of Q and rows of R from the first dependent column of A on.
Tensor SingularInQr(const ForwardOperation& op, int output) {
  const Tensor& r = op.output(1);
  const int64_t k = r.shape()[-2];
  if (k == 0) return {};
  const Tensor dependent = DependentPivots(op.output(0), Slice(r, -1, 0, k));
  const Tensor singular = CumSum(Sum(dependent, {-1}), -1) > 0;
  return output == 0 ? AsRow(singular) : AsColumn(singular);
}

// Ā is the Hermitian part of V (diag(λ̄) + F ∘ Vᴴ V̄) Vᴴ. Taking that part before
// multiplying by F would cancel terms to a zero that hides F's NaN.
Tensor EigenGradient(const Tensor& values, const Tensor& v,
                     const Tensor& d_values, const Tensor& dv) {
  const Tensor conjugate = Conj(v);
  const auto scale = [](const Tensor& x, const Tensor& factors) {
    return MapParts(
        x, [&](const Tensor& part) { return ChainMul(part, factors); });
  };
  Tensor left;
  if (d_values.defined()) left = scale(v, AsRow(d_values));
  if (dv.defined()) {
    AddTo(left, ChainMatMul(v, scale(ChainMatMul(conjugate, dv, kTransposeA),
                                     InverseGaps(values))));
  }
  return HermitianPart(ChainMatMul(left, conjugate, kTransposeB));
}

void EighGradient(const ForwardOperation& op, Adjoints dy, Adjoints dx) {
  dx[0] = EigenGradient(op.output(0), op.output(1), dy[0], dy[1]);
}

// The adjoint of a complex value, from those of its parts. It is undefined if
// both are.
Tensor JoinAdjoints(const Tensor& re, const Tensor& im) {
  if (!re.defined()) return im.defined() ? MakeComplex(0, im) : Tensor();
  return im.defined() ? MakeComplex(re, im) : MakeComplex(re, 0);
}

void SplitAdjoint(const Tensor& adjoint, Adjoints dx) {
  auto [re, im] = PartsOf(adjoint);
  dx[0] = std::move(re);
  dx[1] = std::move(im);
}

void HermitianEighGradient(const ForwardOperation& op, Adjoints dy,
                           Adjoints dx) {
  SplitAdjoint(
      EigenGradient(op.output(0), MakeComplex(op.output(1), op.output(2)),
                    dy[0], JoinAdjoints(dy[1], dy[2])),
      dx);
}

// Ā is G times the conjugate of the cofactors, or for the logarithm G A⁻ᴴ.
void ComplexDetGradient(const ForwardOperation& op, Adjoints dy, Adjoints dx) {
  const Tensor a = MakeComplex(op.input(0), op.input(1));
  Tensor da;
  if (const Tensor g = JoinAdjoints(dy[0], dy[1]); g.defined()) {
    const Tensor rows = RealRows(a);
    da = ChainMul(AsColumn(AsColumn(g)),
                  FromRealRows(Apply(kComplexCofactor, {&rows})));
  }
  if (const Tensor g = JoinAdjoints(dy[2], dy[3]); g.defined()) {
    AddTo(da, ChainMul(AsColumn(AsColumn(g)),
                       ChainSolve(Conj(a), Eye(a.shape()[-1], a.dtype()),
                                  /*transpose=*/true)));
  }
  SplitAdjoint(da, dx);
}

Tensor ComplexCofactorGradient(const ForwardOperation& op, const Tensor& g) {
  return Apply(kComplexCofactorDerivative, {&g, &op.input(0)});
}

// What the adjoint of U adds to Ā V. With X = Uᵀ Ū and K = X / (s[j]² - s[i]²),
// it is U (K + Kᵀ) S + (Ū - U X) S⁻¹. The last term vanishes for a square U.
Tensor SingularVectorTerm(const Tensor& u, const Tensor& s, const Tensor& du) {
  const Tensor x = ChainMatMul(u, du, kTransposeA);
  const Tensor by_gaps = ChainMul(InverseGaps(s), x);
  Tensor term = ChainMatMul(u, ChainMul(by_gaps + Transposed(by_gaps),
                                        AsRow(s) / (AsRow(s) + AsColumn(s))));
  if (u.shape()[-2] == u.shape()[-1]) return term;
  return std::move(term) + ChainMul(du - ChainMatMul(u, x), AsRow(1 / s));
}

// V is to Aᵀ what U is to A.
void SvdGradient(const ForwardOperation& op, Adjoints dy, Adjoints dx) {
  const Tensor& u = op.output(0);
  const Tensor& s = op.output(1);
  const Tensor& vt = op.output(2);
  Tensor left;
  if (dy[0].defined()) left = SingularVectorTerm(u, s, dy[0]);
  if (dy[1].defined()) AddTo(left, ChainMul(u, AsRow(dy[1])));
  if (left.defined()) dx[0] = ChainMatMul(left, vt);
  if (!dy[2].defined()) return;
  const Tensor right = SingularVectorTerm(Transposed(vt), s, Transposed(dy[2]));
  AddTo(dx[0], ChainMatMul(u, right, kTransposeB));
}

}  // namespace

void AddLinalgRules(RuleTable& rules) {
  constexpr std::array<Reads, 3> kSolveReads = {ReadsInput(1),
                                                ReadsInput(1) | kReadsOutputs};
  rules.Add(kSolve, {.backward = SolveGradient, .reads = kSolveReads});
  constexpr Reads kSystem = ReadsInput(1) | ReadsInput(2);
  rules.Add(kLuSolve, {.backward = LuSolveGradient,
                       .reads = {kSystem, kSystem | kReadsOutputs, kSystem}});
  rules.Add(kTriangularSolve,
            {.backward = TriangularSolveGradient, .reads = kSolveReads});
  rules.Add(kInverse, MakeRule(kReadsOutputs, InverseGradient));
  rules.Add(kDet, MakeRule(ReadsInput(0), DetGradient));
  rules.Add(kLogDet, {.backward = LogDetGradient, .reads = {ReadsInput(0)}});
  rules.Add(kCofactor, MakeRule(ReadsInput(0), CofactorGradient));
  rules.Add(kCofactorDerivative,
            MakeRule(kEachReadsInputs, DerivativeGradient));
  rules.Add(kMatrixExp, MakeRule(ReadsInput(0), MatrixExpGradient));
  rules.Add(kMatrixExpDerivative,
            MakeRule(kEachReadsInputs, DerivativeGradient));
  rules.Add(kCholesky, MakeRule(kReadsOutputs, CholeskyGradient));
  rules.Add(kQr, {.backward = QrGradient,
                  .reads = {kReadsOutputs},
                  .singular = SingularInQr});
  rules.Add(kEigh, {.backward = EighGradient,
                    .reads = {kReadsOutputs},
                    .singular = SingularInEigh});
  rules.Add(kHermitianEigh, {.backward = HermitianEighGradient,
                             .reads = {kReadsOutputs, kReadsOutputs},
                             .singular = SingularInEigh});
  rules.Add(kComplexDet, {.backward = ComplexDetGradient,
                          .reads = {kReadsInputs, kReadsInputs}});
  rules.Add(kComplexCofactor, MakeRule(ReadsInput(0), ComplexCofactorGradient));
  rules.Add(kComplexCofactorDerivative,
            MakeRule(kEachReadsInputs, DerivativeGradient));
  rules.Add(kSvd, {.backward = SvdGradient,
                   .reads = {kReadsOutputs},
                   .singular = SingularInSvd});
}

}  // namespace tapeflow::internal
