// Problems with known minima, in random units. A minimiser must find each, or
// on the hard ones admit that it has not.

#include <tapeflow/optim/solvers.h>

#include <cmath>
#include <cstddef>
#include <numbers>
#include <random>
#include <stdexcept>
#include <vector>

#include "tests/support/callable.h"
#include "tests/support/catch.h"

namespace tapeflow::minimizer_scales_test {
namespace {

using Catch::Matchers::WithinAbs;
using optim::Stop;
using Point = std::vector<double>;
using Reals = std::vector<Real>;
// One type of each keeps this file quick to compile.
using Loss = testing::Callable<Real(const Reals&)>;
using Residuals = testing::Callable<Reals(const Reals&)>;

Loss SumOfSquares(const Residuals& residuals, double offset = 0) {
  return [=](const Reals& x) {
    Real sum = 0;
    for (const Real& r : residuals(x)) sum += r * r;
    return sum + offset;
  };
}

Reals Valley(const Reals& x) { return {10 * (x[1] - x[0] * x[0]), 1 - x[0]}; }

// 2 exp(0.1 t) as a exp(b t).
Reals Growth(const Reals& x) {
  Reals r;
  for (int t = 0; t <= 100; t += 10)
    r.push_back(x[0] * exp(x[1] * t) - 2 * std::exp(0.1 * t));
  return r;
}

// 3 exp(-t / 2) + 1 as a exp(-b t) + c.
Reals Decay(const Reals& x) {
  Reals r;
  r.reserve(8);
  for (int t = 0; t < 8; ++t)
    r.push_back(x[0] * exp(-x[1] * t) + x[2] - 3 * std::exp(-0.5 * t) - 1);
  return r;
}

// A chain of springs, whose minimum has zeros in it and leaves a residual.
Reals Springs(const Reals& x) {
  Reals r = {x[0] - 1, x[0] + 1};
  for (size_t i = 1; i < x.size(); ++i)
    r.push_back(x[i] - 0.5 * x[i - 1] - (i % 2 == 1 ? 1 : -0.5));
  return r;
}

Point SpringsAtRest(size_t size) {
  Point x(size);
  for (size_t i = 1; i < size; i += 2) x[i] = 1;
  return x;
}

struct Problem {
  Residuals residuals;
  Point start, minimum;
};

TEST_CASE("The minimisers find a minimum in any units") {
  const std::vector<Problem> problems = {
      {Valley, {-1.2, 1}, {1, 1}},
      {Decay, {2, 1, 0.5}, {3, 0.5, 1}},
      {Springs, Point(4, 2.0), SpringsAtRest(4)},
      {Springs, Point(4, 0.0), SpringsAtRest(4)}};
  std::mt19937 random(1);
  const auto power = [&](int most) {
    return std::pow(10.0, static_cast<int>(random() % (2 * most + 1)) - most);
  };
  for (size_t trial = 0; trial < 80; ++trial) {
    const Problem& problem = problems[trial % problems.size()];
    const double height = power(60);
    const double offset = trial % 3 == 0 ? height * height * power(20) : 0;
    Point units, start;
    for (const double x : problem.start) {
      units.push_back(power(trial % 5 == 0 ? 3 : 20));
      start.push_back(x * units.back());
    }
    const Residuals residuals = [&](Reals x) {
      for (size_t i = 0; i < x.size(); ++i) x[i] /= units[i];
      Reals r = problem.residuals(x);
      for (Real& element : r) element *= height;
      r.emplace_back(std::sqrt(offset));
      return r;
    };
    for (const auto& fit : {optim::LevenbergMarquardt(residuals, start),
                            optim::Lbfgs(SumOfSquares(residuals), start)}) {
      CAPTURE(trial, height, offset, units, fit.stop, fit.evaluations);
      CHECK(fit.converged());
      for (size_t i = 0; i < start.size(); ++i)
        CHECK_THAT(fit.x[i] / units[i], WithinAbs(problem.minimum[i], 1e-5));
    }
  }
}

TEST_CASE("L-BFGS finds many unknowns of mixed scales, within bounds") {
  constexpr size_t kSize = 50;
  Point units, upper;
  for (size_t i = 0; i < kSize; ++i) {
    units.push_back(i % 3 == 0 ? 1e-12 : 1e12);
    upper.push_back((i + 1 < kSize ? 5 : 1) * units[i]);
  }
  const Loss loss = SumOfSquares([&](Reals x) {
    for (size_t i = 0; i < kSize; ++i) x[i] /= units[i];
    x.back() -= 2;
    Reals r = Springs(Reals(x.begin(), x.end() - 1));
    r.push_back(x.back());
    return r;
  });
  const auto fit =
      optim::Lbfgs(loss, Point(kSize), optim::Bounds{.upper = upper});
  INFO(fit.stop);
  CHECK(fit.converged());
  for (size_t i = 0; i < kSize; ++i)
    CHECK_THAT(fit.x[i] / units[i], WithinAbs(SpringsAtRest(kSize)[i], 1e-5));
}

TEST_CASE("The minimisers find a minimum at or near the origin") {
  for (const double centre : {0.0, 1e-30}) {
    const Residuals residuals = [&](const Reals& x) {
      return Reals{x[0] + 10 * x[1] - 11 * centre, sin(x[0] - x[1])};
    };
    for (const auto& fit :
         {optim::LevenbergMarquardt(residuals, Point{0.3, -0.2}),
          optim::Lbfgs(SumOfSquares(residuals), Point{0.3, -0.2})}) {
      CAPTURE(centre, fit.stop);
      CHECK(fit.converged());
      CHECK(fit.evaluations < 200);
      CHECK_THAT(fit.x[0], WithinAbs(centre, 1e-36));
    }
  }
}

TEST_CASE("The minimisers resolve an unknown that has a large offset") {
  const Residuals residuals = [](const Reals& x) {
    return Valley({x[0] - 1e11, x[1]});
  };
  const Point start = {1e11 - 1.2, 1};
  for (const auto& fit : {optim::LevenbergMarquardt(residuals, start),
                          optim::Lbfgs(SumOfSquares(residuals), start)}) {
    INFO(fit.stop);
    CHECK(fit.converged());
    CHECK_THAT(fit.x[1], WithinAbs(1, 1e-2));
  }
}

TEST_CASE("The minimisers do not take a plateau or a saddle for a minimum") {
  const Residuals peak = [](const Reals& x) {
    return Reals{1 - exp(-pow(x[0] - 30, 2))};
  };
  const Residuals product = [](const Reals& x) {
    return Reals{x[0] * x[1] - 1, 0.1 * (x[0] - x[1])};
  };
  const Residuals two_rates = [](const Reals& x) {
    Reals r;
    r.reserve(8);
    for (int t = 0; t < 8; ++t)
      r.push_back(exp(-x[0] * t) + exp(-x[1] * t) - std::exp(-t) -
                  std::exp(-0.2 * t));
    return r;
  };
  std::vector<Problem> problems = {{product, {0, 0}, {}},
                                   {two_rates, {1, 1}, {}}};
  for (const double start : {0.0, 10.0, 22.0, 1e6})
    problems.push_back({peak, {start}, {}});
  for (const double rate : {30.0, 100.0, 1e4})
    problems.push_back({Decay, {1, rate, 0}, {}});
  for (const double rate : {0.5, 1.0, 2.0, 3.0})
    problems.push_back({Growth, {1, rate}, {}});
  // A peak far from the data, on a baseline that still fits something.
  const Residuals spectrum = [](const Reals& x) {
    Reals r;
    for (int t = 0; t <= 10; ++t)
      r.push_back(x[0] * exp(-pow(t - x[1], 2)) + x[2] -
                  2 * std::exp(-(t - 5) * (t - 5)) - 1);
    return r;
  };
  for (const double centre : {-20.0, 50.0, 1e3})
    problems.push_back({spectrum, {1, centre, 0}, {}});
  for (const Problem& problem : problems) {
    int which = 0;
    for (const auto& fit :
         {optim::LevenbergMarquardt(problem.residuals, problem.start),
          optim::Lbfgs(SumOfSquares(problem.residuals), problem.start,
                       {.max_iterations = 500})}) {
      CAPTURE(problem.start, which++, fit.stop, fit.x, fit.value);
      CHECK((!fit.converged() || fit.value < 1e-10));
    }
  }
  CHECK(optim::Lbfgs(SumOfSquares(peak), Point{-1e6}).stop == Stop::kPlateau);
  CHECK(optim::LevenbergMarquardt(peak, Point{-1e6}).stop == Stop::kPlateau);
}

TEST_CASE("Levenberg-Marquardt leaves a start that is level but for rounding") {
  constexpr double kPi = std::numbers::pi;
  const auto wave = [](double sign) -> Residuals {
    return [=](const Reals& x) {
      Reals r;
      r.reserve(8);
      for (int i = 0; i < 8; ++i)
        r.push_back(cos(i * kPi / 4 + x[0]) + sign * std::cos(i * kPi / 4));
      return r;
    };
  };
  // From the tip of a jointed arm to a target.
  const auto arm = [](const Point& links, double x, double y) -> Residuals {
    return [=](const Reals& joints) {
      Reals r = {Real(-x), Real(-y)};
      Real angle = 0;
      for (size_t i = 0; i < links.size(); ++i) {
        angle += joints[i];
        r[0] += links[i] * cos(angle);
        r[1] += links[i] * sin(angle);
      }
      return r;
    };
  };
  const std::vector<Problem> problems = {
      {wave(1), {0}, {}},
      {wave(-1), {kPi}, {}},
      {arm({1, 1}, 0, 1.2), {kPi / 2, 0}, {}},
      {arm({1, 1}, 1.2 * std::cos(1), 1.2 * std::sin(1)), {1, 0}, {}},
      {arm({1, 1, 1}, 0, 2), {kPi / 2, 0, 0}, {}},
      {arm({1, 0.5}, 1.2, 0), {0, kPi}, {}}};
  for (const Problem& problem : problems) {
    const auto fit =
        optim::LevenbergMarquardt(problem.residuals, problem.start);
    CAPTURE(problem.start, fit.stop, fit.x);
    CHECK(fit.converged());
    CHECK_THAT(fit.value, WithinAbs(0, 1e-20));
  }
}

TEST_CASE("A function may throw at the points that only check its minimum") {
  const Residuals shares = [](const Reals& x) {
    if (x[0] + x[1] >= 1) throw std::domain_error("the shares exceed 1");
    return Reals{x[0] - 0.498, x[0] - 0.5, x[1] - 0.498, x[1] - 0.5};
  };
  // The first step of L-BFGS has the length 1, so its unknowns are percentages.
  const Loss percentages = SumOfSquares(
      [&](const Reals& x) { return shares({x[0] / 100, x[1] / 100}); });
  const auto fit = optim::LevenbergMarquardt(shares, Point{0.4, 0.4});
  const auto minimum = optim::Lbfgs(percentages, Point{49, 49});
  CHECK(fit.converged());
  CHECK(minimum.converged());
  for (const size_t i : {0, 1}) {
    CHECK_THAT(fit.x[i], WithinAbs(0.499, 1e-9));
    CHECK_THAT(minimum.x[i], WithinAbs(49.9, 1e-7));
  }
  CHECK_THROWS_AS(optim::LevenbergMarquardt(shares, Point{1, 1}),
                  std::domain_error);
  CHECK_THROWS_AS(optim::Lbfgs(SumOfSquares(shares), Point{0.4, 0.4}),
                  std::domain_error);
}

TEST_CASE("L-BFGS tells a flat bottom from the ridge of a kink") {
  const Loss hinge = [](const Reals& x) {
    return pow(fmax(x[0] - 1, 0.0), 2) + pow(fmax(x[0] + x[1], 0.0), 2);
  };
  const auto bottom = optim::Lbfgs(hinge, Point{5, 5, 5});
  CHECK(bottom.converged());
  CHECK_THAT(bottom.value, WithinAbs(0, 1e-14));
  const Loss ridge = [](const Reals& x) {
    return 30 * abs(x[1] - x[0] * x[0]) + pow(1 - x[0], 2);
  };
  const auto stuck = optim::Lbfgs(ridge, Point{-1.2, 1});
  CHECK((!stuck.converged() || stuck.value < 1e-8));
}

TEST_CASE(
    "Levenberg-Marquardt takes residuals whose squares are out of range") {
  for (const double height : {1e-200, 1e200}) {
    const Residuals residuals = [&](const Reals& x) {
      const Reals r = Valley(x);
      return Reals{height * r[0], height * r[1]};
    };
    const auto fit = optim::LevenbergMarquardt(residuals, Point{-1.2, 1});
    CHECK(fit.converged());
    CHECK_THAT(fit.x[0], WithinAbs(1, 1e-9));
  }
}

}  // namespace
}  // namespace tapeflow::minimizer_scales_test
