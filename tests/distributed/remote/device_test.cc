// A remote device and its worker, with no transport between them.

#include <future>

#include "src/core/pool.h"
#include "tests/distributed/remote/remote_testing.h"

namespace tapeflow::testing::device_test {
namespace {

TEST_CASE("A worker gives the host's values and derivatives", "[threads]") {
  const Device device = StartDirect()->NewDevice();
  const auto cube = CustomGradient([](const Tensor& x) {
    return std::pair(x * x * x,
                     [x](const Tensor& dy) { return 3 * x * x * dy; });
  });
  const auto f = [&](const Tensor& x) {
    const Tensor m = Reshape(cube(x), {2, 2});
    return Sum(Tanh(MatMul(m, Transpose(m))) * Max(x)) + Sum(Softmax(x) * x);
  };
  const Tensor x = Vec({0.5, -0.25, 0.75, 0.1});
  const Tensor there = CopyTo(x, device);
  CHECK(Grad(f)(there).device() == device);
  CHECK_THAT(Grad(f)(there), IsCloseTo(Grad(f)(x)));
  CHECK_THAT(Trace(Grad(f))(there), IsCloseTo(Grad(f)(x)));
  CHECK_THAT(Hessian(f)(there), IsCloseTo(Hessian(f)(x), 1e-10));
  // Ops on a captured tensor run at once, while this thread is tracing.
  CHECK_THAT(Trace([&](const Tensor& y) { return y + Exp(there); })(x),
             IsCloseTo(x + Exp(x)));
  CHECK_THAT(CopyTo(x > 0, device), HasValues({1, 0, 1, 1}));
  CHECK(CopyTo(Zeros({0, 3}), device).ToVector<float>().empty());
  CHECK_THAT(ErrorOf([&] { Gather(there, Constant<int64_t>({9})); }),
             IsError(ErrorCode::kOutOfRange, {"the task", "Gather"}));
}

TEST_CASE("A worker holds just what its client holds", "[threads]") {
  const auto worker = StartDirect();
  {
    const Device device = worker->NewDevice();
    const Tensor total = Variable(CopyTo(Vec({0, 0}), device));
    {
      const auto add =
          Trace([&](const Tensor& x) { Assign(total, total + x); });
      for (int i = 0; i < 3; ++i) add(Vec({1, 2}));
      CHECK(worker->usage().functions == 1);
    }
    CHECK_THAT(total, HasValues({3, 6}));
    CHECK(Eventually([&] {
      return worker->usage().tensors == 1 && worker->usage().functions == 0;
    }));
  }
  CHECK(worker->usage().clients == 0);
}

TEST_CASE("Threads share a remote device", "[threads]") {
  const Device device = StartDirect()->NewDevice();
  const auto twice = Trace([](const Tensor& x) { return 2 * x; });
  std::vector<std::future<double>> results(4);
  for (size_t t = 0; t < results.size(); ++t) {
    results[t] = std::async(std::launch::async, [&, t] {
      Tensor x = CopyTo(Scalar(static_cast<double>(t)), device);
      for (int i = 0; i < 10; ++i) x = twice(x) + 1;
      return x.item<double>();
    });
  }
  for (size_t t = 0; t < results.size(); ++t)
    CHECK(results[t].get() == static_cast<double>(1024 * t + 1023));
}

TEST_CASE("A restart loses the old tensors, and no more", "[threads]") {
  const auto worker = StartDirect();
  const Device device = worker->NewDevice();
  const auto square = Trace([](const Tensor& x) { return x * x; });
  const Tensor old = square(CopyTo(Vec({2}), device));
  worker->Restart();
  const auto lost = IsError(ErrorCode::kDataLoss, {"the task", "restarted"});
  if (GENERATE(false, true)) CHECK_THAT(ErrorOf([&] { Exp(old); }), lost);
  const Tensor fresh = CopyTo(Vec({3}), device);
  CHECK_THAT(square(fresh), HasValues({9}));
  CHECK_THAT(ErrorOf([&] { Maximum(fresh, old); }), lost);
  CHECK_THAT(ErrorOf([&] { old.item<double>(); }), lost);
}

TEST_CASE("The memory limit bounds what a request computes", "[threads]") {
  constexpr int64_t kMebi = 1 << 20;
  const int64_t limit = internal::pool::CurrentUsage().reserved + 64 * kMebi;
  const Device device = StartDirect({.memory_limit = limit})->NewDevice();
  const Tensor one = CopyTo(Scalar(1.0F), device);
  // Each of these fits, but two at once do not.
  const int64_t count = limit / 4 * 3 / 5;
  const auto only_within = Trace([&](const Tensor& x) {
    const Tensor first = CumSum(BroadcastTo(x, {count}));
    return Sum(CumProd(first) * CumSum(first));
  });
  CHECK_THAT(ErrorOf([&] { only_within(one); }),
             IsError(ErrorCode::kResourceExhausted, {"out of memory"}));
  CHECK_THAT(ErrorOf([&] { BroadcastTo(one, {kMebi, kMebi}); }),
             IsError(ErrorCode::kResourceExhausted, {"memory limit"}));
  CHECK_THAT(one + one, HasValues({2}));
}

TEST_CASE("A runaway loop ends at its deadline", "[threads]") {
  const Device device = StartDirect()->NewDevice(/*timeout_seconds=*/2);
  const Tensor zero = CopyTo(Scalar(0.0), device);
  CHECK_THAT(ErrorOf([&] { SpinFrom(zero); }),
             IsError(ErrorCode::kCancelled, {"the task", "While"}));
}

TEST_CASE("An op that holds C++ code is not sent", "[threads]") {
  const Device device = StartDirect()->NewDevice();
  const Tensor guess = CopyTo(Vec({1}), device);
  const auto residual = [](const Tensor& x, const Tensor& p) {
    return x * x - p;
  };
  CHECK_THAT(ErrorOf([&] { FindRoot(residual, guess, guess + 1); }),
             ErrorSays({"task:0", "cannot be sent"}));
}

}  // namespace
}  // namespace tapeflow::testing::device_test
