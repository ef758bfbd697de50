// FindRoot and FixedPoint with default options, at any scale.

#include <array>
#include <cmath>
#include <random>

#include "tapeflow/solve/solvers.h"
#include "tests/support/catch.h"

namespace tapeflow::root_scales_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;
using Pair = std::array<double, 2>;

enum class Kind {
  kSquare,
  kKepler,
  kOffset,
  kCosine,
  kFading,
  kBell,
  kRamp,
  kGap,
  kLogistic,
  kLinear,
  kHeron
};

// One type for all the equations keeps this file quick to compile.
struct Equation {
  template <class T>
  T operator()(const T& x, const T& p) const {
    using std::cos, std::exp, std::sin;
    switch (kind) {
      case Kind::kSquare:
        return x * x - p;
      case Kind::kKepler:
        return x - 0.5 * sin(x) - p;
      case Kind::kOffset:
        return 3 * (x + 0.1) - 0.3 - 1e-17 - p;
      case Kind::kCosine:
        return 1 - cos(x) - p;
      case Kind::kFading:
        return p * exp(-x);
      case Kind::kBell:
        return (x - p) * exp(-(x - p) * (x - p));
      case Kind::kRamp:
        return x > p ? x - p : T(0);
      case Kind::kLogistic:
        return rate * x / (1 + x / p);
      case Kind::kGap:
        return x + (x < 0 ? -p : p);
      case Kind::kLinear:
        return x + (1 - rate) * (p - x);
      default:
        return (x + p / x) / 2;
    }
  }

  Kind kind;
  double rate = 0;
};

auto Root(Kind kind, double guess) {
  return [=](const auto& p) { return FindRoot(Equation{kind}, guess, p); };
}

auto Fixed(Equation f, double guess) {
  return [=](const auto& p) { return FixedPoint(f, guess, p); };
}

template <class F>
void CheckAt(const F& f, double p, double value, double slope,
             double tolerance = 1e-12) {
  CAPTURE(p);
  CHECK_THAT(f(p), WithinRel(value, tolerance));
  CHECK_THAT(Grad(f)(p), WithinRel(slope, tolerance));
  CHECK_THAT(Jvp(f, p, 1.0).second, WithinRel(slope, tolerance));
}

TEST_CASE("A root or a fixed point is right at any size") {
  for (const double x : {1e-100, 1e-12, 1.0, 1e12, 1e100}) {
    CheckAt(Root(Kind::kSquare, 1), x * x, x, 0.5 / x);
    CheckAt(Fixed({Kind::kHeron}, 1), x * x, x, 0.5 / x);
    CheckAt(Fixed({Kind::kLinear, 0.9}, 1), x, x, 1);
    CheckAt(Fixed({Kind::kLinear, -0.9}, 0), x, x, 1);
  }
  const double anomaly = 1e11;
  const double mean = anomaly - 0.5 * std::sin(anomaly);
  CheckAt(Root(Kind::kKepler, mean), mean, anomaly,
          1 / (1 - 0.5 * std::cos(anomaly)), 1e-4);
}

TEST_CASE("A root or a fixed point may be zero") {
  CheckAt(Root(Kind::kKepler, 1), 0, 0, 2);
  CheckAt(Fixed({Kind::kLinear, 0.9}, 1), 0, 0, 1);
  // No double makes this function zero.
  for (const double guess : {0.0, 5.0}) {
    CHECK_THAT(Root(Kind::kOffset, guess)(0.0), WithinAbs(0, 1e-15));
    CHECK_THAT(Grad(Root(Kind::kOffset, guess))(0.0),
               WithinRel(1.0 / 3, 1e-12));
  }
}

TEST_CASE("The solvers refuse what only looks like an answer") {
  const auto failure = ContainsSubstring("did not converge");
  CHECK_THROWS_WITH(Root(Kind::kFading, 0)(1.0), failure);
  CHECK_THROWS_WITH(Root(Kind::kGap, 1)(1e-12), failure);
  CHECK_THROWS_WITH(Root(Kind::kSquare, 1)(-1e-30), failure);
  for (const Kind twofold : {Kind::kSquare, Kind::kCosine})
    CHECK_THROWS_WITH(Grad(Root(twofold, 1))(0.0),
                      ContainsSubstring("singular"));
  for (const double guess : {0.0, 1.0, 4.99})
    CHECK_THROWS_WITH(Fixed({Kind::kLinear, 1 - 1e-11}, guess)(5.0), failure);
  // A fast decay hides the slow one.
  const auto two_rates = [](const Pair& x, double p) {
    const double mean = (x[0] + x[1]) / 2;
    const double next = mean + 1e-12 * (p - mean);
    return Pair{next + (x[0] - mean) / 2, next + (x[1] - mean) / 2};
  };
  CHECK_THROWS_WITH(FixedPoint(two_rates, Pair{1, 2}, 5.0), failure);
}

TEST_CASE("FindRoot does not take an underflow for a root") {
  for (const double centre : {0.0, 100.0}) {
    CHECK_THAT(Root(Kind::kBell, centre + 0.4)(centre),
               WithinAbs(centre, 1e-12));
    for (const double offset : {-1.0, -0.71, 0.7, 0.708, 0.71, 0.7167, 2.0}) {
      CAPTURE(centre, offset);
      CHECK_THROWS_WITH(Root(Kind::kBell, centre + offset)(centre),
                        ContainsSubstring("did not converge"));
    }
    // A function may truly be flat beyond its root.
    CHECK(Root(Kind::kRamp, centre + 1)(centre) == centre);
  }
}

TEST_CASE("FixedPoint does not take a tiny fixed point for zero") {
  const auto mixed = [](const Pair& x, double c) {
    return Pair{std::sqrt(c * x[0]), 0.9 * x[1]};
  };
  const Pair x = FixedPoint(mixed, Pair{1, 1}, 1e-10);
  CHECK_THAT(x[0], WithinRel(1e-10, 1e-12));
  CHECK(x[1] == 0);
  CHECK(Fixed({Kind::kLogistic, 0.95}, 1)(1e-7) == 0);
  CHECK_THAT(Fixed({Kind::kLogistic, 1.015}, 1)(1e-7), WithinRel(1.5e-9, 1e-8));
  const Equation slow = {Kind::kLogistic, 1.005};
  CHECK_THROWS_WITH(Fixed(slow, 1)(1e-7), ContainsSubstring("max_iterations"));
  CHECK_THAT(FixedPoint(slow, 1.0, 1e-7, {.max_iterations = 5000}),
             WithinRel(5e-10, 1e-8));
}

TEST_CASE("A gradient refuses a function that has changed only at its root") {
  double slope = 2;
  const auto root = [&](const Real& p) {
    const Real x = FindRoot(
        [&](const auto& at, const auto& q) { return slope * at - q; }, 0.0, p);
    slope = 3;
    return x;
  };
  CHECK_THROWS_WITH(Grad(root)(1.0), ContainsSubstring("another result"));
}

TEST_CASE(
    "A system is solved whatever the units of its unknowns and equations") {
  std::mt19937 random(1);
  const auto power = [&] {
    return std::pow(10.0, static_cast<int>(random() % 61) - 30);
  };
  for (int trial = 0; trial < 40; ++trial) {
    const Pair units = {power(), power()};
    const Pair weights = {power(), power()};
    // Its root is (p, 2 p - 2) in those units.
    const auto f = [=](const auto& x, const auto& p) {
      const auto u = x[0] / units[0];
      const auto v = x[1] / units[1];
      return std::array{weights[0] * (u * u + v - p * p - 2 * p + 2),
                        weights[1] * (u - 3 * v + 5 * p - 6)};
    };
    const auto second = [&](const auto& p) {
      return FindRoot(f, Pair{3 * units[0], units[1]}, p)[1] / units[1];
    };
    const double p = trial % 2 == 0 ? 1 : 1.7;
    CAPTURE(units, weights, p);
    CHECK_THAT(second(p), WithinAbs(2 * p - 2, 1e-13));
    CHECK_THAT(Grad(second)(p), WithinRel(2, 1e-12));
  }
}

}  // namespace
}  // namespace tapeflow::root_scales_test
