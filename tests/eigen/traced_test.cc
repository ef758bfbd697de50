// Trace on Eigen's types.

#include <Eigen/Dense>
#include <Eigen/SparseCore>
#include <cmath>
#include <vector>

#include "tapeflow/eigen.h"
#include "tapeflow/ops/creation.h"
#include "tests/symbolic/traced_testing.h"

namespace scalar_testing::traced_eigen_test {
namespace {

using Eigen::MatrixXd, Eigen::VectorXd;
using std::sin, std::sqrt;
using tapeflow::Grad, tapeflow::Trace;
using Sparse = Eigen::SparseMatrix<double>;

// Their pivots come in different orders.
std::vector<MatrixXd> Squares() {
  std::vector<MatrixXd> all(4, MatrixXd(5, 5));
  int count = 0;
  for (MatrixXd& a : all) {
    for (double& x : a.reshaped()) x = sin(std::pow(++count, 1.5));
  }
  return all;
}

TEST_CASE("A traced Jacobian of Eigen types is a matrix", "[eigen][symbolic]") {
  const MatrixXd a = MatrixXd::Random(20, 20);
  const auto f = [&](const auto& x) {
    return (a * x.normalized()).head(3).eval();
  };
  const auto jacobian = Trace(tapeflow::Jacobian(f));
  const VectorXd x = VectorXd::LinSpaced(20, -1, 2);
  const MatrixXd expected = tapeflow::Jacobian(f)(x);
  CHECK(jacobian(x).isApprox(expected));
  CHECK(jacobian((2 * x).eval()).isApprox(expected / 2));
  CHECK(jacobian.num_traces() == 1);

  const tapeflow::Tensor rows =
      jacobian.GraphFor(x)({tapeflow::Constant(Flat(x))})[0];
  CHECK(rows.shape() == tapeflow::Shape({3, 20}));
  ExpectNear(rows.ToVector<double>(), Flat(MatrixXd(expected.transpose())),
             kRounding);
}

TEST_CASE("Solves and determinants compile to one path", "[eigen][symbolic]") {
  ExpectCompiled(Grad([](const auto& a) {
                   const auto positive =
                       (a * a.transpose() + MatrixXd::Identity(5, 5)).eval();
                   return tapeflow::Solve(a, VectorXd::Ones(5)).sum() +
                          a.determinant() + tapeflow::LogDet(a).log_abs +
                          positive.llt().solve(a.col(0)).eval().stableNorm();
                 }),
                 Squares());
}

TEST_CASE("What Eigen pivots or iterates is right under Trace",
          "[eigen][symbolic]") {
  const auto pivoted = Grad(
      [](const auto& a) { return a.lu().solve(a.col(0).reverse()).sum(); });
  ExpectCompiled(pivoted, Squares(), 4);
  const auto spectral =
      Grad([](const auto& a) { return tapeflow::Eigh(a).values[0]; });
  Warnings warnings;
  const auto traced = Trace(spectral, warnings.Options());
  for (const MatrixXd& a : Squares()) CHECK(traced(a) == spectral(a));
  CHECK(warnings.IsOneWith("reads a number"));
}

TEST_CASE("Integer matrices of two shapes are two keys", "[eigen][symbolic]") {
  const auto f = Trace(
      [](auto x, const Eigen::MatrixXi& edges) { return x * edges.sum(); });
  CHECK(f(1.0, Eigen::MatrixXi::Ones(3, 2).eval()) == 6);
  CHECK(f(1.0, Eigen::MatrixXi::Ones(2, 2).eval()) == 4);
}

TEST_CASE("An exact test for zeros is right under Trace", "[eigen][symbolic]") {
  Warnings warnings;
  const auto f =
      Trace([](const auto& v) { return v[0] + (v.array().isZero(0) ? 1 : 2); },
            warnings.Options());
  CHECK(f(Eigen::Vector2d(1, 0)) == 3);
  CHECK(f(Eigen::Vector2d(0, 0)) == 1);
}

TEST_CASE("Traced sparse derivatives keep one pattern", "[eigen][symbolic]") {
  const auto residuals = [](const auto& x) {
    const auto next = x.tail(x.size() - 1).eval();
    return tapeflow::Vmap([&](int i) {
      return tapeflow::Where(x[i] < 0, x[0], sqrt(x[i]) * next[i]);
    })(std::vector{1, 2, 3, 4, 5, 6});
  };
  const auto lagrangian = [&](const auto& x, const auto& weight) {
    auto sum = x[0] * weight;
    for (const auto& r : residuals(x)) sum += weight * r * r;
    return sum;
  };
  const auto jacobian = Trace(tapeflow::SparseJacobian(residuals));
  const auto hessian = Trace(tapeflow::SparseHessian(lagrangian));
  const auto with_value = Trace([&](const auto& x) {
    return std::pair(x[0], tapeflow::SparseJacobian(residuals)(x));
  });
  Sparse j;
  Sparse h(1, 1);
  // The last is a singular point, which the tape takes.
  for (const double shift : {0.5, -3.5, -4.0}) {
    const VectorXd x = VectorXd::LinSpaced(8, shift, shift + 7);
    jacobian.Into(j, x);
    hessian.Into(h, x, shift);
    CHECK(j.nonZeros() == 18);
    CHECK(with_value(x).second.nonZeros() == 18);
    CHECK(h.nonZeros() == 34);
    ExpectNear(Flat(MatrixXd(j)),
               Flat(MatrixXd(tapeflow::SparseJacobian(residuals)(x))),
               kRounding);
    ExpectNear(Flat(MatrixXd(h)),
               Flat(MatrixXd(tapeflow::SparseHessian(lagrangian)(x, shift))),
               kRounding);
    ExpectNear(Flat(MatrixXd(h)), Flat(MatrixXd(h.transpose())), {0});
  }
  CHECK(hessian.num_traces() == 1);
}

}  // namespace
}  // namespace scalar_testing::traced_eigen_test
