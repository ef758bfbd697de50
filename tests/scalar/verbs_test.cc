// The transforms on trees of scalars.

#include <array>
#include <cmath>
#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tapeflow/scalar.h"
#include "tests/scalar/every_mode.h"
#include "tests/support/catch.h"

namespace scalar_testing::verbs_test {
namespace {

using namespace tapeflow;  // NOLINT(google-build-using-namespace)
using Rows = std::vector<Numbers>;

constexpr auto kProduct = [](const auto& x) { return x[0] * x[1]; };
constexpr std::array kModes = {JacobianMode::kAuto, JacobianMode::kForward,
                               JacobianMode::kReverse};

template <class T>
struct Spring {
  T stiffness;
  std::vector<T> lengths;
  int count = 0;
  TAPEFLOW_FIELDS(stiffness, lengths, count);
};

struct Order {
  bool operator()(int a, int b) const { return descends ? b < a : a < b; }
  bool descends = false;
};

TEST_CASE("A scalar gradient has its argument's structure", "[scalar]") {
  const Numbers x = {2, 3};
  CHECK(Grad(kProduct)(x) == Numbers{3, 2});
  CHECK(Grad(kProduct)(std::span(x)) == Numbers{3, 2});
  CHECK(Jvp(kProduct, std::span(x), std::span(x)).second == 12);
  CHECK(Grad(kProduct)(std::array{2.0, 3.0}) == std::array{3.0, 2.0});

  const auto on_tuple = [](const auto& tuple) {
    const auto& [a, n, maybe] = tuple;
    return a * n * maybe.value_or(10);
  };
  using Tuple = std::tuple<double, int, std::optional<double>>;
  CHECK(Grad(on_tuple)(Tuple(2, 3, 5)) == Tuple(15, 3, 6));
  CHECK(Grad(on_tuple)(Tuple(2, 3, std::nullopt)) ==
        Tuple(30, 3, std::nullopt));

  const auto first_and_two = [](const auto& map) {
    return map.begin()->second + 10 * map.at(2);
  };
  using Map = std::map<int, double, Order>;
  CHECK(Grad(first_and_two)(Map{{1, 0}, {2, 0}}) == Map{{1, 1}, {2, 10}});
  CHECK(Grad(first_and_two)(Map({{1, 0}, {2, 0}}, {true})) ==
        Map({{1, 0}, {2, 11}}, {true}));

  const auto energy = [](const auto& s) {
    return s.count * s.stiffness * kProduct(s.lengths);
  };
  const Spring<double> spring = {5, {2, 3}, 10};
  const Spring<double> gradient = Grad(energy)(spring);
  CHECK(gradient.stiffness == 60);
  CHECK(gradient.lengths == Numbers{150, 100});
  CHECK(Jvp(energy, spring, {1, {0, 1}, 0}).second == 160);
}

TEST_CASE("Scalar gradients by chosen arguments, with extras", "[scalar]") {
  const auto f = [](auto a, int n, const auto& v) {
    return std::tuple(a * n * v[0], a + v[0], std::string("note"));
  };
  CHECK(Grad(f)(2.0, 3, Numbers{5}) == 15);
  CHECK(Grad<2>(f)(2.0, 3, Numbers{5}) == Numbers{6});
  const auto [result, gradient] = ValueAndGrad<2, 0>(f)(2.0, 3, Numbers{5});
  CHECK(result == std::tuple(30.0, 7.0, std::string("note")));
  CHECK(gradient == std::tuple(Numbers{6}, 15.0));
}

TEST_CASE("An ignored scalar has a zero gradient, unless strict",
          "[scalar][edge]") {
  const Numbers x = {2, 3, 4};
  CHECK(Grad(kProduct)(x) == Numbers{3, 2, 0});
  CHECK(Grad([](auto /*x*/) { return 7; })(1.0) == 0);
  CHECK(Grad(kProduct, {.strict = true})(Numbers{0, 0}) == Numbers{0, 0});
  CHECK_ERROR("scalar 2", Grad(kProduct, {.strict = true})(x));
  CHECK_ERROR("scalar 2", Vjp(kProduct, x, {.strict = true}));
  CHECK_ERROR("only reverse", Jvp(kProduct, x, x, {.strict = true}));
}

Real CubeOfReal(Real x) { return x * x * x; }
Dual<double> CubeOfDual(const Dual<double>& x) { return x * x * x; }

TEST_CASE("A function may name its scalar type", "[scalar]") {
  CHECK(Grad(CubeOfReal)(2.0) == 12);
  CHECK(Jvp(CubeOfDual, 2.0, 1.0).second == 12);
  CHECK(Jacobian(CubeOfReal)(2.0) == 12);
  CHECK(Jacobian(CubeOfDual)(2.0) == 12);
  CHECK(Jacobian([](const std::vector<Dual<double>>& x) {
          return kProduct(x);
        })(Numbers{2, 3}) == Numbers{3, 2});
  CHECK_ERROR("other mode",
              Jacobian(CubeOfReal, {.mode = JacobianMode::kForward})(2.0));
}

TEST_CASE("Scalar Jacobians of any shape agree in each mode", "[scalar]") {
  // Output i is half the sum of (i + j + 1) x[j]².
  const auto f = []<class T>(const std::vector<T>& x, size_t rows) {
    std::vector<T> y(rows);
    for (size_t i = 0; i < rows; ++i) {
      for (size_t j = 0; j < x.size(); ++j)
        y[i] += (i + j + 1) * x[j] * x[j] / 2;
    }
    return y;
  };
  for (const size_t rows : {0, 1, 3, 20}) {
    for (const size_t columns : {0, 1, 8, 9, 16, 19}) {
      Rows expected(rows, Numbers(columns));
      for (size_t i = 0; i < rows; ++i) {
        for (size_t j = 0; j < columns; ++j)
          expected[i][j] = 3 * static_cast<double>(i + j + 1);
      }
      for (const JacobianMode mode : kModes)
        CHECK(Jacobian(f, {.mode = mode})(Numbers(columns, 3), rows) ==
              expected);
    }
  }
}

TEST_CASE("Scalar Jacobians of arrays, Hessians and their products",
          "[scalar]") {
  const auto f = [](const auto& x) { return std::pair(x[0] * x[2], 1.0); };
  const auto g = [](const auto& x) { return x[0] * x[0] * x[1]; };
  for (const JacobianMode mode : kModes) {
    CHECK(Jacobian(f, {.mode = mode})(std::array{2.0, 3.0, 4.0}) ==
          std::pair(std::array{4.0, 0.0, 2.0}, std::array{0.0, 0.0, 0.0}));
    CHECK(Hessian(g, {.mode = mode})(Numbers{2, 3}) == Rows{{6, 4}, {4, 0}});
  }
  CHECK(Hvp(g, Numbers{2, 3}, {1, 10}) == Numbers{46, 4});
  CHECK(Grad(Grad(Grad([](auto x) { return x * x * x * x; })))(2.0) == 48);
  CHECK(Grad([](const auto& x) { return x.size(); })(Numbers()).empty());
  CHECK_ERROR("trees differ", Jvp(kProduct, Numbers{2, 3}, {1}));
  CHECK_ERROR("no direction 4", Wide().tangent(4));
}

TEST_CASE("A scalar pullback can be called at any later time", "[scalar]") {
  const auto [y, pullback] = Vjp(
      [](const auto& x) { return std::vector{x[0] * x[1], x[0], x[0] + 1}; },
      Numbers{2, 3});
  CHECK(y == Numbers{6, 2, 3});
  for (int i = 0; i < 3; ++i) {
    CHECK(pullback({1, 10, 100}) == Numbers{113, 2});
    CHECK(Grad(CubeOfReal)(2.0) == 12);
    CHECK_ERROR("trees differ", pullback({1}));
  }
  CHECK(Grad([pull = pullback](Real x) { return x * pull({1, 0, 0})[0] * x; })(
            1.0) == 6);
}

TEST_CASE("Nested scalar transforms keep their levels apart",
          "[scalar][edge]") {
  const auto reverse = [](auto f, auto x) { return Grad(f)(x); };
  const auto forward = [](auto f, auto x) { return Jvp(f, x, 1).second; };
  const auto check = [](auto outer, auto inner) {
    CHECK(outer(
              [&]<class T>(T x) {
                return x * inner([&](const auto& y) { return x + y; }, T(1));
              },
              1.0) == 1);
    CHECK(outer(
              [&](auto x) {
                return x * inner([&](const auto& y) { return x * y; }, x);
              },
              3.0) == 6);
  };
  check(reverse, reverse);
  check(reverse, forward);
  check(forward, reverse);
  check(forward, forward);

  // At a plain point both levels would have one type.
  const auto confuse = [](auto derivative) {
    return derivative(
        [&](auto x) {
          return x * derivative([&](const auto& y) { return x * y; }, 1.0);
        },
        3.0);
  };
  CHECK_ERROR("would mix", confuse(reverse));
  CHECK_ERROR("would mix", confuse(forward));
  CHECK(forward(CubeOfDual, 2.0) == 12);
  CHECK(Grad([](Real x) { return x * Grad(CubeOfReal)(2.0) * x; })(1.0) == 24);
}

}  // namespace
}  // namespace scalar_testing::verbs_test
