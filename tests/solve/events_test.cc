// IntegrateWithEvents on scalars.

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <random>
#include <tuple>
#include <vector>

#include "tapeflow/solve/solvers.h"
#include "tests/support/catch.h"

namespace tapeflow::events_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;
using enum EventDirection;
using Numbers = std::vector<double>;
using Indices = std::vector<int64_t>;

// One type for all the problems keeps this file quick to compile. The state is
// a height y and its speed v, and the parameters are a rate a, a factor e and a
// level c.
enum class Motion {
  kFall,
  kSpring,
  kDriven,
  kStiff,
  kKnee,
  kLateKnee,
  kVanDerPol
};
enum class Sign { kLevel, kSpeed, kClock, kWave, kRoot };
enum class Change { kBounce, kNothing, kHalve, kKick };

struct Field {
  template <class Time, class T>
  std::array<T, 2> operator()(const Time& t, const std::array<T, 2>& y,
                              const std::array<T, 3>& p) const {
    if (motion == Motion::kFall) return {y[1], -p[0]};
    if (motion == Motion::kSpring) return {y[1], -p[0] * y[0]};
    if (motion == Motion::kDriven) return {p[0] * t * y[0] * y[0], T(0)};
    if (motion == Motion::kKnee) return {y[0] < p[2] ? p[0] : T(3), T(0)};
    if (motion == Motion::kLateKnee) return {y[0] <= p[2] ? p[0] : T(3), T(0)};
    if (motion == Motion::kVanDerPol)
      return {y[1], p[0] * (1 - y[0] * y[0]) * y[1] - y[0]};
    return {-p[0] * y[0], 1e6 * (y[0] - y[1])};
  }

  Motion motion;
};

struct When {
  template <class Time, class T>
  T operator()(const Time& t, const std::array<T, 2>& y,
               const std::array<T, 3>& p) const {
    using std::sin, std::sqrt;
    if (sign == Sign::kLevel) return y[0] - p[2] - offset;
    if (sign == Sign::kSpeed) return y[1] - offset;
    if (sign == Sign::kWave) return sin(offset * t);
    if (sign == Sign::kRoot) return sqrt(y[0]) + 1;
    return t - p[2] - offset;
  }

  Sign sign = Sign::kLevel;
  double offset = 0;
};

struct Reset {
  template <class Time, class T>
  std::array<T, 2> operator()(const Time& t, const std::array<T, 2>& y,
                              const std::array<T, 3>& p) const {
    if (change == Change::kBounce) return {y[0], -p[1] * y[1]};
    if (change == Change::kHalve) return {y[0] / (1 + p[1] * t), y[1]};
    if (change == Change::kKick) return {y[0] + p[1], y[1]};
    return y;
  }

  Change change = Change::kBounce;
};

using Resetting = OdeEvent<When, Reset>;
using Stopping = decltype(StopWhen(When(), kEither));

// x is y, v, a, e and c.
template <class T>
using Inputs = std::array<T, 5>;

struct Run {
  template <class T>
  auto operator()(const Inputs<T>& x) const {
    return IntegrateWithEvents(Field{motion}, std::array{x[0], x[1]}, times,
                               std::array{x[2], x[3], x[4]},
                               std::tuple(resets, stops), options);
  }
  auto At(const Inputs<double>& x) const { return (*this)(x); }

  Motion motion;
  Numbers times;
  std::vector<Resetting> resets = {};
  std::vector<Stopping> stops = {};
  IntegrateOptions options = {.scan_points = 16};
};

// The last height, and the time and the speed at the last event.
struct Summary {
  template <class T>
  T operator()(const Inputs<T>& x) const {
    const auto solution = run(x);
    return solution.states.back()[0] + 2 * solution.event_times.back() +
           3 * solution.event_states.back()[1];
  }

  Run run;
};

constexpr Resetting kFloor = {When(), kFalling, Reset()};

// The value, and the gradient in both modes, against a closed form.
template <class Exact>
void CheckSlopes(const Run& run, const Inputs<double>& x, Exact exact) {
  CAPTURE(run.motion, run.times, x);
  const auto [value, gradient] = ValueAndGrad(
      [&](const Inputs<Real>& at) -> Real { return exact(at); })(x);
  const auto [found, pulled] = ValueAndGrad(Summary{run})(x);
  CHECK_THAT(found, WithinRel(value, 1e-6));
  for (size_t i = 0; i < x.size(); ++i) {
    CAPTURE(i);
    Inputs<double> direction = {};
    direction[i] = 1;
    const auto is_near =
        WithinAbs(gradient[i], 2e-6 * (1 + std::fabs(gradient[i])));
    CHECK_THAT(pulled[i], is_near);
    CHECK_THAT(Jvp(Summary{run}, x, direction).second, is_near);
  }
}

TEST_CASE("Derivatives pass an event within a burst") {
  // The reference is a difference of SciPy's LSODA at a tolerance of 1e-13.
  const Summary summary = {{Motion::kVanDerPol,
                            {0, 1000},
                            {{When(), kFalling, {Change::kNothing}}}}};
  const Inputs<double> x = {2, 0, 1000, 0, 0};
  const auto is_right = WithinRel(-0.38697718, 1e-5);
  CHECK_THAT(Grad(summary)(x)[2], is_right);
  CHECK_THAT(Jvp(summary, x, Inputs<double>{0, 0, 1, 0, 0}).second, is_right);
}

// Summary for a ball that bounces on the level c.
template <class T>
T Bounced(const Inputs<T>& x, double end) {
  using std::sqrt;
  const auto& [y, v, a, e, c] = x;
  T speed = sqrt(v * v + 2 * a * (y - c));
  T t = (v + speed) / a;
  while (t + 2 * e * speed / a < end) {
    speed *= e;
    t += 2 * speed / a;
  }
  return c + (end - t) * (e * speed - a * (end - t) / 2) + 2 * t - 3 * speed;
}

TEST_CASE("A ball's bounces have the times and slopes of the closed form") {
  std::mt19937 random(1);
  const auto unit = [&] { return static_cast<double>(random() % 1000) / 1000; };
  for (int trial = 0; trial < 4; ++trial) {
    const Inputs<double> x = {2 + unit(), 2 * unit() - 1, 9 + unit(),
                              0.8 + 0.2 * unit(), unit()};
    const EventDirection direction = trial % 2 == 0 ? kFalling : kEither;
    CheckSlopes({Motion::kFall,
                 {0, 1, 4},
                 {{When(), direction, Reset()}},
                 {},
                 {.scan_points = 16}},
                x, [](const auto& at) { return Bounced(at, 4); });
  }
}

// y' = a t y² reaches c, is divided by 1 + e t, and goes on to t = 1.5.
template <class T>
T Halved(const Inputs<T>& x) {
  using std::sqrt;
  const auto& [y, v, a, e, c] = x;
  const T t = sqrt(2 * (1 / y - 1 / c) / a);
  return 1 / ((1 + e * t) / c - a * (2.25 - t * t) / 2) + 2 * t + 3 * v;
}

TEST_CASE("Derivatives of higher order pass through an event") {
  const Summary summary = {{Motion::kDriven,
                            {0, 1.5},
                            {{When(), kRising, {Change::kHalve}}},
                            {},
                            {.scan_points = 0}}};
  const auto along = [](const auto& f) {
    return [f]<class T>(const T& s) {
      return f(Inputs<T>{1 + s / 4, s, 0.9 + s, 2 - s, 2 + s * s - s});
    };
  };
  const auto found = along(summary);
  const auto exact = along([](const auto& x) { return Halved(x); });
  const auto forward = [](auto f) {
    return [f]<class T>(const T& s) { return Jvp(f, s, T(1)).second; };
  };
  const double second = forward(forward(exact))(0.0);
  CHECK_THAT(forward(forward(found))(0.0), WithinRel(second, 1e-6));
  CHECK_THAT(forward(Grad(found))(0.0), WithinRel(second, 1e-6));
  CHECK_THAT(Grad(Grad(found))(0.0), WithinRel(second, 1e-6));
}

TEST_CASE("After a stop, the states hold the state at the stop") {
  const Run run = {
      Motion::kFall, {0, 0.5, 2, 3}, {}, {StopWhen(When(), kFalling)}};
  const auto solution = run.At({5, 0, 10, 0, 0});
  REQUIRE(solution.event_indices == Indices{0});
  CHECK_THAT(solution.event_times[0], WithinRel(1, 1e-12));
  CHECK_THAT(solution.states[1][0], WithinRel(3.75, 1e-12));
  CHECK(solution.states[2] == solution.event_states[0]);
  CHECK(solution.states[3] == solution.event_states[0]);
  CheckSlopes(run, {5, 1, 10, 0, 1}, [](const auto& x) {
    const Real speed = sqrt(x[1] * x[1] + 2 * x[2] * (x[0] - x[4]));
    return x[4] + 2 * (x[1] + speed) / x[2] - 3 * speed;
  });
}

TEST_CASE("An event's direction is that of the integration") {
  const auto times = [](EventDirection direction, double end) {
    return Run{
        Motion::kSpring, {0, end}, {{When(), direction, {Change::kNothing}}}}
        .At({1, 0, 1, 0, 0})
        .event_times;
  };
  const double quarter = std::numbers::pi / 2;
  for (const double sign : {1, -1}) {
    CHECK(times(kEither, 10 * sign).size() == 3);
    REQUIRE(times(kFalling, 10 * sign).size() == 2);
    CHECK_THAT(times(kFalling, 10 * sign)[1],
               WithinRel(5 * quarter * sign, 1e-8));
    REQUIRE(times(kRising, 10 * sign).size() == 1);
    CHECK_THAT(times(kRising, 10 * sign)[0],
               WithinRel(3 * quarter * sign, 1e-8));
  }
  CheckSlopes({Motion::kFall, {0, -2}, {kFloor}}, {3, 1, 10, 0.9, 0.5},
              [](auto x) {
                x[1] = -x[1];
                const Real& a = x[2];
                Real speed = sqrt(x[1] * x[1] + 2 * a * (x[0] - x[4]));
                Real t = (x[1] + speed) / a;
                t += 2 * x[3] * speed / a;
                speed *= x[3];
                return x[4] + (2 - t) * (x[3] * speed - a * (2 - t) / 2) -
                       2 * t + 3 * speed;
              });
}

TEST_CASE("Several events within one step happen in order") {
  // A parabola needs few steps. It pokes above the level for 0.002 in time.
  const Run run = {Motion::kFall,
                   {0, 100},
                   {{When(), kEither, {Change::kNothing}},
                    {{Sign::kSpeed}, kFalling, {Change::kNothing}}},
                   {StopWhen(When{Sign::kSpeed, -2e-3}, kFalling)},
                   {.scan_points = 0}};
  const auto solution = run.At({0, 30, 1, 0, 450 - 5e-7});
  REQUIRE(solution.event_indices == Indices{0, 1, 0, 2});
  const Numbers expected = {29.999, 30, 30.001, 30.002};
  for (size_t i = 0; i < 4; ++i)
    CHECK_THAT(solution.event_times[i], WithinAbs(expected[i], 1e-8));
  // A function may vary faster than the solution.
  const Run waves = {Motion::kFall,
                     {0, 10},
                     {{{Sign::kWave, 20}, kEither, {Change::kKick}}},
                     {},
                     {}};
  CHECK(waves.At({0, 0, 0, 1, 0}).states[1][0] == 63);
}

TEST_CASE("Events at one time all happen, in their order") {
  const When clock = {Sign::kClock};
  const Run run = {
      Motion::kFall,
      {0, 2},
      {{clock, kRising, {Change::kKick}}, {clock, kRising, {Change::kHalve}}}};
  CHECK(run.At({1, 0, 0, 3, 1}).event_indices == Indices{0, 1});
  CheckSlopes(run, {1, 0.5, 0, 3, 0.7}, [](const auto& x) {
    const auto& [y, v, a, e, c] = x;
    const auto height = [&](Real t) { return v * t - a * t * t / 2; };
    return (y + height(c) + e) / (1 + e * c) + height(2) - height(c) + 2 * c +
           3 * (v - a * c);
  });
}

TEST_CASE("An output at the time of an event comes after it") {
  const Run run = {
      Motion::kFall, {0, 1, 1}, {{{Sign::kClock}, kRising, {Change::kKick}}}};
  const auto solution = run.At({0, 0, 0, 3, 1});
  CHECK(solution.event_times == Numbers{1});
  CHECK(solution.states[1][0] == 3);
  CHECK(solution.states[2][0] == 3);
  // Rounding decides the side here, and the derivatives are on the same one.
  for (const double height : {5.0, 5 + 1e-15, 5 - 1e-15, 5 + 1e-9, 5 - 1e-9}) {
    const Run ball = {Motion::kFall, {0, 1, 2}, {kFloor}};
    const auto speed = [&](const auto& x) { return ball(x).states[1][1]; };
    const Inputs<double> x = {height, 0, 10, 0.8, 0};
    const bool is_after = ball.At(x).event_times[0] <= 1;
    CHECK_THAT(speed(x), WithinAbs(is_after ? 8 : -10, 1e-7));
    CHECK_THAT(Grad(speed)(x)[3], WithinAbs(is_after ? 10 : 0, 1e-7));
    CHECK_THAT(Jvp(speed, x, Inputs<double>{0, 0, 0, 1, 0}).second,
               WithinAbs(is_after ? 10 : 0, 1e-7));
  }
}

TEST_CASE(
    "An event that is zero at the start needs to leave in its direction") {
  const auto first_time = [](EventDirection direction, double speed) {
    return Run{Motion::kFall, {0, 3}, {{When(), direction, Reset()}}}
        .At({1, speed, 10, 0.9, 1})
        .event_times.at(0);
  };
  CHECK_THAT(first_time(kFalling, 5), WithinRel(1, 1e-12));
  CHECK_THAT(first_time(kEither, 5), WithinRel(1, 1e-12));
  CHECK_THAT(first_time(kFalling, -5), WithinAbs(0, 1e-15));
  CheckSlopes({Motion::kFall, {0, 2}, {kFloor}}, {0, -5, 10, 0.9, 0},
              [](const auto& x) { return Bounced(x, 2); });
}

TEST_CASE("A ball that comes to rest is an error, and never falls through") {
  const auto message = ContainsSubstring("again and again");
  for (const double level : {0.0, 1.0, -1e6}) {
    for (const double factor : {0.0, 1e-9, 0.1, 0.5, 0.9}) {
      CAPTURE(level, factor);
      const Run run = {
          Motion::kFall, {0, 20}, {kFloor}, {}, {.scan_points = 0}};
      CHECK_THROWS_WITH(run.At({level + 1, 0, 10, factor, level}), message);
    }
    CHECK_THROWS_WITH(
        (Run{Motion::kFall, {0, 1}, {kFloor}}.At({level, 0, 10, 0.5, level})),
        message);
  }
  const Run limited = {Motion::kFall, {0, 20}, {kFloor}, {}, {.max_events = 5}};
  CHECK_THROWS_WITH(limited.At({1, 0, 10, 1, 0}),
                    ContainsSubstring("more than 5 events"));
}

TEST_CASE("A grazed event has a time, and no derivative") {
  const Run run = {Motion::kFall, {0, 2}, {}, {StopWhen(When(), kRising)}};
  // The top is at the height 5.
  CHECK(run.At({0, 10, 10, 0, 5 + 1e-11}).event_times.empty());
  const Inputs<double> x = {0, 10, 10, 0, 5 - 1e-11};
  CHECK_THAT(run.At(x).event_times.at(0), WithinAbs(1, 2e-6));
  CHECK_THROWS_WITH(Grad(Summary{run})(x), ContainsSubstring("grazes"));
  CHECK_THROWS_WITH(Jvp(Summary{run}, x, x), ContainsSubstring("grazes"));
  CheckSlopes(run, {0, 10, 10, 0, 5 - 1e-3}, [](const auto& at) {
    const Real speed = sqrt(at[1] * at[1] + 2 * at[2] * (at[0] - at[4]));
    return at[4] + 2 * (at[1] - speed) / at[2] + 3 * speed;
  });
}

TEST_CASE("A jump of the equations at an event is counted once") {
  const auto knee = [](double offset, Motion motion) {
    return Run{motion,
               {0, 2},
               {{{Sign::kLevel, offset}, kRising, {Change::kNothing}}}};
  };
  const auto exact = [](const auto& x) {
    const Real t = (x[4] - x[0]) / x[2];
    return x[4] + 3 * (2 - t) + 2 * t + 3 * x[1];
  };
  for (const double level : {1.0, 0.7, 1.234}) {
    CheckSlopes(knee(0, Motion::kKnee), {0, 0, 0.9, 0, level}, exact);
    CheckSlopes(knee(0, Motion::kLateKnee), {0, 0, 0.9, 0, level}, exact);
  }
  // This jump is just before the event, and not at it.
  CheckSlopes(knee(1e-6, Motion::kKnee), {0, 0, 0.9, 0, 1}, exact);
  // Without the event, a second derivative would be an error.
  for (const Motion motion : {Motion::kKnee, Motion::kLateKnee}) {
    CHECK_THAT(Hvp(Summary{knee(0, motion)}, Inputs<double>{0, 0, 0.9, 0, 1},
                   Inputs<double>{0, 0, 1, 0, 0})[2],
               WithinRel(-2 / std::pow(0.9, 3), 1e-6));
  }
}

TEST_CASE("Events work in stiff equations") {
  // v follows y, which is topped up whenever it has decayed to c.
  const Run run = {
      Motion::kStiff, {0, 3}, {{When(), kFalling, {Change::kKick}}}};
  CheckSlopes(run, {2, 0, 1, 1.5, 0.8}, [](const auto& x) {
    const auto& [y, v, a, e, c] = x;
    const Real t = (log(y / c) + log((c + e) / c)) / a;
    return (c + e) * exp(-a * (3 - t)) + 2 * t + 3 * c / (1 - a / 1e6);
  });
}

TEST_CASE("An event may watch a fast element") {
  const Run run = {Motion::kStiff,
                   {0, 3},
                   {},
                   {StopWhen(When{Sign::kSpeed, 0.5}, kFalling)}};
  CheckSlopes(run, {2, 2, 1, 0, 0}, [](const auto& x) {
    const Real y = 0.5 * (1 - x[2] / 1e6);
    return y + 2 * log(x[0] / y) / x[2] + 1.5;
  });
}

TEST_CASE("With events the times have derivatives, until a stop") {
  const auto heights = [](const std::array<Real, 3>& times) {
    const auto solution = IntegrateWithEvents(
        Field{Motion::kFall}, std::array{5.0, 0.0}, times,
        std::array{10.0, 0.0, 0.0},
        std::tuple(std::vector<Resetting>(),
                   std::vector{StopWhen(When(), kFalling)}));
    return solution.states[1][0] + solution.states[2][0] +
           100 * solution.event_times[0];
  };
  const std::array<double, 3> slopes = Grad(heights)(std::array{1.0, 1.5, 3.0});
  CHECK_THAT(slopes[0], WithinRel(105, 1e-9));
  CHECK_THAT(slopes[1], WithinRel(-5, 1e-9));
  CHECK(slopes[2] == 0);
}

TEST_CASE("IntegrateWithEvents says what is wrong") {
  const Run root = {
      Motion::kFall, {0, 2}, {}, {StopWhen(When{Sign::kRoot}, kEither)}};
  CHECK_THROWS_WITH(root.At({5, 0, 10, 0, 0}),
                    ContainsSubstring("event 0 is NaN"));
  CHECK_THROWS_WITH(
      (Run{Motion::kFall, {0, 2}, {}, {}, {.max_events = 0}}.At({})),
      ContainsSubstring("max_events"));
  CHECK_THROWS_WITH(
      (Run{Motion::kFall, {0, 2}, {kFloor}}.At({5, 0, 10, NAN, 0})),
      ContainsSubstring("NaN"));
  const Run run = {Motion::kFall, {0, 2}};
  CHECK(run.At({5, 0, 10, 0, 0}).event_times.empty());
  // The gradient must not silently be that of other events.
  double level = 0;
  const auto changes = [&](const Real& y) {
    const auto when = [&](auto /*t*/, auto at, auto /*p*/) {
      return at - level;
    };
    const Real time =
        IntegrateWithEvents([](auto...) { return -1.0; }, y, run.times,
                            std::tuple(), StopWhen(when, kFalling))
            .event_times[0];
    level = 0.5;
    return time;
  };
  CHECK_THROWS_WITH(Grad(changes)(1.0), ContainsSubstring("capture by value"));
}

}  // namespace
}  // namespace tapeflow::events_test
