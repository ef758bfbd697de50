// Eigen types as the arguments and results of transforms.

#include "tapeflow/eigen.h"

#include <Eigen/Core>
#include <Eigen/Geometry>
#include <type_traits>
#include <utility>

// The functions on tensors have the same names.
#include "tapeflow/ops/linalg.h"
#include "tapeflow/optim/solvers.h"
#include "tests/support/catch.h"

namespace tapeflow::eigen_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Eigen::MatrixXd;
using Eigen::Vector3d;
using Eigen::VectorXd;

template <class T>
struct Affine {
  Eigen::Matrix<T, 2, 3, Eigen::RowMajor> weights;
  Eigen::ArrayX<T> offsets;
  TAPEFLOW_FIELDS(weights, offsets);
};

TEST_CASE("Active scalars mix with matrices of doubles in any order") {
  const Vector3d z = Vector3d::Ones();
  const auto first = [&](const auto& x) { return (x * 2.0 * z).sum(); };
  const auto last = [&](const auto& x) { return (x * z * 2.0).sum(); };
  const auto product = [&](const auto& x) { return first(x) * last(x); };
  CHECK(Grad(first)(1.0) == 6);
  CHECK(Grad(last)(1.0) == 6);
  CHECK(Jvp(first, 1.0, 1.0).second == 6);
  CHECK(Jvp(last, 1.0, 1.0).second == 6);
  CHECK(Jvp(Grad(product), 1.0, 1.0).second == 72);
}

TEST_CASE("Transforms take and give Eigen types") {
  MatrixXd a(2, 3);
  a << 1, 2, 3, 4, 5, 6;
  const VectorXd x = Vector3d(1, 0, 2);
  const auto map = [&](const auto& v) { return a * v; };
  const auto square = [&](const auto& v) { return (a * v).squaredNorm(); };
  const MatrixXd bend = 2 * a.transpose() * a;

  CHECK(Grad(square)(x) == bend * x);
  CHECK(Jacobian(map, {.mode = JacobianMode::kForward})(x) == a);
  CHECK(Jacobian(map, {.mode = JacobianMode::kReverse})(x) == a);
  CHECK(Hessian(square)(x) == bend);
  CHECK(Hvp(square, x, x) == bend * x);
  CHECK(Jvp(map, x, 2 * x).second == 2 * a * x);
  CHECK(Vjp(map, x).second(Eigen::Vector2d(0, 1)) == a.row(1).transpose());
  CHECK(Grad(Checkpoint(square))(x) == bend * x);
  CHECK_THROWS_WITH(Jvp(map, x, VectorXd(2)),
                    ContainsSubstring("3 x 1 against 2 x 1"));

  ScalarTape tape;
  Eigen::VectorX<Real> watched = x;
  tape.Watch(watched);
  CHECK(tape.Gradient(square(watched), watched) == bend * x);
}

TEST_CASE("A Jacobian has static sizes, and counts down the columns") {
  Eigen::Matrix<double, 2, 2, Eigen::RowMajor> a;
  a << 1, 2, 3, 4;
  const auto jacobian = Jacobian([](const auto& m) { return m.row(0); })(a);
  static_assert(
      std::is_same_v<decltype(jacobian), const Eigen::Matrix<double, 2, 4>>);
  Eigen::Matrix<double, 2, 4> expected;
  expected << 1, 0, 0, 0, 0, 0, 1, 0;
  CHECK(jacobian == expected);
}

TEST_CASE("A custom gradient takes and gives Eigen types") {
  const auto twice = CustomGradient([](const VectorXd& v) {
    return std::pair(VectorXd(2 * v),
                     [](const VectorXd& dy) { return 5 * dy; });
  });
  const VectorXd x = VectorXd::Ones(2);
  CHECK(Grad([&](const auto& v) { return twice(v).sum(); })(x) == 5 * x);
}

TEST_CASE("A struct of Eigen types is a tree") {
  Affine<double> affine;
  affine.weights << 1, 2, 3, 4, 5, 6;
  affine.offsets = Eigen::Array2d(1, 3);
  const Affine<double> gradient = Grad([](const auto& f) {
    return f.weights.row(1).dot(Vector3d(7, 8, 9)) +
           (2 * f.offsets).pow(2.0).sum();
  })(affine);
  CHECK(gradient.weights(0, 1) == 0);
  CHECK(gradient.weights(1, 0) == 7);
  CHECK(gradient.offsets[1] == 24);
}

TEST_CASE("Rotations and transforms work on active scalars") {
  const auto height = []<class T>(const T& angle) -> T {
    using Point = Eigen::Vector3<T>;
    const Eigen::Quaternion<T> turn(Eigen::AngleAxis<T>(angle, Point::UnitZ()));
    Eigen::Transform<T, 3, Eigen::Isometry> motion(turn);
    motion.translation() = Point(0, angle, 0);
    return (motion * Point(2, 0, 0)).y() + (turn * Point(4, 0, 0)).y();
  };
  CHECK(Grad(height)(0.0) == 7);
}

TEST_CASE("Large products and factorisations record few operations") {
  constexpr int kOrder = 32;
  ScalarTape tape;
  Eigen::MatrixX<Real> a = MatrixXd::Identity(kOrder, kOrder);
  tape.Watch(a);
  // Each recorded operation takes one slot, as does each output of a step.
  const auto next_slot = [&] {
    return internal::scalar::SlotOf(internal::scalar::IdOf(a(0, 0) * a(0, 0)));
  };
  const auto start = next_slot();
  const Eigen::MatrixX<Real> square = a * a;
  const Eigen::MatrixX<Real> solution = Solve(a, square);
  const Eigen::PartialPivLU<Eigen::MatrixX<Real>> lu(a);
  CHECK(next_slot() - start < 6 * kOrder * kOrder);
  CHECK(tape.Gradient(solution(1, 2), a(1, 2)) == 1);
  CHECK(lu.matrixLU()(1, 1) == 1);
}

TEST_CASE("The solvers take Eigen starts, bounds and residuals") {
  const MatrixXd a = MatrixXd::Identity(4, 3) + MatrixXd::Constant(4, 3, 0.5);
  const VectorXd answer = Vector3d(1, -2, 3);
  const VectorXd b = a * answer;
  const auto residuals = [&](const auto& x) { return a * x - b; };
  const auto loss = [&](const auto& x) { return residuals(x).squaredNorm(); };
  const auto start = VectorXd::Zero(3);
  CHECK(optim::LevenbergMarquardt(residuals, start).x.isApprox(answer, 1e-9));
  CHECK(optim::Lbfgs(loss, start).x.isApprox(answer, 1e-7));
  const VectorXd positive =
      optim::Lbfgs(loss, start, optim::Bounds{.lower = VectorXd::Zero(3)}).x;
  CHECK(positive.isApprox(Vector3d(0.2, 0, 2.2), 1e-7));
  CHECK_THROWS_WITH(
      optim::Lbfgs(loss, start, optim::Bounds{.lower = VectorXd::Zero(2)}),
      ContainsSubstring("lower bound: the trees differ"));
}

}  // namespace
}  // namespace tapeflow::eigen_test
