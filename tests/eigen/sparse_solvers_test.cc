// Eigen's sparse matrices and solvers on active scalars, above all at zeros.

#include <Eigen/Core>
#include <Eigen/IterativeLinearSolvers>
#include <Eigen/SparseCholesky>
#include <Eigen/SparseCore>
#include <Eigen/SparseQR>
#include <cmath>

#include "tapeflow/eigen.h"
#include "tests/eigen/linear_systems.h"
#include "tests/support/catch.h"

namespace linear_systems::sparse_solvers_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using tapeflow::Grad;
using tapeflow::Real;

// How far a Solver is from the reference, for a sparse `a`.
template <class Solver, class T>
T Error(const Matrix<T>& a, const Matrix<T>& as_read, const Vector<T>& b) {
  const Sparse<T> sparse = a.sparseView();
  const Solver solver(sparse);
  return Digest<T>(solver.solve(b)) - Digest(Reference(as_read, b));
}

TEST_CASE("Conjugate gradients converge in the derivatives", "[eigen]") {
  // The values converge in one iteration, and with no right-hand side in none.
  for (const double scale : {1, 0}) {
    const auto error = [&]<class T>(const T& t) {
      const Matrix<T> a = NearlyDiagonal<T>(t, 5, 5);
      Vector<T> b = NearlyAxis<T>(t, 5);
      b[4] *= scale;
      return Error<Eigen::ConjugateGradient<Sparse<T>>>(a, Mirrored(a), b);
    };
    ExpectFlatInReverse(error);
    ExpectFlatToSecondOrder(error);
  }
}

TEST_CASE("An iterative solve outlives its solver and ignores its guess",
          "[eigen]") {
  // With a unit source at the first of n points, the flux to the right is
  // 1 / (1 + the resistance on that side), and so is the last unknown.
  constexpr int kSize = 40;
  const auto last = [&](Real t) {
    const Sparse<Real> a = Diffusion(t, kSize);
    Eigen::ConjugateGradient<Sparse<Real>> solver(a);
    solver.setTolerance(1e-12);
    Vector<Real> b(kSize);
    b[0] = 1;
    const Vector<Real> first = solver.solve(b);
    const Vector<Real> again = solver.solveWithGuess(b, first);
    CHECK(solver.iterations() == 0);
    return again[kSize - 1];
  };
  CHECK(Grad(last)(0.0) == Catch::Approx(1.0 / (41 * 41)).epsilon(1e-9));
}

TEST_CASE("Unsymmetric and least-squares iterations have derivatives",
          "[eigen]") {
  ExpectFlatInReverse([](Real t) {
    Matrix<Real> a = NearlyDiagonal<Real>(t, 5, 5);
    a(0, 4) += 1;
    return Error<Eigen::BiCGSTAB<Sparse<Real>>>(a, a, NearlyAxis<Real>(t, 5));
  });
  ExpectFlatInReverse([](Real t) {
    Matrix<Real> a = NearlyDiagonal<Real>(t, 6, 4);
    a(5, 1) += 1;
    return Error<Eigen::LeastSquaresConjugateGradient<Sparse<Real>>>(
        a, a, NearlyAxis<Real>(t, 6));
  });
}

TEST_CASE("An iterative solver follows its matrix, and keeps its settings",
          "[eigen]") {
  ExpectFlatInReverse([](Real t) {
    // The factors of a tridiagonal matrix are complete.
    Sparse<Real> stored = Diffusion(t, 5);
    stored.coeffRef(1, 0) = 0.5;
    Matrix<Real> a = stored;
    const Vector<Real> b = NearlyAxis<Real>(t, 5);
    Eigen::BiCGSTAB<Sparse<Real>, Eigen::IncompleteLUT<Real>> solver;
    solver.setTolerance(1e-13).compute(stored);
    Real error = Digest<Real>(solver.solve(b)) - Digest(Reference(a, b));
    CHECK(solver.iterations() == 1);
    // The value stays, and only the derivative changes.
    stored.coeffRef(4, 4) = a(4, 4) += t;
    error += Digest<Real>(solver.solve(b)) - Digest(Reference(a, b));
    solver.preconditioner().setDroptol(Real(0.9));
    solver.compute(stored);
    error += Digest<Real>(solver.solve(b)) - Digest(Reference(a, b));
    CHECK(solver.iterations() > 1);
    return error;
  });
}

TEST_CASE("A wide system has the derivatives of the solution that is found",
          "[eigen]") {
  // The preconditioner gives each unknown the same share of the right side.
  ExpectFlatInReverse([](Real t) {
    Sparse<Real> a(1, 2);
    a.insert(0, 0) = 1 + t;
    a.insert(0, 1) = 3 - t;
    Vector<Real> b(1);
    b[0] = 2 + 5 * t;
    const Eigen::LeastSquaresConjugateGradient<Sparse<Real>> solver(a);
    const Vector<Real> x = solver.solve(b);
    return x[1] - b[0] / 2 / (3 - t);
  });
}

TEST_CASE("An iterative solve that does not converge is loud", "[eigen]") {
  const auto truncated = [](Real t) {
    const Sparse<Real> a = Diffusion(t, 40);
    Eigen::ConjugateGradient<Sparse<Real>> solver(a);
    solver.setMaxIterations(2);
    const Vector<Real> x = solver.solve(NearlyAxis<Real>(t, 40));
    CHECK(solver.info() == Eigen::NoConvergence);
    return x[39];
  };
  CHECK_THROWS_WITH(Grad(truncated)(0.0),
                    ContainsSubstring("its result did not converge"));

  const auto singular = [](Real t) {
    Sparse<Real> a(2, 2);
    a.insert(0, 0) = 1 + t;
    Vector<Real> b(2);
    b[0] = 1;
    const Eigen::ConjugateGradient<Sparse<Real>> solver(a);
    return Digest<Real>(solver.solve(b));
  };
  CHECK_THROWS_WITH(Grad(singular)(0.0),
                    ContainsSubstring("for a derivative did not converge"));
}

TEST_CASE("A sparse Cholesky solve keeps the derivatives of zeros", "[eigen]") {
  ExpectFlatInReverse([](Real t) {
    const Matrix<Real> a = NearlyDiagonal<Real>(t, 5, 5);
    return Error<Eigen::SimplicialLDLT<Sparse<Real>>>(a, Mirrored(a),
                                                      NearlyAxis<Real>(t, 5));
  });
}

TEST_CASE("SparseQR solves where Eigen skips a reflection", "[eigen]") {
  using Qr = Eigen::SparseQR<Sparse<Real>, Eigen::COLAMDOrdering<int>>;
  for (const Index rows : {4, 6}) {
    for (const double shift : {0.0, 0.3}) {
      ExpectFlatInReverse([&](Real t) {
        const Matrix<Real> a = NearlyDiagonal<Real>(t + shift, rows, 4);
        return Error<Qr>(a, a, NearlyAxis<Real>(t, rows));
      });
    }
  }
  const auto corner = [](Real t) {
    const Sparse<Real> a = NearlyDiagonal<Real>(t, 3, 3).sparseView();
    return Qr(a).matrixR().coeff(0, 1);
  };
  CHECK_THROWS_WITH(Grad(corner)(0.0), ContainsSubstring("Use solve()"));
}

TEST_CASE("Pruning keeps a zero that varies, and drops a constant one",
          "[eigen]") {
  const auto f = [](Real t) {
    Matrix<Real> dense(2, 2);
    dense << 1, 0, t, 1;
    Sparse<Real> a = dense.sparseView();
    CHECK(a.nonZeros() == 3);
    CHECK(Sparse<Real>(dense.sparseView(1)).nonZeros() == 3);
    CHECK(Sparse<Real>(dense.sparseView(1, 1e-9)).nonZeros() == 2);
    const Sparse<Real> square = (a * a).pruned();
    a.prune(Real(0));
    a.prune(Real(1), Real(0));
    Sparse<Real> x = a;
    square.triangularView<Eigen::Lower>().solveInPlace(x);
    Sparse<Real> large = a;
    large.prune(Real(1), 1e-3);
    CHECK(large.nonZeros() == 2);
    CHECK(dense.row(1).head(1).isZero(0));
    CHECK(dense.isIdentity(0));
    return a.coeff(1, 0) + 10 * square.coeff(1, 0) + 100 * x.coeff(1, 0);
  };
  CHECK(Grad(f)(0.0) == 1 + 20 - 100);
}

}  // namespace
}  // namespace linear_systems::sparse_solvers_test
