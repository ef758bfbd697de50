// The kernels that rest on triangular factors.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/kernels/linalg/matrix_batch.h"
#include "src/backends/cpu/kernels/linalg/triangular.h"
#include "src/ops/linalg/factor_ops.h"
#include "tapeflow/base/zero_rule.h"
#include "tapeflow/ops/linalg.h"

namespace tapeflow::internal::cpu {
namespace {

// The zero rule for x = a⁻¹ b: a column of zeros in b gives zeros. A finite x
// has them already.
template <class T>
void KeepZeroColumns(const Block<T>& b, const Block<T>& x) {
  if (AllFinite(x)) return;
  for (int64_t j = 0; j < b.columns; ++j) {
    int64_t i = 0;
    while (i < b.rows && b(i, j) == 0) ++i;
    if (i == b.rows) FillBlock(x.Part(0, j, x.rows, 1), 0);
  }
}

// The zero rule for c = a b. A zero that met an ∞ or a NaN left a NaN.
template <class T>
void RedoNanProducts(const Block<T>& a, const Block<T>& b, const Block<T>& c) {
  if (AllFinite(c)) return;
  for (int64_t i = 0; i < c.rows; ++i) {
    for (int64_t j = 0; j < c.columns; ++j) {
      if (!std::isnan(c(i, j))) continue;
      double sum = 0;
      for (int64_t k = 0; k < a.columns && !std::isnan(sum); ++k)
        sum += ChainProduct(double{a(i, k)}, double{b(k, j)});
      c(i, j) = static_cast<T>(sum);
    }
  }
}

// Whether the factors of `a` may be used. If `refuser` names an op, singular
// ones are its error.
template <class T>
MatrixOutcome JudgeLu(const MatrixCall<T>& element, const Block<T>& a,
                      const LuFactors<T>& lu, const char* refuser) {
  if (!lu.IsFinite() && !AllFinite(a)) return MatrixOutcome::kNan;
  if constexpr (MatrixCall<T>::kIsFloat32) {
    if (!lu.IsFinite() || lu.IsNearlySingular())
      return MatrixOutcome::kNeedsFloat64;
  } else if (refuser != nullptr && lu.IsNearlySingular()) {
    return element.Refuse(
        refuser, "is singular to within rounding; it must be invertible");
  }
  return MatrixOutcome::kDone;
}

template <class T>
MatrixOutcome SolveByFactors(const MatrixCall<T>& element,
                             const LuFactors<T>* lu) {
  const auto [chain, transpose] = AttributesOf<SolveAttributes>(element.call);
  const Block<T>& x = element.outputs[0];
  if (lu != nullptr) {
    CopyBlock(element.inputs[0], x);
    lu->SolveInPlace(x, transpose);
  } else {
    FillBlock(x, std::numeric_limits<T>::quiet_NaN());
  }
  if (chain) KeepZeroColumns(element.inputs[0], x);
  return MatrixOutcome::kDone;
}

template <class T>
MatrixOutcome SolveElement(const MatrixCall<T>& element) {
  const Block<T>& a = element.inputs[1];
  const Matrix<T> packed(a.rows + 1, a.rows);
  const LuFactors<T> lu(a, packed);
  const bool chain = AttributesOf<SolveAttributes>(element.call).chain;
  const MatrixOutcome outcome =
      JudgeLu(element, a, lu, chain ? nullptr : "Solve");
  if (outcome == MatrixOutcome::kNeedsFloat64) return outcome;
  return SolveByFactors(element,
                        outcome == MatrixOutcome::kDone ? &lu : nullptr);
}

template <class T>
MatrixOutcome LuElement(const MatrixCall<T>& element) {
  const Block<T>& a = element.inputs[0];
  const MatrixOutcome outcome =
      JudgeLu(element, a, LuFactors<T>(a, element.outputs[0]), "Solve");
  // Factors that needed float64 are of no use once they are rounded. A swap
  // that is not valid tells LuSolve so.
  if (element.call.input(0).dtype() != kDTypeOf<T>)
    element.outputs[0](a.rows, 0) = -1;
  return outcome;
}

template <class T>
MatrixOutcome LuSolveElement(const MatrixCall<T>& element) {
  const LuFactors<T> lu(element.inputs[2]);
  return lu.HasValidSwaps() ? SolveByFactors(element, &lu)
                            : SolveElement(element);
}

template <class T>
MatrixOutcome TriangularSolveElement(const MatrixCall<T>& element) {
  const auto [solve, lower, unit] =
      AttributesOf<TriangularSolveAttributes>(element.call);
  const Block<T>& b = element.inputs[0];
  const Block<T>& a = element.inputs[1];
  const Block<T>& x = element.outputs[0];
  for (int64_t i = 0; !solve.chain && !unit && i < a.rows; ++i) {
    if (a(i, i) != 0) continue;
    return element.Refuse("TriangularSolve",
                          "is singular; its diagonal must not hold a zero");
  }
  CopyBlock(b, x);
  SubstituteInPlace(solve.transpose ? a.Transposed() : a,
                    {lower != solve.transpose, unit}, x);
  if (solve.chain) KeepZeroColumns(b, x);
  return MatrixOutcome::kDone;
}

template <class T>
MatrixOutcome InverseElement(const MatrixCall<T>& element) {
  const Block<T>& a = element.inputs[0];
  const Matrix<T> packed(a.rows + 1, a.rows);
  const LuFactors<T> lu(a, packed);
  const MatrixOutcome outcome = JudgeLu(element, a, lu, "Inverse");
  if (outcome != MatrixOutcome::kDone) return outcome;
  SetIdentity(element.outputs[0]);
  lu.SolveInPlace(element.outputs[0]);
  return outcome;
}

// Serves Det and LogDet.
template <class T>
MatrixOutcome DetElement(const MatrixCall<T>& element) {
  const Block<T>& a = element.inputs[0];
  const Matrix<T> packed(a.rows + 1, a.rows);
  const LuFactors<T> lu(a, packed);
  const MatrixOutcome outcome = JudgeLu(element, a, lu, nullptr);
  if (outcome != MatrixOutcome::kDone) return outcome;
  int exponent = 0;
  double fraction = lu.Determinant(exponent);
  if (element.outputs.size() == 1) {
    element.outputs[0](0, 0) = static_cast<T>(std::ldexp(fraction, exponent));
    return outcome;
  }
  // With the fraction around 1, the terms do not cancel for a determinant of 1.
  if (std::abs(fraction) < std::numbers::sqrt2 / 2) {
    fraction *= 2;
    --exponent;
  }
  element.outputs[0](0, 0) =
      static_cast<T>(fraction == 0 ? 0 : std::copysign(1, fraction));
  element.outputs[1](0, 0) = static_cast<T>(std::log(std::abs(fraction)) +
                                            exponent * std::numbers::ln2);
  return outcome;
}

template <class T>
MatrixOutcome CholeskyElement(const MatrixCall<T>& element) {
  const Block<T>& a = element.inputs[0];
  const Block<T>& l = element.outputs[0];
  const auto mirror = LinalgLoopsOf<T>().mirror;
  mirror(Mirroring::kAverage, l.rows, a.data, l.data, l.stride);
  if (!FactorCholesky(l)) {
    return AllFinite(a) ? element.Refuse("Cholesky", "is not positive definite")
                        : MatrixOutcome::kNan;
  }
  mirror(Mirroring::kMoveUpper, l.rows, l.data, l.data, l.stride);
  // A float32 pivot that is within its rounding error could have either sign.
  const T tolerance = PivotTolerance<T>(l.rows);
  for (int64_t i = 0; MatrixCall<T>::kIsFloat32 && i < l.rows; ++i) {
    if (l(i, i) * l(i, i) <= tolerance * a(i, i))
      return MatrixOutcome::kNeedsFloat64;
  }
  return MatrixOutcome::kDone;
}

// Where ∞ or NaN turns up, this follows the op's expansion step by step, for
// the sake of the zero rule.
template <class T>
MatrixOutcome CholeskyGradientElement(const MatrixCall<T>& element) {
  const Block<T>& g = element.inputs[0];
  const Block<T>& l = element.inputs[1];
  const Block<T>& s = element.outputs[0];
  PullBackCholesky(l, g, s);
  if (AllFinite(s)) return MatrixOutcome::kDone;
  const auto mirror = LinalgLoopsOf<T>().mirror;
  Matrix<T> b = ProductOf(l.Transposed(), g);
  RedoNanProducts(l.Transposed(), g, b);
  mirror(Mirroring::kCopyLower, b.rows, b.data, b.data, b.stride);
  ScaleByPowerOfTwo(b, -1);
  for (int side = 0; side < 2; ++side) {
    CopyBlock(b, s);
    SubstituteInPlace(l.Transposed(), {.lower = false}, s);
    KeepZeroColumns(b, s);
    CopyBlock(s.Transposed(), b);
  }
  mirror(Mirroring::kAverage, s.rows, s.data, s.data, s.stride);
  return MatrixOutcome::kDone;
}

template <class T>
MatrixOutcome TriangleOfProductElement(const MatrixCall<T>& element) {
  const auto [lower, strict] = AttributesOf<TriangleAttributes>(element.call);
  const Block<T>& a = element.inputs[0];
  const Block<T> b = element.inputs[1].Transposed();
  const Block<T>& c = element.outputs[0];
  MultiplyTriangle(a, b, c, lower);
  for (int64_t i = 0; i < c.rows; ++i) {
    T* const edge = c.Row(i) + i + (lower != strict ? 1 : 0);
    lower ? std::fill(edge, c.Row(i + 1), T{0})
          : std::fill(c.Row(i), edge, T{0});
  }
  // Finite operands need no zero rule, and may be quicker to scan than c.
  if (2 * a.columns > c.columns || !AllFinite(a) ||
      !AllFinite(element.inputs[1]))
    RedoNanProducts(a, b, c);
  return MatrixOutcome::kDone;
}

}  // namespace

void AddSolveKernels(KernelRegistry& kernels) {
  kernels.Add(
      kSolve,
      MatrixKernel<SolveElement<float>, SolveElement<double>, TinyOp::kSolve>);
  kernels.Add(kLu, MatrixKernel<LuElement<float>, LuElement<double>>);
  kernels.Add(kLuSolve,
              MatrixKernel<LuSolveElement<float>, LuSolveElement<double>>);
  kernels.Add(
      kTriangularSolve,
      MatrixKernel<TriangularSolveElement<float>,
                   TriangularSolveElement<double>, TinyOp::kTriangularSolve>);
  kernels.Add(kInverse, MatrixKernel<InverseElement<float>,
                                     InverseElement<double>, TinyOp::kInverse>);
  kernels.Add(
      kDet, MatrixKernel<DetElement<float>, DetElement<double>, TinyOp::kDet>);
  kernels.Add(
      kLogDet,
      MatrixKernel<DetElement<float>, DetElement<double>, TinyOp::kDet>);
  kernels.Add(kCholesky,
              MatrixKernel<CholeskyElement<float>, CholeskyElement<double>,
                           TinyOp::kCholesky>);
  kernels.Add(
      kCholeskyGradient,
      MatrixKernel<CholeskyGradientElement<float>,
                   CholeskyGradientElement<double>, TinyOp::kCholeskyGradient>);
  kernels.Add(kTriangleOfProduct,
              MatrixKernel<TriangleOfProductElement<float>,
                           TriangleOfProductElement<double>>);
}

}  // namespace tapeflow::internal::cpu
