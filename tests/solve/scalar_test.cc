#include <array>
#include <cmath>
#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tapeflow/eigen.h"
#include "tapeflow/solve/solvers.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::scalar_test {
namespace {

using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;
using testing::ErrorSays;

template <class F>
auto Forward(F f) {
  return [f](auto x) { return Jvp(f, x, decltype(x)(1)).second; };
}

// `f` is the square root.
template <class F>
void CheckSquareRoot(F f) {
  CHECK_THAT(f(4.0), WithinRel(2, 1e-7));
  CHECK_THAT(Grad(f)(4.0), WithinRel(0.25, 1e-7));
  CHECK_THAT(Forward(f)(4.0), WithinRel(0.25, 1e-7));
  CHECK_THAT(Grad(Grad(f))(4.0), WithinRel(-1.0 / 32, 1e-6));
  CHECK_THAT(Forward(Grad(f))(4.0), WithinRel(-1.0 / 32, 1e-6));
  CHECK_THAT(Grad(Forward(f))(4.0), WithinRel(-1.0 / 32, 1e-6));
  CHECK_THAT(Forward(Forward(f))(4.0), WithinRel(-1.0 / 32, 1e-6));
}

constexpr auto kSquares = [](const auto& x, const auto& p) {
  return x * x - p;
};

TEST_CASE("Scalar solvers have two derivatives in every mode") {
  CheckSquareRoot([](const auto& p) { return FindRoot(kSquares, 2.0, p); });
  CheckSquareRoot([](const auto& p) {
    return FixedPoint(
        [](const auto& x, const auto& q) { return x - (x * x - q) / 8; }, 2.0,
        p);
  });
  // y² = y₀² + q (t² - t₀²), where each of the four depends on p.
  CheckSquareRoot([](const auto& p) {
    using std::sqrt;
    const auto f = [](const auto& t, const auto& y, const auto& q) {
      return q * t / y;
    };
    return Integrate(f, sqrt(p / 4), std::array{1 / p, 2 / p},
                     p * p * p / 4)[1];
  });
}

TEST_CASE("FindRoot solves a system of scalars that needs pivoting") {
  const auto solve = [](const auto& p) {
    const auto f = [](const auto& x, const auto& q) {
      return std::vector{x[1] + 2 * x[2] - q[0], x[0] * x[2] - q[1],
                         5 * x[0] + x[1] * x[1] * x[1] - x[2] - q[2]};
    };
    return FindRoot(f, std::vector{1.0, 2.0, 1.0}, p);
  };
  const std::vector<double> p = {7, 6, 8};
  const std::vector<double> x = solve(p);
  CHECK_THAT(x[0] * x[2], WithinRel(6, 1e-12));
  const CheckReport report = CheckGradients(solve, p, {.order = 1});
  INFO(report);
  CHECK(report.ok());
}

TEST_CASE("Integrate takes Eigen states, parameters and expressions") {
  const auto end = [](const auto& rates) {
    const auto f = [](double /*t*/, const auto& y, const auto& k) {
      return -k.cwiseProduct(y);
    };
    return Integrate(f, Eigen::Vector2d(1, 3), Eigen::Vector2d(0, 2), rates)[1]
        .sum();
  };
  const Eigen::Vector2d gradient = Grad(end)(Eigen::Vector2d(0.5, 1));
  CHECK_THAT(gradient[0], WithinRel(-2 * std::exp(-1), 1e-6));
  CHECK_THAT(gradient[1], WithinRel(-6 * std::exp(-2), 1e-6));
}

// y' = -k (y - cos t) forgets its start at the rate k, so that running it
// backward would magnify errors by exp(k t). Counts its calls on doubles.
struct Follower {
  template <class T>
  T operator()(double t, const T& y, const T& k) const {
    if constexpr (std::is_same_v<T, double>) ++*calls;
    return -k * (y - std::cos(t));
  }

  int64_t* calls;
};

TEST_CASE("A dissipative flow has one gradient for any number of checkpoints") {
  int64_t calls = 0;
  const auto end = [&](auto k, int64_t checkpoints) {
    return Integrate(Follower{&calls}, 1.0, std::array{0.0, 40.0}, k,
                     {.checkpoints = checkpoints, .scan_points = 0})[1];
  };
  const double exact = Grad([](Real k) {
    return (k * k * std::cos(40) + k * std::sin(40)) / (k * k + 1);
  })(2.0);
  end(2.0, 1);
  const int64_t one_run = std::exchange(calls, 0);
  // So many steps are not kept with one or two checkpoints.
  REQUIRE(one_run > 6 * 600);
  REQUIRE(one_run < 6 * 1000);
  const double slope = Grad(end)(2.0, 100'000);
  CHECK_THAT(slope, WithinAbs(exact, 1e-8));
  // One run solves and one counts. C(s + r, s) is over 1000 for each of these,
  // so r more runs recompute, and a last one gives the interpolants. The
  // search for slight jumps costs about one more.
  for (const auto& [s, r] : {std::pair(32, 3), {8, 5}, {3, 17}, {2, 44}}) {
    calls = 0;
    CHECK(Grad(end)(2.0, s) == slope);
    CHECK(calls < (r + 4) * one_run);
  }
  CHECK(Grad(end)(2.0, 1) == slope);
}

TEST_CASE("Integrate leaves one step on the scalar tape") {
  int64_t calls = 0;
  const auto slots = [&](double duration) {
    ScalarTape tape;
    Real k = 50;
    tape.Watch(k);
    const Real y =
        Integrate(Follower{&calls}, 1.0, std::array{0.0, duration}, k)[1];
    return internal::scalar::SlotOf(internal::scalar::IdOf(y));
  };
  CHECK(slots(100) == slots(0.01));
}

TEST_CASE("Integrate's error follows its tolerance") {
  using State = std::array<double, 2>;
  const auto circle = [](double /*t*/, const State& y, std::tuple<>) {
    return State{-y[1], y[0]};
  };
  for (const double tolerance : {1e-4, 1e-8, 1e-12}) {
    const std::vector<double> times = {0, 1e-17, 0.5, 7, 7, 10};
    const std::vector<State> y = Integrate(
        circle, State{1, 0}, times, std::tuple(), {tolerance, tolerance});
    REQUIRE(y.size() == times.size());
    for (size_t i = 0; i < times.size(); ++i)
      CHECK_THAT(y[i][1], WithinAbs(std::sin(times[i]), 20 * tolerance));
  }
}

TEST_CASE("Integrate says why it fails") {
  using Field = double (*)(double, double, std::tuple<>);
  const auto check = [](Field f, const std::vector<double>& times,
                        const IntegrateOptions& options,
                        std::vector<std::string> parts) {
    CHECK_THROWS_MATCHES(Integrate(f, 1.0, times, std::tuple(), options), Error,
                         ErrorSays(std::move(parts)));
  };
  const Field blows_up = [](double, double y, std::tuple<>) { return y * y; };
  const Field stiff = [](double, double y, std::tuple<>) { return -1e6 * y; };
  const Field ends = [](double t, double, std::tuple<>) {
    return std::sqrt(0.5 - t);
  };
  check(blows_up, {0, 2}, {}, {"Integrate", "underflowed at t = "});
  check(stiff, {0, 1}, {.max_steps = 100}, {"100 steps", "max_steps"});
  check(ends, {0, 1}, {}, {"NaN", "t = 0.5"});
  check(stiff, {0, 1, 0}, {}, {"sorted"});
  check(stiff, {}, {}, {"no times"});
  check(stiff, {0, 1}, {.checkpoints = 0}, {"checkpoints", "at least 1"});
  check(stiff, {0, 1}, {.absolute_tolerance = 0}, {"above 0"});
}

TEST_CASE("Scalar solvers refuse what would lose a derivative") {
  const auto captures = [](Real p) -> Real {
    return FindRoot([&](auto x, auto) { return x * x - p; }, 1.0, std::tuple());
  };
  CHECK_THROWS_MATCHES(Grad(captures)(4.0), Error,
                       ErrorSays({"FindRoot", "captures", "parameters"}));
  double scale = 1;
  const auto changes = [&](Real p) {
    const Real root =
        FindRoot([&](auto x, auto q) { return x - scale * q; }, 0.0, p);
    scale = 2;
    return root;
  };
  CHECK_THROWS_MATCHES(Grad(changes)(4.0), Error,
                       ErrorSays({"FindRoot", "capture by value"}));
  // Rounding hides this double root from the search.
  const auto blurred = [](Real p) {
    return FindRoot([](auto x, auto q) { return x * x - 2 * x + q; }, 3.3, p,
                    {.relative_tolerance = 1e-8});
  };
  CHECK_THROWS_MATCHES(Grad(blurred)(1.0), Error, ErrorSays({"singular"}));
  const std::array<Reverse<Reverse<Reverse<Reverse<Real>>>>, 2> deep = {0, 1};
  CHECK_THROWS_MATCHES(
      Integrate([](auto, auto y, auto) { return y; }, 1.0, deep, std::tuple()),
      Error, ErrorSays({"times", "order 4"}));
  const auto shorter = [](double, const std::vector<double>&, std::tuple<>) {
    return std::vector{1.0};
  };
  CHECK_THROWS_MATCHES(Integrate(shorter, std::vector{1.0, 2.0},
                                 std::array{0.0, 1.0}, std::tuple()),
                       Error, ErrorSays({"Integrate", "2 entries against 1"}));
}

}  // namespace
}  // namespace tapeflow::scalar_test
