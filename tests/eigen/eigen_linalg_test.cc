// Linear algebra on active scalars, above all where a value is zero.

#include <Eigen/Core>
#include <Eigen/SparseCore>
#include <cmath>
#include <limits>

#include "tapeflow/eigen.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"

namespace tapeflow::eigen_linalg_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using Eigen::MatrixXd;
using Eigen::VectorXd;

template <class T>
using Matrix = Eigen::MatrixX<T>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Large enough for every product, solve and factorisation to be one step.
constexpr int kLarge = 18;

// Numbers of order 1 with no structure.
MatrixXd Scattered(Eigen::Index rows, Eigen::Index cols, double seed) {
  MatrixXd a(rows, cols);
  for (Eigen::Index i = 0; i < a.size(); ++i) {
    const double x = seed + static_cast<double>(i);
    a.data()[i] = std::sin(x * x);
  }
  return a;
}

// a + (t + t² / 2) da.
template <class T>
Matrix<T> Along(const T& t, const MatrixXd& a, double seed) {
  Matrix<T> result(a.rows(), a.cols());
  const MatrixXd da = Scattered(a.rows(), a.cols(), seed);
  const T step = t + t * t / 2;
  for (Eigen::Index i = 0; i < a.size(); ++i)
    result.data()[i] = a.data()[i] + step * da.data()[i];
  return result;
}

// One number that depends on every coefficient.
template <class T>
T Digest(const Matrix<T>& a) {
  T sum = 0;
  for (Eigen::Index i = 0; i < a.size(); ++i)
    sum += a.data()[i] * std::cos(static_cast<double>(i));
  return sum;
}

template <class T>
using Curve = testing::Callable<T(const T&)>;

// Checks the derivatives at 0 against differences, in both modes and at second
// order, and gives the first.
double CheckedSlope(const Curve<Real>& reverse,
                    const Curve<Dual<double>>& forward,
                    const Curve<Reverse<Dual<double>>>& nested) {
  constexpr double kStep = 1e-5;
  const auto [after, slope_after] = Jvp(forward, kStep, 1.0);
  const auto [before, slope_before] = Jvp(forward, -kStep, 1.0);
  const double slope = (after - before) / (2 * kStep);
  const double bend = (slope_after - slope_before) / (2 * kStep);
  const double tolerance = 1e-6 * (1 + std::fabs(slope) + std::fabs(bend));
  const double gradient = Grad(reverse)(0.0);
  CHECK_THAT(gradient, WithinAbs(slope, tolerance));
  CHECK_THAT(Jvp(forward, 0.0, 1.0).second,
             WithinAbs(gradient, tolerance * 1e-4));
  CHECK_THAT(Jvp(Grad(nested), 0.0, 1.0).second, WithinAbs(bend, tolerance));
  return gradient;
}

template <class F>
double CheckedSlope(const F& f) {
  return CheckedSlope(f, f, f);
}

template <class T>
Matrix<T> TwoByTwo(const T& a, const T& b, const T& c, const T& d) {
  Matrix<T> result(2, 2);
  result(0, 0) = a;
  result(0, 1) = b;
  result(1, 0) = c;
  result(1, 1) = d;
  return result;
}

template <class T>
Matrix<T> Two(const T& a, const T& b) {
  Matrix<T> result(2, 1);
  result(0) = a;
  result(1) = b;
  return result;
}

auto Is(double expected) { return WithinAbs(expected, 1e-12); }

TEST_CASE("Eigen's classes keep the derivative of a zero") {
  CHECK_THAT(
      CheckedSlope([]<class T>(const T& t) -> T {
        return Matrix<T>(TwoByTwo<T>(4, 2, 2, 3).llt().solve(Two<T>(t, 1)))(0);
      }),
      Is(0.375));
  CHECK_THAT(
      CheckedSlope([]<class T>(const T& t) -> T {
        return Matrix<T>(TwoByTwo<T>(4, 2, 2, 3).ldlt().solve(Two<T>(t, 1)))(0);
      }),
      Is(0.375));
  CHECK_THAT(
      CheckedSlope([]<class T>(const T& t) -> T {
        return Matrix<T>(TwoByTwo<T>(2, 1, 1, 3).lu().solve(Two<T>(t, 0)))(1);
      }),
      Is(-0.2));
  CHECK_THAT(
      CheckedSlope([]<class T>(const T& t) -> T {
        return Matrix<T>(
            TwoByTwo<T>(2, 1, t, 4).householderQr().solve(Two<T>(3, 4)))(1);
      }),
      Is(-0.25));
  CHECK_THAT(CheckedSlope([]<class T>(const T& t) {
               return TwoByTwo<T>(0, 1, t, 3).determinant();
             }),
             Is(-1));
  CHECK_THAT(CheckedSlope([]<class T>(const T& t) {
               const Eigen::SelfAdjointEigenSolver<Matrix<T>> solver(
                   TwoByTwo<T>(1, t, t, 3));
               return solver.eigenvectors()(0, 1) * solver.eigenvectors()(1, 1);
             }),
             Is(0.5));
  CHECK_THAT(
      CheckedSlope([]<class T>(const T& t) {
        Eigen::LLT<Matrix<T>> llt(TwoByTwo<T>(4, 0, 0, 3));
        return llt.rankUpdate(Eigen::Vector2<T>(t, 1), 2).matrixLLT()(1, 0);
      }),
      Is(1));
  CHECK_THAT(CheckedSlope([]<class T>(const T& t) -> T {
               Eigen::SparseMatrix<double> a(2, 2);
               a.insert(0, 0) = 2;
               a.insert(1, 0) = 1;
               a.insert(1, 1) = 4;
               Matrix<T> x = Two<T>(t, 0);
               a.triangularView<Eigen::Lower>().solveInPlace(x);
               return x(1);
             }),
             Is(-0.125));
}

TEST_CASE("A norm has no slope at the origin") {
  const auto f = []<class T>(const T& t) { return cos(Two<T>(t, 0).norm()); };
  CHECK(Grad(f)(0.0) == 0);
  CHECK(Jvp(f, 0.0, 1.0).second == 0);
}

TEST_CASE("Matrix functions keep the derivative of a zero") {
  CHECK_THAT(CheckedSlope([]<class T>(const T& t) {
               return Solve(TwoByTwo<T>(2, 1, t, 4), Two<T>(3, 4))(1);
             }),
             Is(-0.25));
  CHECK_THAT(CheckedSlope([]<class T>(const T& t) {
               return LeastSquares(TwoByTwo<T>(2, 1, t, 4), Two<T>(3, 4))(1);
             }),
             Is(-0.25));
  CHECK_THAT(CheckedSlope([]<class T>(const T& t) {
               return Det(TwoByTwo<T>(0, 1, t, 3));
             }),
             Is(-1));
  CHECK_THAT(CheckedSlope([]<class T>(const T& t) {
               const Matrix<T> v = Eigh(TwoByTwo<T>(1, t, t, 3)).vectors;
               return v(0, 1) * v(1, 1);
             }),
             Is(0.5));
}

TEST_CASE("Small and large linear algebra agrees with differences") {
  const int n = GENERATE(3, kLarge);
  const MatrixXd square =
      Scattered(n, n, 1) + 3 * MatrixXd::Identity(n, n).rowwise().reverse();
  const MatrixXd definite =
      square * square.transpose() + MatrixXd::Identity(n, n);
  const MatrixXd zeros = MatrixXd::Zero(n, GENERATE(1, kLarge));
  const MatrixXd sides = Scattered(n, zeros.cols(), 2);
  CAPTURE(n, zeros.cols());
  CheckedSlope([&]<class T>(const T& t) {
    const Matrix<T> a = Along(t, square, 3);
    const Matrix<T> b = Along(t, sides, 4);
    return Digest<T>(a * b) + Digest<T>(square * b) + Digest<T>(a * sides);
  });
  CheckedSlope([&]<class T>(const T& t) {
    return Digest<T>(Along(t, square, 3).lu().solve(Along(t, sides, 4))) +
           Digest<T>(square.lu().solve(Along(t, zeros, 4)));
  });
  CheckedSlope([&]<class T>(const T& t) {
    return Digest<T>(Along(t, definite, 3).llt().solve(Along(t, sides, 4)));
  });
  CheckedSlope([&]<class T>(const T& t) {
    const Matrix<T> a = Along(t, square, 3);
    return Digest(Solve(a, Along(t, sides, 4))) + Digest(Inverse(a));
  });
  CheckedSlope([&]<class T>(const T& t) {
    const Matrix<T> a = Along(t, square, 3);
    return LogDet(a).log_abs + Det(a) / Det(square);
  });
  CheckedSlope([&]<class T>(const T& t) {
    const Matrix<T> a = Along(t, definite, 3);
    const auto [values, vectors] = Eigh(a);
    return Digest(Cholesky(a)) + Digest<T>(values) + Digest(vectors);
  });
  for (const int cols : {n - 1, n + 2}) {
    const MatrixXd a = Scattered(n, cols, 5);
    CheckedSlope([&]<class T>(const T& t) {
      return Digest(LeastSquares(Along(t / 8, a, 3), Along(t, sides, 4)));
    });
    const MatrixXd x = LeastSquares(a, sides);
    CHECK((a.transpose() * (a * x - sides)).norm() < 1e-11);
  }
  CHECK((square * Solve(square, sides)).isApprox(sides));
  CHECK(
      (Cholesky(definite) * Cholesky(definite).transpose()).isApprox(definite));
  const auto [sign, log_abs] = LogDet(square);
  CHECK_THAT(sign * std::exp(log_abs) / square.determinant(), Is(1));
  CHECK_THAT(Det(square) / square.determinant(), Is(1));
}

TEST_CASE("The determinant has derivatives at singular matrices") {
  const auto det = [](const auto& a) { return Det(a); };
  CHECK(Grad(det)(TwoByTwo(1.0, 2.0, 2.0, 4.0)) ==
        TwoByTwo(4.0, -2.0, -2.0, 1.0));
  const int n = GENERATE(4, kLarge);
  const int nullity = GENERATE(1, 2, 3);
  MatrixXd a = MatrixXd::Identity(n, n);
  a.topRows(nullity).setZero();
  CheckedSlope([&](const auto& t) { return Det(Along(t, a, 1)); });
}

TEST_CASE("Symmetric functions have symmetric gradients") {
  const MatrixXd gradient = Grad([](const auto& a) {
    const auto l = Cholesky(a);
    return 2 * log(l(0, 0) * l(1, 1));
  })(TwoByTwo(2.0, 1.0, 1.0, 2.0));
  CHECK((3 * gradient).isApprox(TwoByTwo(2.0, -1.0, -1.0, 2.0)));

  const MatrixXd identity = MatrixXd::Identity(2, 2);
  CHECK(Grad([](const auto& a) { return Eigh(a).values.squaredNorm(); })(
            identity) == 2 * identity);
  // Repeated eigenvalues spoil only their own vectors.
  CHECK(Grad([](const auto& a) { return Eigh(a).vectors(0, 1); })(identity)
            .hasNaN());
  MatrixXd a = MatrixXd::Identity(3, 3);
  a(2, 2) = 3;
  MatrixXd expected = MatrixXd::Zero(3, 3);
  expected(0, 2) = expected(2, 0) = 0.25;
  CHECK(Grad([](const auto& x) {
          const auto v = Eigh(x).vectors;
          return v(0, 2) * v(2, 2);
        })(a)
            .isApprox(expected));
}

TEST_CASE("A zero beats infinity in the derivatives of a large step") {
  MatrixXd a = Scattered(kLarge, kLarge, 1);
  a(1, 0) = kInfinity;
  const MatrixXd x = MatrixXd::Ones(kLarge, kLarge);
  const auto product = [&]<class T>(const Matrix<T>& b) {
    return Matrix<T>(a * b);
  };
  const MatrixXd gradient =
      Grad([&](const auto& b) { return product(b)(0, 0); })(x);
  CHECK(gradient.col(0) == a.row(0).transpose());
  CHECK(gradient.rightCols(kLarge - 1).isZero(0));
  const MatrixXd identity = MatrixXd::Identity(kLarge, kLarge);
  CHECK(Jvp(product, x, identity).second == a);
  // Values follow IEEE.
  CHECK(std::isnan(Jvp(product, identity, x).first(1, 1)));

  // The first root has an infinite slope, which reaches no other unknown.
  MatrixXd b = x;
  b(0, 0) = 0;
  const MatrixXd slopes = Grad([&](const auto& y) {
    const auto s = Solve(identity, y);
    return sqrt(s(0, 0)) + s(1, 0);
  })(b);
  CHECK(slopes(0, 0) == kInfinity);
  CHECK(slopes(1, 0) == 1);
}

TEST_CASE("A large step tells a mask from a zero that merely happens") {
  const MatrixXd identity = MatrixXd::Identity(kLarge, kLarge);
  const auto root = []<class T>(const T& t) {
    Matrix<T> a = Along(t, MatrixXd::Identity(kLarge, kLarge), 1);
    a(1, 2) = a(2, 1) = sqrt(t);
    return a;
  };
  const auto masked = [&]<class T>(const T& t) {
    return Matrix<T>(identity * root(t))(0, 1) + Solve(identity, root(t))(0, 1);
  };
  const double slope = 2 * Scattered(kLarge, kLarge, 1)(0, 1);
  CHECK_THAT(Grad(masked)(0.0), Is(slope));
  CHECK_THAT(Jvp(masked, 0.0, 1.0).second, Is(slope));
  const auto curved = [&]<class T>(const T& t) {
    return cos(Matrix<T>(identity * root(t))(1, 2));
  };
  CHECK(std::isnan(Grad(curved)(0.0)));
  CHECK(std::isnan(Jvp(curved, 0.0, 1.0).second));
}

TEST_CASE("A product or a solve can be part of a larger expression") {
  const MatrixXd a = MatrixXd::Identity(kLarge, kLarge) * 2;
  const auto f = [](const Matrix<Real>& x) {
    return (x * x).sum() + x.lu().solve(x).sum();
  };
  CHECK(Grad(f)(a).isApprox(MatrixXd::Constant(kLarge, kLarge, 4)));
}

TEST_CASE("Matrix functions reject what they cannot factor") {
  const MatrixXd singular = TwoByTwo(1.0, 2.0, 2.0, 4.0);
  const VectorXd ones = VectorXd::Ones(2);
  CHECK_THROWS_WITH(Solve(singular, ones), "Solve: the matrix is singular");
  CHECK_THROWS_WITH(Inverse(singular), "Inverse: the matrix is singular");
  CHECK_THROWS_WITH(LeastSquares(singular, ones),
                    ContainsSubstring("full rank"));
  CHECK_THROWS_WITH(Cholesky(singular), ContainsSubstring("positive definite"));
  CHECK_THROWS_WITH(Det(MatrixXd(2, 3)), "Det: 2 x 3 is not a square matrix");
  CHECK_THROWS_WITH(Solve(singular, VectorXd(3)), ContainsSubstring("3 x 1"));
  CHECK(LogDet(singular).sign == 0);
  CHECK(LogDet(singular).log_abs == -kInfinity);
  CHECK(Solve(TwoByTwo(kInfinity, 0.0, 0.0, 1.0), ones).hasNaN());
  CHECK(Det(MatrixXd()) == 1);
  CHECK(Solve(MatrixXd(), VectorXd()).size() == 0);
  CHECK(Eigh(MatrixXd()).values.size() == 0);
}

}  // namespace
}  // namespace tapeflow::eigen_linalg_test
