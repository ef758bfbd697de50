#include <cmath>
#include <cstddef>
#include <random>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/eigen.h"
#include "tests/support/catch.h"

namespace tapeflow::sparse_test {
namespace {

using Doubles = std::vector<double>;
using Sparse = Eigen::SparseMatrix<double>;

template <class Vector>
using ScalarOf = typename std::decay_t<Vector>::value_type;

// Each instruction adds a value, and the outputs are some of the values.
struct RandomProgram {
  struct Instruction {
    size_t op, a, b;
  };

  explicit RandomProgram(unsigned seed) {
    std::mt19937 random(seed);
    x.resize(1 + random() % 40);
    for (double& value : x) value = static_cast<double>(random() % 9) / 4 - 1;
    const size_t count = random() % 90;
    const size_t hubs = random() % 3;
    for (size_t i = 0; i < count; ++i) {
      const size_t known = random() % 2 == 0 ? x.size() : x.size() + i;
      const size_t first = hubs > 0 && random() % 2 == 0
                               ? random() % hubs % known
                               : random() % known;
      instructions.push_back({random() % 6, first, random() % known});
    }
    outputs.resize(1 + random() % 40);
    for (size_t& output : outputs) output = random() % (x.size() + count);
  }

  template <class T>
  std::vector<T> operator()(std::vector<T> values) const {
    for (const auto& [op, i, j] : instructions) {
      const T a = values[i];
      const T b = values[j];
      values.push_back(op == 0   ? a + b
                       : op == 1 ? a - 2 * b
                       : op == 2 ? sin(a)
                       : op == 3 ? (a > b ? a : T(1))
                                 : a * b);
    }
    std::vector<T> y;
    y.reserve(outputs.size());
    for (const size_t output : outputs) y.push_back(values[output]);
    return y;
  }

  Doubles x;
  std::vector<Instruction> instructions;
  std::vector<size_t> outputs;
};

int CountDifferences(const Sparse& sparse, const std::vector<Doubles>& dense) {
  REQUIRE(sparse.rows() == std::ssize(dense));
  REQUIRE(sparse.cols() == std::ssize(dense[0]));
  int count = 0;
  for (int i = 0; i < sparse.rows(); ++i) {
    for (int j = 0; j < sparse.cols(); ++j)
      count += sparse.coeff(i, j) ==
                       Catch::Approx(dense[i][j]).epsilon(1e-11).margin(1e-11)
                   ? 0
                   : 1;
  }
  return count;
}

TEST_CASE("Sparse derivatives of random programs equal the dense ones") {
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    const RandomProgram f(seed);
    const auto dense = Jacobian(f)(f.x);
    for (const JacobianMode mode : {JacobianMode::kAuto, JacobianMode::kForward,
                                    JacobianMode::kReverse}) {
      CHECK(CountDifferences(SparseJacobian(f, {.mode = mode})(f.x), dense) ==
            0);
      const auto on_real = [&](const std::vector<Real>& x) { return f(x); };
      CHECK(CountDifferences(SparseJacobian(on_real, {.mode = mode})(f.x),
                             dense) == 0);
    }
    const auto sum = [&](const auto& x) {
      ScalarOf<decltype(x)> total = 0;
      for (const auto& y : f(x)) total += y;
      return total;
    };
    const auto reverse = JacobianOptions{.mode = JacobianMode::kReverse};
    CHECK(CountDifferences(SparseHessian(sum)(f.x),
                           Hessian(sum, reverse)(f.x)) == 0);
  }
}

TEST_CASE("A sparse pattern is structural, and follows each call's branches") {
  const auto jacobian =
      SparseJacobian([](const std::vector<Real>& x, double scale) {
        return std::vector<Real>{x[0] > 0 ? scale * x[1] * x[2] : x[0], 7};
      });
  const Sparse product = jacobian(Doubles{1, 0, 3}, 2.0);
  CHECK(product.nonZeros() == 2);
  CHECK(CountDifferences(product, {{0, 6, 0}, {0, 0, 0}}) == 0);
  const Sparse other = jacobian(Doubles{-1, 0, 3}, 2.0);
  CHECK(other.nonZeros() == 1);
  CHECK(other.coeff(0, 0) == 1);

  const Sparse at_zero = SparseHessian(
      [](const auto& x) { return x[0] * x[1] * x[2] + x[3]; })(Doubles(4));
  CHECK(at_zero.nonZeros() == 6);
}

TEST_CASE("A constant factor of zero leaves a sparse pattern as it is") {
  const auto lagrangian = [](const auto& x, double m) {
    return m * (x[0] * x[1]) + sin(m * x[2]) + m * sqrt(x[3]);
  };
  // At 0 the root is singular, and the sweep is another.
  for (const double last : {1.0, 0.0}) {
    const Doubles x = {1, 2, 3, last};
    for (const Sparse& hessian : {SparseHessian(lagrangian)(x, 0.0),
                                  SparseJacobian(Grad(lagrangian))(x, 0.0)}) {
      CHECK(hessian.nonZeros() == 4);
      CHECK(CountDifferences(hessian, std::vector(4, Doubles(4))) == 0);
    }
  }
}

TEST_CASE("A sparse Jacobian does not hide a singular point") {
  const auto f = [](const std::vector<Real>& x) {
    return std::vector<Real>{cos(sqrt(x[0])), 0 * sqrt(x[1])};
  };
  for (const JacobianMode mode :
       {JacobianMode::kForward, JacobianMode::kReverse}) {
    const Sparse jacobian = SparseJacobian(f, {.mode = mode})(Doubles(2));
    CHECK(std::isnan(jacobian.coeff(0, 0)));
    CHECK(jacobian.coeff(1, 1) == 0);
  }
}

// The identity, which counts the sweeps that pass it.
auto CountingSweeps(int& sweeps) {
  return CustomGradient([&sweeps](auto x) {
    return std::pair(x, [&sweeps](auto dy) {
      ++sweeps;
      return dy;
    });
  });
}

TEST_CASE("A large arrow Jacobian takes two calls") {
  constexpr int kSize = 100000;
  int calls = 0;
  int sweeps = 0;
  const auto arrow = [&](const auto& x) {
    ++calls;
    auto y = x;
    for (int i = 1; i < kSize; ++i) {
      y[i] = x[0] * x[i] + x[i - 1];
      y[0] += x[i] * x[i];
    }
    y[0] = CountingSweeps(sweeps)(y[0]);
    return y;
  };
  const Sparse jacobian = SparseJacobian(arrow)(Doubles(kSize, 3));
  CHECK(calls == 2);
  CHECK(sweeps <= 3);
  CHECK(jacobian.nonZeros() == 4 * kSize - 4);
  CHECK(jacobian.coeff(0, 777) == 6);
  CHECK(jacobian.coeff(777, 0) == 3);
  CHECK(jacobian.coeff(777, 776) == 1);
}

TEST_CASE("A large banded arrow Hessian takes one call and few colours") {
  constexpr int kSize = 100000;
  int calls = 0;
  const Sparse hessian = SparseHessian([&](const auto& x) {
    ++calls;
    ScalarOf<decltype(x)> sum = 0;
    for (int i = 1; i + 1 < kSize; ++i) sum += x[i] * x[i - 1] * x.back();
    return sum;
  })(Doubles(kSize, 3));
  CHECK(calls == 1);
  CHECK(hessian.nonZeros() == 4 * kSize - 6);
  CHECK(hessian.coeff(777, 776) == 3);
  CHECK(hessian.coeff(777, kSize - 1) == 6);
  const internal::scalar::Pattern pattern = {
      kSize,
      {hessian.outerIndexPtr(), hessian.outerIndexPtr() + kSize + 1},
      {hessian.innerIndexPtr(), hessian.innerIndexPtr() + hessian.nonZeros()}};
  CHECK(internal::scalar::ColourSymmetric(pattern).count() <= 4);
}

TEST_CASE("Sparse derivatives see through long shared chains and checkpoints") {
  const auto decay = [](const auto& x) {
    std::vector<ScalarOf<decltype(x)>> y = {x[0]};
    for (int i = 0; i < 100000; ++i) y.push_back(y.back() + x[1]);
    return y;
  };
  const Sparse path = SparseJacobian(decay)(Doubles{1, 2, 3});
  CHECK(path.nonZeros() == 200001);
  CHECK(path.coeff(100000, 1) == 100000);

  const auto running = [](const std::vector<Real>& x) {
    Real state = 0;
    for (const Real& value : x)
      state = Checkpoint([](Real a, Real b) { return a + b; })(state, value) +
              0 * state;
    return std::vector<Real>{state, 2 * state};
  };
  CHECK(CountDifferences(SparseJacobian(running)(Doubles(600, 1)),
                         {Doubles(600, 1), Doubles(600, 2)}) == 0);
  CHECK_THROWS_WITH(
      SparseJacobian(running, {.mode = JacobianMode::kForward})(Doubles(2)),
      Catch::Matchers::ContainsSubstring("has no forward mode"));
}

TEST_CASE("Sparse derivatives and the checker take Eigen matrices") {
  const Eigen::Matrix2d x{{1, 2}, {3, 4}};
  const auto f = [](const auto& m) { return m(0, 1) * ToDouble(m(1, 0)); };
  CHECK(CountDifferences(SparseJacobian(f)(x), {{0, 0, 3, 0}}) == 0);
  const CheckReport report = CheckGradients<1>(f, x);
  REQUIRE(report.mismatches.size() == 1);
  CHECK(report.mismatches[0].element == std::vector<int64_t>{1, 0});
}

}  // namespace
}  // namespace tapeflow::sparse_test
