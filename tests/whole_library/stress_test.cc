// Long chains, many calls, threads and exceptions.

#include <array>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "src/core/pool.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::stress_test {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

TEST_CASE("E105: a million ops differentiate and free without recursion",
          "[stress]") {
  const Function chain = [](Tensor y) {
    for (int i = 0; i < 1'000'000; ++i) y = y + 1;
    return y;
  };
  const auto [value, gradient] = ValueAndGrad(
      GENERATE(false, true) ? Function(Trace(chain)) : chain)(Scalar(1.0));
  CHECK_THAT(value, HasValues({1'000'001}));
  CHECK_THAT(gradient, HasValues({1}));
}

TEST_CASE("E106: a shared value is visited once", "[stress]") {
  const Function chain = [](Tensor y) {
    for (int i = 0; i < 100; ++i) y = (y + y) / 2;
    return y;
  };
  CHECK_THAT(Grad(chain)(Scalar(3.0)), HasValues({1}));
  CHECK_THAT(Grad(Trace(chain))(Scalar(3.0)), HasValues({1}));
}

TEST_CASE("E107: many gradient calls hold memory flat", "[stress]") {
  Tensor a = Scalar(2.0);
  const Tensor b = Scalar(3.0);
  const auto run = [&](int count) {
    for (int i = 0; i < count; ++i) {
      Tape tape;
      tape.Watch(a);
      a = tape.Gradient(a * b, a) +
          Grad([&](const Tensor& v) { return v * b; })(a);
    }
    return internal::pool::CurrentUsage().reserved;
  };
  const int64_t warm = run(100);
  CHECK(run(100'000) <= warm);
  CHECK_THAT(a, HasValues({6}));
}

TEST_CASE("E108: threads with their own tapes share tensors",
          "[stress][threads]") {
  const Tensor shared = Ones({100}, DType::kFloat64);
  const auto vjp = Vjp([&](const Tensor& x) { return x * shared; }, shared);
  std::array<double, 4> totals = {};
  std::vector<std::thread> threads;
  threads.reserve(totals.size());
  for (int t = 0; t < 4; ++t) {
    threads.emplace_back([&, t] {
      for (int i = 0; i < 1000; ++i) {
        Tensor x = Scalar(t + 1.0);
        Tape tape;
        tape.Watch(x);
        const Tensor y = Sum(x * x * x * vjp.second(shared) * shared);
        totals[t] += tape.Gradient(y, x).item<double>();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(totals == std::array<double, 4>{3e5, 12e5, 27e5, 48e5});
}

TEST_CASE("Many threads trace, train and fail side by side",
          "[stress][threads]") {
  constexpr int kThreads = 32;
  constexpr int kSteps = 8;
  const Tensor shared = Variable(Scalar(2.0));
  // Too few graphs for the sizes, so each may be dropped while it runs.
  const auto gradient =
      Trace(Grad([&](const Tensor& x) { return Sum(x * shared); }),
            {.cache_size = 2, .on_warning = [](const auto&) {}});
  std::vector<double> ends(kThreads);
  std::vector<int> refusals(kThreads);
  const auto train = [&](int t) {
    const Tensor w = Variable(Zeros({1 + t % 3}, DType::kFloat64));
    const optim::Sgd sgd(w, {.learning_rate = 1});
    for (int i = 0; i < kSteps; ++i) {
      Assign(shared, 2);
      sgd.Step(gradient(w));
      try {
        sgd.Step(Vmap(Grad(Sqrt))(w));
      } catch (const Error&) {
        ++refusals[t];
      }
    }
    ends[t] = Mean(w).item<double>();
  };
  const auto pool_bytes = [] {
    internal::pool::ReleaseFreeBlocks();
    return internal::pool::CurrentUsage().reserved;
  };
  const auto run = [&] {
    std::vector<std::thread> threads;
    threads.reserve(kThreads);
    for (int t = 0; t < kThreads; ++t) threads.emplace_back(train, t);
    for (std::thread& thread : threads) thread.join();
    // The same graphs stay behind each time.
    for (const int size : {4, 5}) gradient(Zeros({size}, DType::kFloat64));
    return pool_bytes();
  };
  const int64_t first = run();
  CHECK(run() == first);
  CHECK(ends == std::vector<double>(kThreads, -2 * kSteps));
  CHECK(refusals == std::vector<int>(kThreads, 2 * kSteps));
}

TEST_CASE("The library works on after any callback throws", "[stress]") {
  const Function bad_model = [](const Tensor&) -> Tensor {
    throw std::runtime_error("thrown");
  };
  const Function bad_rule =
      CustomGradient([&](const Tensor& x) { return std::pair(x, bad_model); });
  static const Op op =
      RegisterOp({.name = "Throws", .kernel = [](const KernelContext&) {
                    throw std::runtime_error("thrown");
                  }});
  const Function bad_kernel = [](const Tensor& x) {
    return x * StopGradient(op({x}));
  };
  const Tensor x = Vec({1, 2});
  const Tensor w = Variable(x);
  for (const Function& f : {bad_model, bad_rule, bad_kernel}) {
    CHECK_THROWS_WITH(Vmap(Grad(f))(x), "thrown");
    CHECK_THROWS_WITH(Trace(Vmap(Grad(f)))(x), "thrown");
    CHECK_THROWS_WITH(Jvp(Trace(f), x, x), "thrown");
    CHECK_THROWS_WITH(CheckGradients(f, x), "thrown");
    CHECK_THAT(Vmap(Grad(Square))(w), HasValues({2, 4}));
    CHECK(RandomUniform({}).item<float>() < 1);
  }
  Tensor watched = x;
  Tape tape({.persistent = true});
  tape.Watch(watched);
  CHECK_THROWS_WITH(tape.Gradient(bad_rule(watched), watched), "thrown");
  CHECK_THAT(tape.Gradient(watched * watched, watched), HasValues({2, 4}));
}

}  // namespace
}  // namespace tapeflow::testing::stress_test
