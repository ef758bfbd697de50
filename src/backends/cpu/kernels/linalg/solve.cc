// The kernels that rest on triangular factors.

#include "src/backends/cpu/kernels/linalg/matrix.h"

// The header above must come first, to silence a false warning in these.
#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "src/backends/cpu/kernels/kernels.h"
#include "tapeflow/ops/linalg.h"

namespace tapeflow::internal::cpu {
namespace {

bool HasZeroOnDiagonal(const Matrix& a) {
  for (Index i = 0; i < a.rows(); ++i) {
    if (a(i, i) == 0) return true;
  }
  return false;
}

constexpr const char* kSingular =
    "is singular to within rounding; it must be invertible";

Matrix Number(double value) { return Matrix::Constant(1, 1, value); }

Matrix SolveGeneral(const MatrixCall& element, const Matrix& a, const Matrix& b,
                    bool refuse_singular) {
  if (!IsFinite(a)) return Matrix::Constant(b.rows(), b.cols(), std::nan(""));
  const Lu lu(a);
  if (refuse_singular && lu.nearly_singular())
    element.Refuse(element.call.op.name, kSingular);
  return lu.Solve(b);
}

Matrix SolveTriangular(const MatrixCall& element, Matrix a, const Matrix& b,
                       bool refuse_singular) {
  const OpCall& call = element.call;
  const auto triangle = AttributesOf<TriangularSolveAttributes>(call);
  if (triangle.unit_diagonal) a.diagonal().setOnes();
  if (refuse_singular && HasZeroOnDiagonal(a)) {
    element.Refuse(call.op.name,
                   "is singular; its diagonal must not hold a zero");
  }
  return Substitute(a, triangle.lower != triangle.solve.transpose, b);
}

template <auto kSolver>
Matrices SolveElement(MatrixCall& element) {
  const auto [chain, transpose] = AttributesOf<SolveAttributes>(element.call);
  const Matrix& b = element.inputs[0];
  Matrix& a = element.inputs[1];
  if (chain && IsZero(b)) return {b};
  if (transpose) a = Matrix(a.transpose());
  Matrix x = kSolver(element, std::move(a), b, /*refuse_singular=*/!chain);
  for (Index j = 0; chain && j < b.cols(); ++j) {
    if ((b.col(j).array() == 0).all()) x.col(j).setZero();
  }
  return {std::move(x)};
}

Matrices InverseElement(MatrixCall& element) {
  const Matrix& a = element.inputs[0];
  return {SolveGeneral(element, a, Matrix::Identity(a.rows(), a.rows()),
                       /*refuse_singular=*/true)};
}

Matrices DetElement(MatrixCall& element) {
  if (!IsFinite(element.inputs[0])) return {};
  int exponent = 0;
  const double fraction = Lu(element.inputs[0]).Determinant(exponent);
  return {Number(std::ldexp(fraction, exponent))};
}

Matrices LogDetElement(MatrixCall& element) {
  if (!IsFinite(element.inputs[0])) return {};
  int exponent = 0;
  double fraction = Lu(element.inputs[0]).Determinant(exponent);
  // With the fraction around 1, the terms do not cancel for a determinant of 1.
  if (std::abs(fraction) < std::numbers::sqrt2 / 2) {
    fraction *= 2;
    --exponent;
  }
  return {Number(fraction == 0 ? 0 : std::copysign(1, fraction)),
          Number(std::log(std::abs(fraction)) + exponent * std::numbers::ln2)};
}

Matrices CholeskyElement(MatrixCall& element) {
  const Matrix& a = element.inputs[0];
  if (!IsFinite(a)) return {};
  const Matrix symmetric = a / 2 + a.transpose() / 2;
  const Eigen::LLT<Matrix> cholesky(symmetric);
  Matrix l = cholesky.matrixL();
  // Eigen overlooks a pivot that has overflowed to NaN.
  if (cholesky.info() != Eigen::Success || !IsFinite(l))
    element.Refuse("Cholesky", "is not positive definite");
  return {std::move(l)};
}

}  // namespace

Matrix Substitute(const Matrix& a, bool lower, Matrix b) {
  if (lower) {
    a.triangularView<Eigen::Lower>().solveInPlace(b);
  } else {
    a.triangularView<Eigen::Upper>().solveInPlace(b);
  }
  return b;
}

Lu::Lu(const Matrix& a) {
  if (a.size() == 0) return;
  const Eigen::PartialPivLU<Matrix> lu(a);
  factors_ = lu.matrixLU();
  pivots_ = lu.permutationP();
}

// Pivot k is what is left after subtracting the products l[k, j] u[j, k], so
// their sizes bound its rounding error, whatever the units of rows and columns.
bool Lu::nearly_singular() const {
  const double tolerance = std::numeric_limits<double>::epsilon() *
                           static_cast<double>(factors_.rows());
  for (Index k = 0; k < factors_.rows(); ++k) {
    double error = 0;
    for (Index j = 0; j < k; ++j)
      error += tolerance * std::abs(factors_(k, j) * factors_(j, k));
    if (std::abs(factors_(k, k)) <= error) return true;
  }
  return false;
}

Matrix Lu::Solve(const Matrix& b) const {
  Matrix x = pivots_ * b;
  factors_.triangularView<Eigen::UnitLower>().solveInPlace(x);
  return Substitute(factors_, /*lower=*/false, std::move(x));
}

double Lu::Determinant(int& exponent) const {
  exponent = 0;
  if (HasZeroOnDiagonal(factors_)) return 0;
  auto fraction = static_cast<double>(pivots_.determinant());
  for (Index i = 0; i < factors_.rows(); ++i) {
    int of_pivot = 0;
    int of_product = 0;
    fraction = std::frexp(fraction * std::frexp(factors_(i, i), &of_pivot),
                          &of_product);
    exponent += of_pivot + of_product;
  }
  return fraction;
}

void AddSolveKernels(KernelRegistry& kernels) {
  kernels.Add(kSolve, MatrixKernel<SolveElement<SolveGeneral>>);
  kernels.Add(kTriangularSolve, MatrixKernel<SolveElement<SolveTriangular>>);
  kernels.Add(kInverse, MatrixKernel<InverseElement>);
  kernels.Add(kDet, MatrixKernel<DetElement>);
  kernels.Add(kLogDet, MatrixKernel<LogDetElement>);
  kernels.Add(kCholesky, MatrixKernel<CholeskyElement>);
}

}  // namespace tapeflow::internal::cpu
