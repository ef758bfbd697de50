// The factorisations of complex matrices, which are held as two real ones. Both
// work in float64, a column at a time.

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/kernels/linalg/divide_and_conquer.h"
#include "src/backends/cpu/kernels/linalg/matrix_batch.h"
#include "src/ops/complex/linalg.h"

namespace tapeflow::internal::cpu::complex_matrices {
namespace {

using Number = std::complex<double>;

struct ComplexBlock {
  Number operator()(int64_t i, int64_t j) const { return {re(i, j), im(i, j)}; }
  void Set(int64_t i, int64_t j, Number z) const {
    re(i, j) = z.real();
    im(i, j) = z.imag();
  }
  ComplexBlock From(int64_t i, int64_t j) const {
    return {re.From(i, j), im.From(i, j)};
  }

  Block<double> re, im;
};

// A vector as the rows Re v, Im v, -Re v. Then products with it are real ones.
class ComplexVector {
 public:
  explicit ComplexVector(int64_t n) : rows_(3, n) {}

  Number operator[](int64_t i) const { return {rows_(0, i), rows_(1, i)}; }
  void Set(int64_t i, Number z) const {
    rows_(0, i) = z.real();
    rows_(1, i) = z.imag();
    rows_(2, i) = -z.real();
  }
  Block<double> parts() const { return rows_.Rows(0, 2); }
  // The parts of -i v.
  Block<double> turned() const { return rows_.Rows(1, 2); }

 private:
  Matrix<double> rows_;
};

// xᴴ v, which is Re(x)ᵀ v - i Im(x)ᵀ v.
ComplexVector AdjointTimes(const ComplexBlock& x, const ComplexVector& v) {
  ComplexVector w(x.re.columns);
  MultiplyBlocks(v.parts(), x.re, w.parts());
  MultiplyBlocks(v.turned(), x.im, w.parts(), {.accumulate = true});
  for (int64_t i = 0; i < x.re.columns; ++i) w.Set(i, w[i]);
  return w;
}

// x -= v wᴴ.
void SubtractOuter(const ComplexVector& v, const ComplexVector& w,
                   const ComplexBlock& x) {
  MultiplyBlocks(v.parts().Transposed(), w.parts(), x.re, kSubtractProduct);
  MultiplyBlocks(v.turned().Transposed(), w.parts(), x.im, kSubtractProduct);
}

Number PhaseOf(Number z) { return z == 0.0 ? 1 : z / std::abs(z); }

// The v for which the reflection I - v vᴴ clears the first column of `x` but
// for its first entry, which it sets.
ComplexVector ReflectFirstColumn(const ComplexBlock& x) {
  const int64_t n = x.re.rows;
  double norm = 0;
  for (int64_t i = 0; i < n; ++i) norm += std::norm(x(i, 0));
  norm = std::sqrt(norm);
  // The matrix has a size of about 1, so a column this small is as good as 0.
  constexpr double kNegligible = 1e-100;
  const double scale =
      norm < kNegligible ? 0 : 1 / std::sqrt(norm * (norm + std::abs(x(0, 0))));
  const Number shift = PhaseOf(x(0, 0)) * norm;
  ComplexVector v(n);
  for (int64_t i = 0; i < n; ++i)
    v.Set(i, scale * (i == 0 ? x(0, 0) + shift : x(i, 0)));
  x.Set(0, 0, -shift);
  return v;
}

// Reduces a Hermitian `a` to its diagonal and the one below, and gives the
// reflections. With p = a v and q = p - (vᴴ p / 2) v, reflecting both sides is
// a -= v qᴴ + q vᴴ.
std::vector<ComplexVector> ReduceHermitian(const ComplexBlock& a) {
  std::vector<ComplexVector> reflections;
  for (int64_t k = 0; k + 2 < a.re.rows; ++k) {
    const ComplexVector& v =
        reflections.emplace_back(ReflectFirstColumn(a.From(k + 1, k)));
    const ComplexBlock rest = a.From(k + 1, k + 1);
    const ComplexVector q = AdjointTimes(rest, v);
    double half = 0;
    for (int64_t i = 0; i < rest.re.rows; ++i)
      half += 0.5 * (std::conj(v[i]) * q[i]).real();
    for (int64_t i = 0; i < rest.re.rows; ++i) q.Set(i, q[i] - half * v[i]);
    SubtractOuter(v, q, rest);
    SubtractOuter(q, v, rest);
  }
  return reflections;
}

// The tridiagonal matrix is d t dᴴ, for a real t and a diagonal d of phases.
MatrixOutcome HermitianEighElement(const MatrixCall<double>& element) {
  const Matrix<double> re(element.inputs[0]);
  const Matrix<double> im(element.inputs[1]);
  if (!AllFinite(re) || !AllFinite(im)) return MatrixOutcome::kNan;
  int exponent = 0;
  std::frexp(std::max(LargestOf(re), LargestOf(im)), &exponent);
  ScaleByPowerOfTwo(re, -exponent);
  ScaleByPowerOfTwo(im, -exponent);
  const ComplexBlock a = {re, im};
  const int64_t n = a.re.rows;
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      a.Set(i, j, 0.5 * (a(i, j) + std::conj(a(j, i))));
      a.Set(j, i, std::conj(a(i, j)));
    }
  }
  const std::vector<ComplexVector> reflections = ReduceHermitian(a);

  const auto bands = Matrix<double>::Zeros(2, n);
  for (int64_t i = 0; i < n; ++i) {
    bands(0, i) = a.re(i, i);
    if (i + 1 < n) bands(1, i) = std::abs(a(i + 1, i));
  }
  const auto real_vectors = Matrix<double>::Identity(n, n);
  if (!DiagonalizeTridiagonal(bands.Row(0), bands.Row(1), real_vectors))
    return element.Refuse("Eigh", "made the iteration fail to converge");
  std::vector<int64_t> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](int64_t i) { return std::pair(bands(0, i), i); });

  const ComplexBlock vectors = {element.outputs[1], element.outputs[2]};
  Number phase = 1;
  for (int64_t i = 0; i < n; ++i) {
    element.outputs[0](0, i) = std::ldexp(bands(0, order[i]), exponent);
    if (i > 0) phase = PhaseOf(phase * PhaseOf(a(i, i - 1)));
    for (int64_t j = 0; j < n; ++j)
      vectors.Set(i, j, phase * real_vectors(order[j], i));
  }
  for (int64_t k = std::ssize(reflections) - 1; k >= 0; --k) {
    const ComplexBlock rows = vectors.From(k + 1, 0);
    SubtractOuter(reflections[k], AdjointTimes(rows, reflections[k]), rows);
  }
  return MatrixOutcome::kDone;
}

// z over a power of two that brings it near 1, which is added to `exponent`.
Number Normalized(Number z, int& exponent) {
  int power = 0;
  std::frexp(std::max(std::abs(z.real()), std::abs(z.imag())), &power);
  exponent += power;
  return {std::ldexp(z.real(), -power), std::ldexp(z.imag(), -power)};
}

// The product of the pivots of Gaussian elimination. Its power of two is kept
// apart, so that the logarithm does not overflow.
MatrixOutcome ComplexDetElement(const MatrixCall<double>& element) {
  const Matrix<double> re(element.inputs[0]);
  const Matrix<double> im(element.inputs[1]);
  if (!AllFinite(re) || !AllFinite(im)) return MatrixOutcome::kNan;
  const ComplexBlock a = {re, im};
  const int64_t n = re.rows;
  Number det = 1;
  int exponent = 0;
  for (int64_t k = 0; k < n; ++k) {
    const auto size = [&](int64_t i) {
      return std::max(std::abs(re(i, k)), std::abs(im(i, k)));
    };
    int64_t best = k;
    for (int64_t i = k + 1; i < n; ++i) {
      if (size(i) > size(best)) best = i;
    }
    if (best != k) {
      std::swap_ranges(re.Row(k), re.Row(k) + n, re.Row(best));
      std::swap_ranges(im.Row(k), im.Row(k) + n, im.Row(best));
      det = -det;
    }
    det = Normalized(det * Normalized(a(k, k), exponent), exponent);
    if (det == 0.0 || k + 1 == n) break;
    const ComplexVector column(n - k - 1);
    const ComplexVector row(n - k - 1);
    for (int64_t i = k + 1; i < n; ++i) {
      column.Set(i - k - 1, a(i, k) / a(k, k));
      row.Set(i - k - 1, std::conj(a(k, i)));
    }
    SubtractOuter(column, row, a.From(k + 1, k + 1));
  }
  element.outputs[0](0, 0) = std::ldexp(det.real(), exponent);
  element.outputs[1](0, 0) = std::ldexp(det.imag(), exponent);
  element.outputs[2](0, 0) = std::log(std::abs(det)) + exponent * std::log(2.0);
  element.outputs[3](0, 0) = std::arg(det);
  return MatrixOutcome::kDone;
}

}  // namespace
}  // namespace tapeflow::internal::cpu::complex_matrices

namespace tapeflow::internal::cpu {

void AddComplexLinalgKernels(KernelRegistry& kernels) {
  kernels.Add(kHermitianEigh,
              MatrixKernel<nullptr, complex_matrices::HermitianEighElement>);
  kernels.Add(kComplexDet,
              MatrixKernel<nullptr, complex_matrices::ComplexDetElement>);
}

}  // namespace tapeflow::internal::cpu
