// Integrate on stiff equations, with its default tolerances.

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <random>
#include <type_traits>
#include <vector>

#include "bench/ode_problems.h"
#include "tapeflow/solve/solvers.h"
#include "tests/solve/stiff_references.h"
#include "tests/support/catch.h"

namespace tapeflow::stiff_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;
using Numbers = std::vector<double>;

enum class Kind {
  kRobertson,
  kHires,
  kVanDerPol,
  kFollower,
  kFading,
  kCascade,
  kHidden,
  kSpring,
  kSwitch,
  kPulse,
  kRelaxing,
  kShortcut,
  kHeat,
  kRing,
  kBlowUp,
};

// One type for all the equations keeps this file quick to compile.
struct Field {
  template <class T>
  std::vector<T> operator()(double t, const std::vector<T>& y,
                            const std::vector<T>& p) const {
    using std::exp;
    ++*calls;
    switch (kind) {
      case Kind::kRobertson:
        return bench::Robertson()(t, y, p);
      case Kind::kHires:
        return bench::Hires()(t, y, p);
      case Kind::kVanDerPol:
        return bench::VanDerPol()(t, y, p);
      case Kind::kFollower:
        return {-p[0] * (y[0] - std::cos(t))};
      case Kind::kFading:
        return {-p[0] * std::exp(-10 * t) * (y[0] - y[1]), y[2], -y[1]};
      case Kind::kCascade:
        return {-p[0] * (y[0] - y[1]), -p[1] * y[1]};
      case Kind::kHidden:
        return {-p[0] * (y[0] - std::cos(t)), y[2], -p[1] * p[1] * y[1]};
      case Kind::kSpring:
        return {y[1], -p[0] * (y[0] - std::sin(t)) - p[1] * y[1]};
      case Kind::kSwitch:
        return {-p[0] * (y[0] - y[1]), t < p[1] ? T(1) : 1 + p[2]};
      case Kind::kPulse:
        return {-p[0] * (y[0] - y[1]),
                -0.1 * y[1] + (std::fabs(t - 7.3) < 0.01 ? p[1] : T(0))};
      case Kind::kRelaxing:
        return {p[0] * (y[1] - y[0]), p[1] * (1 - exp(y[1]))};
      case Kind::kBlowUp:
        return {-p[0] * (y[0] - y[1]), y[0] * y[0]};
      case Kind::kShortcut: {
        std::vector<T> slope = Diffusion(y, T(1e5));
        slope.front() += 1e5;
        const T flow = p[0] * (t > 1 ? t - 1 : 0) * (y.back() - y.front());
        slope.front() += flow;
        slope.back() -= flow;
        return slope;
      }
      default:
        return Diffusion(y, p[0]);
    }
  }

  template <class T>
  std::vector<T> Diffusion(const std::vector<T>& y, const T& rate) const {
    const size_t n = y.size();
    const T zero = 0;
    const bool wraps = kind == Kind::kRing;
    std::vector<T> slope(n);
    for (size_t i = 0; i < n; ++i) {
      const T& left = i > 0 || wraps ? y[(i + n - 1) % n] : zero;
      const T& right = i + 1 < n || wraps ? y[(i + 1) % n] : zero;
      slope[i] = rate * (left - 2 * y[i] + right);
    }
    return slope;
  }

  Kind kind;
  int64_t* calls;
};

// The states after the first time, end to end. x is the start and then the
// parameters.
struct Solve {
  template <class T>
  std::vector<T> operator()(const std::vector<T>& x) const {
    const auto split = x.begin() + size;
    const auto states =
        Integrate(Field{kind, &calls}, std::vector<T>(x.begin(), split), times,
                  std::vector<T>(split, x.end()), options);
    std::vector<T> all;
    for (size_t time = 1; time < states.size(); ++time)
      all.insert(all.end(), states[time].begin(), states[time].end());
    return all;
  }

  Numbers Tangent(const Numbers& x, size_t input) const {
    Numbers direction(x.size());
    direction[input] = 1;
    return Jvp(*this, x, direction).second;
  }

  template <class T>
  std::vector<T> Gradient(const std::vector<T>& x,
                          const Numbers& weights) const {
    return Grad([&]<class U>(const std::vector<U>& at) {
      const std::vector<U> y = (*this)(at);
      U sum = 0;
      for (size_t i = 0; i < weights.size(); ++i) sum += weights[i] * y[i];
      return sum;
    })(x);
  }

  Kind kind;
  int size;
  Numbers times;
  // Few of the equations have a pulse, and the search for one takes time.
  IntegrateOptions options = {.scan_points = 0};
  mutable int64_t calls = 0;
};

template <class Problem>
void CheckReference(Kind kind, const std::vector<size_t>& outputs) {
  CAPTURE(Problem::kName);
  const testing::OdeReference exact = testing::ReferenceFor(Problem());
  const size_t n = Problem::kStart.size();
  const Solve solve = {kind,
                       static_cast<int>(n),
                       {Problem::kTimes.begin(), Problem::kTimes.end()}};
  Numbers x(Problem::kStart.begin(), Problem::kStart.end());
  for (const double p : Problem::kParameters) x.push_back(p);
  const Numbers values = solve(x);
  CHECK(solve.calls < 20'000);
  const Numbers tangent = solve.Tangent(x, n);
  for (size_t i = 0; i < values.size(); ++i) {
    CAPTURE(i);
    CHECK_THAT(values[i], WithinRel(exact[0][i], 1e-6));
    CHECK_THAT(tangent[i], WithinRel(exact[1][i], 1e-5));
  }
  for (const size_t i : outputs) {
    Numbers weights(values.size());
    weights[i] = 1;
    const Numbers gradient = solve.Gradient(x, weights);
    for (size_t j = 1; j < exact.size(); ++j) {
      CAPTURE(i, j);
      CHECK_THAT(gradient[n + j - 1], WithinRel(exact[j][i], 1e-5));
    }
  }
}

TEST_CASE("Integrate solves the classic stiff problems, with sensitivities") {
  // At the last time Robertson's elements are 2e-8, 8e-14 and nearly 1.
  CheckReference<bench::Robertson>(Kind::kRobertson, {9, 10, 11});
  CheckReference<bench::Hires>(Kind::kHires, {23});
  CheckReference<bench::VanDerPol>(Kind::kVanDerPol, {0});
}

// y' = -k (y - cos t), once its start is forgotten.
template <class T>
T Followed(const T& k, double t) {
  return (k * k * std::cos(t) + k * std::sin(t)) / (k * k + 1);
}

TEST_CASE("Stiff derivatives are right by a rate that hardly matters") {
  std::mt19937 random(1);
  for (const double decade : {1e1, 1e2, 1e4, 1e6}) {
    const double k = decade * (1 + static_cast<double>(random() % 900) / 100);
    CAPTURE(k);
    const Solve solve = {Kind::kFollower, 1, {0, 2}};
    const Numbers x = {3, k};
    const double slope = (2 * k * std::cos(2) + (1 - k * k) * std::sin(2)) /
                         std::pow(k * k + 1, 2);
    CHECK_THAT(solve(x)[0], WithinRel(Followed(k, 2), 1e-6));
    CHECK(solve.calls < 6'000);
    CHECK_THAT(solve.Tangent(x, 1)[0], WithinRel(slope, 1e-5));
    CHECK_THAT(solve.Gradient(x, {1})[1], WithinRel(slope, 1e-5));
  }
}

TEST_CASE("Integrate runs stiff equations backward in time") {
  const Solve solve = {Kind::kFollower, 1, {0, -2}};
  CHECK_THAT(solve(Numbers{3, -1e5})[0], WithinRel(Followed(-1e5, -2), 1e-6));
  CHECK_THAT(
      solve.Gradient(Numbers{3, -1e5}, {1})[1],
      WithinRel(Grad([](Real k) { return Followed(k, -2); })(-1e5), 1e-5));
}

TEST_CASE("A stiff solution has second derivatives") {
  // The first element is k / (k - r) exp(-r t) times the second's start.
  const Solve solve = {Kind::kCascade, 2, {0, 1, 2}};
  const Numbers x = {0, 1.5, 1e5, 0.7};
  const auto exact = [](const auto& at) {
    return at[1] * at[2] / (at[2] - at[3]) * (exp(-at[3]) + exp(-2 * at[3]));
  };
  const Numbers direction = {0, 1, 0, 2};
  const Numbers expected = Hvp(exact, x, direction);
  const Numbers found =
      Jvp([&](const auto& at) { return solve.Gradient(at, {1, 0, 1, 0}); }, x,
          direction)
          .second;
  for (const size_t i : {1, 2, 3})
    CHECK_THAT(found[i], WithinRel(expected[i], 1e-5));
}

// The references for van der Pol's equation are differences of the values that
// SciPy's LSODA gives at a tolerance of 1e-13.
TEST_CASE("First derivatives last through a sharp burst") {
  const Solve solve = {Kind::kVanDerPol, 2, {0, 1e4}};
  const Numbers x = {2, 0, 1e4};
  CHECK_THAT(solve.Tangent(x, 2)[0], WithinRel(-7.5370996e-5, 2e-5));
  CHECK_THAT(solve.Gradient(x, {1})[2], WithinRel(-7.5370996e-5, 2e-5));
}

TEST_CASE("A second derivative through a burst is right, or is an error") {
  const auto curvature = [](double mu, double tolerance) {
    Solve solve = {Kind::kVanDerPol, 2, {0, mu}};
    solve.options.relative_tolerance = tolerance;
    return Jvp([&](const auto& at) { return solve.Gradient(at, {1}); },
               Numbers{2, 0, mu}, Numbers{0, 0, 1})
        .second[2];
  };
  CHECK_THAT(curvature(50, 1e-8), WithinRel(7.7933e-4, 2e-5));
  CHECK_THROWS_WITH(curvature(1000, 1e-5),
                    ContainsSubstring("order 2 loses its digits"));
}

TEST_CASE("A stiff gradient is the same for any number of checkpoints") {
  Solve solve = {Kind::kRobertson, 3, {0, 0.01, 1, 10, 100, 1e3, 1e4, 1e5}};
  const Numbers x = {1, 0, 0, 0.04, 1e4, 3e7};
  Numbers weights(15);
  weights[3] = weights[13] = 1;
  const Numbers kept = solve.Gradient(x, weights);
  const int64_t calls = solve.calls;
  solve.options.checkpoints = 1;
  CHECK(solve.Gradient(x, weights) == kept);
  // The steps were indeed recomputed.
  CHECK(solve.calls > 3 * calls);
}

TEST_CASE("A stiff gradient does not follow each transient to underflow") {
  Solve solve = {Kind::kCascade, 2, {}};
  for (int i = 0; i <= 5; ++i) solve.times.push_back(i);
  const Numbers x = {1, 1, 1e4, 0.5};
  const Numbers expected = Grad([](const auto& at) {
    Real sum = 0;
    for (int i = 1; i <= 5; ++i)
      sum += at[2] / (at[2] - at[3]) * exp(-i * at[3]);
    return sum;
  })(x);
  const Numbers found = solve.Gradient(x, {1, 0, 1, 0, 1, 0, 1, 0, 1, 0});
  for (const size_t i : {2, 3})
    CHECK_THAT(found[i], WithinRel(expected[i], 1e-5));
  CHECK(solve.calls < 20'000);
}

TEST_CASE("A fast mode may oscillate") {
  const Solve solve = {Kind::kSpring, 2, {0, 2}};
  CHECK_THAT(solve(Numbers{0, 1, 1e8, 1e3})[0],
             WithinRel(std::sin(2 - 1e-5), 1e-7));
  CHECK(solve.calls < 10'000);
}

TEST_CASE("Implicit steps do not damp a wave that only a derivative has") {
  const Solve solve = {Kind::kHidden, 3, {0, 1}};
  const Numbers x = {1, 0, 0, 1e6, 40};
  CHECK_THAT(solve.Tangent(x, 1)[1], WithinRel(std::cos(40), 1e-5));
  CHECK_THAT(solve.Gradient(x, {0, 1, 0})[1], WithinRel(std::cos(40), 1e-5));
}

TEST_CASE("Integrate turns explicit again when the stiffness fades") {
  const auto calls_for = [](double rate, double end) {
    const Solve solve = {Kind::kFading, 3, {0, end}};
    CHECK_THAT(solve(Numbers{0, 0, 1, rate})[1],
               WithinAbs(std::sin(end), 1e-5));
    return static_cast<double>(solve.calls);
  };
  CHECK(calls_for(1e8, 10) < 8'000);
  CHECK_THAT(calls_for(1e8, 100) - calls_for(1e8, 10),
             WithinRel(calls_for(0, 100) - calls_for(0, 10), 0.02));
}

TEST_CASE("Stiff equations may have jumps and pulses") {
  for (const double size : {2.0, 1e-4}) {
    CAPTURE(size);
    const Solve solve = {Kind::kSwitch, 2, {0, 3}};
    const Numbers x = {0, 1, 1e6, 1.3, size};
    CHECK_THAT(solve(x)[1], WithinRel(4 + 1.7 * size, 1e-6));
    CHECK_THAT(solve.Tangent(x, 3)[0], WithinRel(-size, 1e-5));
    CHECK_THAT(solve.Gradient(x, {1, 0})[3], WithinRel(-size, 1e-5));
  }
  const Solve solve = {Kind::kPulse, 2, {0, 10}, {}};
  const double gain = 20 * std::sinh(0.001) * std::exp(-0.27);
  CHECK_THAT(solve(Numbers{1, 1, 1e6, 5})[1],
             WithinRel(std::exp(-1) + 5 * gain, 1e-6));
  // A dose of zero shows only in the derivative.
  CHECK_THAT(solve.Gradient(Numbers{1, 1, 1e6, 0}, {0, 1})[3],
             WithinRel(gain, 1e-5));
}

TEST_CASE("Stiff equations come to rest in the rounding of their function") {
  const Solve solve = {Kind::kRelaxing, 2, {0, 60}};
  CHECK_THAT(solve(Numbers{0, 1, 1e7, 1})[0], WithinAbs(0, 1e-14));
  CHECK(solve.calls < 30'000);
}

TEST_CASE("Integrate finds the band of a heat equation") {
  constexpr int kSize = 30;
  const double angle = std::numbers::pi / (kSize + 1);
  const double decay = 2 * std::cos(angle) - 2;
  Numbers x;
  for (int i = 1; i <= kSize; ++i) x.push_back(std::sin(i * angle) + (i == 9));
  x.push_back(500);
  // Only the slowest mode is left.
  const double amplitude = (1 + 2 * std::sin(9 * angle) / (kSize + 1)) *
                           std::exp(500 * decay) * std::sin(15 * angle);
  const Solve solve = {Kind::kHeat, kSize, {0, 1}};
  CHECK_THAT(solve(x)[14], WithinRel(amplitude, 1e-6));
  // Explicit steps would take over 4,000 calls.
  CHECK(solve.calls < 2'500);
  Numbers weights(kSize);
  weights[14] = 1;
  CHECK_THAT(solve.Gradient(x, weights).back(),
             WithinRel(decay * amplitude, 1e-5));
}

TEST_CASE("Integrate takes a dense Jacobian where explicit steps would fail") {
  Numbers x(20, 1);
  x[3] = 21;
  x.push_back(1e9);
  for (const double y : Solve{Kind::kRing, 20, {0, 1}}(x))
    CHECK_THAT(y, WithinRel(2, 1e-7));
}

TEST_CASE("Integrate notices when the band widens") {
  // Heat runs through 6 points in a row, and from t = 1 also from end to end.
  const Solve solve = {Kind::kShortcut, 6, {0, 2}};
  const Numbers y = solve(Numbers{0, 0, 0, 0, 0, 0, 1e7});
  CHECK_THAT(y.back(), WithinRel(1 / (2 + 1 / 100.2), 1e-5));
  CHECK(solve.calls < 10'000);
}

TEST_CASE("The band of a Jacobian is found from few slopes") {
  using internal::Band;
  std::mt19937 random(2);
  const internal::Tolerance tolerance("", IntegrateOptions(), 2e-16, 1e-8);
  for (int trial = 0; trial < 12; ++trial) {
    const size_t n = 13 + random() % 300;
    const Band band = {n, random() % 7, random() % 7};
    int calls = 0;
    const auto slope = [&](double /*t*/, const double* y, double* f) {
      ++calls;
      for (size_t i = 0; i < n; ++i)
        f[i] = y[band.FirstColumn(i)] + 3 * y[band.EndColumn(i) - 1];
    };
    const internal::OdeStep step(slope, n, 0);
    const Band found =
        internal::SlopeJacobian(step, {n, 1, 0, 1}, tolerance).FindBand({});
    CAPTURE(n, band.lower, band.upper, found.lower, found.upper);
    CHECK((found.lower >= band.lower && found.upper >= band.upper));
    CHECK(found.width() <= band.width() + 4);
    CHECK(calls < 60);
  }
}

TEST_CASE("High powers of the time are resolved, and in few steps") {
  // Heat spreads from the first of 12 points. The modes give the last one.
  constexpr int kSize = 12;
  double exact = 0;
  for (int mode = 1; mode <= kSize; ++mode) {
    const double angle = mode * std::numbers::pi / (kSize + 1);
    exact += 2 * std::sin(angle) * std::sin(kSize * angle) / (kSize + 1) *
             std::exp(2 * std::cos(angle) - 2);
  }
  Numbers x(kSize + 1);
  x.front() = x.back() = 1;
  const Solve solve = {Kind::kHeat, kSize, {0, 1}};
  CHECK_THAT(solve(x).back(), WithinRel(exact, 1e-6));
  CHECK(solve.calls < 3'000);
}

TEST_CASE("Implicit steps do not pass over a pole") {
  CHECK_THROWS_WITH((Solve{Kind::kBlowUp, 2, {0, 2}}(Numbers{1, 1, 1e7})),
                    ContainsSubstring("at t = 1.0000"));
}

}  // namespace
}  // namespace tapeflow::stiff_test
