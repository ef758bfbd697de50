#include <tapeflow/optim/solvers.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <sstream>
#include <vector>

#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/sweep.h"

namespace tapeflow::lbfgs_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;
using optim::Bounds;
using optim::Stop;
using Point = std::vector<double>;
using Reals = std::vector<Real>;
// One type of function keeps this file quick to compile.
using Function = testing::Callable<Real(const Reals&)>;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

optim::Solution<Point> Minimum(const Function& f, const Point& x0,
                               const optim::LbfgsOptions& options = {}) {
  return optim::Lbfgs(f, x0, options);
}

Real Valley(const Real& x, const Real& y) {
  const Real across = y - x * x;
  const Real along = 1 - x;
  return 100 * across * across + along * along;
}

Real Chained(const Reals& x) {
  Real sum = 0;
  for (size_t i = 0; i + 1 < x.size(); ++i) sum += Valley(x[i], x[i + 1]);
  return sum;
}

Real Pairwise(const Reals& x) {
  Real sum = 0;
  for (size_t i = 0; i < x.size(); i += 2) sum += Valley(x[i], x[i + 1]);
  return sum;
}

Real String(const Reals& x) {
  Real sum = (x.front() * x.front() + x.back() * x.back()) / 2;
  for (size_t i = 0; i < x.size(); ++i) {
    if (i > 0) sum += (x[i] - x[i - 1]) * (x[i] - x[i - 1]) / 2;
    sum += 2e-3 * std::sin(0.05 * static_cast<double>(i)) * x[i];
  }
  return sum;
}

TEST_CASE("L-BFGS needs about as many evaluations as SciPy's") {
  // The counts and values are those that bench/peers/scipy_lbfgs.py prints.
  struct Case {
    Function f;
    size_t size;
    double lower, upper;
    int evaluations;
    double value;
  };
  const std::vector<Case> cases = {
      {Chained, 1000, -kInf, kInf, 5806, 1.66909385753e-12},
      {Pairwise, 1000, -kInf, kInf, 44, 4.21091539137e-11},
      {Chained, 100, -2, 0.8, 40, 95.0917350616},
      {Chained, 100, 1.1, kInf, 20, 116.896996279},
      {Pairwise, 1000, -1.5, 0.5, 4, 125},
      {String, 200, -0.3, 0.3, 86, -0.050524273296},
  };
  for (const Case& scipy : cases) {
    if (scipy.evaluations > 1000 && !testing::Sweep::IsWhole()) continue;
    Point x0(scipy.size, 1.0);
    for (size_t i = 0; i < x0.size(); i += 2) x0[i] = -1.2;
    int calls = 0;
    bool inside = true;
    const Function f = [&](const Reals& x) {
      ++calls;
      if (scipy.lower == -kInf) return scipy.f(x);
      const auto [least, most] = std::minmax_element(x.begin(), x.end());
      inside &= *least >= scipy.lower && *most <= scipy.upper;
      return scipy.f(x);
    };
    const auto found = optim::Lbfgs(f, x0, Bounds{scipy.lower, scipy.upper},
                                    {.gradient_tolerance = 1e-5});
    CAPTURE(scipy.size, scipy.lower, scipy.upper);
    CHECK(found.stop == Stop::kSmallGradient);
    CHECK(found.evaluations == calls);
    // SciPy's first step is the whole gradient. In one box that lands on the
    // best corner, and it needs only 4.
    CHECK(calls <= std::max(1.2 * scipy.evaluations, 30.0));
    CHECK_THAT(found.value, WithinAbs(scipy.value, 1e-6));
    CHECK(inside);
  }
}

TEST_CASE("L-BFGS does not depend on the scale of the function") {
  const double scale = GENERATE(1e-100, 1.0, 1e100);
  const auto found =
      Minimum([&](const Reals& x) { return scale * (5 + Chained(x)); },
              {-1.2, 1}, {.gradient_tolerance = 0});
  CHECK(found.converged());
  CHECK(found.evaluations < 100);
  CHECK_THAT(found.x[0], WithinAbs(1, 1e-7));
}

TEST_CASE("L-BFGS finds a minimum that is very near or very far") {
  const double unit = GENERATE(1e-12, 1e20);
  const auto found =
      Minimum([&](const Reals& x) { return cosh(x[0] / unit - 3); }, {unit},
              {.gradient_tolerance = 0});
  CHECK(found.converged());
  CHECK_THAT(found.x[0], WithinRel(3 * unit, 1e-7));
}

TEST_CASE("Bounds may differ for each unknown, and may fix one") {
  const Function f = Chained;
  const auto found =
      optim::Lbfgs(f, Point{9, 9}, Bounds{Point{0.5, -kInf}, Point{0.5, kInf}});
  CHECK(found.converged());
  CHECK(found.x[0] == 0.5);
  CHECK_THAT(found.x[1], WithinAbs(0.25, 1e-9));

  const Function plane = [](const Reals& x) { return x[0] - 1e-3 * x[1]; };
  const auto corner = optim::Lbfgs(plane, Point{0, 0}, Bounds{-0.1, 70.3});
  CHECK(corner.stop == Stop::kSmallGradient);
  CHECK(corner.x == Point{-0.1, 70.3});
}

TEST_CASE("L-BFGS refuses bad bounds and options") {
  const Function f = Chained;
  const Point x0 = {0, 0};
  CHECK_THROWS_WITH(
      optim::Lbfgs(f, x0, Bounds{Point{0, 3}, Point{1, 2}}),
      ContainsSubstring("lower bound 3 and the upper bound 2 of unknown 1"));
  CHECK_THROWS_WITH(
      optim::Lbfgs(f, x0, Bounds{Point{0, 0}, Point{1}}),
      ContainsSubstring(
          "upper bound: the trees differ at the root: 2 entries against 1"));
  CHECK_THROWS_AS(optim::Lbfgs(f, x0, Bounds{kNan, 1.0}), Error);
  CHECK_THROWS_AS(optim::Lbfgs(f, x0, Bounds{kInf, kInf}), Error);
  CHECK_THROWS_WITH(Minimum(f, x0, {.memory = 0}),
                    ContainsSubstring("memory is 0, and must be at least 1"));
  CHECK_THROWS_AS(Minimum(f, x0, {.max_iterations = -1}), Error);
  CHECK_THROWS_AS(Minimum(f, x0, {.gradient_tolerance = kNan}), Error);
}

TEST_CASE("L-BFGS backs off from NaN, and says when it cannot") {
  int nans = 0;
  const Function barrier = [&](const Reals& x) {
    nans += x[0] < 0 ? 1 : 0;
    return 100 * x[0] - log(x[0]);
  };
  const auto found = Minimum(barrier, {0.5});
  CHECK(nans > 0);
  CHECK(found.converged());
  CHECK_THAT(found.x[0], WithinAbs(0.01, 1e-9));

  const auto never = Minimum(barrier, {-1});
  CHECK(never.stop == Stop::kNotFiniteAtStart);
  CHECK(never.x == Point{-1});

  const auto cliff = Minimum(
      [](const Reals& x) { return x[0] < 2 ? -x[0] : Real(kNan); }, {0});
  CHECK(cliff.stop == Stop::kNotFinite);
  CHECK(cliff.value == -cliff.x[0]);
  CHECK_THAT(cliff.x[0], WithinAbs(2, 1e-6));
}

TEST_CASE("L-BFGS does not take a step that NaN cuts short for convergence") {
  const Function barred = [](const Reals& x) {
    if (x[0] + x[1] > 10) return Real(kNan);
    return 1e6 + pow(x[1] - x[0], 2) + pow(x[0] - 10, 2);
  };
  CHECK(Minimum(barred, {1, 1}, {.value_tolerance = 1e-9}).stop ==
        Stop::kNotFinite);
}

TEST_CASE("L-BFGS does not claim a minimum that it has not found") {
  CHECK(
      !Minimum([](const Reals& x) { return x[0] + x[1]; }, {0, 0}).converged());
  CHECK(!Minimum([](const Reals& x) { return -x[0] * x[0]; }, {1}).converged());
  const Function wrong_gradient = [](const Reals& x) {
    return 2 * StopGradient(Chained(x)) - Chained(x);
  };
  const auto wrong = Minimum(wrong_gradient, {-1.2, 1});
  CHECK(wrong.stop == Stop::kNoDescent);
  CHECK(wrong.x == Point{-1.2, 1});
}

TEST_CASE("L-BFGS stops early with the best point that it has seen") {
  double lowest = kInf;
  const Function f = [&](const Reals& x) {
    const Real y = Chained(x);
    lowest = std::min(lowest, ToDouble(y));
    return y;
  };
  const auto cut = Minimum(f, {-1.2, 1}, {.max_iterations = 7});
  CHECK(!cut.converged());
  CHECK(cut.iterations == 7);
  CHECK(cut.value == lowest);
  CHECK(cut.value == ToDouble(Valley(cut.x[0], cut.x[1])));
  std::ostringstream text;
  text << cut.stop;
  CHECK(text.str() == "not converged: max_iterations was reached");

  Point values;
  const auto asked = Minimum(
      f, {-1.2, 1}, {.on_progress = [&](const optim::Progress& progress) {
        values.push_back(progress.value);
        return progress.iterations < 7;
      }});
  CHECK(asked.stop == Stop::kCallback);
  CHECK(asked.x == cut.x);
  CHECK(values.size() == 7);
  CHECK(std::is_sorted(values.rbegin(), values.rend()));

  CHECK(Minimum(f, {-1.2, 1}, {.value_tolerance = 0.01}).stop ==
        Stop::kSmallDecrease);
}

TEST_CASE("L-BFGS takes a lone double, and no unknowns at all") {
  CHECK_THAT(optim::Lbfgs([](auto x) { return exp(x) - 2 * x; }, 0.0).x,
             WithinAbs(std::log(2), 1e-8));
  CHECK(Minimum(Chained, {}).converged());
}

TEST_CASE("A solver under a transform says what it accepts", "[lbfgs]") {
  const auto minimum = [](Real a, bool as_constant) -> Real {
    const Real target = as_constant ? Real(ToDouble(a)) : a;
    const auto f = [&](const Reals& x) { return pow(x[0] - target, 2); };
    return a * Minimum(f, {0}).x[0];
  };
  CHECK_THROWS_WITH(Grad(minimum)(3.0, false),
                    ContainsSubstring("Lbfgs: a solver cannot be") &&
                        !ContainsSubstring("Lift"));
  CHECK_THAT(Grad(minimum)(3.0, true), WithinAbs(3, 1e-6));

  // Within the function, lifting is the cure.
  const auto nested = [](const Reals& x) -> Real {
    return Grad([&](Real y) { return x[0] * y; })(1.0);
  };
  CHECK_THROWS_WITH(Minimum(nested, {0}), ContainsSubstring("Lift"));
}

}  // namespace
}  // namespace tapeflow::lbfgs_test
