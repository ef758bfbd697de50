// Levenberg-Marquardt on large problems, and its bounds, losses and covariance.

#include <tapeflow/optim/solvers.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <random>
#include <utility>
#include <vector>

#include "tests/support/callable.h"
#include "tests/support/catch.h"

namespace tapeflow::sparse_least_squares_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;
using optim::Stop;
using Point = std::vector<double>;
using Reals = std::vector<Real>;
using Box = optim::Bounds<Point, Point>;
// One type of each keeps this file quick to compile.
using Residuals = testing::Callable<Reals(const Reals&)>;
using Mixed =
    testing::Callable<std::pair<Reals, optim::Robust<Reals>>(const Reals&)>;
using Loss = testing::Callable<Real(const Reals&)>;

constexpr double kInf = std::numeric_limits<double>::infinity();

optim::Solution<Point> Fit(const Residuals& f, const Point& x0) {
  return optim::LevenbergMarquardt(f, x0);
}

Loss SumOfSquares(const Residuals& residuals) {
  return [=](const Reals& x) {
    Real sum = 0;
    for (const Real& r : residuals(x)) sum += r * r;
    return sum;
  };
}

// The largest slope of `loss` that no bound blocks.
double Slope(const Loss& loss, const Point& x, const Box& box = {}) {
  const Point gradient = Grad(loss)(x);
  double largest = 0;
  for (size_t j = 0; j < x.size(); ++j) {
    const Point& side = gradient[j] > 0 ? box.lower : box.upper;
    if (side.empty() || side[j] != x[j])
      largest = std::max(largest, std::abs(gradient[j]));
  }
  return largest;
}

Reals Chain(const Reals& x) {
  Reals r;
  for (size_t i = 0; i + 1 < x.size(); ++i) {
    r.push_back(10 * (x[i + 1] - x[i] * x[i]));
    r.push_back(x[i] - 1 - 0.1 * std::sin(i));
  }
  return r;
}

TEST_CASE("Levenberg-Marquardt notices sparsity") {
  // A step of the tape leaves the Jacobian to colouring.
  const auto cube = CustomGradient([](const auto& x) {
    return std::pair(x * x * x, [x](const auto& dy) { return 3 * x * x * dy; });
  });
  const Residuals with_step = [&](Reals x) {
    for (size_t i = x.size(); --i > 0;) x[i] += 0.01 * cube(x[i - 1]);
    return Chain(x);
  };
  const auto stepped = Fit(with_step, Point(200, 1.2));
  CHECK(stepped.converged());
  CHECK(Slope(SumOfSquares(with_step), stepped.x) < 1e-6);

  // A dense Jacobian of this would take 400 MB, and its QR many minutes.
  const auto large = Fit(Chain, Point(5000, 1.2));
  CHECK(large.converged());
  CHECK(large.evaluations < 15);
  CHECK(Slope(SumOfSquares(Chain), large.x) < 1e-7);
}

TEST_CASE("Sparse least squares takes a template, with a shared unknown") {
  const auto residuals = []<class T>(const std::pair<T, std::vector<T>>& p) {
    const auto& [rate, heights] = p;
    std::vector<T> r;
    for (size_t i = 0; i < heights.size(); ++i) {
      // At the start this is zero times infinity, which no block sweep does.
      const T masked = 0 * sqrt(heights[i] - 1);
      for (const double t : {0.0, 1.0, 2.0})
        r.push_back(masked + heights[i] * exp(-rate * t) -
                    (2.0 + i) * std::exp(-t / 2));
    }
    return r;
  };
  const auto fit =
      optim::LevenbergMarquardt(residuals, std::pair(0.4, Point(60, 1.0)));
  CHECK(fit.converged());
  CHECK_THAT(fit.x.first, WithinAbs(0.5, 1e-12));
  CHECK_THAT(fit.x.second[59], WithinAbs(61, 1e-10));
}

TEST_CASE("Sparse least squares follows a pattern that changes") {
  // Each unknown is tied to the one that its value points at.
  const Residuals residuals = [](const Reals& x) {
    Reals r;
    for (size_t i = 0; i < x.size(); ++i) {
      r.push_back(x[i] * x[i] - 9 - std::sin(i));
      const size_t other = (i + (x[i] > 2 ? 7 : 1)) % x.size();
      r.push_back(x[i] - x[other]);
    }
    return r;
  };
  const auto fit = Fit(residuals, Point(80, 1.0));
  CHECK(fit.converged());
  CHECK(*std::ranges::min_element(fit.x) > 2);
  CHECK(Slope(SumOfSquares(residuals), fit.x) < 1e-7);
}

TEST_CASE("Sparse least squares solves what the normal equations cannot") {
  const double weak = GENERATE(1e-6, 1e-8, 1e-10);
  const auto fit = Fit(
      [&](const Reals& x) {
        Reals r;
        for (size_t i = 0; i < x.size(); i += 2) {
          r.insert(r.end(), {x[i] + x[i + 1] - 3, weak * (x[i] * x[i] - 1),
                             weak * (x[i + 1] - 2)});
        }
        return r;
      },
      Point(60, 0.3));
  CAPTURE(weak, fit.stop, fit.evaluations);
  CHECK(fit.converged());
  CHECK(fit.evaluations < 60);
  CHECK_THAT(fit.x[58], WithinAbs(1, 1e-6));
}

TEST_CASE("Sparse least squares takes unknowns that the data do not decide") {
  // Only differences around a ring matter, and the last unknown does not.
  const Residuals ring = [](const Reals& x) {
    Reals r;
    for (size_t i = 0; i < 100; ++i)
      r.push_back(sinh(x[(i + 1) % 100] - x[i]) - 0.1 - std::sin(i));
    return r;
  };
  const auto fit = Fit(ring, Point(101, 5.0));
  CAPTURE(fit.stop, fit.evaluations);
  CHECK(fit.converged());
  CHECK(fit.evaluations < 60);
  CHECK(Slope(SumOfSquares(ring), fit.x) < 1e-7);
  CHECK_THAT(fit.x[0], WithinAbs(5, 3));
  CHECK(fit.x[100] == 5);
  Box box = {Point(101, -kInf), Point(101, kInf)};
  CHECK_THROWS_WITH(
      optim::Covariance(ring, fit.x, box),
      ContainsSubstring("no residual has a slope by unknown 100"));
  box.lower[100] = box.upper[100] = 5;
  CHECK_THROWS_WITH(optim::Covariance(ring, fit.x, box),
                    ContainsSubstring("rank deficient"));
  box.lower[0] = box.upper[0] = fit.x[0];
  const auto covariance = optim::Covariance(ring, fit.x, box);
  CHECK(covariance(0, 0) == 0);
  CHECK(covariance(50, 50) > covariance(1, 1));
}

TEST_CASE("Sparse least squares takes a few residuals that read all unknowns") {
  // Two chains, whose levels only the sums decide. With a dense factor the
  // large one would take minutes. One sum leaves a freedom, which needs QR.
  const auto [n, has_both] =
      GENERATE(std::pair(4000, true), std::pair(200, false));
  const auto fit = Fit(
      [n = n, has_both = has_both](const Reals& x) {
        Reals r(2);
        for (int i = 0; i < n; ++i) {
          const Real error = x[i] - std::sin(i);
          r[0] += error;
          if (has_both) r[1] += i % 2 == 0 ? error : 3 * error;
          if (i > 1) r.push_back(sinh(error - x[i - 2] + std::sin(i - 2)));
        }
        return r;
      },
      Point(n, 1.0));
  CAPTURE(n, fit.stop, fit.evaluations);
  CHECK(fit.converged());
  CHECK(fit.evaluations < 60);
  CHECK(fit.value < 1e-18);
  if (has_both) CHECK_THAT(fit.x[7], WithinAbs(std::sin(7), 1e-10));
}

TEST_CASE("Levenberg-Marquardt frees a whole run of unknowns from a bound") {
  // A string starts on a parabola, and rises off it a point at a time. Either a
  // tolerance or an offset that cancels makes each of those steps look slight.
  constexpr int kSize = 99;
  const bool has_tolerance = GENERATE(false, true);
  Box box = {{}, Point(kSize, kInf)};
  for (int i = 1; i <= kSize; ++i)
    box.lower.push_back(0.36 - std::pow(i / 50.0 - 1, 2));
  const Residuals string = [&](const Reals& x) {
    Reals r(kSize + 1, has_tolerance ? 0 : 1e5);
    for (int i = 0; i < kSize; ++i) {
      r[i] += x[i];
      r[i + 1] -= x[i];
    }
    return r;
  };
  const auto fit = optim::LevenbergMarquardt(
      string, box.lower, box, {.step_tolerance = has_tolerance ? 0.1 : 0});
  CAPTURE(has_tolerance, fit.stop);
  CHECK(fit.converged());
  // It follows the tangent from its end, which touches at the 40th point.
  CHECK_THAT(fit.x[19], WithinAbs(0.16, 1e-8));
}

TEST_CASE("Sparse least squares finds a minimum in any units") {
  const auto plain = Fit(Chain, Point(60, 1.2));
  const double height = GENERATE(1e-200, 1e200);
  const auto unit = [](size_t i) { return i % 3 == 0 ? 1e-20 : 1e20; };
  Point start;
  for (size_t i = 0; i < 60; ++i) start.push_back(1.2 * unit(i));
  const auto fit = Fit(
      [&](Reals x) {
        for (size_t i = 0; i < x.size(); ++i) x[i] /= unit(i);
        Reals r = Chain(x);
        for (Real& element : r) element *= height;
        return r;
      },
      start);
  CHECK(fit.converged());
  for (size_t i = 0; i < 60; ++i)
    CHECK_THAT(fit.x[i] / unit(i), WithinAbs(plain.x[i], 1e-8));
}

TEST_CASE("Sparse least squares does not take a saddle for a minimum") {
  // The last unknown starts on a maximum, where its column is not zero.
  const auto fit = Fit(
      [](const Reals& x) {
        Reals r = Chain(Reals(x.begin(), x.end() - 1));
        r.insert(r.end(), {cos(x.back()) + 1, sin(x.back())});
        return r;
      },
      [] {
        Point start(81, 1.2);
        start.back() = 0;
        return start;
      }());
  CHECK(fit.converged());
  CHECK_THAT(std::cos(fit.x.back()), WithinAbs(-1, 1e-10));
}

TEST_CASE(
    "Sparse least squares looks beyond a branch that ignores an unknown") {
  const auto fit = Fit(
      [](const Reals& x) {
        Reals r = Chain(Reals(x.begin() + 1, x.end()));
        r.push_back(x[0] > 3 ? x[0] - 5 : Real(3));
        return r;
      },
      Point(60, 1.2));
  CHECK(fit.converged());
  CHECK_THAT(fit.x[0], WithinAbs(5, 1e-10));
}

TEST_CASE("Levenberg-Marquardt keeps within bounds, and ends at their best") {
  std::mt19937 random(1);
  const auto uniform = [&] {
    return static_cast<double>(random() % 1000) / 1000;
  };
  for (int trial = 0; trial < 24; ++trial) {
    const size_t n = trial % 4 == 0 ? 70 : 2 + trial % 7;
    Box box;
    Point start;
    for (size_t j = 0; j < n; ++j) {
      const double low = 0.5 + uniform() * 0.7;
      box.lower.push_back(uniform() < 0.3 ? -kInf : low);
      box.upper.push_back(
          uniform() < 0.1 && box.lower[j] == low ? low : low + uniform());
      start.push_back(3 * uniform());
    }
    bool has_left = false;
    const Residuals watched = [&](const Reals& x) {
      for (size_t j = 0; j < n; ++j)
        has_left |= x[j] < box.lower[j] || x[j] > box.upper[j];
      return Chain(x);
    };
    const auto fit = optim::LevenbergMarquardt(watched, start, box);
    CAPTURE(trial, fit.stop, fit.evaluations);
    CHECK(fit.converged());
    CHECK_FALSE(has_left);
    // The curvature is about 1000, so this is an error of 1e-7.
    const double slope = Slope(SumOfSquares(Chain), fit.x, box);
    CHECK(slope < 1e-4);
    CHECK_THAT(fit.gradient_norm, WithinAbs(slope, 1e-10));
  }
  CHECK_THROWS_WITH(
      optim::LevenbergMarquardt(Residuals(Chain), Point(2),
                                Box{{0, 1}, {1, 0}}),
      ContainsSubstring("LevenbergMarquardt: no number lies between"));
}

TEST_CASE(
    "A robust loss has its formula, over blocks and beside plain residuals") {
  struct Case {
    optim::RobustLoss loss;
    testing::Callable<Real(const Real&)> rho;
  };
  const auto own = [](const auto& s) { return 4 * s / (4 + s); };
  const std::vector<Case> cases = {
      {optim::HuberLoss(2),
       [](const Real& s) { return s < 4 ? s : 4 * sqrt(s) - 4; }},
      {optim::SoftL1Loss(2),
       [](const Real& s) { return 8 * (sqrt(1 + s / 4) - 1); }},
      {optim::CauchyLoss(2), [](const Real& s) { return 4 * log(1 + s / 4); }},
      {optim::TukeyLoss(2),
       [](const Real& s) {
         return 4 * (1 - pow(fmax(1 - s / 4, 0.0), 3)) / 3;
       }},
      {optim::RobustLoss(own), own},
      {{}, [](const Real& s) { return s; }}};
  const int block = GENERATE(1, 2);
  const size_t n = GENERATE(2, 60);
  for (const Case& c : cases) {
    // Each pair of unknowns is seen five times, and once far off.
    const Mixed residuals = [&](const Reals& x) {
      Reals seen;
      for (int k = 0; k < 5; ++k) {
        for (size_t j = 0; j < n; ++j)
          seen.push_back(x[j] - 1 -
                         (k == 0 ? 30 : 0.5 * std::sin(k + 5.0 * j)));
      }
      return std::pair(Reals{0.1 * (x[0] - 40)},
                       optim::Robust{seen, c.loss, block});
    };
    const Loss value = [&](const Reals& x) {
      const auto [plain, robust] = residuals(x);
      Real sum = plain[0] * plain[0];
      for (size_t i = 0; i < 5 * n; i += block) {
        const Real* r = &robust.residuals[i];
        sum += c.rho(r[0] * r[0] + (block == 2 ? r[1] * r[1] : 0));
      }
      return sum;
    };
    const auto fit = optim::LevenbergMarquardt(residuals, Point(n, 0.5));
    CAPTURE(&c - cases.data(), block, n, fit.stop, fit.evaluations);
    CHECK(fit.converged());
    CHECK_THAT(fit.value, WithinRel(ValueAndGrad(value)(fit.x).first, 1e-12));
    CHECK(Slope(value, fit.x) < 1e-5);
    CHECK((fit.x[1] < 2) != c.loss.is_plain());
  }
}

TEST_CASE("Robust losses refuse what they cannot mean") {
  const auto fit = [](const optim::RobustLoss& loss, int block) {
    const Mixed residuals = [&](const Reals& x) {
      return std::pair(Reals(), optim::Robust{x, loss, block});
    };
    return optim::LevenbergMarquardt(residuals, Point(3, 5.0));
  };
  CHECK_THROWS_WITH(optim::HuberLoss(0), ContainsSubstring("the scale is 0"));
  CHECK_THROWS_AS(optim::CauchyLoss(std::nan("")), Error);
  CHECK_THROWS_WITH(fit({}, 2),
                    ContainsSubstring("3 residuals cannot be divided"));
  CHECK_THROWS_WITH(fit(optim::RobustLoss([](auto s) { return 100 - s; }), 1),
                    ContainsSubstring("neither negative nor falling"));
  CHECK(fit(optim::TukeyLoss(1), 3).stop == Stop::kPlateau);
}

TEST_CASE("The covariance is the inverse of the normal matrix") {
  const size_t n = GENERATE(3, 60);
  const Residuals chain = Chain;
  const Point x = Fit(chain, Point(n, 1.2)).x;
  const auto covariance = optim::Covariance(chain, x);
  REQUIRE(covariance.size() == std::ssize(x));
  const std::vector<Point> inverse = covariance.Dense();
  const std::vector<Point> jacobian =
      Jacobian([](const Reals& at) { return Chain(at); })(x);
  for (const size_t j : {size_t{0}, n / 2, n - 1}) {
    Point column(n);
    for (const Point& row : jacobian) {
      internal::flat::AddMultiple(internal::flat::Dot(row, inverse[j]), row,
                                  column);
    }
    column[j] -= 1;
    CHECK(internal::flat::MaxNorm(column) < 1e-11);
  }
  const auto block = covariance.Block(1, 0, 2, 3);
  CHECK_THAT(block[1][0], WithinRel(inverse[2][0], 1e-9));
  CHECK_THAT(covariance.Block(1, 2)[1][1], WithinRel(inverse[2][2], 1e-9));
  CHECK_THROWS_WITH(covariance.Block(2, n), ContainsSubstring("is not within"));
}

TEST_CASE("The covariance of a weak fit is right, or an error") {
  const auto weak = [](double w) -> Residuals {
    return
        [=](const Reals& x) { return Reals{x[0] + x[1], w * (x[0] - x[1])}; };
  };
  CHECK_THAT(optim::Covariance(weak(1e-9), Point(2))(0, 0),
             WithinRel(0.25e18, 1e-6));
  CHECK_THROWS_WITH(optim::Covariance(weak(1e-15), Point(2)),
                    ContainsSubstring("rank deficient"));
  CHECK_THROWS_WITH(optim::Covariance(weak(kInf), Point(2)),
                    ContainsSubstring("NaN or infinite"));
  // No pivot of this triangle is small, and yet it is singular to rounding.
  const Residuals doubling = [](const Reals& x) {
    Reals r = {x[0]};
    for (size_t j = 1; j < x.size(); ++j) r.push_back(x[j] - 2 * x[j - 1]);
    return r;
  };
  CHECK_THROWS_WITH(optim::Covariance(doubling, Point(70)),
                    ContainsSubstring("rank deficient"));
  // An outlier that Tukey's loss rejects tells nothing.
  const Mixed seen = [](const Reals& x) {
    return std::pair(Reals{2 * x[0]},
                     optim::Robust{Reals{x[0] - 9}, optim::TukeyLoss(1)});
  };
  CHECK_THAT(optim::Covariance(seen, Point(1))(0, 0), WithinRel(0.25, 1e-14));
}

TEST_CASE("Both solvers shorten a step at which the library throws") {
  int failures = 0;
  ErrorCode code = ErrorCode::kInvalidArgument;
  const Residuals residuals = [&](const Reals& x) {
    if (x[0] > 5.5) return Reals{log(x[0] - 5.5) + 4};
    ++failures;
    throw Error(code, "Cholesky: the matrix is not positive definite");
  };
  for (const bool is_lbfgs : {false, true}) {
    const auto solve = [&](double start) {
      return is_lbfgs ? optim::Lbfgs(SumOfSquares(residuals), Point{start})
                      : Fit(residuals, {start});
    };
    failures = 0;
    code = ErrorCode::kInvalidArgument;
    const auto fit = solve(6);
    CHECK(failures > 0);
    CHECK(fit.converged());
    CHECK_THAT(fit.x[0], WithinAbs(5.5 + std::exp(-4), 1e-9));
    CHECK_THAT(fit.last_error, ContainsSubstring("not positive definite"));
    CHECK_THROWS_AS(solve(1), Error);
    code = ErrorCode::kUnavailable;
    CHECK_THROWS_AS(solve(6), Error);
  }
}

TEST_CASE("Levenberg-Marquardt does not converge where errors bar its way") {
  // The valley is so narrow that neither axis alone could lower the value.
  const size_t n = GENERATE(2, 60);
  const bool is_lasting = GENERATE(false, true);
  bool has_failed = false;
  const auto fit = Fit(
      [&](const Reals& x) {
        has_failed = (has_failed && is_lasting) || x[0] + x[1] > 6;
        if (has_failed) throw Error(ErrorCode::kInvalidArgument, "Add: shapes");
        Reals r = {1e5 * (x[0] - x[1]), x[0] + x[1] - 10};
        for (size_t j = 2; j < n; ++j) r.push_back(x[j] - 2);
        return r;
      },
      Point(n, 1.0));
  CAPTURE(n, is_lasting);
  CHECK(fit.stop == Stop::kNotFinite);
  CHECK(fit.last_error == "Add: shapes");
  if (!is_lasting) CHECK_THAT(fit.x[0], WithinAbs(3, 1e-6));
}

}  // namespace
}  // namespace tapeflow::sparse_least_squares_test
