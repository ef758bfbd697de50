// Sparsity, bounds, losses, manifolds and covariance on tensors.

#include <tapeflow/tapeflow.h>

#include <cmath>
#include <cstdint>
#include <random>
#include <utility>
#include <vector>

#include "src/optim/probed_jacobian.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"

namespace tapeflow::tensor_least_squares_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using Residuals = testing::Callable<Tensor(const Tensor&)>;
constexpr DType kDouble = DType::kFloat64;

double Largest(const Tensor& x) {
  return Cast(Max(Abs(x)), kDouble).item<double>();
}

double Slope(const Residuals& f, const Tensor& x) {
  return Largest(Grad([&](const Tensor& at) { return Sum(Square(f(at))); })(x));
}

Tensor Chain(const Tensor& x) {
  const int64_t n = x.size();
  const Tensor left = Slice(x, 0, 0, n - 1);
  return Concat({10 * (Slice(x, 0, 1, n) - Square(left)),
                 left - 1 - 0.1 * Sin(Cast(Arange(n - 1), x.dtype()))});
}

TEST_CASE("Probing finds every entry of a Jacobian, as its pattern grows") {
  constexpr int kSize = 150;
  struct Entry {
    int i, j;
    double value;
  };
  std::vector<Entry> entries;
  for (int i = 0; i + 10 < kSize; ++i)
    entries.insert(entries.end(), {{i, i, 1}, {i, i + 1, -1}});
  const auto products = [&](const std::vector<double>& directions, int count) {
    std::vector<double> results(count * kSize);
    for (int d = 0; d < count; ++d) {
      for (const auto [i, j, value] : entries)
        results[d * kSize + i] += value * directions[d * kSize + j];
    }
    return results;
  };
  internal::ProbedJacobian probed(kSize, kSize);
  std::mt19937 random(1);
  for (int trial = 0; trial < 20; ++trial) {
    const auto jacobian = probed.At(products);
    REQUIRE(jacobian.has_value());
    std::vector<double> dense(kSize * kSize);
    for (const auto [i, j, value] : entries) dense[i * kSize + j] += value;
    for (int i = 0; i < kSize; ++i) {
      jacobian->ForEachInRow(
          i, [&](size_t j, double value) { dense[i * kSize + j] -= value; });
    }
    CHECK(internal::flat::MaxNorm(dense) == 0);
    // No tolerance could tell this one from rounding.
    entries.push_back({static_cast<int>(random() % kSize),
                       static_cast<int>(random() % kSize), 1e-100});
  }
  for (int j = 0; j < kSize; ++j) entries.push_back({0, j, 1});
  CHECK_FALSE(probed.At(products).has_value());
}

TEST_CASE("Levenberg-Marquardt notices sparsity on tensors") {
  const DType dtype = GENERATE(DType::kFloat32, kDouble);
  const bool trace = GENERATE(false, true);
  // As a dense problem this would take minutes.
  const auto fit = optim::LevenbergMarquardt(
      Residuals(Chain), Full({1200}, 1.2, dtype), {.trace = trace});
  CAPTURE(dtype, trace, fit.stop);
  CHECK(fit.converged());
  CHECK(Slope(Chain, fit.x) < (dtype == kDouble ? 1e-7 : 1e-3));
}

TEST_CASE("A sparse pattern on tensors may change, or turn out dense") {
  const Tensor data = 9 + Sin(Cast(Arange(80), kDouble));
  const std::vector<Residuals> functions = {
      [&](const Tensor& x) {
        return Concat(
            {x * x - data, x - Where(x > 2, Roll(x, 7, 0), Roll(x, 1, 0))});
      },
      [&](const Tensor& x) {
        return Concat({x * x - data, Largest(x) > 2 ? x - Mean(x) : x - 3});
      },
      [&](const Tensor& x) { return Concat({x * x - data, x - Mean(x)}); }};
  for (const Residuals& f : functions) {
    const auto fit = optim::LevenbergMarquardt(f, Ones({80}, kDouble));
    CAPTURE(&f - functions.data(), fit.stop);
    CHECK(fit.converged());
    CHECK(Slope(f, fit.x) < 1e-6);
  }
}

// A user's manifold: unit vectors in the plane, by their angles.
struct Headings {
  Tensor x, y;
  TAPEFLOW_FIELDS(x, y);

  int64_t tangent_size() const { return x.size(); }
  Headings Plus(const Tensor& step) const {
    return {x * Cos(step) - y * Sin(step), x * Sin(step) + y * Cos(step)};
  }
};

struct Scene {
  optim::UnitQuaternions rotations;
  Tensor level;
  Headings headings;
  TAPEFLOW_FIELDS(rotations, level, headings);
};

TEST_CASE("Manifolds, losses, bounds and covariance work on tensors") {
  const int64_t count = GENERATE(2, 40);
  const bool trace = GENERATE(false, true);
  const Tensor target = Constant<double>({0.5, -0.5, 0.5, 0.5});
  const auto residuals = [&](const Scene& s) {
    const Tensor seen = s.level - Constant<double>({0, 0, 0, 50});
    return std::pair(std::vector{s.rotations.values - 3 * target, s.headings.x,
                                 s.headings.y - 1},
                     optim::Robust{seen, optim::HuberLoss(1), 2});
  };
  const auto scene = [&](const Tensor& q, double level, double x, double y) {
    return Scene{{BroadcastTo(q, {count, 4})},
                 Scalar(level),
                 {Full({count}, x, kDouble), Full({count}, y, kDouble)}};
  };
  const Scene start = scene(Constant<double>({1, 0, 0, 0}), 3, 1, 0);
  const Scene lower = scene(Scalar(-HUGE_VAL), 1, -HUGE_VAL, -HUGE_VAL);
  const auto fit = optim::LevenbergMarquardt(
      residuals, start, optim::Bounds{.lower = lower}, {.trace = trace});
  CAPTURE(count, trace, fit.stop);
  CHECK(fit.converged());
  CHECK(Largest(fit.x.rotations.values - target) < 1e-6);
  CHECK(Largest(fit.x.headings.y - 1) < 1e-12);
  CHECK(fit.x.level.item<double>() == 1);
  CHECK_THAT(fit.value, WithinAbs(4 * count + 2 * std::sqrt(2) - 1 +
                                      2 * std::hypot(1, 49) - 1,
                                  1e-9));
  const Tensor block = optim::Covariance(residuals, fit.x).Block(0, 3);
  CHECK(Largest(block - 4 * Eye(3, kDouble)) < 1e-12);
  CHECK_THROWS_WITH(optim::UnitQuaternions{Ones({3})}.tangent_size(),
                    ContainsSubstring("last axis must have the size 4"));
}

TEST_CASE("The solvers shorten a step that fails a factorisation") {
  const Residuals residuals = [](const Tensor& x) {
    return Log(Cholesky(Reshape(x - 5.5, {1, 1}))) + 2;
  };
  const auto loss = [&](const Tensor& x) { return Sum(Square(residuals(x))); };
  const bool trace = GENERATE(false, true);
  for (const auto& fit :
       {optim::LevenbergMarquardt(residuals, Scalar(6.0), {.trace = trace}),
        optim::Lbfgs(loss, Scalar(6.0), {.trace = trace})}) {
    CHECK(fit.converged());
    CHECK_THAT(fit.x.item<double>(), WithinAbs(5.5 + std::exp(-4), 1e-9));
    CHECK_THAT(fit.last_error, ContainsSubstring("not positive definite"));
  }
}

}  // namespace
}  // namespace tapeflow::tensor_least_squares_test
