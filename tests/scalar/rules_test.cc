// CustomGradient and Checkpoint on scalars.

#include <cmath>
#include <random>
#include <stdexcept>
#include <tuple>
#include <utility>
#include <vector>

#include "tapeflow/scalar.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/catch.h"

namespace scalar_testing::rules_test {
namespace {

using namespace tapeflow;  // NOLINT(google-build-using-namespace)

template <class F>
double Slope(const F& f, double x) {
  return Jvp(f, x, 1.0).second;
}

template <class F>
Numbers SecondDerivatives(const F& f, double x) {
  const auto forward = [&](auto at) { return Jvp(f, at, 1).second; };
  return {Grad(Grad(f))(x), Slope(Grad(f), x), Grad(forward)(x),
          Slope(forward, x)};
}

// x, by more operations than a chunk of the tape holds.
template <class T>
T Slowly(T x) {
  for (int i = 0; i < 20'000; ++i) x = (x + x) * 0.5;
  return x;
}

TEST_CASE("A custom gradient wraps code that knows only double", "[scalar]") {
  const auto f = CustomGradient([](double x) {
    return std::pair(std::floor(x), [x](double dy) { return x * dy; });
  });
  CHECK(f(2.5) == 2);
  CHECK(f(Real(2.5)) == 2);
  CHECK(ValueAndGrad([&](auto x) { return 2 * f(3 * x); })(1.5) ==
        std::pair(8.0, 27.0));
  CHECK(Jvp(f, 2.5, 2.0) == std::pair(2.0, 5.0));
}

TEST_CASE("A scalar custom gradient holds at higher orders", "[scalar][edge]") {
  const auto saves = CustomGradient([](auto x) {
    return std::pair(x * x * x, [r = 3 * x * x](auto dy) { return dy * r; });
  });
  CHECK(Slope(saves, 2) == 12);
  CHECK(SecondDerivatives(saves, 2) == Numbers(4, 12));
  CHECK(Grad(Grad(Grad(saves)))(2.0) == 6);

  const auto opaque = CustomGradient([](auto x) {
    return std::pair(StopGradient(x * x * x),
                     [x](auto dy, auto y) { return dy * 3 * y / x; });
  });
  CHECK(SecondDerivatives([&](const auto& x) { return opaque(x) * opaque(x); },
                          2) == Numbers(4, 480));
}

TEST_CASE("A scalar custom gradient takes and gives several values",
          "[scalar]") {
  const auto scale = CustomGradient([](double a, const Numbers& v, int n) {
    const auto pullback = [=](const Numbers& dy) {
      return std::tuple(n * (dy[0] * v[0] + dy[1] * v[1]),
                        Numbers{n * a * dy[0], n * a * dy[1]});
    };
    return std::pair(Numbers{n * a * v[0], n * a * v[1]}, pullback);
  });
  const auto f = [&]<class T>(const std::vector<T>& x) {
    return scale(x[0], std::vector<T>{x[1], 7}, 10)[1] + scale(2.0, x, 1)[1];
  };
  CHECK(Grad(f)(Numbers{2, 3}) == Numbers{70, 2});
  CHECK(Jvp(f, Numbers{2, 3}, {1, 100}).second == 270);
}

TEST_CASE("A faulty scalar custom gradient is an error", "[scalar][edge]") {
  const auto too_many = CustomGradient([](double x) {
    return std::pair(x, [](double dy) { return Numbers{dy, dy}; });
  });
  CHECK_ERROR("returned 2 scalars", Grad(too_many)(1.0));
  CHECK_ERROR("returned 2 scalars", Slope(too_many, 1));

  const auto swaps = CustomGradient([](double a, const Numbers& v) {
    return std::pair(a, [v](double dy) { return std::pair(v, dy); });
  });
  CHECK_ERROR("returned 2 scalars where the arguments have 1",
              Grad(swaps)(1.0, Numbers{2, 3}));

  const auto clips = CustomGradient([](double x) {
    return std::pair(x,
                     [](double dy) { return std::fmin(std::fabs(dy), 0.5); });
  });
  CHECK(Grad(clips)(1.0) == 0.5);
  CHECK_ERROR("linear in dy", Slope(clips, 1));

  const auto captures = [](auto x) {
    return CustomGradient([x](auto y) {
      return std::pair(x * y, [x](auto dy) { return x * dy; });
    })(x);
  };
  CHECK_ERROR("captures", Grad(captures)(1.0));
  CHECK_ERROR("captures", Slope(captures, 1));
}

TEST_CASE("Exceptions leave the scalar engine as it was", "[scalar]") {
  const auto bad_pullback = CustomGradient([](double x) {
    return std::pair(x, [](double dy) {
      return dy == 1 ? dy : throw std::runtime_error("pullback");
    });
  });
  const auto f = [&](auto x) { return bad_pullback(x * x) * x + x * x; };
  const auto throws = [](auto x) {
    return x * x > 0 ? throw std::runtime_error("function") : x;
  };
  // Adjoints left in the memory that this reuses would show as its gradient.
  const auto check_clean = [] {
    CHECK(Grad([](const auto& x) { return x[0] * 1; })(Numbers(50, 1)) == [] {
      Numbers axis(50);
      axis[0] = 1;
      return axis;
    }());
    CHECK(Slope([](auto x) { return x * x; }, 3) == 6);
  };
  CHECK_THROWS_WITH(Grad(throws)(2.0), "function");
  CHECK_THROWS_WITH(Slope(throws, 2), "function");
  CHECK_THROWS_WITH(Grad(Checkpoint(throws))(2.0), "function");
  check_clean();
  CHECK_THROWS_WITH(Grad(f)(2.0), "pullback");
  check_clean();
  const auto pullback = Vjp(Checkpoint(f), 2.0).second;
  CHECK_THROWS_WITH(pullback(1), "pullback");
  check_clean();
  CHECK(pullback(0.5) == 8);
}

TEST_CASE("A scalar checkpoint has its function's derivatives", "[scalar]") {
  const auto f = [](auto x) {
    const auto square = x * x;
    const auto inner =
        Checkpoint([square](const auto& y) { return y * square; });
    const auto outer = Checkpoint([inner, x](const auto& y, int n) {
      return std::tuple(inner(y) * x, y, x, n);
    });
    const auto [a, b, c, n] = outer(x + x, 3);
    return a + b * c * n;
  };
  // 2x⁴ + 6x²
  CHECK(f(2.0) == 56);
  CHECK(f(Real(2)) == 56);
  CHECK(Grad(f, {.strict = true})(2.0) == 88);
  CHECK(SecondDerivatives(f, 2) == Numbers(4, 108));
}

TEST_CASE("A scalar checkpoint may refer to the inputs, across chunks",
          "[scalar]") {
  const auto f = [](const std::vector<Real>& x) {
    const auto step = Checkpoint(
        [&x](Real y) { return Checkpoint(Slowly<Real>)(Slowly(y) * x[1]); });
    return Slowly(step(Slowly(step(x[0]))));
  };
  const Numbers x = {2, 3};
  CHECK(Grad(f)(x) == Numbers{9, 12});
  CHECK(Jacobian(f)(x) == Numbers{9, 12});
  const auto pullback = Vjp(f, x).second;
  CHECK(pullback(1) == Numbers{9, 12});
  CHECK(pullback(2) == Numbers{18, 24});
}

TEST_CASE("A scalar checkpoint draws the same numbers again",
          "[scalar][edge]") {
  const auto noisy = Checkpoint(
      [random = std::minstd_rand(1)](Real x) mutable { return x * random(); });
  const auto [value, slope] =
      ValueAndGrad([&](Real x) { return noisy(x) - noisy(x); })(1.0);
  CHECK(value != 0);
  CHECK(slope == value);

  std::minstd_rand shared(1);
  CHECK_ERROR("capture by value",
              Grad(Checkpoint([&](Real x) { return x * shared(); }))(1.0));
}

TEST_CASE("A checkpoint's capture cannot change into an equal scalar",
          "[scalar]") {
  Real state;
  const auto f = [&](Real x) {
    state = x;
    state = Checkpoint([&] { return state * state; })();
    return state;
  };
  CHECK_ERROR("capture by value", Grad(f)(1.0));
}

TEST_CASE("A checkpoint's capture cannot change its slope alone", "[scalar]") {
  double factor = 0;
  const auto twice = [&](const auto& body) {
    return [&factor, body](auto x) {
      factor = 2;
      const auto first = Checkpoint(body)(x);
      factor = 5;
      return first + Checkpoint(body)(x);
    };
  };
  const auto scale = [&](const auto& x) { return factor * x; };
  const auto custom = CustomGradient([&](double x) {
    return std::pair(factor * x,
                     [now = factor](double dy) { return now * dy; });
  });
  CHECK_ERROR("capture by value", Grad(twice(scale))(0.0));
  CHECK_ERROR("capture by value", Grad(twice(Checkpoint(scale)))(0.0));
  CHECK_ERROR("capture by value", Grad(twice(custom))(0.0));
  const auto curved = twice([&](const auto& x) { return x * x * factor; });
  CHECK_ERROR("capture by value", Grad(Grad(curved))(0.0));
}

}  // namespace
}  // namespace scalar_testing::rules_test
