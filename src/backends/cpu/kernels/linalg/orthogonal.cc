// The factorisations with orthogonal factors.

#include "src/backends/cpu/kernels/linalg/matrix.h"

// The header above must come first, to silence a false warning in these.
#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <Eigen/SVD>
#include <algorithm>
#include <limits>
#include <utility>

#include "src/backends/cpu/kernels/kernels.h"
#include "tapeflow/ops/linalg.h"

namespace tapeflow::internal::cpu {
namespace {

constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
constexpr const char* kNoConvergence = "made the iteration fail to converge";

// Whether the first entry of largest magnitude in column j is negative. Entries
// that differ only by rounding are tied.
bool PointsBackward(const Matrix& vectors, Index j) {
  constexpr double kTied = 1 - 1e-9;
  const double largest = vectors.col(j).cwiseAbs().maxCoeff();
  Index i = 0;
  while (std::abs(vectors(i, j)) < kTied * largest) ++i;
  return vectors(i, j) < 0;
}

// Each column is scaled by a power of two, so that its squared norm neither
// overflows nor underflows. That leaves q as it is.
std::pair<Matrix, Matrix> ThinQr(Matrix a) {
  std::vector<int> exponents(a.cols());
  for (Index j = 0; j < a.cols(); ++j) {
    exponents[j] = ExponentOf(a.col(j));
    a.col(j) = Scaled(a.col(j), -exponents[j]);
  }
  const Eigen::HouseholderQR<Matrix> qr(a);
  const Index k = std::min(a.rows(), a.cols());
  Matrix q = Matrix::Identity(a.rows(), k);
  q.applyOnTheLeft(qr.householderQ());
  Matrix r = Matrix::Zero(k, a.cols());
  for (Index i = 0; i < k; ++i) {
    const double sign = qr.matrixQR()(i, i) < 0 ? -1 : 1;
    q.col(i) *= sign;
    for (Index j = i; j < a.cols(); ++j)
      r(i, j) = std::ldexp(sign * qr.matrixQR()(i, j), exponents[j]);
  }
  return {std::move(q), std::move(r)};
}

// Whether the columns of a square upper triangular r, each scaled to about 1,
// are further than `tolerance` from being dependent.
bool HasFullRank(Matrix r, double tolerance) {
  for (Index j = 0; j < r.cols(); ++j)
    r.col(j) = Scaled(r.col(j), -ExponentOf(r.col(j)));
  const Matrix inverse =
      Substitute(r, /*lower=*/false, Matrix::Identity(r.rows(), r.rows()));
  return (inverse.array().abs() < 1 / tolerance).all();
}

Matrices QrElement(MatrixCall& element) {
  if (!IsFinite(element.inputs[0])) return {};
  auto [q, r] = ThinQr(std::move(element.inputs[0]));
  if (AttributesOf<QrAttributes>(element.call).needs_full_rank) {
    // What rounding the input and then factorising it can have changed.
    const double tolerance = EpsilonOf(element.call.input(0).dtype()) +
                             4 * kEpsilon * static_cast<double>(q.rows());
    if (r.rows() != r.cols() || !HasFullRank(r, tolerance)) {
      element.Refuse("LeastSquares",
                     "is rank deficient; it must have full rank. Regularise "
                     "it, or drop the small singular values of its Svd");
    }
  }
  return {std::move(q), std::move(r)};
}

Matrices SymmetricEigenpairs(const MatrixCall& element, const Matrix& a) {
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(a);
  if (solver.info() != Eigen::Success)
    element.Refuse(element.call.op.name, kNoConvergence);
  return {solver.eigenvalues(), solver.eigenvectors()};
}

Matrices EighElement(MatrixCall& element) {
  const Matrix& a = element.inputs[0];
  if (!IsFinite(a)) return {};
  Matrices pairs = SymmetricEigenpairs(element, a / 2 + a.transpose() / 2);
  for (Index j = 0; j < a.cols(); ++j) {
    if (PointsBackward(pairs[1], j)) pairs[1].col(j) *= -1;
  }
  return pairs;
}

// u, s and v of a square matrix.
Matrices JacobiSvd(const Matrix& a) {
  constexpr int kVectors = Eigen::ComputeFullU | Eigen::ComputeFullV;
#if EIGEN_VERSION_AT_LEAST(3, 4, 90)
  const Eigen::JacobiSVD<Matrix, kVectors | Eigen::NoQRPreconditioner> svd(a);
#else
  const Eigen::JacobiSVD<Matrix, Eigen::NoQRPreconditioner> svd(a, kVectors);
#endif
  return {svd.matrixU(), svd.singularValues(), svd.matrixV()};
}

// With w the eigenvectors of aᵀ a, the columns of a w = q r are almost
// orthogonal, so r is almost diagonal and Jacobi's method needs few sweeps. As
// w is orthogonal however inexact it is, forming aᵀ a costs no accuracy.
Matrices SvdElement(MatrixCall& element) {
  Matrix& a = element.inputs[0];
  if (!IsFinite(a)) return {};
  const bool wide = a.rows() < a.cols();
  if (wide) a = Matrix(a.transpose());
  const int exponent = ExponentOf(a);
  a = Scaled(std::move(a), -exponent);
  // Negated, so that the largest comes first.
  const Matrix w = SymmetricEigenpairs(element, -Product(a.transpose(), a))[1];
  const auto [q, r] = ThinQr(Product(a, w));
  const Matrices of_r = JacobiSvd(r);
  Matrix u = Product(q, of_r[0]);
  Matrix v = Product(w, of_r[2]);
  if (wide) u.swap(v);
  for (Index j = 0; j < u.cols(); ++j) {
    if (!PointsBackward(u, j)) continue;
    u.col(j) *= -1;
    v.col(j) *= -1;
  }
  return {std::move(u), Scaled(of_r[1], exponent), v.transpose()};
}

}  // namespace

void AddOrthogonalKernels(KernelRegistry& kernels) {
  kernels.Add(kQr, MatrixKernel<QrElement>);
  kernels.Add(kEigh, MatrixKernel<EighElement>);
  kernels.Add(kSvd, MatrixKernel<SvdElement>);
}

}  // namespace tapeflow::internal::cpu
