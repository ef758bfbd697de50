// The sparse factorisations on random patterns, against their defining
// equations.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <random>
#include <set>
#include <vector>

#include "tapeflow/optim/flat/sparse/factor.h"
#include "tapeflow/optim/flat/sparse/qr.h"
#include "tests/support/catch.h"

namespace tapeflow::sparse_factor_test {
namespace {

namespace flat = internal::flat;
using flat::Vector;
using internal::scalar::Pattern;

double Uniform(std::mt19937& random) {
  return static_cast<double>(random() % 2001) / 1000 - 1;
}

// Groups of rows that join runs of columns. Some have a hub, or a long row.
flat::JacobianRows RandomJacobian(std::mt19937& random) {
  const auto below = [&](int bound) {
    return static_cast<int>(random() % bound);
  };
  const int run = 1 + below(6);
  const int n = 1 + below(140);
  const bool has_hub = below(3) == 0;
  Pattern pattern = {n};
  for (int group = below(3 * n / run + 2); group > 0; --group) {
    std::set<int> columns;
    for (int k = below(60) == 0 ? n : below(4); k > 0; --k) {
      const int first = below(n) / run * run;
      for (int j = first; j < std::min(n, first + run); ++j) columns.insert(j);
    }
    if (has_hub) columns.insert(0);
    for (int rows = 1 + below(run); rows > 0; --rows) {
      pattern.columns.insert(pattern.columns.end(), columns.begin(),
                             columns.end());
      pattern.EndRow();
    }
  }
  Vector values(pattern.columns.size());
  for (double& value : values) value = Uniform(random);
  return {static_cast<size_t>(pattern.num_rows()), static_cast<size_t>(n),
          std::make_shared<const Pattern>(pattern), values};
}

TEST_CASE("Sparse Cholesky and QR solve damped least squares") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 40; ++trial) {
    const flat::JacobianRows j = RandomJacobian(random);
    CAPTURE(trial, j.num_rows, j.num_columns);
    Vector r(j.num_rows);
    for (double& element : r) element = Uniform(random);
    // The gradient of |J x - r|² + λ |x|².
    const auto slope = [&](const Vector& x, double lambda) {
      Vector misfit = j.Times(x);
      flat::AddMultiple(-1, r, misfit);
      Vector gradient = j.TransposeTimes(misfit);
      flat::AddMultiple(lambda, x, gradient);
      return flat::MaxNorm(gradient);
    };
    const auto all = [&](double value) { return Vector(j.num_columns, value); };
    flat::SparseFactor factor(j.pattern);
    factor.Load(j, all(1));
    REQUIRE(factor.Cholesky(all(0.25)));
    CHECK(slope(factor.Solve(j.TransposeTimes(r)), 0.25) < 1e-11);
    CHECK(slope(flat::SparseQr(factor, all(0.5), r, 0).Solution(), 0.25) <
          1e-11);
    // Most of these matrices are rank deficient.
    CHECK(slope(flat::SparseQr(factor, all(0), r, 1e-9).Solution(), 0) < 1e-6);
    CHECK_FALSE(factor.Cholesky(all(-1e6)));
    // Any rows may be kept out of the panels.
    std::vector<int> apart;
    for (int i = 1; i < static_cast<int>(j.num_rows); i += 1 + i)
      apart.push_back(i);
    flat::SparseFactor product(j.pattern, apart);
    product.Load(j, all(1));
    REQUIRE(product.Cholesky(all(0.25)));
    CHECK(slope(product.Solve(j.TransposeTimes(r)), 0.25) < 1e-11);
  }
}

TEST_CASE("The order of a sparse factor keeps its fill low") {
  constexpr int kSide = 40;
  Pattern grid = {kSide * kSide};
  Pattern star = grid;
  const auto link = [](Pattern& pattern, int a, int b) {
    pattern.columns.insert(pattern.columns.end(), {a, b});
    pattern.EndRow();
  };
  for (int i = 1; i < kSide * kSide; ++i) {
    if (i % kSide > 0) link(grid, i - 1, i);
    if (i >= kSide) link(grid, i - kSide, i);
    link(star, 0, i);
  }
  // In their own orders they have 64,000 and 1,280,000 entries.
  CHECK(flat::Supernodes(grid).factor.offsets.back() < 42'000);
  CHECK(flat::Supernodes(star).factor.offsets.back() < 4'000);
}

}  // namespace
}  // namespace tapeflow::sparse_factor_test
