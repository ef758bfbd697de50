// Vmap on scalars: as a loop, as the traced function, and inside one.

#include <array>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include "tests/symbolic/traced_testing.h"

namespace scalar_testing::vmap_test {
namespace {

using std::exp, std::max, std::sin, std::sqrt;
using tapeflow::Grad, tapeflow::kUnmapped, tapeflow::Trace, tapeflow::Vmap;
using Draws = std::vector<std::array<double, 3>>;

Draws MakeDraws(int count) {
  Draws draws;
  for (int i = 0; i < count; ++i)
    draws.push_back({sin(i), sin(2.5 * i), sin(0.3 * i + 1)});
  return draws;
}

constexpr auto kPayoff = [](const auto& market, const auto& path) {
  auto spot = market[0];
  for (const auto& z : path) spot *= exp(sqrt(market[1]) * z);
  return max(spot - 1, 0.0) * exp(-market[1]);
};

template <class T>
T Total(const std::vector<T>& terms) {
  T sum = 0;
  for (const T& term : terms) sum += term;
  return sum;
}

TEST_CASE("Vmap on scalars maps over vectors, and shares the rest",
          "[scalar]") {
  const auto times = [](const auto& a, const auto& b) { return a * b; };
  const Numbers x = {1, 2, 3};
  CHECK(Vmap(times)(x, x) == Numbers{1, 4, 9});
  CHECK(Vmap(times)(std::span(x), 2.0) == Numbers{2, 4, 6});
  CHECK(Vmap(times)(Numbers(), 2.0).empty());
  const auto pick = [](const auto& all, const auto& scale) {
    return all[1] * scale;
  };
  CHECK(Vmap(Grad(pick), {.in_axes = {kUnmapped, 0}})(x, Numbers{5}) ==
        std::vector<Numbers>{{0, 5, 0}});
  CHECK(Grad([&](const auto& at) { return Total(Vmap(times)(at, at)); })(x) ==
        Numbers{2, 4, 6});

  CHECK_ERROR("argument 1 has 1 examples", Vmap(times)(x, Numbers{1}));
  CHECK_ERROR("1 entries for 2", Vmap(times, {.in_axes = {0}})(x, x));
  CHECK_ERROR("only axis 0", Vmap(times, {.in_axes = {0, 1}})(x, x));
  CHECK_ERROR("only axis 0", Vmap(times, {.out_axis = 1})(x, x));
  CHECK_ERROR("make it kUnmapped", Vmap(times, {.in_axes = {0, 0}})(x, 1.0));
  const tapeflow::VmapOptions named = {.in_axes = {kUnmapped, 0}};
  CHECK_ERROR("in the braces", Vmap(times, named)(x, x));
}

TEST_CASE("One trace of a Vmap serves any number of examples",
          "[symbolic][threads]") {
  const auto greeks =
      Vmap(tapeflow::ValueAndGrad(kPayoff), {.in_axes = {kUnmapped, 0}});
  for (const char* engine : {"compiler", "reference"}) {
    const auto traced = Trace(greeks, {.engine = engine});
    for (const int count : {1, 0, 7, 33, 3000}) {
      const Numbers market = {1 + 1e-5 * count, 0.04};
      const Draws draws = MakeDraws(count);
      ExpectNear(Flat(traced(market, draws)), Flat(greeks(market, draws)),
                 kRounding);
    }
    CHECK(traced.num_traces() == 1);
  }
}

TEST_CASE("Each example of a traced Vmap takes its own branches",
          "[symbolic][threads]") {
  const auto f = [](auto x) {
    while (x > 1) x = x / 2;
    return x < 0 ? tapeflow::Where(x < -1, 1 / (x + 2), x) : sqrt(x) * sqrt(x);
  };
  Warnings warnings;
  const auto traced = Trace(Vmap(Grad(f)), warnings.Options());
  Numbers x;
  for (int i = 0; i < 500; ++i)
    x.push_back(i % 3 == 0 ? i % 5 - 2 : std::ldexp(0.7, i % 40));
  for (int call = 0; call < 3; ++call)
    ExpectNear(traced(x), Vmap(Grad(f))(x), kRounding);
  CHECK(traced.num_traces() <= 8);
  CHECK(warnings.IsOneWith("guard"));
}

TEST_CASE("Examples may differ in size and in their integers", "[symbolic]") {
  const auto f = [](const auto& effects, const auto& example) {
    return effects[example.first] * Total(example.second);
  };
  std::vector<std::pair<int, Numbers>> examples;
  examples.reserve(120);
  for (int i = 0; i < 120; ++i)
    examples.emplace_back(i % 2, Numbers(i % 19, 0.5 * i));
  const auto mapped = Vmap(Grad(f), {.in_axes = {kUnmapped, 0}});
  const Numbers effects = {2, 3};
  Warnings warnings;
  ExpectNear(Flat(Trace(mapped, warnings.Options())(effects, examples)),
             Flat(mapped(effects, examples)));
  ExpectCompiled([&](const auto& x) { return mapped(x, examples); },
                 std::vector<Numbers>{effects});
}

TEST_CASE("A Vmap inside a trace is differentiated in its lanes",
          "[symbolic][threads]") {
  const std::vector<Numbers> markets = {{1, 0.04}, {1.25, 0.09}};
  for (const int count : {3, 13, 2100}) {
    const Draws draws = MakeDraws(count);
    const auto payoffs = [&](const auto& market) {
      return Vmap([&](const auto& path) { return kPayoff(market, path); })(
          draws);
    };
    const auto variance = [&](const auto& market) {
      const auto y = payoffs(market);
      const auto mean = Total(y) / count;
      return Total(Vmap([](const auto& a, const auto& b) {
               return (a - b) * (a - b);
             })(y, mean)) /
             count;
    };
    ExpectCompiled(tapeflow::Hessian(variance), markets);
    if (count > 100) continue;
    ExpectCompiled(tapeflow::Jacobian(payoffs), markets);
    ExpectCompiled(
        tapeflow::Jacobian(payoffs, {.mode = tapeflow::JacobianMode::kReverse}),
        markets);
    ExpectCompiled(
        Grad([&](const auto& market) {
          auto sum = market[0];
          for (const auto& greeks :
               Vmap(Grad(kPayoff), {.in_axes = {kUnmapped, 0}})(market, draws))
            sum += greeks[0] * greeks[1];
          return sum > 0 ? sum : -sum;
        }),
        markets);
  }
}

TEST_CASE("The inputs of an inner Vmap may be arguments", "[symbolic]") {
  const auto price = [](const auto& market, const auto& paths) {
    return Total(Vmap(kPayoff, {.in_axes = {kUnmapped, 0}})(market, paths));
  };
  const auto gradient = Grad<0, 1>(price);
  const auto traced = Trace(gradient);
  Draws draws = MakeDraws(21);
  for (const double shift : {0.0, 0.5}) {
    draws[20][1] += shift;
    ExpectNear(Flat(traced(Numbers{1, 0.04}, draws)),
               Flat(gradient(Numbers{1, 0.04}, draws)), kRounding);
  }
}

TEST_CASE("A branch inside an inner Vmap holds for every lane", "[symbolic]") {
  const auto f = Grad([](const auto& x) {
    return Total(Vmap([](auto a) { return a > 0 ? a * a : -a; })(x));
  });
  Warnings warnings;
  const auto traced = Trace(f, warnings.Options());
  for (const Numbers& x : {Numbers{1, 2, 3, 4, 5}, Numbers{1, 2, 3, 4, -5},
                           Numbers{-1, 2, 3, 4, 5}})
    CHECK(traced(x) == f(x));
}

TEST_CASE("A Vmap whose function has effects is not run in lanes",
          "[symbolic]") {
  const Numbers x = {1, 2, 3, 4, 5};
  Warnings warnings;
  const auto summed = [](const auto& all) {
    auto sum = all[0] * 0;
    Vmap([&](auto a) { return sum += a, a; })(all);
    return sum;
  };
  CHECK(Trace(summed, warnings.Options())(x) == 15);
  const auto counted = [](const auto& all) {
    int i = 0;
    return Vmap([&](auto a) { return a * ++i; })(all);
  };
  CHECK(Trace(counted, warnings.Options())(x) == Numbers{1, 4, 9, 16, 25});
  int calls = 0;
  const Numbers y = Trace(Vmap([&](auto a) { return a * 0 + ++calls; }),
                          warnings.Options())(x);
  CHECK(y[4] - y[0] == 4);
  const auto shared_sum = [](const auto& all) {
    auto sum = all[0] * 0;
    int count = 0;
    Vmap([&](auto a) { return sum += all[1], ++count, a; })(all);
    return sum * count;
  };
  CHECK(Trace(shared_sum, warnings.Options())(x) == 50);
  const Numbers kept =
      Trace(Vmap([&](auto a) { return ++calls % 10 == 0 ? 0 * a : a; }),
            warnings.Options())(Numbers(100, 1.0));
  CHECK(Total(kept) == 90);
  CHECK(warnings.all.size() == 5);
}

TEST_CASE("Lanes that branch apart do not mislead the rest of a trace",
          "[symbolic]") {
  const auto f = [](const auto& x) {
    auto sum = Total(Vmap([](auto a) { return a < 0 ? -a : a; })(x));
    while (sum < 16) sum *= 2;
    return sum;
  };
  Warnings warnings;
  CHECK(Trace(f, warnings.Options())(Numbers{1, -2, -3, -4}) == 20);
  Numbers many(300'000, 1);
  many[7] = -1;
  CHECK(Trace(f, warnings.Options())(many) == 300'000);
  CHECK(warnings.IsOneWith("different sides of the branch at vmap_test.cc"));

  const auto censored = [](auto rate) {
    return Total(Vmap([&](auto time) { return time > 2 ? rate * time : rate; })(
        Numbers{1, 2, 3, 4}));
  };
  ExpectCompiled(Grad(censored), Numbers{1, 2, 3, 4});
}

TEST_CASE("The result of a traced Vmap may replace its arguments",
          "[symbolic]") {
  const auto step =
      Vmap([](const auto& all,
              auto own) { return own > 2 ? own + all[0] : -all[4]; },
           {.in_axes = {kUnmapped, 0}});
  Numbers x = {1, 2, 3, 4, 5};
  const Numbers expected = step(x, x);
  Trace(step, {.compare_with_eager = true}).Into(x, x, x);
  CHECK(x == expected);
}

}  // namespace
}  // namespace scalar_testing::vmap_test
