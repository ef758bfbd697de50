// Branches in traced scalar code, and what needs none.

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/transforms/profiler.h"
#include "tests/symbolic/traced_testing.h"

namespace scalar_testing::guards_test {
namespace {

using std::abs, std::cos, std::exp, std::max, std::min, std::sqrt;
using tapeflow::Grad, tapeflow::Trace, tapeflow::Where;

const Numbers kBothSides = {2, -3, 0.5, -0.25, 4, -1};

TEST_CASE("Each side of a branch gets its own code", "[symbolic]") {
  const auto f = [](auto x) {
    if (x > 0) return x * x;
    return -x;
  };
  ExpectCompiled(tapeflow::ValueAndGrad(f), kBothSides, 2);
  ExpectCompiled([](auto x) { return std::pair(x, x > 0); }, kBothSides, 2);
  CHECK(Trace([](auto x) { return std::pair(x, x > 0); })(-1.0) ==
        std::pair(-1.0, false));
  ExpectCompiled(Grad([](auto x) { return std::max(x, x * x); }), kBothSides,
                 2);
  ExpectCompiled([](auto x) { return (x <=> 0.5) < 0 ? x : 2 * x; }, kBothSides,
                 3);
}

TEST_CASE("Where, min, max, abs and rounding need no guard", "[symbolic]") {
  ExpectCompiled(
      tapeflow::ValueAndGrad([]<class T>(T x) {
        const auto is_large = x >= 3;
        const auto is_negative = signbit(x);
        const auto is_small = !is_large;
        T y = Where(x < 0, exp(x), 0.0) + Where((x > 1) & is_small, 1, x);
        y +=
            max(x, 0.5) * min(x, x * x) + abs(x) + std::fmax(1, 2) * fmin(x, 1);
        y *= (x != 4) * x + floor(x) + round(x) + sign(x);
        return y + clamp(x, -1, 1) + Where(isnan(x) | is_negative, x, 2) +
               lerp(1, x, x) + hypot(x, 1, x * x);
      }),
      kBothSides);
}

TEST_CASE("Where takes doubles and every scalar type", "[scalar]") {
  CHECK(Where(1 < 2, 3, 4.5) == 3.0);
  const auto f = [](auto x) { return Where(x > 0, sqrt(x), x * x); };
  CHECK(Grad(Grad(f))(-3.0) == 2);
  CHECK(tapeflow::Jvp(f, 4.0, 1.0).second == 0.25);
}

TEST_CASE("A conversion to an integer is a guard", "[symbolic]") {
  const auto interpolate = [](auto x) {
    const std::array<double, 5> table = {1, 4, 9, 16, 25};
    const auto i = static_cast<size_t>(x);
    return table.at(i) + (x - i) * (table.at(i + 1) - table.at(i)) +
           lround(x / 10);
  };
  ExpectCompiled(Grad(interpolate), Numbers{0.5, 2.25, 0.75, 3.5, 2, 0}, 3);
}

TEST_CASE("An error behind a branch is thrown whenever it is taken",
          "[symbolic]") {
  const auto root = Trace([](auto x) {
    if (x < 0) throw std::domain_error("negative");
    return sqrt(x);
  });
  for (int i = 0; i < 2; ++i) {
    CHECK_THROWS_AS(root(-1.0), std::domain_error);
    CHECK(root(9.0) == 3);
  }
}

TEST_CASE("Guards that keep failing give one warning, with the line",
          "[symbolic]") {
  const int line = __LINE__ + 2;
  const auto halve = [](auto x) {
    while (x > 1) x = x / 2;
    return x * x;
  };
  Warnings warnings;
  const auto slope = Trace(Grad(halve), warnings.Options());
  for (int i = 0; i < 600; ++i) {
    const double x = std::ldexp(0.75, i % 50);
    CHECK(slope(x) == Grad(halve)(x));
  }
  CHECK(warnings.IsOneWith("guards_test.cc:" + std::to_string(line)));
  CHECK(slope.num_traces() < 16);

  // A function that settles on another path has that compiled in the end.
  for (int i = 0; i < 600; ++i) slope(0x1p70);
  const tapeflow::Profiler profiler;
  slope(0x1p70);
  slope(0x1p70);
  REQUIRE(profiler.ops().size() == 1);
  CHECK(profiler.ops()[0].calls == 2);
}

TEST_CASE("A singular point goes to the tape, unless it is plainly masked",
          "[symbolic]") {
  Warnings warnings;
  const auto root_squared =
      Trace(Grad([](auto x) { return sqrt(x) * sqrt(x); }), warnings.Options());
  CHECK(root_squared(4.0) == 1);
  for (int i = 0; i < 100; ++i) CHECK(std::isnan(root_squared(0.0)));
  CHECK(warnings.IsOneWith("singular point of Sqrt"));

  // The point is a constant, so the slope of cos folds to zero.
  const auto at_zero = [](auto x) {
    return Grad([&](auto y) { return cos(sqrt(y) * x); })(decltype(x)(0));
  };
  CHECK(std::isnan(Trace(at_zero)(2.0)));

  const Numbers zeros(100, 0.0);
  const auto drag = [](auto x) {
    return x * sqrt(x * x + pow(2 * x, 2)) + hypot(x, x);
  };
  ExpectCompiled(Grad(drag), zeros);
  const auto square = [](auto x) { return sqrt(x * x) * sqrt(x * x); };
  CHECK(std::isnan(Trace(Grad(Grad(square)))(0.0)));
  ExpectCompiled(Grad([](auto x) { return Where(x > 0, sqrt(x), x); }), zeros);
  ExpectCompiled(
      Grad([](auto x) { return sqrt(max(x - 1, 0.0) * exp(x)) + x; }), zeros);
  ExpectCompiled(Grad([](auto x) { return sqrt(fmax(x - 1, 0.0)) + x; }),
                 zeros);
}

}  // namespace
}  // namespace scalar_testing::guards_test
