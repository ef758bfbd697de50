// Integrate with default options, at any scale and across pulses, jumps and
// singular starts.

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <tuple>
#include <vector>

#include "tapeflow/solve/solvers.h"
#include "tests/support/catch.h"

namespace tapeflow::ode_scales_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;

enum class Kind {
  kDecay,
  kDriven,
  kDose,
  kLate,
  kBump,
  kWindow,
  kThreshold,
  kMovingWall,
  kRipple,
  kRate,
  kFee,
  kTrickle,
  kKink,
  kCusp,
  kRamp,
  kSliding,
  kTank,
  kRoot,
  kDrain,
  kSpring,
  kExpm1,
};

// Its second element stays at 1, and must not set the scale of the first. One
// type for all the equations keeps this file quick to compile.
struct Field {
  template <class T>
  std::array<T, 2> operator()(double t, const std::array<T, 2>& state,
                              const std::array<T, 2>& p) const {
    if (kind == Kind::kSpring)
      return {state[1], -p[0] * (state[0] - 0.3) - p[1] * state[1]};
    return {unit * Slope<T>(t, state[0] / unit, p[0], p[1]), T(0)};
  }

  template <class T>
  T Slope(double t, const T& y, const T& a, const T& b) const {
    using std::abs, std::exp, std::pow, std::sqrt;
    switch (kind) {
      case Kind::kDecay:
        return -a * y;
      case Kind::kDriven:
        return a * std::cos(40 * t);
      case Kind::kDose:
        return (t > b && t < b + width ? a : T(0)) - 0.1 * y;
      case Kind::kLate:
        return t > 1 + b / width ? a : T(0);
      case Kind::kBump:
        return a * exp(-(t - b) * (t - b) / (width * width));
      case Kind::kWindow:
        return y > b && y < b + width ? a : T(1);
      case Kind::kThreshold:
        return y < b ? a : y > b ? T(3) : (a + 3) / 2;
      case Kind::kMovingWall:
        return y * y < b * t ? a : T(3);
      case Kind::kRipple:
        return std::cos(t) + (t < b ? a : T(0));
      case Kind::kRate:
        return (0.05 + (t < b ? a : T(0))) * y;
      case Kind::kFee:
        return 0.05 * y - (y > b ? a : T(0));
      case Kind::kTrickle:
        return (t < b ? a : T(0)) - 0.2 * y;
      case Kind::kKink:
        return a * abs(t - b);
      case Kind::kCusp:
        return t > b ? a * pow(t - b, width) : T(0);
      case Kind::kRamp:
        return a * ((t > b ? t - b : T(0)) - y);
      case Kind::kSliding:
        return y < b ? a : -a;
      case Kind::kTank:
        return a - b * sqrt(y);
      case Kind::kDrain:
        return y > 0 ? -a * sqrt(y) : T(0);
      case Kind::kRoot:
        return a * sqrt(y);
      default:
        return a * (1 - exp(y));
    }
  }

  Kind kind;
  double unit = 1;
  double width = 1;
};

// Of the first element's start, and the two parameters.
using Inputs = std::array<double, 3>;

// That element at the last time. It and its start are in the field's unit.
struct End {
  template <class T>
  T operator()(const std::array<T, 3>& x) const {
    const std::array<T, 2> start = {x[0] * field.unit, T(1)};
    return Integrate(field, start, times, std::array{x[1], x[2]}).back()[0] /
           field.unit;
  }

  Field field;
  std::vector<double> times;
};

double Tangent(const End& end, const Inputs& x, size_t i) {
  Inputs direction = {};
  direction[i] = 1;
  return Jvp(end, x, direction).second;
}

// Checks the value, and the gradient in both modes, against a closed form.
template <class Exact>
void CheckAgainst(const End& end, const Inputs& x, Exact exact) {
  const auto [value, gradient] =
      ValueAndGrad([&](const std::array<Real, 3>& at) -> Real {
        return exact(at[0], at[1], at[2]);
      })(x);
  CAPTURE(end.field.kind, end.field.unit, end.times, x);
  CHECK_THAT(end(x), WithinRel(value, 1e-6));
  const Inputs pulled = Grad(end)(x);
  for (size_t i = 0; i < x.size(); ++i) {
    CAPTURE(i);
    const auto relative = WithinRel(gradient[i], 2e-6);
    const auto absolute = WithinAbs(gradient[i], 1e-6 * std::abs(value));
    CHECK_THAT(pulled[i], relative || absolute);
    CHECK_THAT(Tangent(end, x, i), relative || absolute);
  }
}

double Uniform(std::mt19937& random, double low, double high) {
  return low + (high - low) * static_cast<double>(random()) / 4294967296.0;
}

TEST_CASE("Integrate is right in any unit") {
  std::mt19937 random(1);
  for (int trial = 0; trial < 3; ++trial) {
    const double unit = std::pow(10, Uniform(random, -40, 10));
    const double rate = Uniform(random, 0.5, 12);
    CheckAgainst({{Kind::kDecay, unit}, {0, 2, 5}}, {1, rate, 0},
                 [](Real y, Real a, Real) { return y * exp(-5 * a); });
    CheckAgainst(
        {{Kind::kDriven, unit}, {0, 1}}, {0, rate, 0},
        [](Real y, Real a, Real) { return y + a * std::sin(40) / 40; });
  }
}

TEST_CASE("Integrate finds a pulse, and its derivatives follow the edges") {
  std::mt19937 random(2);
  for (const double unit : {1.0, 1e-20}) {
    const double onset = Uniform(random, 1, 23);
    const double width = 0.02;
    const auto dosed = [&](Real y, Real a, Real b) {
      return y * std::exp(-2.4) +
             10 * a * std::expm1(0.1 * width) * exp(0.1 * (b - 24));
    };
    // A dose of zero shows only in the derivative.
    for (const Inputs& x :
         {Inputs{0, 2, onset}, {0.01, 2, onset}, {0.01, 0, onset}})
      CheckAgainst({{Kind::kDose, unit, width}, {0, 24}}, x, dosed);
    CheckAgainst({{Kind::kDose, unit, width}, {0, 5, 24}}, {0, 2, 5}, dosed);
    CheckAgainst({{Kind::kBump, unit, 0.005}, {0, 24}}, {1e-3, 2, onset},
                 [](Real y, Real a, Real) {
                   return y + a * 0.005 * std::sqrt(std::acos(-1));
                 });
    CheckAgainst(
        {{Kind::kWindow, unit, width}, {0, 24}}, {0, 0.1, onset},
        [&](Real y, Real a, Real) { return y + 24 + width - width / a; });
  }
}

TEST_CASE("Integrate's derivatives follow a jump in the state") {
  const auto past = [](Real y, Real a, Real b) {
    return b + 3 * (2 - (b - y) / a);
  };
  CheckAgainst({{Kind::kThreshold}, {0, 2}}, {0, 1, 1}, past);
  CheckAgainst({{Kind::kThreshold, 1e-15}, {0, 0.5, 2}}, {-1, 0.7, 0}, past);
  // A jump that is too slight to shorten the steps.
  CheckAgainst({{Kind::kThreshold}, {0, 2}}, {0, 2.9999, 1}, past);
  CheckAgainst(
      {{Kind::kThreshold}, {2, 0}}, {4, 0.7, 1},
      [](Real y, Real a, Real b) { return b - a * (2 - (y - b) / 3); });
  // It crosses where (y + a (t - 1))² = b t.
  CheckAgainst(
      {{Kind::kMovingWall}, {1, 4}}, {0.5, 1.5, 2}, [](Real y, Real a, Real b) {
        const Real root = (sqrt(b) + sqrt(b - 4 * a * (y - a))) / (2 * a);
        return sqrt(b) * root + 3 * (4 - root * root);
      });
  CheckAgainst({{Kind::kKink}, {0, 3}}, {0, 2, 1.3},
               [](Real y, Real a, Real b) {
                 return y + a * (b * b + (3 - b) * (3 - b)) / 2;
               });
}

TEST_CASE("Integrate's derivatives follow a jump that a tiny offset moves") {
  for (const double width : {1.0, 1e-9}) {
    for (const double offset : {1e-4, 1e-8, -1e-10, 1e-12, 1e-17, 1e-200}) {
      CAPTURE(width, offset);
      const End end = {{Kind::kLate, 1, width}, {0, 2}};
      const Inputs x = {0, 1, offset * width};
      CHECK_THAT(Grad(end)(x)[2], WithinRel(-1 / width, 1e-6));
      CHECK_THAT(Tangent(end, x, 2), WithinRel(-1 / width, 1e-6));
    }
  }
}

TEST_CASE("Integrate's derivatives follow a jump that is slight beside f") {
  const auto check = [](Kind kind, const Inputs& x, double expected) {
    CAPTURE(kind, x);
    const End end = {{kind}, {0, 10}};
    CHECK_THAT(Grad(end)(x)[2], WithinRel(expected, 1e-5));
    CHECK_THAT(Tangent(end, x, 2), WithinRel(expected, 1e-5));
  };
  for (const double size : {1.0, 0.1, 0.01}) {
    check(Kind::kRipple, {0, 1e-3 * size, 4}, 1e-3 * size);
    check(Kind::kRate, {1e6, 1e-5 * size, 4},
          10 * size * std::exp(0.5 + 4e-5 * size));
    check(Kind::kFee, {1e6, 10 * size, 1.2e6},
          10 * size / 6e4 * std::exp(0.5) / 1.2);
    check(Kind::kTrickle, {100, 1e-4 * size, 4}, 1e-4 * size * std::exp(-1.2));
  }
}

TEST_CASE("Integrate refuses the derivatives that a jump would spoil") {
  const auto curvature = [](const End& end, const Inputs& x, size_t i) {
    return Grad([&](const auto& at) { return Grad(end)(at)[i]; })(x)[i];
  };
  const auto message = ContainsSubstring("Only first derivatives");
  CHECK_THROWS_WITH(curvature({{Kind::kThreshold}, {0, 2}}, {0, 1, 1}, 1),
                    message);
  CHECK_THROWS_WITH(curvature({{Kind::kKink}, {0, 3}}, {0, 2, 1.3}, 2),
                    message);
  CHECK_THROWS_WITH(Tangent({{Kind::kSliding}, {0, 2}}, {0, 1, 1}, 1),
                    ContainsSubstring("slides"));
}

TEST_CASE("Integrate's derivatives pass an infinite slope at the start") {
  // The tank reaches the level u² at -2 (b u + a log(1 - b u / a)) / b².
  const auto level = [](Real y, Real a, Real b) {
    Real u = 1;
    for (int round = 0; round < 20; ++round) {
      const Real time = -2 * (b * u + a * log(1 - b * u / a)) / (b * b);
      u -= (time - 2 - y / a) * (a - b * u) / (2 * u);
    }
    return u * u;
  };
  CheckAgainst({{Kind::kTank}, {0, 2}}, {0, 1, 0.5}, level);
  CheckAgainst({{Kind::kTank, 1e-9}, {5, 6, 7}}, {0, 1, 0.5}, level);
  const End dry = {{Kind::kDrain}, {0, 3}};
  CHECK_THAT(Grad(dry)(Inputs{1, 1, 0})[1], WithinAbs(0, 1e-8));
  // Here the derivative by the start is truly infinite.
  const End at_rest = {{Kind::kRoot}, {0, 1}};
  CHECK_THROWS_AS(Grad(at_rest)(Inputs{0, 1, 0}), Error);
  CHECK_THROWS_AS(Tangent(at_rest, {0, 1, 0}, 0), Error);
}

TEST_CASE(
    "Integrate's derivatives by the time of a cusp are right, or errors") {
  for (const double lag : {0.5, 1.37}) {
    for (const double power : {0.5, 0.7}) {
      CheckAgainst({{Kind::kCusp, 1, power}, {0, 5}}, {0, 2, lag},
                   [&](Real y, Real a, Real b) {
                     return y + a * pow(5 - b, power + 1) / (power + 1);
                   });
    }
    for (const double power : {0.001, 0.01, 0.03, 0.1, 0.25}) {
      CAPTURE(lag, power);
      const End end = {{Kind::kCusp, 1, power}, {0, 5}};
      const Inputs x = {0, 2, lag};
      CHECK_THROWS_WITH(Grad(end)(x), ContainsSubstring("cusp"));
      CHECK_THROWS_WITH(Tangent(end, x, 2), ContainsSubstring("cusp"));
      CHECK_THAT(Tangent(end, x, 1),
                 WithinRel(std::pow(5 - lag, power + 1) / (power + 1), 1e-6));
    }
  }
}

TEST_CASE("Integrate leaves rest on a late ramp at a fine tolerance") {
  for (const double onset : {2.0, 1000.0}) {
    for (const double rate : {1.0, 1e4}) {
      CAPTURE(onset, rate);
      const auto y =
          Integrate(Field{Kind::kRamp}, std::array{0.0, 0.0},
                    std::vector{0.0, onset, onset + 2}, std::array{rate, onset},
                    {.relative_tolerance = 1e-12});
      CHECK_THAT(y[2][0], WithinRel(2 + std::expm1(-2 * rate) / rate, 1e-10));
    }
  }
}

TEST_CASE("Integrate comes to rest in the rounding of its function") {
  const End spring = {{Kind::kSpring}, {0, 60, 90}};
  CHECK_THAT(spring(Inputs{1, 3, 1}), WithinRel(0.3, 1e-12));
  CHECK_THAT(Grad(spring)(Inputs{1, 3, 1})[1], WithinAbs(0, 1e-12));
  CHECK_THAT(Tangent(spring, {1, 3, 1}, 1), WithinAbs(0, 1e-12));
  const End relaxing = {{Kind::kExpm1}, {0, 30, 45}};
  CHECK_THAT(relaxing(Inputs{1, 1, 0}), WithinAbs(0, 1e-14));
  CHECK_THAT(Grad(relaxing)(Inputs{1, 1, 0})[1], WithinAbs(0, 1e-13));
}

TEST_CASE("Integrate follows a front into zeros at a bearable cost") {
  // A chain of decays, whose amounts are Poisson's probabilities.
  int64_t calls = 0;
  const auto chain = [&](double, const std::vector<double>& y, std::tuple<>) {
    ++calls;
    std::vector<double> slope(y.size());
    for (size_t i = 0; i < y.size(); ++i)
      slope[i] = (i > 0 ? y[i - 1] : 0) - y[i];
    return slope;
  };
  std::vector<double> start(60);
  start[0] = 1;
  const std::vector<double> y =
      Integrate(chain, start, std::vector{0.0, 3.0}, std::tuple())[1];
  for (const int k : {0, 3, 10, 20})
    CHECK_THAT(
        y[k],
        WithinRel(std::exp(k * std::log(3) - 3 - std::lgamma(k + 1)), 1e-5));
  CHECK(calls < 15'000);
}

}  // namespace
}  // namespace tapeflow::ode_scales_test
