// Eigen's sparse direct solvers, whose solves are steps of the tape.

#include <Eigen/Core>
#include <Eigen/IterativeLinearSolvers>
#include <Eigen/SparseCholesky>
#include <Eigen/SparseCore>
#include <Eigen/SparseLU>
#include <Eigen/SparseQR>
#include <cmath>
#include <cstdint>

#include "tapeflow/eigen.h"
#include "tests/eigen/linear_systems.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/heap.h"
#include "tests/symbolic/traced_testing.h"

namespace linear_systems::sparse_direct_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using tapeflow::Grad;
using tapeflow::Real;
using tapeflow::ScalarTape;
using Function = tapeflow::testing::Callable<Real(Real)>;
using Ldlt = Eigen::SimplicialLDLT<Sparse<Real>>;
using PlainLdlt = Eigen::SimplicialLDLT<Sparse<double>>;

void ExpectFlat(const Function& error) { ExpectFlatInReverse(error); }

template <class T>
Matrix<T> Symmetric(const T& t, Index n = 5) {
  return Mirrored(NearlyDiagonal<T>(t + 0.1, n, n));
}

template <class T>
Sparse<T> Stored(const Matrix<T>& a) {
  return a.sparseView();
}

template <class T>
T ErrorOf(const Vector<T>& x, const Matrix<T>& a, const Vector<T>& b) {
  return Digest(x) - Digest(Reference(a, b));
}

TEST_CASE("A sparse solve has second derivatives in both nestings", "[eigen]") {
  const auto error = []<class T>(const T& t) {
    const Matrix<T> a = Symmetric(t);
    const Vector<T> b = NearlyAxis<T>(t, 5);
    return ErrorOf<T>(Eigen::SimplicialLDLT<Sparse<T>>(Stored(a)).solve(b), a,
                      b);
  };
  ExpectFlatToSecondOrder(error);
  ExpectFlat([&](Real t) { return Grad(error)(t); });
}

TEST_CASE("Sparse factors outlive a new factorisation and their solver",
          "[eigen]") {
  ExpectFlat([](Real t) {
    const Vector<Real> b = NearlyAxis<Real>(t, 5);
    Ldlt solver;
    solver.analyzePattern(Stored(Symmetric(t)));
    Real error = 0;
    for (const double scale : {1, 2, -1}) {
      Matrix<Real> a = Symmetric(scale * t + 0.05 * scale);
      solver.setShift(t + scale, 2 - t).factorize(Stored(a));
      // It counts from the next factorisation on.
      solver.setShift(7);
      CHECK(solver.info() == Eigen::Success);
      for (Index i = 0; i < 5; ++i) a(i, i) = t + scale + (2 - t) * a(i, i);
      error += ErrorOf<Real>(solver.solve(b), a, b) +
               solver.determinant() / tapeflow::Det(a) - 1;
    }
    return error;
  });
}

TEST_CASE("A solver of doubles takes an active right side", "[eigen]") {
  const auto error = []<class T>(const T& t) {
    PlainLdlt solver;
    T sum = 0;
    for (const double shift : {0.0, 0.1, 0.0}) {
      solver.compute(Stored(Symmetric(shift)));
      const Vector<T> b = NearlyAxis<T>(sin(t + shift), 5);
      Vector<T> x = b;
      x = solver.solve(x);
      sum += ErrorOf<T>(x + solver.solve(b), Symmetric(T(shift)), 2 * b);
    }
    return sum;
  };
  ExpectFlat(error);
  ExpectFlatToSecondOrder(error);

  // The solution is 0 for either matrix, so only the slopes tell them apart.
  PlainLdlt solver(Stored(Symmetric(0.0)));
  const Function solve = [&](Real t) {
    return Digest<Real>(solver.solve(Vector<Real>::Constant(5, t)));
  };
  const Function stale = [&](Real t) {
    const Real y = tapeflow::Checkpoint(solve)(t);
    solver.compute(Stored(Symmetric(0.1)));
    return y;
  };
  CHECK_THROWS_WITH(Grad(stale)(0.0), ContainsSubstring("Checkpoint"));
  solver.compute(Stored<double>(Matrix<double>::Ones(5, 5)));
  const auto [value, slope] = tapeflow::ValueAndGrad(solve)(1.0);
  CHECK((std::isnan(value) && std::isnan(slope)));
}

TEST_CASE("Cholesky reads one triangle, in either order", "[eigen]") {
  ExpectFlat([](Real t) {
    const Matrix<Real> a = NearlyDiagonal<Real>(t + 0.1, 5, 5);
    using ByRows = Eigen::SparseMatrix<Real, Eigen::RowMajor>;
    const Eigen::SimplicialLLT<ByRows, Eigen::Upper,
                               Eigen::NaturalOrdering<int>>
        solver(Stored(a).transpose());
    const Matrix<Real> b = NearlyDiagonal<Real>(t - 1, 5, 2);
    const Matrix<Real> x = solver.solve(b);
    return ErrorOf<Real>(x.col(1), Mirrored(a), b.col(1));
  });
}

TEST_CASE("SparseLU solves by its transpose, and for sparse sides", "[eigen]") {
  ExpectFlat([](Real t) {
    Eigen::SparseLU<Sparse<Real>> lu;
    Matrix<Real> a = NearlyDiagonal<Real>(t, 5, 5);
    a(4, 0) += 9;
    const Vector<Real> b = NearlyAxis<Real>(t, 5);
    lu.compute(Stored(a));
    const Sparse<Real> x = lu.solve(Stored<Real>(b));
    const Real error = ErrorOf<Real>(Matrix<Real>(x), a, b);
    a(1, 2) -= 7 + t;
    lu.factorize(Stored(a));
    return error + ErrorOf<Real>(lu.transpose().solve(b), a.transpose(), b);
  });
}

TEST_CASE("SparseQR has the derivatives of the columns that it keeps",
          "[eigen]") {
  ExpectFlat([](Real t) {
    const Matrix<Real> kept = NearlyDiagonal<Real>(t + 0.3, 5, 2);
    Matrix<Real> a(5, 3);
    for (Index i = 0; i < 5; ++i) {
      for (const Index j : {0, 1, 2}) a(i, j) = kept(i, j / 2);
    }
    const Vector<Real> b = NearlyAxis<Real>(t, 5);
    const Eigen::SparseQR<Sparse<Real>, Eigen::COLAMDOrdering<int>> qr(
        Stored(a));
    CHECK(qr.rank() == 2);
    const Vector<Real> x = qr.solve(b);
    return x[0] + x[1] - Reference(kept, b)[0];
  });
}

TEST_CASE("A sparse solver that failed or is not ready is loud", "[eigen]") {
  const Function singular = [](Real t) {
    const Ldlt solver(Stored<Real>(Matrix<Real>::Constant(2, 2, t)));
    CHECK(solver.info() == Eigen::NumericalIssue);
    return Digest<Real>(solver.solve(NearlyAxis<Real>(t, 2)));
  };
  const auto [value, slope] = tapeflow::ValueAndGrad(singular)(1.0);
  CHECK((std::isnan(value) && std::isnan(slope)));
  Ldlt solver;
  CHECK_THROWS_WITH(solver.factorize(Sparse<Real>(2, 2)),
                    ContainsSubstring("call analyzePattern"));
  CHECK_THROWS_WITH(solver.compute(Sparse<Real>(2, 3)),
                    ContainsSubstring("square"));
}

TEST_CASE("A sparse solve tells masks from singular points", "[eigen]") {
  const auto first = [](Real in_a, Real in_b) {
    Sparse<Real> a(2, 2);
    a.insert(0, 0) = 1 + in_a;
    a.insert(1, 1) = 1;
    Vector<Real> b(2);
    b[0] = in_a;
    b[1] = in_b;
    return Vector<Real>(Ldlt(a).solve(b))[0];
  };
  CHECK(Grad(Function([&](Real t) { return first(0, sqrt(t)); }))(0.0) == 0);
  CHECK(std::isnan(
      Grad(Function([&](Real t) { return cos(first(sqrt(t), 0)); }))(0.0)));
}

TEST_CASE("Rewind and Checkpoint keep the matrix of a sparse solver",
          "[eigen]") {
  const Vector<Real> b = NearlyAxis<Real>(0.5, 5);
  ScalarTape tape;
  Real t = 0.1;
  tape.Watch(t);
  const Matrix<Real> a = Symmetric(t);
  const Sparse<Real> stored = Stored(a);
  const Ldlt direct(stored);
  const Eigen::ConjugateGradient<Sparse<Real>> iterative(stored);
  const auto twice = [&](Real scale) {
    return scale * Digest<Real>(iterative.solve(Vector<Real>(direct.solve(b))));
  };
  const ScalarTape::Position start = tape.position();
  for (int path = 0; path < 2; ++path) {
    tape.Accumulate(tapeflow::Checkpoint(twice)(Real(1)) + direct.determinant(),
                    0.5);
    tape.Rewind(start);
  }
  tape.Accumulate(Digest(Reference(a, Reference(a, b))) + tapeflow::Det(a), -1);
  CHECK(std::fabs(tape.AccumulatedGradient(t)) < 1e-9);
}

TEST_CASE("Many sparse solves store their matrix once", "[eigen]") {
  constexpr int64_t kSize = 40;
  ScalarTape tape;
  Real t = -0.09;
  tape.Watch(t);
  const Sparse<Real> a = Stored(Symmetric(t, kSize));
  const auto expect_small = [&](const auto& solver, Real in_b = 0) {
    const Vector<Real> b = NearlyAxis<Real>(in_b, kSize);
    const int64_t before = tapeflow::testing::thread_heap.bytes;
    for (int step = 0; step < 10; ++step) Digest<Real>(solver.solve(b));
    // Four bytes for each entry of one triangle would be over twice this bound.
    CHECK(tapeflow::testing::thread_heap.bytes - before < 10 * 36 * kSize);
  };
  expect_small(Ldlt(a));
  // The first solve copies the factors of a solver of doubles.
  const PlainLdlt plain(Stored(Symmetric(-0.09, kSize)));
  Digest<Real>(plain.solve(NearlyAxis<Real>(t, kSize)));
  expect_small(plain, t);
  expect_small(Eigen::ConjugateGradient<Sparse<Real>>(a));
}

TEST_CASE("Trace compiles a small sparse solve, and tapes a large one",
          "[eigen][symbolic]") {
  const auto slope = Grad([]<class T>(const T& t, int n) {
    const Eigen::SimplicialLDLT<Sparse<T>> solver(Diffusion(t, n));
    const Vector<T> x = solver.solve(NearlyAxis<T>(t, n));
    return solver.info() == Eigen::Success ? x[2] : T(0);
  });
  scalar_testing::Warnings warnings;
  const auto traced = tapeflow::Trace(slope, warnings.Options());
  for (const int n : {6, 2000}) {
    CHECK(warnings.all.empty());
    for (const double t : {0.5, 2.0})
      CHECK(traced(t, n) == Catch::Approx(slope(t, n)).epsilon(1e-9));
  }
  CHECK(warnings.IsOneWith("reads a number"));
}

TEST_CASE("Compiled sparse factors that fail give NaN derivatives",
          "[eigen][symbolic]") {
  const auto slope = tapeflow::Trace(Grad([]<class T>(const T& t) {
    Sparse<T> a(1, 1);
    a.insert(0, 0) = t;
    return Vector<T>(
        Eigen::SimplicialLDLT<Sparse<T>>(a).solve(Vector<T>::Ones(1)))[0];
  }));
  CHECK(slope(2.0) == -0.25);
  CHECK(std::isnan(slope(0.0)));
}

}  // namespace
}  // namespace linear_systems::sparse_direct_test
