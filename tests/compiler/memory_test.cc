#include <atomic>
#include <cstdint>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "src/compiler/memory/memory_plan.h"
#include "src/core/host.h"
#include "src/core/pool.h"
#include "src/core/schema.h"
#include "src/ops/batching.h"
#include "tests/compiler/compiler_testing.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::memory_test {
namespace {

const void* BufferOf(T variable) { return &StopGradient(variable).handle(); }

TEST_CASE("Buffers are reused", "[compiler]") {
  const auto f = [](In x) {
    Tensor y = x[0];
    for (int i = 0; i < 50; ++i) y = CumSum(Sin(y) / 64);
    return Tensors{y};
  };
  const TracedGraph graph = Compiled(f, {Normal({8, 100})});
  CHECK(internal::MemoryPlan(internal::GraphIndex(graph.graph()),
                             internal::HostBackend().target())
            .arena_bytes == 2 * 8 * 100 * 8);
}

TEST_CASE("A large elementwise op writes over an input that dies",
          "[compiler]") {
  const auto arena_bytes = [](const FlatFunction& f) {
    const TracedGraph graph = Compiled(f, {Normal({64, 100})});
    return internal::MemoryPlan(internal::GraphIndex(graph.graph()),
                                internal::HostBackend().target())
        .arena_bytes;
  };
  constexpr int64_t kBytes = int64_t{64} * 100 * 8;
  CHECK(arena_bytes([](In x) {
          return Tensors{CumSum(Sin(Reshape(CumSum(x[0]), {100, 64})) + 1)};
        }) == kBytes);
  CHECK(arena_bytes([](In x) {
          return Tensors{CumSum(Sin(Transpose(CumSum(x[0]))) + 1)};
        }) == 2 * kBytes);
}

TEST_CASE("A variable is updated in place unless its value is shared",
          "[compiler]") {
  const Tensor w = Variable(Vec({1, 2}));
  const auto step = Trace([&](T g) { Assign(w, w - 0.5 * g); });
  const void* buffer = BufferOf(w);
  step(Vec({2, 2}));
  CHECK(BufferOf(w) == buffer);
  const Tensor snapshot = StopGradient(w);
  step(Vec({2, 2}));
  CHECK_THAT(snapshot, HasValues({0, 1}));
  CHECK_THAT(w, HasValues({-1, 0}));
}

TEST_CASE("An update in place waits for the old value's readers",
          "[compiler]") {
  const Tensor a = Variable(Vec({1, 2}));
  const Tensor b = Variable(Vec({10, 20}));
  const auto step = Trace([&] {
    const Tensor old = StopGradient(a);
    Assign(a, old * 2 + 1);
    Assign(b, b + old + Flip(old, {0}));
  });
  step();
  step();
  CHECK_THAT(a, HasValues({7, 11}));
  CHECK_THAT(b, HasValues({21, 31}));
}

TEST_CASE("A variable may be passed twice, or passed and captured",
          "[compiler]") {
  const Tensor w = Variable(Scalar(1.0));
  const auto f = Trace([&](T a, T b) {
    const Tensor before = b + w;
    Assign(a, a * 10);
    return before + b + w;
  });
  CHECK_THAT(f(Variable(Scalar(1.0)), Variable(Scalar(2.0))), HasValues({6}));
  const Tensor twice = Variable(Scalar(2.0));
  CHECK_THAT(f(twice, twice), HasValues({24}));
  CHECK_THAT(f(w, Variable(Scalar(2.0))), HasValues({15}));
}

TEST_CASE("A result is not overwritten by the next call", "[compiler]") {
  const Tensor w = Variable(Vec({0, 0}));
  const auto f = Trace([&](T x) {
    Tensor y = Softmax(x);
    Assign(w, Reshape(CumSum(Reshape(x, {1, 2})), {2}));
    return Tensors{
        Slice(y, 0, 0, 1),
        Cond(
            Sum(x) > 0, [&] { return Sin(x) * 1; }, [&] { return y; }),
        StopGradient(w)};
  });
  const Tensors first = f(Vec({-1, -1}));
  f(Vec({3, 9}));
  ExpectClose(first, {Vec({0.5}), Vec({0.5, 0.5}), Vec({-1, -2})});
}

TEST_CASE("An error leaves the assignments that it would eagerly",
          "[compiler]") {
  for (const int64_t rows : {3, 6000}) {
    const Tensor before = Variable(Scalar(0.0));
    const Tensor after = Variable(Scalar(0.0));
    const auto f = Trace([&](T x, T w, T labels) {
      const Tensor logits = MatMul(Tanh(MatMul(x, w)), w);
      Assign(before, before + Sum(x * x));
      const Tensor loss = Sum(SoftmaxCrossEntropy(logits, labels));
      Assign(after, after + 1);
      return loss;
    });
    CHECK_THROWS_AS(f(Ones({rows, 32}, DType::kFloat64), Normal({32, 32}),
                      Full({rows}, 32)),
                    Error);
    CHECK_THAT(before, HasValues({32.0 * rows}));
    CHECK_THAT(after, HasValues({0}));
  }
}

TEST_CASE("A compiled function works after an error, and on many threads",
          "[compiler][threads]") {
  const Tensor calls = Variable(Scalar(0.0));
  const auto f = Trace([&](T x, T i) {
    const Tensor next = calls * 1.5 + 1;
    const Tensor y = Gather(Softmax(x * 2 + 1), i);
    Assign(calls, next);
    return y;
  });
  CHECK_THROWS_MATCHES(f(Vec({1, 1}), Scalar(2)), Error,
                       ErrorSays({"Gather", "index 2"}));
  CHECK_THAT(calls, HasValues({0}));
  std::atomic<int> wrong = 0;
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int t = 1; t <= 4; ++t) {
    threads.emplace_back([&, t] {
      const Tensor x = Vec({0, 0.25 * t});
      const auto expected =
          Gather(Softmax(x * 2 + 1), Scalar(1)).item<double>();
      for (int i = 0; i < 300; ++i)
        wrong += f(x, Scalar(1)).item<double>() != expected ? 1 : 0;
    });
  }
  threads.clear();
  CHECK(wrong == 0);
}

// Its intermediate values take 2 x.size() doubles, in the body of a loop too.
Tensor Smoothed(T x) {
  const auto smooth = [](T y) { return Sum(Cos(CumSum(CumSum(y * 1e-6)))); };
  const auto step = [&](T carry, T scale) {
    return std::pair(carry * 0.5 + smooth(x * scale + carry), carry);
  };
  return While([](T sum) { return sum < 1; },
               [&](T sum) { return Scan(step, sum, Vec({1, 2})).first + 1e6; },
               smooth(x) * 0);
}

TEST_CASE("Cached graphs share their arena, and free it", "[compiler]") {
  const auto in_use = [] { return internal::pool::CurrentUsage().large; };
  constexpr int64_t kSize = 20000;
  const Tensor x = Normal({kSize});
  const int64_t at_first = in_use();
  {
    const auto f = Trace(Smoothed, {.on_warning = [](const std::string&) {}});
    for (int round = 0; round < 2; ++round) {
      for (int64_t size = kSize / 2; size <= kSize; size += kSize / 16) {
        const Tensor part = Slice(x, 0, 0, size);
        ExpectClose({f(part)}, {Smoothed(part)});
      }
    }
    // That is an arena for each depth of nesting, and some rounding.
    CHECK(in_use() - at_first < 8 * kSize * 8);
  }
  CHECK(in_use() <= at_first);
}

TEST_CASE("Graphs that share arenas run on many threads",
          "[compiler][threads]") {
  const auto f = Trace(Smoothed);
  const Tensors x = {Normal({9000}), Normal({12000})};
  const double expected[] = {f(x[0]).item<double>(), f(x[1]).item<double>()};
  std::atomic<int> wrong = 0;
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int t = 0; t < 3; ++t) {
    threads.emplace_back([&, t] {
      for (int i = t; i < t + 10; ++i)
        wrong += f(x[i % 2]).item<double>() != expected[i % 2] ? 1 : 0;
    });
  }
  threads.clear();
  CHECK(wrong == 0);
}

struct ScaledSumAttributes {
  int64_t scale;
  int64_t axis;
};

constinit const internal::Schema<ScaledSumAttributes> kScaledCumSum({
    .name = "ScaledCumSum",
    .infer = [](const internal::OpCall& call,
                int) { return call.input(0).type(); },
    .batch = internal::BatchAlongAxes,
    .run =
        [](const internal::OpCall& call) {
          const auto [scale, axis] =
              internal::AttributesOf<ScaledSumAttributes>(call);
          call.outputs[0] = CumSum(call.input(0), axis) * scale;
        },
});

TEST_CASE("Rows are cut by the attribute that is named axis", "[compiler]") {
  const Tensors x = {Ones({2048, 64}, DType::kFloat64)};
  const auto row_regions = [&](const ScaledSumAttributes& attributes) {
    const auto f = [&](In in) {
      const Tensor terms = in[0] + 1;
      return Tensors{
          Sum(internal::Apply(kScaledCumSum, {&terms}, attributes), {1})};
    };
    return CountOf(Compiled(f, x), "RowBlocks");
  };
  CHECK(row_regions({.scale = 2, .axis = 1}) == 1);
  CHECK(row_regions({.scale = 2, .axis = 0}) == 0);
}

}  // namespace
}  // namespace tapeflow::testing::memory_test
