// The factorisations of complex matrices, which are held as two real ones. All
// work in float64, a column at a time.

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/kernels/linalg/cofactor.h"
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
  ComplexBlock Transposed() const { return {re.Transposed(), im.Transposed()}; }
  void SwapRows(int64_t i, int64_t k) const {
    for (int64_t j = 0; j < re.columns; ++j) {
      std::swap(re(i, j), re(k, j));
      std::swap(im(i, j), im(k, j));
    }
  }
  // The larger of an entry's parts, which is enough to choose a pivot.
  double SizeAt(int64_t i, int64_t j) const {
    return std::max(std::abs(re(i, j)), std::abs(im(i, j)));
  }

  Block<double> re, im;
};

// The matrix that has these RealRows.
ComplexBlock FromRows(const Block<double>& rows) {
  const Block<double> re = {rows.data, rows.rows / 2, rows.columns,
                            2 * rows.stride};
  Block<double> im = re;
  im.data += rows.stride;
  return {re, im};
}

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

// Applies to `x` the row operations that clear the first column of `a` below
// its first entry. Both have at least two rows.
void Eliminate(const ComplexBlock& a, const ComplexBlock& x) {
  const ComplexVector factors(a.re.rows - 1);
  for (int64_t i = 1; i < a.re.rows; ++i) factors.Set(i - 1, a(i, 0) / a(0, 0));
  const ComplexVector row(x.re.columns);
  for (int64_t j = 0; j < x.re.columns; ++j) row.Set(j, std::conj(x(0, j)));
  SubtractOuter(factors, row, x.From(1, 0));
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
    int64_t best = k;
    for (int64_t i = k + 1; i < n; ++i) {
      if (a.SizeAt(i, k) > a.SizeAt(best, k)) best = i;
    }
    if (best != k) {
      a.SwapRows(k, best);
      det = -det;
    }
    det = Normalized(det * Normalized(a(k, k), exponent), exponent);
    if (det == 0.0 || k + 1 == n) break;
    Eliminate(a.From(k, k), a.From(k, k + 1));
  }
  element.outputs[0](0, 0) = std::ldexp(det.real(), exponent);
  element.outputs[1](0, 0) = std::ldexp(det.imag(), exponent);
  element.outputs[2](0, 0) = std::log(std::abs(det)) + exponent * std::log(2.0);
  element.outputs[3](0, 0) = std::arg(det);
  return MatrixOutcome::kDone;
}

// The RealRows of a b.
Matrix<double> RowsOfProduct(const ComplexBlock& a, const ComplexBlock& b) {
  Matrix<double> rows(2 * a.re.rows, b.re.columns);
  const ComplexBlock c = FromRows(rows);
  MultiplyBlocks(a.re, b.re, c.re);
  MultiplyBlocks(a.im, b.im, c.re, kSubtractProduct);
  MultiplyBlocks(a.re, b.im, c.im);
  MultiplyBlocks(a.im, b.re, c.im, {.accumulate = true});
  return rows;
}

// Elimination with full pivoting finds x and y for which x a yᵀ is diag(d), and
// each entry of d is 1 or 0. Then det(a + e) is fraction · 2^exponent times
// det(diag(d) + x e yᵀ). Rounding errors in a tiny pivot cancel between x and
// the fraction, as they would not between an inverse and a separate
// determinant.
struct RankNormalForm {
  explicit RankNormalForm(const Block<double>& rows)
      : d(rows.columns),
        x_rows(Matrix<double>::Zeros(rows.rows, rows.columns)),
        y_rows(x_rows) {
    const Matrix<double> copy(rows);
    const ComplexBlock a = FromRows(copy);
    const int64_t n = rows.columns;
    for (int64_t i = 0; i < n; ++i) x.re(i, i) = y.re(i, i) = 1;
    for (int64_t k = 0; k < n; ++k) {
      MovePivot(a, k);
      const Number pivot = a(k, k);
      if (pivot == 0.0) break;
      if (k + 1 < n) {
        Eliminate(a.From(k, k), x.From(k, 0));
        Eliminate(a.From(k, k).Transposed(), y.From(k, 0));
        Eliminate(a.From(k, k), a.From(k, k + 1));
      }
      for (int64_t j = 0; j < n; ++j) x.Set(k, j, x(k, j) / pivot);
      fraction = Normalized(fraction * Normalized(pivot, exponent), exponent);
      d[k] = 1;
    }
  }

  // Brings the largest entry from (k, k) on to there.
  void MovePivot(const ComplexBlock& a, int64_t k) {
    int64_t row = k;
    int64_t column = k;
    for (int64_t i = k; i < a.re.rows; ++i) {
      for (int64_t j = k; j < a.re.rows; ++j) {
        if (a.SizeAt(i, j) <= a.SizeAt(row, column)) continue;
        row = i;
        column = j;
      }
    }
    a.SwapRows(k, row);
    x.SwapRows(k, row);
    a.Transposed().SwapRows(k, column);
    y.SwapRows(k, column);
    if ((row != k) != (column != k)) fraction = -fraction;
  }

  std::vector<double> d;
  Matrix<double> x_rows, y_rows;
  ComplexBlock x = FromRows(x_rows);
  ComplexBlock y = FromRows(y_rows);
  Number fraction = 1;
  int exponent = 0;
};

// The RealRows of CofactorsOfDiagonal, for complex directions. It is linear in
// each, so it has a term for each choice of their parts, times a power of i.
Matrix<double> ComplexCofactorsOfDiagonal(
    const std::vector<double>& d,
    const std::vector<Matrix<double>>& directions) {
  const int64_t n = std::ssize(d);
  auto rows = Matrix<double>::Zeros(2 * n, n);
  for (size_t choice = 0; choice >> directions.size() == 0; ++choice) {
    std::vector<Matrix<double>> parts;
    for (size_t i = 0; i < directions.size(); ++i) {
      const auto [re, im] = FromRows(directions[i]);
      parts.emplace_back((choice >> i & 1) == 0 ? re : im);
    }
    const Matrix<double> term = CofactorsOfDiagonal(d, parts);
    const int power = std::popcount(choice) % 4;
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j < n; ++j)
        rows(2 * i + power % 2, j) += power < 2 ? term(i, j) : -term(i, j);
    }
  }
  return rows;
}

MatrixOutcome ComplexCofactorElement(const MatrixCall<double>& element) {
  const Block<double>& a = element.inputs.back();
  const Block<double>& out = element.outputs[0];
  const int64_t n = a.columns;
  if (HasZeroDirection(element) || std::ssize(element.inputs) > n) {
    FillBlock(out, 0);
    return MatrixOutcome::kDone;
  }
  if (!AllFinite(a)) return MatrixOutcome::kNan;
  const RankNormalForm form(a);
  const auto product = [](const ComplexBlock& left, const Block<double>& rows,
                          const ComplexBlock& right) {
    return RowsOfProduct(FromRows(RowsOfProduct(left, FromRows(rows))), right);
  };
  std::vector<Matrix<double>> directions;
  directions.reserve(element.inputs.size() - 1);
  int exponent = form.exponent;
  for (size_t i = 0; i + 1 < element.inputs.size(); ++i) {
    const Block<double>& direction = directions.emplace_back(
        product(form.x, element.inputs[i], form.y.Transposed()));
    if (!AllFinite(direction)) return MatrixOutcome::kNan;
    // Its size is kept apart too, since products of directions may underflow.
    const int power = ExponentOf(direction);
    ScaleByPowerOfTwo(direction, -power);
    exponent += power;
  }
  const Matrix<double> rows =
      product(form.x.Transposed(),
              ComplexCofactorsOfDiagonal(form.d, directions), form.y);
  // The reciprocal of a pivot may have overflowed.
  if (!AllFinite(rows)) return MatrixOutcome::kNan;
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < n; ++j)
      FromRows(out).Set(i, j, std::conj(form.fraction * FromRows(rows)(i, j)));
  }
  ScaleByPowerOfTwo(out, exponent);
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
  for (const OpDef* op : {&kComplexCofactor, &kComplexCofactorDerivative}) {
    kernels.Add(
        *op, MatrixKernel<nullptr, complex_matrices::ComplexCofactorElement>);
  }
}

}  // namespace tapeflow::internal::cpu
