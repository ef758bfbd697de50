#include <tapeflow/optim/solvers.h>

#include <array>
#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "tests/support/callable.h"
#include "tests/support/catch.h"

namespace tapeflow::levenberg_marquardt_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;
using optim::Stop;
using Point = std::vector<double>;
using Reals = std::vector<Real>;

// One type of function keeps this file quick to compile.
optim::Solution<Point> Fit(
    const testing::Callable<Reals(const Reals&)>& residuals, const Point& x0,
    const optim::LevenbergMarquardtOptions& options = {}) {
  return optim::LevenbergMarquardt(residuals, x0, options);
}

Reals Valley(const Reals& x) { return {10 * (x[1] - x[0] * x[0]), 1 - x[0]}; }

TEST_CASE("Levenberg-Marquardt takes the same steps in any units") {
  const auto plain = Fit(Valley, {-1.2, 1});
  CHECK(plain.converged());
  CHECK_THAT(plain.x[0], WithinAbs(1, 1e-10));
  const double unit = std::ldexp(1, GENERATE(-100, 100));
  const auto scaled = Fit(
      [&](const Reals& x) {
        const Reals r = Valley({x[0] / unit, x[1] * unit});
        return Reals{r[0] * unit, r[1] * unit};
      },
      {-1.2 * unit, 1 / unit});
  CHECK(scaled.evaluations == plain.evaluations);
  CHECK_THAT(scaled.x[0], WithinRel(unit, 1e-10));
}

TEST_CASE("Levenberg-Marquardt solves what the normal equations cannot") {
  // 1 + 1e-20 rounds to 1, so JᵀJ is singular.
  const auto fit = Fit(
      [](const Reals& x) {
        return Reals{x[0] + x[1] - 3, 1e-10 * (x[0] - 1), 1e-10 * (x[1] - 2)};
      },
      {0, 0});
  CHECK(fit.converged());
  CHECK_THAT(fit.x[0], WithinAbs(1, 1e-8));
}

TEST_CASE("Levenberg-Marquardt does not wander where the data decide nothing") {
  const auto fit = Fit(
      [](const Reals& x) {
        const Real sum = x[0] + 3 * x[2];
        return Reals{0.1 * sum - 1, 0.7 * sum - 2, 0.3 * sum};
      },
      {0, 7, 0});
  CHECK(fit.converged());
  CHECK_THAT(fit.x[0], WithinAbs(0.75 / 0.59, 1e-9));
  CHECK(fit.x[1] == 7);
  CHECK_THAT(fit.x[2], WithinAbs(0.25 / 0.59, 1e-9));

  const auto wide =
      Fit([](const Reals& x) { return Reals{x[0] * x[1] - 4}; }, {1, 1});
  CHECK(wide.converged());
  CHECK_THAT(wide.x[0], WithinAbs(2, 1e-9));
  CHECK(Fit([](const Reals&) { return Reals{}; }, {1}).converged());
  CHECK(Fit([](const Reals&) { return Reals{2}; }, {}).value == 4);
}

TEST_CASE("Levenberg-Marquardt converges where the Jacobian ends singular") {
  const auto powell = Fit(
      [](const Reals& x) {
        return Reals{x[0] + 10 * x[1], x[2] - x[3], pow(x[1] - 2 * x[2], 2),
                     pow(x[0] - x[3], 2)};
      },
      {3, -1, 0, 1});
  CHECK(powell.converged());
  CHECK(powell.value < 1e-40);
  const auto raised =
      Fit([](const Reals& x) { return Reals{x[0] * x[0] + 1}; }, {3.3});
  CHECK(raised.converged());
  CHECK_THAT(raised.x[0], WithinAbs(0, 1e-6));
}

TEST_CASE("Levenberg-Marquardt backs off from NaN, and says when it cannot") {
  int nans = 0;
  const auto logarithm = [&](const Reals& x) {
    nans += x[0] < 5 ? 1 : 0;
    return Reals{log(x[0] - 5) + 4};
  };
  const auto fit = Fit(logarithm, {6});
  CHECK(nans > 0);
  CHECK(fit.converged());
  CHECK_THAT(fit.x[0], WithinAbs(5 + std::exp(-4), 1e-9));

  CHECK(Fit(logarithm, {1}).stop == Stop::kNotFiniteAtStart);
  CHECK(Fit([](const Reals& x) { return Reals{sqrt(x[0]) - 1}; }, {0}).stop ==
        Stop::kNotFiniteAtStart);

  const auto cliff = Fit(
      [](const Reals& x) {
        return Reals{x[0] < 2 ? x[0] - 3
                              : Real(std::numeric_limits<double>::quiet_NaN())};
      },
      {0});
  CHECK(cliff.stop == Stop::kNotFinite);
  CHECK_THAT(cliff.x[0], WithinAbs(2, 1e-9));
  CHECK_THAT(cliff.value, WithinAbs(1, 1e-8));
}

TEST_CASE("Levenberg-Marquardt says why it stopped short") {
  const auto cut = Fit(Valley, {-1.2, 1}, {.max_iterations = 2});
  CHECK(cut.stop == Stop::kMaxIterations);
  CHECK(cut.value < 24);
  const auto asked = Fit(Valley, {-1.2, 1},
                         {.on_progress = [](const optim::Progress& progress) {
                           return progress.iterations < 2;
                         }});
  CHECK(asked.stop == Stop::kCallback);
  CHECK(asked.x == cut.x);

  const auto wrong = Fit(
      [](const Reals& x) { return Reals{2 * StopGradient(x[0]) - x[0] - 5}; },
      {1});
  CHECK(wrong.stop == Stop::kNoDescent);
  CHECK(wrong.x == Point{1});
}

TEST_CASE(
    "Levenberg-Marquardt refuses a changing number of residuals and bad "
    "options") {
  CHECK_THROWS_WITH(
      Fit([](const Reals& x) { return Reals(x[0] == 1 ? 2 : 3, x[0]); }, {1}),
      ContainsSubstring("2 residuals and then 3"));
  CHECK_THROWS_WITH(Fit(Valley, {0, 0}, {.step_tolerance = -1}),
                    ContainsSubstring("step_tolerance is -1"));
}

template <class T>
struct Wave {
  T height;
  std::array<T, 2> phase;
  TAPEFLOW_FIELDS(height, phase);
};

TEST_CASE("The solvers take a struct, and residuals that are a tree") {
  const auto residuals = [](const auto& wave) {
    return std::pair(wave.height - 2,
                     std::array{wave.height * sin(wave.phase[0]) - 1,
                                wave.phase[1] - wave.phase[0]});
  };
  const Wave<double> start = {1, {0, 0}};
  CHECK_THAT(optim::LevenbergMarquardt(residuals, start).x.phase[1],
             WithinAbs(std::asin(0.5), 1e-9));

  const auto loss = [&](const auto& wave) {
    const auto [first, rest] = residuals(wave);
    return first * first + rest[0] * rest[0] + rest[1] * rest[1];
  };
  const auto low = optim::Lbfgs(
      loss, start, optim::Bounds{.upper = Wave<double>{1.5, {9, 9}}});
  CHECK(low.x.height == 1.5);
  CHECK_THAT(low.x.phase[1], WithinAbs(std::asin(1 / 1.5), 1e-7));
}

}  // namespace
}  // namespace tapeflow::levenberg_marquardt_test
