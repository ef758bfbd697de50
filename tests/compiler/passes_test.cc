#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "tests/compiler/compiler_testing.h"
#include "tests/support/callable.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::passes_test {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();

TracedGraph Unfused(const FlatFunction& f, const Tensors& x) {
  return Compiled(f, x, /*fuse=*/false);
}

FlatFunction GradientOf(const Callable<Tensor(In)>& loss) { return Grad(loss); }

TEST_CASE("Repeated, dead and constant work is removed", "[compiler]") {
  const TracedGraph graph = Unfused(
      [](In x) {
        Log(x[0]);

        return Tensors{Exp(x[0] + 2) + Exp(x[0] + 2) * Sin(Vec({1, 2, 3}))};
      },
      {Normal({3})});
  CHECK(CountOf(graph, "Exp") == 1);
  CHECK(CountOf(graph, "Log") == 0);
  CHECK(CountOf(graph, "Sin") == 0);

  const Tensor w = Variable(Scalar(0.0));
  const TracedGraph forwarded = Unfused(
      [&](In x) {
        Assign(w, 2);
        return Tensors{x[0] * Cos(w)};
      },
      {Normal({3})});
  CHECK(CountOf(forwarded, "Cos") == 0);
  CHECK(CountOf(forwarded, "Assign") == 1);
}

TEST_CASE("Algebra is simplified only where that is exact", "[compiler]") {
  CHECK(Unfused(
            [](In x) {
              return Tensors{-(-(x[0] * 1) / 1) - 0,
                             Transpose(Transpose(x[0]))};
            },
            {Normal({2, 3})})
            .nodes()
            .empty());
  const auto inexact = [](In x) {
    return Tensors{1 / (x[0] + 0), x[0] * 0, x[0] - x[0], x[0] / x[0],
                   Log(Exp(x[0]))};
  };
  Compiled(inexact, {Vec({-0.0, kInf, 800, std::nan("")})});
  CHECK_THAT(Trace([](T x) { return x / 10; })(Vec({3, 3})),
             HasValues({0.3, 0.3}, 0));
}

TEST_CASE("An op on a broadcast is done before the broadcast", "[compiler]") {
  const TracedGraph graph = Unfused(
      [](In x) {
        return Tensors{Exp(BroadcastTo(x[0], {50, 3}) *
                           Ones({50, 1}, DType::kFloat64) * 2)};
      },
      {Normal({3})});
  CHECK(graph.nodes().back().op() == "BroadcastTo");
  CHECK(graph.nodes().size() == 3);
}

TEST_CASE("Transposes are folded into products", "[compiler]") {
  const TracedGraph graph = Unfused(
      [](In x) { return Tensors{MatMul(Transpose(x[0]), Transpose(x[1]))}; },
      {Normal({3, 2}), Normal({4, 3})});
  CHECK(graph.nodes().size() == 1);
}

TEST_CASE("Gradients of slices become one concatenation", "[compiler]") {
  const auto gates = [](int64_t stop) {
    return GradientOf([stop](In x) {
      return Sum(Sin(Slice(x[0], 1, 4, 6)) * Slice(x[0], 1, 0, 2) *
                 Cos(Slice(x[0], 1, stop - 2, stop)));
    });
  };
  CHECK(CountOf(Unfused(gates(4), {Normal({3, 6})}), "Unslice") == 0);
  CHECK(CountOf(Unfused(gates(3), {Normal({3, 6})}), "Unslice") == 3);
}

TEST_CASE("A loop's products with one weight are merged", "[compiler]") {
  const auto loss = [](In x) {
    Tensor h = Zeros({3, 5}, DType::kFloat64);
    for (int64_t t = 0; t < 6; ++t)
      h = Tanh(MatMul(Reshape(Slice(x[2], 0, t, t + 1), {3, 4}), x[0]) +
               MatMul(h, x[1]));
    return Sum(h);
  };
  const auto by_weights = [&](In x) {
    return Grad([&](In w) { return loss({w[0], w[1], x[2]}); })(
        Tensors{x[0], x[1]});
  };
  const TracedGraph graph =
      Unfused(by_weights, {Normal({4, 5}), Normal({5, 5}), Normal({6, 3, 4})});
  // Only the recurrence itself takes a product at each step.
  CHECK(CountOf(graph, "MatMul") == 1 + 6);
  CHECK(CountOf(graph, "ChainMatMul") == 2 + 5);
}

TEST_CASE("Large constants are merged only if they are equal", "[compiler]") {
  const auto sines = [](int64_t size, const Callable<Tensor(int64_t)>& make) {
    const auto f = [&](In x) {
      return Tensors{Sin(x[0] + make(1)), Sin(x[0] + make(2))};
    };
    return CountOf(Unfused(f, {Normal({size})}), "Sin");
  };
  const Tensor w = Normal({1000});
  CHECK(sines(1000, [&](int64_t) { return w * 2; }) == 1);
  CHECK(sines(1000,
              [&](int64_t i) { return Where(Arange(1000) == i, 0, w); }) == 2);
  // Two views of the same elements are known to be equal at any size.
  const Tensor large = Cast(Arange(140'001), DType::kFloat64);
  CHECK(sines(140'000, [&](int64_t) { return Slice(large, 0, 1, 140'001); }) ==
        1);
}

TEST_CASE("Compiling makes no copy of a large constant", "[compiler]") {
  const Tensor w = Normal({400, 400}) * 0.01;
  const auto f = [&](In x) {
    Tensor h = x[0];
    for (int i = 0; i < 3; ++i) h = MatMul(h, w, {.transpose_b = true});
    return Tensors{h};
  };
  const Profiler profiler;
  CHECK(CountOf(Unfused(f, {Normal({1, 400})}), "MatMul") == 3);
  for (const OpProfile& op : profiler.ops()) CHECK(op.max_bytes <= 400 * 8);
}

TEST_CASE("A user's sum of products keeps its order", "[compiler]") {
  const auto f = [](In x) {
    const auto term = [&](int i) {
      return MatMul(x[i], x[3], {.transpose_a = true});
    };
    return Tensors{term(0) + term(1) + term(2)};
  };
  const auto one = [](double value) { return Constant({value}, {1, 1}); };
  CHECK(CountOf(Unfused(f, {one(1), one(1e17), one(-1e17), one(1)}),
                "MatMul") == 3);
}

TEST_CASE("Gradients that a user adds to a tensor keep their order",
          "[compiler]") {
  const auto f = Trace([](T w) {
    const auto gradient = [&](double c) {
      return Grad([&](T v) { return Sum(MatMul(w * c, v)); })(w);
    };
    return (w * -1e308 + gradient(1e308)) + gradient(0.9e308);
  });
  CHECK_THAT(f(Ones({1, 1}, DType::kFloat64)), HasValues({0.9e308}));
}

TEST_CASE("Invariant work leaves a long loop, and a short one is unrolled",
          "[compiler]") {
  const auto scan = [](int64_t length) {
    return [length](In x) {
      return Tensors{
          Scan([&](T h, T) { return std::pair(Tanh(h) * Sin(x[1]), Cos(h)); },
               x[0], length)
              .first};
    };
  };
  const TracedGraph long_loop = Unfused(scan(3000), {Normal({3}), Normal({3})});
  CHECK(CountOf(long_loop, "Sin") == 1);
  CHECK(long_loop.nodes().back().op() == "Scan");
  CHECK(long_loop.nodes().back().outputs().size() == 1);
  CHECK(CountOf(Unfused(scan(5), {Normal({3}), Normal({3})}), "Tanh") == 5);

  const auto halve = [](In x) {
    return Tensors{While([](T y) { return Max(y) > 1; },
                         [&](T y) { return y * Sigmoid(x[1]); }, x[0])};
  };
  CHECK(CountOf(Unfused(halve, {Vec({9, 100}), Vec({0, 1})}), "Sigmoid") == 1);
}

TEST_CASE("A loop of no steps does not run what could fail", "[compiler]") {
  const auto f = [](In x) {
    return Tensors{While([](T y) { return y > 1; },
                         [&](T y) { return y * Gather(Vec({0.5}), x[1]); },
                         x[0])};
  };
  CHECK(CountOf(Compiled(f, {Scalar(0.0), Scalar(7)}), "While") == 1);
}

TEST_CASE("Compiled loops and branches have the eager gradients",
          "[compiler]") {
  const auto loss = [](In x) {
    const auto step = [&](T h, T input) {
      Tensor next =
          Checkpoint([&](T y) { return Tanh(MatMul(y, x[0]) / 4 + input); })(h);
      return std::pair(
          Cond(
              Sum(input) > 0, [&] { return next; }, [&] { return h * 0.5; }),
          Sum(next));
    };
    const auto [last, sums] = Scan(step, x[1], x[2], {.reverse = true});
    return Sum(last) + Mean(sums);
  };
  CHECK(CountOf(Compiled(GradientOf(loss),
                         {Normal({3, 3}), Normal({3}), Normal({40, 3})}),
                "Scan") == 2);
}

TEST_CASE("Subtracting -0 changes -0", "[compiler]") {
  CHECK_THAT(Trace([](T x) { return 1 / (x - -0.0); })(Vec({-0.0})),
             HasValues({kInf}));
}

TEST_CASE("A transpose that also moves batch axes is not folded",
          "[compiler]") {
  const TracedGraph graph = Unfused(
      [](In x) { return Tensors{MatMul(Transpose(x[0], {1, 0, 3, 2}), x[0])}; },
      {Normal({2, 2, 3, 3})});
  CHECK(CountOf(graph, "Transpose") == 1);
}

TEST_CASE("A slice may straddle two parts of a concatenation", "[compiler]") {
  const auto middle =
      Trace([](T a, T b) { return Slice(Concat({a, b}), 0, 1, 3); });
  CHECK_THAT(middle(Vec({1, 2}), Vec({3, 4})), HasValues({2, 3}));
}

TEST_CASE("A pooled gradient may be summed over any axes", "[compiler]") {
  const auto gradient = Grad([](T x) { return Sum(Sin(MaxPool2D(x, 2))); });
  const auto sums = [&](In x) {
    const Tensor g = gradient(x[0]);
    return Tensors{Sum(g, {0, 1, 2}), Sum(g, {0, 1}), Sum(g, {2, 3})};
  };
  Compiled(sums, {Normal({2, 4, 6, 3})});
}

}  // namespace
}  // namespace tapeflow::testing::passes_test
