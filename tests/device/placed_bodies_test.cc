// Functions that are handed to an op, and whose tensors are on many devices.

#include <tuple>
#include <utility>

#include "tests/distributed/parallel/two_components.h"
#include "tests/support/callable.h"

namespace tapeflow::testing::placed_bodies_test {
namespace {

using Unary = Callable<Tensor(const Tensor&)>;

struct Bodies : TwoComponents {
  Tensor Total(const Tensor& x) const {
    return CopyTo(Part(x, 0), Device()) + CopyTo(Part(x, 1), Device());
  }

  // `f` gives one element, and `x` has one.
  static void CheckAllModes(const Unary& f, const Tensor& x, double value,
                            double slope) {
    const Unary reverse = Grad([&](const Tensor& at) { return Sum(f(at)); });
    const Unary forward = [&](const Tensor& at) {
      return Jvp(f, at, Vec({1})).second;
    };
    for (const auto& [g, expected] :
         {std::pair(f, value), std::pair(reverse, slope),
          std::pair(forward, slope)}) {
      CHECK_THAT(g(x), HasValues({expected}));
      CHECK_THAT(Trace(g)(x), HasValues({expected}));
    }
  }

  Tensor host = Vec({2});
  Tensor here = CopyTo(host, first);
  Tensor there = CopyTo(Vec({5}), second);
  Tensor parts = Of(Vec({1}), Vec({3}));
};

TEST_CASE_METHOD(Bodies, "A custom gradient's results stay where they are") {
  const auto square_there = CustomGradient([&](const Tensor& x) {
    return std::pair(CopyTo(x * x, second), [&, x](const Tensor& dy) {
      return CopyTo(dy, first) * 2 * x;
    });
  });
  CheckAllModes([&](const Tensor& x) { return square_there(x) * there; }, here,
                20, 20);
}

TEST_CASE_METHOD(Bodies, "A rule that copies is transposed", "[threads]") {
  const auto repeat = CustomGradient([&](const Tensor& x) {
    return std::pair(CopyTo(x, both),
                     [&](const Tensor& dy) { return Total(dy); });
  });
  CheckAllModes([&](const Tensor& x) { return Total(repeat(x) * parts); }, host,
                8, 4);

  const auto total = CustomJvp([&](const Tensor& x) {
    return std::pair(Total(x), [&](const Tensor& dx) { return Total(dx); });
  });
  CheckAllModes([&](const Tensor& x) { return total(CopyTo(x, both) * parts); },
                host, 8, 4);
}

TEST_CASE_METHOD(Bodies, "A body may take tensors from two devices") {
  using Pair = std::pair<Tensor, Tensor>;
  const auto join = [&](const Pair& pair) {
    return CopyTo(pair.first, second) * pair.second;
  };
  const auto squares = [](const Tensor& a, const Tensor& b) {
    return Pair(a * a, b * b);
  };
  CheckAllModes(
      [&](const Tensor& x) { return join(Checkpoint(squares)(x, there)); },
      here, 100, 100);
  CheckAllModes(
      [&](const Tensor& x) {
        const Tensor y = CopyTo(x, second) + 3;
        return join(Cond(Sum(x) > 0, squares, squares, x, y));
      },
      here, 100, 140);
  CheckAllModes(
      [&](const Tensor& x) {
        const auto step = [&](const Pair& carry, const Tensor&) {
          return std::pair(Pair(carry.first * x, carry.second * there),
                           std::tuple());
        };
        return join(Scan(step, Pair(x, there), 2).first);
      },
      here, 1000, 1500);

  const Tensor a = Variable(here);
  const Tensor b = Variable(there);
  Trace([&](const Tensor& go) {
    Cond(go, [&] { Assign(a, a + 1), Assign(b, b + 1); }, [] {});
  })(Scalar(true));
  CHECK_THAT(a, HasValues({3}));
  CHECK_THAT(b, HasValues({6}));
}

TEST_CASE_METHOD(Bodies, "A body leaves the host's results there",
                 "[threads]") {
  const auto squares = [](const Tensor& a, const Tensor& b) {
    return std::pair(a * a, b * b);
  };
  const auto join = [&](const std::pair<Tensor, Tensor>& pair) {
    return Total(CopyTo(pair.first, both) * pair.second);
  };
  CheckAllModes(
      [&](const Tensor& x) { return join(Checkpoint(squares)(x, parts)); },
      host, 40, 40);
  CheckAllModes(
      [&](const Tensor& x) {
        return join(Cond(Sum(x) > 0, squares, squares, x, parts));
      },
      host, 40, 40);
}

TEST_CASE_METHOD(Bodies, "Each component's loop assigns its own variable",
                 "[threads]") {
  const Tensor steps = Variable(CopyTo(Vec({0}), both));
  const auto f = [&](const Tensor& x) {
    const auto step = [&](const Tensor& y) {
      Assign(steps, steps + 1);
      return 2 * y;
    };
    return Sum(While([](const Tensor& y) { return y < 5; }, step, x,
                     {.max_iterations = 4}));
  };
  for (const Tensor& slope : {Grad(f)(parts), Trace(Grad(f))(parts)}) {
    CHECK_THAT(Part(slope, 0), HasValues({8}));
    CHECK_THAT(Part(slope, 1), HasValues({2}));
  }
  CHECK_THAT(Part(steps + 0, 0), HasValues({6}));
  CHECK_THAT(Part(steps + 0, 1), HasValues({2}));
}

TEST_CASE_METHOD(Bodies, "A placed loop's gradient keeps the host's draws",
                 "[threads]") {
  const auto f = [](const Tensor& x) {
    const auto step = [&](const Tensor& y, const Tensor&) {
      return std::pair(Dropout(y, 0.25) * x, std::tuple());
    };
    return Sum(Scan(step, Ones({64}, DType::kFloat64), 2).first);
  };
  // The value is a multiple of x².
  const auto traced = Trace(ValueAndGrad(f));
  const auto [value, slope] = traced(parts);
  for (const int i : {0, 1})
    CHECK_THAT(Part(Sum(slope * parts), i), IsCloseTo(Part(2 * value, i)));
  const auto [placed_value, placed_slope] = traced(there);
  CHECK_THAT(Sum(placed_slope * there), IsCloseTo(2 * placed_value));
}

TEST_CASE_METHOD(Bodies, "A solver refuses a collective", "[threads]") {
  const auto f = [&](const Tensor& y, const Tensor& p) {
    return y + AllReduce(y, Group(both), ReduceOp::kMean) - p;
  };
  CHECK_THROWS_MATCHES(FindRoot(f, parts, parts), Error,
                       ErrorSays({"FindRoot", "collective"}));
}

}  // namespace
}  // namespace tapeflow::testing::placed_bodies_test
