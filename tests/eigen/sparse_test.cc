#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <random>
#include <stdexcept>
#include <thread>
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

// It is -1 if the shapes differ.
int CountDifferences(const Sparse& sparse, const std::vector<Doubles>& dense) {
  if (sparse.rows() != std::ssize(dense) ||
      sparse.cols() != std::ssize(dense[0]))
    return -1;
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

// Blocks of residuals that share most of their work, as the measurements of a
// least-squares problem do. Their rows are too long for a few colours.
struct RandomBlocks {
  static constexpr size_t kBlockInputs = 10;

  explicit RandomBlocks(unsigned seed) : rows(1 + seed % 10) {
    std::mt19937 random(seed);
    x.resize(kBlockInputs * (1 + random() % 4));
    for (double& value : x) value = static_cast<double>(random() % 9) / 4 - 1;
    firsts.resize(1 + random() % 6);
    for (size_t& first : firsts) first = random() % x.size();
  }

  template <class T>
  std::vector<T> operator()(const std::vector<T>& at) const {
    std::vector<T> y;
    const T common = cos(at[0]);
    for (const size_t first : firsts) {
      const auto input = [&](size_t i) { return at[(first + i) % at.size()]; };
      T sum = common;
      for (size_t i = 0; i < kBlockInputs; ++i) sum += input(i) * input(i + 1);
      // Both branches record as much, and differ in one operand.
      const T chosen = sum > 1 ? input(12) : input(13);
      for (size_t i = 0; i < rows; ++i)
        y.push_back(sin(sum - input(i)) * chosen);
    }
    return y;
  }

  size_t rows;
  Doubles x;
  std::vector<size_t> firsts;
};

// The function that runs a program, which is its second argument.
constexpr auto kRun = [](const auto& x, const auto& f) { return f(x); };
constexpr auto kSumOfSquares = [](const auto& x, const auto& f) {
  ScalarOf<decltype(x)> total = 0;
  for (const auto& y : f(x)) total += y * y;
  return total;
};

bool HaveOnePattern(const Sparse& a, const Sparse& b) {
  return a.rows() == b.rows() && a.cols() == b.cols() &&
         std::equal(a.outerIndexPtr(), a.outerIndexPtr() + a.cols() + 1,
                    b.outerIndexPtr()) &&
         std::equal(a.innerIndexPtr(), a.innerIndexPtr() + a.nonZeros(),
                    b.innerIndexPtr());
}

// Moves one coordinate at a time, which now and then changes a branch.
template <class Program>
void CheckKeptPatterns() {
  const auto jacobian = SparseJacobian(kRun);
  const auto forward = SparseJacobian(kRun, {.mode = JacobianMode::kForward});
  const auto hessian = SparseHessian(kSumOfSquares);
  Sparse j;
  Sparse h;
  for (unsigned seed = 0; seed < 30; ++seed) {
    const Program f(seed);
    std::mt19937 random(seed);
    Doubles x = f.x;
    for (int call = 0; call < 5; ++call) {
      CAPTURE(seed, call);
      const auto dense = Jacobian(f)(x);
      jacobian.Into(j, x, f);
      CHECK(CountDifferences(j, dense) == 0);
      CHECK(CountDifferences(forward(x, f), dense) == 0);
      CHECK(HaveOnePattern(j, SparseJacobian(kRun)(x, f)));
      hessian.Into(h, x, f);
      CHECK(CountDifferences(
                h, Hessian(kSumOfSquares, {.mode = JacobianMode::kReverse})(
                       x, f)) == 0);
      CHECK(HaveOnePattern(h, SparseHessian(kSumOfSquares)(x, f)));
      CHECK((h - Sparse(h.transpose())).norm() == 0);
      const size_t moved = random() % x.size();
      x[moved] = static_cast<double>(random() % 9) / 4 - 1;
    }
  }
}

TEST_CASE("A kept sparse pattern follows branches, sizes and other arguments") {
  CheckKeptPatterns<RandomProgram>();
  CheckKeptPatterns<RandomBlocks>();
}

TEST_CASE("A kept sparse pattern notices the least change of structure") {
  // A row of `length` entries is found by colouring if short, else by blocks.
  const auto jacobian =
      SparseJacobian([](const std::vector<Real>& x, int length, int change) {
        Real sum = x[0];
        for (int i = 1; i < length; ++i) sum += x[i];
        const Real square = sum * sum;
        const Real last =
            change == 1 ? sum - x[20] : sum + x[change == 2 ? 21 : 20];
        return change == 3 ? std::vector{last, square}
                           : std::vector{square, last};
      });
  for (const int length : {2, 12}) {
    for (const int change : {0, 1, 0, 2, 0, 3, 0, 4}) {
      CAPTURE(length, change);
      std::vector<Doubles> expected(2, Doubles(change == 4 ? 23 : 22));
      std::fill_n(expected[0].begin(), length, 2 * length);
      std::fill_n(expected[1].begin(), length, 1);
      expected[1][change == 2 ? 21 : 20] = change == 1 ? -1 : 1;
      if (change == 3) std::swap(expected[0], expected[1]);
      const Doubles x(expected[0].size(), 1);
      CHECK(CountDifferences(jacobian(x, length, change), expected) == 0);
    }
  }
}

TEST_CASE("Blocks of long rows take one call, and keep to the zero rule") {
  int calls = 0;
  const auto jacobian = SparseJacobian([&](const auto& x) {
    ++calls;
    std::vector<ScalarOf<decltype(x)>> y;
    for (size_t first = 0; first + 12 <= x.size(); ++first) {
      auto sum = x[first];
      for (size_t i = 1; i < 12; ++i) sum += x[first + i];
      y.insert(y.end(), {sum, sum + sqrt(x[first]), sum + cos(sqrt(x[first])),
                         sum + 0 * sqrt(x[first])});
    }
    return y;
  });
  Doubles x(100, 4);
  CHECK(jacobian(x).coeff(1, 0) == 1.25);
  CHECK(calls == 1);
  x[0] = 0;
  const Sparse singular = jacobian(x);
  CHECK(singular.coeff(0, 0) == 1);
  CHECK(singular.coeff(1, 0) == std::numeric_limits<double>::infinity());
  CHECK(std::isnan(singular.coeff(2, 0)));
  CHECK(singular.coeff(3, 0) == 1);
  CHECK(singular.coeff(5, 1) == 1.25);
  x[0] = 1;
  calls = 0;
  CHECK(jacobian(x).coeff(1, 0) == 1.5);
  CHECK(calls == 1);
}

TEST_CASE("Long rows that share a long chain are found by colouring") {
  int calls = 0;
  const auto f = [&](const auto& x) {
    ++calls;
    std::vector<ScalarOf<decltype(x)>> y = {x[0]};
    for (size_t i = 1; i < 2000; ++i) y.push_back(y.back() + x[i % 12]);
    return y;
  };
  const Sparse jacobian = SparseJacobian(f)(Doubles(12));
  CHECK(calls == 3);
  CHECK(CountDifferences(jacobian, Jacobian(f)(Doubles(12))) == 0);
}

TEST_CASE("Into sets a matrix in any state, and reuses its storage") {
  const RandomBlocks f(7);
  const auto jacobian = SparseJacobian(kRun);
  const Sparse expected = jacobian(f.x, f);
  Sparse uncompressed = expected;
  uncompressed.reserve(Eigen::VectorXi::Constant(expected.cols(), 3));
  Sparse other_rows = expected;
  std::fill_n(other_rows.innerIndexPtr(), other_rows.nonZeros(), 0);
  Sparse larger = Eigen::MatrixXd::Ones(90, 70).sparseView();
  Sparse empty;
  for (Sparse* matrix : {&uncompressed, &other_rows, &larger, &empty}) {
    jacobian.Into(*matrix, f.x, f);
    CHECK(matrix->isCompressed());
    CHECK(HaveOnePattern(*matrix, expected));
    const double* const values = matrix->valuePtr();
    const int* const rows = matrix->innerIndexPtr();
    const int* const starts = matrix->outerIndexPtr();
    matrix->coeffs() = 7;
    jacobian.Into(*matrix, f.x, f);
    CHECK((*matrix - expected).norm() == 0);
    CHECK(matrix->valuePtr() == values);
    CHECK(matrix->innerIndexPtr() == rows);
    CHECK(matrix->outerIndexPtr() == starts);
  }
  SparseJacobian([](const auto& x) { return x; }).Into(larger, Doubles());
  CHECK(larger.rows() + larger.cols() == 0);
  SparseHessian([](const auto& x) { return x[0]; }).Into(larger, Doubles(3));
  CHECK(larger.size() == 9);
  CHECK(larger.nonZeros() == 0);
}

TEST_CASE("Into writes its matrix only after the last call of the function") {
  const auto scaled = SparseJacobian([](const auto& x, const Sparse& by) {
    if (x[0] < 0) throw std::domain_error("negative");
    return std::vector{by.coeff(0, 0) * x[0] * x[1], x[0] + x[1], x[0] - x[1]};
  });
  Sparse matrix(1, 1);
  matrix.insert(0, 0) = 2;
  scaled.Into(matrix, Doubles{3, 5}, matrix);
  CHECK(CountDifferences(matrix, {{10, 6}, {1, 1}, {1, -1}}) == 0);
  CHECK_THROWS_AS(scaled.Into(matrix, Doubles{-1, 5}, matrix),
                  std::domain_error);
  CHECK(CountDifferences(matrix, {{10, 6}, {1, 1}, {1, -1}}) == 0);
}

TEST_CASE("Threads share one sparse derivative and its copies", "[threads]") {
  const auto jacobian = SparseJacobian(kRun);
  const auto forward = SparseJacobian(kRun, {.mode = JacobianMode::kForward});
  const auto hessian = SparseHessian(kSumOfSquares);
  std::vector<int> failures(4);
  std::vector<std::thread> threads;
  threads.reserve(failures.size());
  for (unsigned thread = 0; thread < failures.size(); ++thread) {
    threads.emplace_back([&, thread, copy = hessian] {
      Sparse matrix;
      for (unsigned call = 0; call < 16; ++call) {
        const RandomBlocks f((call + thread) / 4);
        const auto dense = Jacobian(f)(f.x);
        jacobian.Into(matrix, f.x, f);
        failures[thread] += CountDifferences(matrix, dense) != 0;
        failures[thread] += CountDifferences(forward(f.x, f), dense) != 0;
        failures[thread] += (copy(f.x, f) - hessian(f.x, f)).norm() != 0;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(failures == std::vector<int>(4));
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
