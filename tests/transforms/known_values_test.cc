// Traced functions whose shapes depend on values.

#include <cstdint>

#include "src/core/read.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::known_values_test {
namespace {

using Catch::Matchers::ContainsSubstring;

// As many of x's first elements as x has positive ones.
Tensor Head(const Tensor& x) {
  return Slice(x, 0, 0,
               internal::KnownValue(Sum(x > 0), "Head").item<int64_t>());
}

Tensor Energy(const Tensor& x) { return Sum(Square(Head(x))); }

TEST_CASE("A graph serves the calls whose values give its shapes", "[trace]") {
  for (const bool recheck : {true, false}) {
    const auto inner = Trace([](const Tensor& x) { return Head(Head(x)); },
                             {.recheck = recheck});
    const auto outer = Trace([&](const Tensor& x) { return inner(2 * x); });
    for (int round = 1; round <= 5; ++round) {
      const double a = round;
      CHECK_THAT(outer(Vec({a, 2, -1})), HasValues({2 * a, 4}));
      CHECK_THAT(outer(Vec({a, -2, 1})), HasValues({2 * a}));
      CHECK_THAT(outer(Vec({a, 2, 3})), HasValues({2 * a, 4, 6}));
      CHECK(outer(Vec({-a, -2, -3})).size() == 0);
      CHECK_THAT(inner(Vec({a, -2, 1})), HasValues({a}));
    }
    CHECK(outer.num_traces() == 4);
  }
}

TEST_CASE("Shapes follow values under a gradient, and in a branch", "[trace]") {
  const auto inside = Trace(Grad(Energy));
  const auto outside = Grad(Trace(Energy));
  const auto branch = Trace([](const Tensor& x) {
    return Cond(Max(x) > 2, [&] { return Energy(x); }, [&] { return Sum(x); });
  });
  for (int round = 0; round < 3; ++round) {
    CHECK_THAT(inside(Vec({1, -2, 3})), HasValues({2, -4, 0}));
    CHECK_THAT(inside(Vec({1, -2, -3})), HasValues({2, 0, 0}));
    CHECK_THAT(outside(Vec({1, -2, 3})), HasValues({2, -4, 0}));
    CHECK_THAT(outside(Vec({1, -2, -3})), HasValues({2, 0, 0}));
    CHECK(branch(Vec({1, -2, 3})).item<double>() == 5);
    CHECK(branch(Vec({1, 2, 3})).item<double>() == 14);
  }
}

TEST_CASE("Shapes follow a variable as each call finds it", "[trace]") {
  const Tensor w = Variable(Vec({2.5, 1.5, 0.5}));
  const auto step = Trace([w] {
    Tensor head = Head(w);
    Assign(w, w - 1);
    return head;
  });
  CHECK_THAT(step(), HasValues({2.5, 1.5, 0.5}));
  CHECK_THAT(step(), HasValues({1.5, 0.5}));
  CHECK_THAT(step(), HasValues({0.5}));
}

TEST_CASE("A draw elsewhere does not keep a variable from giving a shape",
          "[trace]") {
  const Tensor w = Variable(Vec({1, 2, 3}));
  const auto f = Trace([w](const Tensor& x) {
    const Tensor noise = RandomNormal({}, {DType::kFloat64});
    return Head(x * w) + 0 * noise;
  });
  CHECK_THAT(f(Vec({1, 1, -1})), HasValues({1, 2}));
  CHECK_THAT(f(Vec({2, -1, -1})), HasValues({2}));
}

TEST_CASE("A shape that no graph can have is refused", "[trace]") {
  const Tensor x = Vec({1, -2, 3});
  const Tensor w = Variable(x);
  CHECK_THROWS_WITH(Trace([&] {
                      Assign(w, -w);
                      return Head(w);
                    })(),
                    ContainsSubstring("follows an assignment"));
  CHECK_THROWS_WITH(Trace([&](const Tensor& same) {
                      Assign(same, -same);
                      return Head(w);
                    })(w),
                    ContainsSubstring("follows an assignment"));
  const auto negate = [&](const Tensor& carry, const Tensor& /*step*/) {
    Assign(w, -w);
    return std::pair(carry, std::tuple());
  };
  CHECK_THROWS_WITH(Trace([&] {
                      Scan(negate, x, 3);
                      return Head(w);
                    })(),
                    ContainsSubstring("follows an assignment"));
  CHECK_THAT(w, HasValues({1, -2, 3}));
  CHECK_THROWS_WITH(Trace([] { return Head(RandomNormal({3})); })(),
                    ContainsSubstring("a draw"));
  const auto grow = [](const Tensor& carry, const Tensor& /*step*/) {
    return std::pair(carry + Energy(carry), std::tuple());
  };
  CHECK_THROWS_WITH(
      Trace([&](const Tensor& y) { return Scan(grow, y, 2).first; })(x),
      ContainsSubstring("of a loop"));
  CHECK_THROWS_WITH(Vmap(Energy)(Ones({2, 3})),
                    ContainsSubstring("inside Vmap"));
  CHECK_THROWS_WITH(Trace(Energy).GraphFor(x),
                    ContainsSubstring("no one graph"));
}

}  // namespace
}  // namespace tapeflow::testing::known_values_test
