#include <array>
#include <cmath>
#include <cstdint>
#include <sstream>
#include <utility>
#include <vector>

#include "tapeflow/scalar.h"
#include "tests/support/catch.h"

// After Catch2's own header.
#include "tapeflow/testing/catch2.h"

namespace tapeflow::check_gradients_test {
namespace {

using Catch::Matchers::ContainsSubstring;
using Indices = std::vector<int64_t>;

template <class T>
struct Curve {
  T scale;
  std::array<T, 2> knots;
  TAPEFLOW_FIELDS(scale, knots);
};

TEST_CASE("The scalar checker passes right derivatives at both orders") {
  const auto f = [](const auto& x) {
    return std::array{x[0] * sin(x[1]), x[0] / x[1]};
  };
  const std::vector<double> x = {2, 3};
  CHECK(CheckGradients(f, x).num_compared == 4);
  CHECK(CheckGradients(f, x, {.order = 2}).num_compared == 8);
  CHECK_THAT(f, HasCorrectGradients(x, {.order = 2}));
  CHECK_THROWS_WITH(CheckGradients(f, x, {.order = 3}),
                    ContainsSubstring("compiled up to order 2"));
  CHECK_THROWS_WITH(CheckGradients(f, x, {.order = 0}),
                    ContainsSubstring("at least 1"));
  CHECK_THROWS_WITH(CheckGradients(f, x, {.relative_tolerance = -1}),
                    ContainsSubstring("relative_tolerance is -1"));
  CHECK_THROWS_WITH(CheckGradients(f, x, {.absolute_tolerance = NAN}),
                    ContainsSubstring("absolute_tolerance is nan"));
  CHECK_THROWS_WITH(CheckGradients(f, std::vector<double>()),
                    ContainsSubstring("no number"));
}

TEST_CASE("The scalar checker names the element whose derivative is lost") {
  const auto f = [](const auto& c) {
    return c.scale * c.knots[0] * ToDouble(c.knots[1]);
  };
  std::ostringstream text;
  text << CheckGradients<1>(f, Curve<double>{2, {3, 5}});
  CHECK_THAT(
      text.str(),
      ContainsSubstring(
          "gradients differ in 1 of 3 comparisons\n  order 1, input x.knots, "
          "element [1]: reverse mode gives 0, finite differences 6"));
}

TEST_CASE("The scalar checker finds a wrong custom gradient at its order") {
  const auto wrong = CustomGradient([](double x) {
    return std::pair(x * x, [x](double dy) { return 3 * x * dy; });
  });
  const CheckReport first = CheckGradients(wrong, 2.0);
  REQUIRE(first.mismatches.size() == 1);
  CHECK(first.mismatches[0].reverse == 6);
  CHECK(first.mismatches[0].other == Catch::Approx(4));

  const auto frozen = CustomGradient([](auto x) {
    return std::pair(x * x, [x](auto dy) { return 2 * ToDouble(x) * dy; });
  });
  CHECK(CheckGradients(frozen, 2.0).ok());
  const CheckReport second = CheckGradients(frozen, 2.0, {.order = 2});
  REQUIRE(second.mismatches.size() == 1);
  CHECK(second.mismatches[0].order == 2);
}

TEST_CASE("A custom gradient on doubles has no second order to check") {
  const auto square = CustomGradient([](double x) {
    return std::pair(x * x, [x](double dy) { return 2 * x * dy; });
  });
  CHECK(CheckGradients(square, 2.0).ok());
  CHECK_THROWS_WITH(CheckGradients(square, 2.0, {.order = 2}),
                    ContainsSubstring("template"));
}

Real LosesTheLast(const std::vector<Real>& x) {
  Real sum = ToDouble(x.back());
  for (size_t i = 0; i + 1 < x.size(); ++i) sum += x[i] * x[i];
  return sum;
}

TEST_CASE("The scalar checker runs the mode that a function names") {
  const CheckReport sampled = CheckGradients(
      LosesTheLast, std::vector<double>(500, 0.5), {.max_elements = 3});
  CHECK(sampled.num_compared == 4);
  REQUIRE_FALSE(sampled.ok());
  CHECK_FALSE(sampled.mismatches.back().element.has_value());
  CHECK(CheckGradients(LosesTheLast, std::vector{1.0, 2.0})
            .mismatches.at(0)
            .element == Indices{1});

  const auto cube = [](Dual<double> x) { return x * x * x; };
  CHECK_THAT(cube, HasCorrectGradients(1.5));
  CHECK_THROWS_WITH(CheckGradients(cube, 1.5, {.order = 2}),
                    ContainsSubstring("make it a template"));
  std::ostringstream text;
  text << CheckGradients([](Dual<double> x) { return x * x.value(); }, 1.5);
  CHECK_THAT(text.str(), ContainsSubstring("forward mode gives 1.5"));
}

}  // namespace
}  // namespace tapeflow::check_gradients_test
