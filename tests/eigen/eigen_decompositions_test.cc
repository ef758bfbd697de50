// Eigen's decompositions and geometry on active scalars, at the points where
// Eigen skips work: zeros, ties and missing rank.

#include <Eigen/Core>
#include <cmath>
#include <unsupported/Eigen/MatrixFunctions>

#include "tapeflow/eigen.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"

namespace tapeflow::eigen_decompositions_test {
namespace {

using Catch::Matchers::WithinAbs;
using Eigen::MatrixXd;

// Eigen is slow to compile, and this one type has both modes and two orders.
using T = Reverse<Dual<double>>;
using Matrix = Eigen::MatrixX<T>;
using Vector3 = Eigen::Vector3<T>;
using Quaternion = Eigen::Quaternion<T>;
using Curve = testing::Callable<T(const T&)>;
using Function = testing::Callable<Matrix(const Matrix&)>;

constexpr int kLarge = 17;
constexpr int kBothSides = Eigen::ComputeFullU | Eigen::ComputeFullV;

struct Derivatives {
  double forward = 0;
  double reverse = 0;
  double second = 0;
};

Derivatives AtZero(const Curve& f) {
  double forward = 0;
  const auto noting_tangent = [&](const T& t) {
    const T y = f(t);
    forward = y.value().tangent();
    return y;
  };
  const auto [reverse, second] = Jvp(Grad(noting_tangent), 0.0, 1.0);
  return {forward, reverse, second};
}

// Checks the derivatives at 0 against differences, and gives the first.
double CheckedSlope(const Curve& f) {
  constexpr double kStep = 2e-4;
  const auto at = [&](int steps) { return ToDouble(f(steps * kStep)); };
  const double slope = (8 * (at(1) - at(-1)) - at(2) + at(-2)) / (12 * kStep);
  const double bend = (at(1) - 2 * at(0) + at(-1)) / (kStep * kStep);
  const Derivatives got = AtZero(f);
  CHECK_THAT(got.forward, WithinAbs(slope, 1e-7 * (1 + std::fabs(slope))));
  CHECK_THAT(got.reverse, WithinAbs(slope, 1e-7 * (1 + std::fabs(slope))));
  CHECK_THAT(got.second, WithinAbs(bend, 1e-4 * (1 + std::fabs(bend))));
  return got.reverse;
}

bool HasNoSlope(const Curve& f) {
  const Derivatives got = AtZero(f);
  return std::isnan(got.forward) && std::isnan(got.reverse);
}

auto Is(double expected) { return WithinAbs(expected, 1e-12); }

// Numbers of order 1 with no structure.
Matrix Scattered(Eigen::Index rows, Eigen::Index cols, double seed) {
  Matrix a(rows, cols);
  for (Eigen::Index i = 0; i < a.size(); ++i)
    a(i) = std::sin(std::pow(seed + static_cast<double>(i), 2));
  return a;
}

// first, first + step, ... on the diagonal.
Matrix Diagonal(Eigen::Index rows, Eigen::Index cols, double first,
                double step) {
  Matrix a(rows, cols);
  for (Eigen::Index k = 0; k < rows && k < cols; ++k)
    a(k, k) = first + step * static_cast<double>(k);
  return a;
}

Matrix Times(const Matrix& a, const Matrix& b) { return a * b; }
Matrix Transposed(const Matrix& a) { return a.transpose(); }

// `a`, with every entry moving.
Matrix Moved(Matrix a, const T& t) {
  const Matrix direction = Scattered(a.rows(), a.cols(), 3);
  for (Eigen::Index i = 0; i < a.size(); ++i) a(i) += t * direction(i);
  return a;
}

// One number that depends on every coefficient.
T Digest(const Matrix& a) {
  T sum = 0;
  for (Eigen::Index i = 0; i < a.size(); ++i)
    sum += a(i) * std::cos(static_cast<double>(i));
  return sum;
}

Curve From(const Matrix& a, const Function& f) {
  return [=](const T& t) { return Digest(f(Moved(a, t))); };
}

// Through matrices whose rank stays.
Curve AtRank(int rows, int cols, int rank, const Function& f) {
  return [=](const T& t) {
    return Digest(f(Times(Moved(Diagonal(rows, rank, 1, 1), t),
                          Moved(Diagonal(rank, cols, 2, 1), t))));
  };
}

Matrix One(const T& x) { return Matrix::Constant(1, 1, x); }

// The signs of a factor can differ among matrices nearby.
Matrix Squares(Matrix a) {
  for (Eigen::Index i = 0; i < a.size(); ++i) a(i) *= a(i);
  return a;
}

template <class Solver>
Matrix SolveWith(const Matrix& a) {
  return Solver(a).solve(Scattered(a.rows(), 2, 5));
}

TEST_CASE("Factorisations solve with the derivatives of zeros") {
  CHECK_THAT(CheckedSlope([](const T& t) {
               const Matrix a{{3, 1}, {t, 2}};
               return a.colPivHouseholderQr().solve(Matrix{{1}, {1}})(1);
             }),
             Is(-1.0 / 12));
  const int n = GENERATE(3, kLarge);
  CAPTURE(n);
  using Complete = Eigen::CompleteOrthogonalDecomposition<Matrix>;
  for (const int rows : {n, n + 2}) {
    const Matrix a = Diagonal(rows, n, 1, 0.5);
    CheckedSlope(From(a, SolveWith<Eigen::ColPivHouseholderQR<Matrix>>));
    CheckedSlope(From(a, SolveWith<Eigen::FullPivLU<Matrix>>));
    CheckedSlope(From(Transposed(a), SolveWith<Complete>));
  }
  CheckedSlope(AtRank(n + 1, n, n - 2, [](const Matrix& a) -> Matrix {
    return Complete().setThreshold(1e-9).compute(a).pseudoInverse();
  }));
  CheckedSlope(From(Scattered(n, n, 1), [](const Matrix& a) {
    const Eigen::ColPivHouseholderQR<Matrix> qr(a);
    return One(Digest(qr.matrixQR()) + qr.hCoeffs()(1) + qr.maxPivot());
  }));
}

TEST_CASE("A large pivoting solve records few operations") {
  constexpr int kOrder = 32;
  AtZero([](const T& t) {
    const Matrix a = Moved(Diagonal(kOrder, kOrder, 1, 1), t);
    const auto next_slot = [&] {
      return internal::scalar::SlotOf(internal::scalar::IdOf(t * t));
    };
    const auto start = next_slot();
    const Matrix x = SolveWith<Eigen::ColPivHouseholderQR<Matrix>>(a);
    CHECK(next_slot() - start < 2 * kOrder * kOrder);
    return x(0);
  });
}

TEST_CASE("A factorisation's determinant is right at singular matrices") {
  const int n = GENERATE(3, kLarge);
  const int nullity = GENERATE(0, 1, 2);
  CAPTURE(n, nullity);
  Matrix a = Diagonal(n, n, 1, 0);
  for (int k = 0; k < nullity; ++k) a(k, k) = 0;
  CheckedSlope([&](const T& t) { return Moved(a, t).lu().determinant(); });
  CheckedSlope(
      [&](const T& t) { return Moved(a, t).fullPivLu().determinant(); });
  const Curve logarithm = [&](const T& t) {
    return Moved(a, t).colPivHouseholderQr().logAbsDeterminant();
  };
  if (nullity == 0) {
    CheckedSlope(logarithm);
  } else {
    CHECK(HasNoSlope(logarithm));
  }
}

TEST_CASE("Factors have no derivatives where a pivot is missing") {
  const Matrix a{{1, 0, 0}, {0, 0, 0}, {0, 0, 0}};
  CHECK(HasNoSlope(From(a, [](const Matrix& x) -> Matrix {
    return x.fullPivHouseholderQr().matrixQR();
  })));
  CHECK(HasNoSlope(From(
      a, [](const Matrix& x) -> Matrix { return x.fullPivLu().matrixLU(); })));
}

Matrix PolarFactor(const Matrix& a) {
  const Eigen::JacobiSVD<Matrix> svd(a,
                                     Eigen::ComputeThinU | Eigen::ComputeThinV);
  return Times(svd.matrixU(), Transposed(svd.matrixV()));
}

Matrix SolveBySvd(const Matrix& a) {
  return Eigen::JacobiSVD<Matrix>(a, kBothSides)
      .setThreshold(1e-9)
      .solve(Scattered(a.rows(), 2, 5));
}

TEST_CASE("The determinant of a matrix that holds NaN is NaN") {
  const Curve f = [](const T& t) {
    return Matrix{{1 + t, std::nan("")}, {2, 0}}.determinant();
  };
  CHECK(std::isnan(ToDouble(f(0))));
  CHECK(HasNoSlope(f));
}

TEST_CASE("The polar factor and the SVD's solve are right at ties") {
  CHECK_THAT(CheckedSlope([](const T& t) {
               return PolarFactor(Matrix{{3, t}, {0, 1}})(0, 1);
             }),
             Is(0.25));
  const int rows = GENERATE(2, 3, 5, 9);
  const int cols = rows == 9 ? 8 : 3;
  CAPTURE(rows);
  const Matrix orthogonal = PolarFactor(Scattered(rows, cols, 1));
  for (const Matrix& a :
       {Diagonal(rows, cols, 1, 0), orthogonal, Diagonal(rows, cols, 1, 1e-12),
        Diagonal(rows, cols, 1, 1), Scattered(rows, cols, 2)}) {
    CheckedSlope(From(a, PolarFactor));
    CheckedSlope(From(a, SolveBySvd));
  }
  CheckedSlope(AtRank(rows, cols, rows == 2 ? 1 : 2, SolveBySvd));
}

TEST_CASE("Singular values and vectors are right, or have no derivatives") {
  using Svd = Eigen::JacobiSVD<Matrix>;
  const Function values = [](const Matrix& a) -> Matrix {
    return Svd(a).singularValues();
  };
  const Function left = [](const Matrix& a) {
    return Squares(Svd(a, kBothSides).matrixU());
  };
  CheckedSlope(From(Diagonal(3, 3, 1, 1), values));
  CheckedSlope(From(Diagonal(3, 3, 1, 1), left));
  CheckedSlope(From(Scattered(5, 2, 1), left));
  // The null vector of a tall matrix, as in a direct linear transform.
  CheckedSlope(From(Diagonal(5, 3, 2, -1), [](const Matrix& a) {
    const Matrix v = Svd(a, kBothSides).matrixV();
    return One(v(0, 2) * v(2, 2));
  }));
  CHECK(HasNoSlope(From(Diagonal(5, 3, 2, -1), left)));

  const auto shear = [](const T& t) { return Matrix{{1 + t, t}, {t, 1}}; };
  CHECK(HasNoSlope([&](const T& t) {
    return Svd(shear(t), Eigen::ComputeFullV).matrixV()(0, 1);
  }));
  CHECK(std::isnan(AtZero([&](const T& t) {
                     return Svd(shear(t), kBothSides).matrixV()(0, 1);
                   }).reverse));
  CHECK(HasNoSlope([&](const T& t) {
    const Svd svd(shear(t), kBothSides);
    T entry = 0;
    for (const int k : {0, 1})
      entry +=
          svd.matrixU()(0, k) * svd.singularValues()(k) * svd.matrixV()(1, k);
    return entry;
  }));
  const Derivatives energy = AtZero([&](const T& t) {
    return Svd(shear(t), kBothSides).singularValues().squaredNorm();
  });
  CHECK_THAT(energy.reverse, Is(2));
  CHECK(std::isnan(energy.second));
}

TEST_CASE("Rotations are fitted to even points and to poses") {
  const Matrix cross{
      {1, -1, 0, 0, 0, 0}, {0, 0, 1, -1, 0, 0}, {0, 0, 0, 0, 1, -1}};
  const Matrix flat{
      {1, -1, 0, 0, 0, 0}, {0, 0, 1, -1, 0, 0}, {0, 0, 0, 0, 0, 0}};
  for (const Matrix& points : {cross, flat, Scattered(3, 6, 1)}) {
    CheckedSlope(From(points, [&](const Matrix& moved) -> Matrix {
      return Eigen::umeyama(points, moved);
    }));
  }
  const Matrix turn{{0, -2, 0}, {2, 0, 0}, {0, 0, 2}};
  const Matrix fitted = Eigen::umeyama(cross, Times(turn, cross));
  CHECK_THAT(ToDouble(fitted(1, 0)), Is(2));
  CheckedSlope(From(Diagonal(3, 3, 1, 0), [](const Matrix& a) -> Matrix {
    Eigen::Transform<T, 3, Eigen::Affine> pose;
    pose.linear() = a;
    return pose.rotation();
  }));
}

TEST_CASE("The symmetric eigenproblem is right or NaN at ties") {
  using Solver = Eigen::SelfAdjointEigenSolver<Matrix>;
  const Matrix identity = Diagonal(3, 3, 1, 0);
  CheckedSlope(
      From(identity, [](const Matrix& a) { return Solver(a).operatorSqrt(); }));
  CHECK_THAT(
      CheckedSlope([](const T& t) {
        const Eigen::VectorX<T> diagonal{{1}, {3}};
        const Eigen::VectorX<T> beneath{{t}};
        const Matrix v =
            Solver().computeFromTridiagonal(diagonal, beneath).eigenvectors();
        return v(0, 1) * v(1, 1);
      }),
      Is(0.5));
  const Matrix two_tied{{1, 0, 0}, {0, 1, 0}, {0, 0, 3}};
  CheckedSlope(From(two_tied, [](const Matrix& a) {
    const auto [values, vectors] = Eigh(a);
    return One(values(2) + vectors(0, 2));
  }));
  CHECK(std::isnan(AtZero([](const T& t) {
                     const T excess =
                         Eigh(Matrix{{1, t}, {t, 1}}).values(1) - 1;
                     return excess * excess;
                   }).second));
}

TEST_CASE("Reflections and plane rotations turn the zeros too") {
  CheckedSlope(
      From(Matrix{{1, 2, 3}, {4, 5, 6}, {0, 7, 8}}, [](const Matrix& a) {
        return Matrix(Eigen::HessenbergDecomposition<Matrix>(a).matrixH());
      }));
  CHECK(HasNoSlope(From(Diagonal(3, 3, 1, 1), [](const Matrix& a) {
    return Matrix(Eigen::HessenbergDecomposition<Matrix>(a).matrixH());
  })));
  CheckedSlope(From(Matrix{{2, 1}, {0, 3}}, [](Matrix a) {
    Eigen::JacobiRotation<T> rotation;
    rotation.makeGivens(a(0, 0), a(1, 0));
    a.applyOnTheLeft(0, 1, rotation.adjoint());
    CHECK_THAT(ToDouble(a(1, 0)), Is(0));
    return a;
  }));
  CheckedSlope([](const T& t) {
    Matrix a{{3, t}, {t, 1}};
    Eigen::JacobiRotation<T> rotation;
    rotation.makeJacobi(a, 0, 1);
    a.applyOnTheLeft(0, 1, rotation.adjoint());
    a.applyOnTheRight(0, 1, rotation);
    CHECK_THAT(ToDouble(a(1, 0)), Is(0));
    return a(0, 0) + rotation.s();
  });
}

TEST_CASE("The Schur form has derivatives at triangular matrices") {
  using Schur = Eigen::RealSchur<Matrix>;
  CHECK_THAT(CheckedSlope([](const T& t) {
               return Schur(Matrix{{3, 1}, {t, 1}}).matrixT()(0, 0);
             }),
             Is(0.5));
  const Matrix blocks{{1, 2, 1, 0}, {-3, 1, 0, 1}, {0, 0, 2, 1}, {0, 0, 0, 4}};
  for (const Matrix& a : {blocks, Diagonal(3, 3, 1, 1), Scattered(4, 4, 1)}) {
    CheckedSlope(From(a, [](const Matrix& x) {
      const Schur schur(x);
      const Matrix& u = schur.matrixU();
      return Times(Times(u, Times(schur.matrixT(), schur.matrixT())),
                   Transposed(u));
    }));
  }
  // With a complex pair, these depend on the basis that Eigen arrives at.
  CheckedSlope(From(Matrix{{1, 2, 1}, {-3, 1, 0.5}, {0.3, 0.2, 4}},
                    [](const Matrix& a) { return Schur(a).matrixT(); }));
  CHECK(HasNoSlope([](const T& t) {
    return Schur(Matrix{{1, 1}, {t, 1}}).matrixT()(0, 0);
  }));
}

TEST_CASE("The matrix exponential has derivatives at zero") {
  const Function exponential = [](const Matrix& a) -> Matrix {
    return a.exp();
  };
  CheckedSlope(From(Matrix(3, 3), exponential));
  CheckedSlope(From(Scattered(3, 3, 1), exponential));
  CHECK_THAT(ToDouble(exponential(Matrix{{0, -5}, {5, 0}})(1, 0)),
             Is(std::sin(5.0)));
}

TEST_CASE("A zero vector has no direction, and a zero turn no axis") {
  CHECK(
      HasNoSlope([](const T& t) { return Vector3(0, 0, t).normalized().z(); }));
  CHECK(HasNoSlope([](const T& t) {
    const Eigen::AngleAxis<T> turn(Quaternion(1, t, 0, 0));
    return turn.angle() * turn.axis().x();
  }));
  CHECK(HasNoSlope([](const T& t) {
    const Vector3 w(0, 0, t);
    return Eigen::AngleAxis<T>(w.norm(), w.normalized()).matrix()(1, 0);
  }));
  CHECK_THAT(CheckedSlope([](const T& t) {
               return Eigen::AngleAxis<T>(t, Vector3(0, 0, 1)).matrix()(1, 0);
             }),
             Is(1));
  CheckedSlope([](const T& t) {
    const Eigen::AngleAxis<T> turn(Quaternion(-1, t, 0.5, 0).normalized());
    return turn.angle() * turn.axis().x() + Digest(turn.matrix());
  });
  CheckedSlope([](const T& t) { return Vector3(t, 2, 0).hypotNorm(); });
}

TEST_CASE("Interpolation between equal rotations has its curvature") {
  for (const double angle : {0.0, 0.05, 1.0}) {
    const auto between = [&](const T& t) {
      const Quaternion to(cos(angle + t), sin(angle + t), 0, 0);
      return Quaternion::Identity().slerp(0.3, to).w();
    };
    CHECK_THAT(CheckedSlope(between), Is(-0.3 * std::sin(0.3 * angle)));
  }
}

}  // namespace
}  // namespace tapeflow::eigen_decompositions_test
