#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <latch>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "src/core/cancellation.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::async_test {
namespace {

// The identity, whose kernel first calls `action`.
Tensor AfterAction(const Tensor& x, std::function<void()> action) {
  struct Action final : internal::Function {
    std::function<void()> run;
  };
  using Held = std::shared_ptr<const internal::Function>;
  static const Op op = RegisterOp(
      {.name = "AfterAction",
       .attributes = {"action"},
       .kernel = [](const KernelContext& call) {
         static_cast<const Action&>(*call.attribute<Held>("action")).run();
         std::ranges::copy(call.input<double>(0),
                           call.output<double>().begin());
       }});
  const auto held = std::make_shared<Action>();
  held->run = std::move(action);
  return op({x}, {{"action", Held(held)}});
}

Tensor AfterGate(const Tensor& x, std::latch& gate) {
  return AfterAction(x, [&gate] { gate.wait(); });
}

// Calls `wait` as a thread whose work has been cancelled.
void AsCancelled(const std::function<void()>& wait) {
  internal::Cancellation cancellation;
  cancellation.Cancel();
  const internal::Cancellation::Scope scope(cancellation);
  wait();
}

TEST_CASE("Asynchronous ops return at once, and keep their order",
          "[threads]") {
  std::latch gate(1);
  const Context context({.execution = Execution::kAsynchronous});
  const Tensor x = AfterGate(CopyTo(Vec({1, 2}), context.devices()[0]), gate);
  const Tensor v = Variable(x);
  const auto step = Trace([&] { Assign(v, v * 10); });
  const Tensor before = v + 0;
  step();
  Assign(v, v + 1);
  step();
  CHECK(before.shape() == Shape({2}));
  CHECK_THROWS_MATCHES(x + Vec({1, 2, 3}), Error, ErrorSays({"Add", "[3]"}));
  gate.count_down();
  CHECK_THAT(before, HasValues({1, 2}));
  CHECK_THAT(v, HasValues({110, 210}));
  CHECK_NOTHROW(context.Synchronize());
}

TEST_CASE("An asynchronous error stops later ops until it is cleared",
          "[threads]") {
  const bool traced = GENERATE(false, true);
  const Context context(
      {.cpu_devices = 2, .execution = Execution::kAsynchronous});
  const Tensor good = CopyTo(Vec({1}), context.device("CPU:1"));
  const Tensor v = Variable(good);
  Assign(v, 2);
  const auto gather = [](const Tensor& x, const Tensor& i) {
    return Gather(x, i, 0);
  };
  const Tensor index = Constant<int64_t>({5});
  const Tensor bad = traced ? Trace(gather)(good, index) : gather(good, index);
  bool ran = false;
  const Tensor later = AfterAction(good, [&] { ran = true; });
  Assign(v, 3);
  for (const Tensor& failed : {bad, later, v})
    CHECK_THROWS_MATCHES(Values(failed), Error, ErrorSays({"Gather", "CPU:1"}));
  CHECK_THROWS_MATCHES(context.Synchronize(), Error, ErrorSays({"Gather"}));
  CHECK(good.item<double>() == 1);

  context.ClearError();
  CHECK_THAT(v + good, HasValues({3}));
  CHECK_THROWS_MATCHES(later.item<double>(), Error, ErrorSays({"Gather"}));
  CHECK_NOTHROW(context.Synchronize());
  CHECK_FALSE(ran);
  Assign(v, bad);
  CHECK_THROWS_MATCHES(context.Synchronize(), Error, ErrorSays({"Gather"}));
}

TEST_CASE("Any exception of a kernel becomes an error that names the op",
          "[threads]") {
  const AsyncDevice device{Device()};
  AfterAction(CopyTo(Vec({1}), device), [] { throw std::logic_error("why"); });
  CHECK_THROWS_MATCHES(device.Synchronize(), Error,
                       ErrorSays({"AfterAction", "why"}));
  CHECK_THROWS_MATCHES(AsyncDevice(Device(), 0), Error,
                       ErrorSays({"max_ops_in_flight", "got 0"}));
}

TEST_CASE("An error that nobody reads becomes one warning", "[threads]") {
  std::vector<std::string> warnings;
  std::optional<Context> context(
      std::in_place, ContextOptions{.cpu_devices = 2,
                                    .on_warning =
                                        [&](const std::string& text) {
                                          warnings.push_back(text);
                                        },
                                    .execution = Execution::kAsynchronous});
  const auto fail_on = [&](const char* device) {
    return Gather(CopyTo(Vec({1}), context->device(device)),
                  Constant<int64_t>({5}), 0);
  };
  SECTION("at the device's end, even if the op was still queued") {
    fail_on("CPU:1");
  }
  SECTION("when it is cleared") {
    fail_on("CPU:1");
    context->ClearError();
    CHECK(warnings.size() == 1);
  }
  SECTION("if another device's was thrown in its place") {
    fail_on("CPU:0");
    fail_on("CPU:1");
    CHECK_REFUSED(context->Synchronize(), "CPU:0");
  }
  SECTION("unlike one that a tensor gave") {
    CHECK_REFUSED(Values(fail_on("CPU:0")), "Gather");
    fail_on("CPU:1");
  }
  context.reset();
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(Error(ErrorCode{}, warnings[0]),
             ErrorSays({"never read", "Gather", "CPU:1"}));
}

TEST_CASE("A device finishes its queue, but cancels an endless loop",
          "[threads]") {
  std::string warning;
  int runs = 0;
  {
    const Context context(
        {.on_warning = [&](const std::string& text) { warning = text; },
         .execution = Execution::kAsynchronous});
    const Tensor x = CopyTo(Scalar(1.0), context.devices()[0]);
    for (int i = 0; i < 20; ++i) AfterAction(x, [&] { ++runs; });
    AfterAction(x, [] {
      for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1)))
        internal::ThrowIfCancelled("the loop");
    });
  }
  CHECK(runs == 20);
  CHECK(warning.ends_with("the loop: was cancelled"));
}

TEST_CASE("A full queue makes calls wait, and any wait can be cancelled",
          "[threads]") {
  std::latch gate(1);
  const AsyncDevice device(Device(), 3);
  Tensor x = CopyTo(Vec({1}), device);
  device.Synchronize();
  x = AfterGate(x, gate);
  AsCancelled([&] {
    CHECK_NOTHROW(x = -(-x));
    CHECK_THROWS_MATCHES(-x, Error, ErrorSays({"cancelled"}));
    CHECK_THROWS_MATCHES(x.item<double>(), Error, ErrorSays({"cancelled"}));
    CHECK_THROWS_MATCHES(device.Synchronize(), Error, ErrorSays({"cancelled"}));
  });
  gate.count_down();
  CHECK((-x).item<double>() == -1);
}

TEST_CASE("Transforms work on asynchronous devices over any other",
          "[threads]") {
  const Context context;
  const AsyncDevice inner(context.devices()[0], 2);
  const auto f = [](const Tensor& x) {
    const auto step = [](const Tensor& carry, const Tensor& item) {
      return std::pair(Sin(carry) * item + item, carry);
    };
    return Scan(step, Mean(x), x).first;
  };
  const Tensor host = Vec({0.3, -1.2, 2});
  for (const Device& under : std::vector<Device>{Device(), inner}) {
    const Tensor x = CopyTo(host, AsyncDevice(under, 1));
    CHECK_THAT(Grad(f)(x), IsCloseTo(Grad(f)(host)));
    CHECK_THAT(Trace(Grad(f))(x), IsCloseTo(Grad(f)(host)));
    CHECK_THAT(Hessian(f)(x), IsCloseTo(Hessian(f)(host)));
  }
}

TEST_CASE("Ops that hold a function may run after its transform has ended",
          "[threads]") {
  const auto f = [](const Tensor& x) {
    const auto cube = CustomGradient([](const Tensor& t) {
      return std::pair(t * t * t,
                       [t](const Tensor& dy) { return 3 * t * t * dy; });
    });
    const auto halve = [](const Tensor& y, const Tensor& p) {
      return y / 2 + p;
    };
    return Sum(FixedPoint(halve, x, Checkpoint(cube)(x)));
  };
  std::latch gate(1);
  const Tensor x = CopyTo(Vec({1, 2}), AsyncDevice(Device(), 1000));
  const Tensor gradient = Grad(f)(AfterGate(x, gate));
  gate.count_down();
  CHECK_THAT(gradient, HasValues({6, 24}, 1e-6));
}

TEST_CASE("Queues may be before or behind a parallel device", "[threads]") {
  const bool before = GENERATE(false, true);
  const bool behind = GENERATE(false, true);
  const Context context(
      {.cpu_devices = 2,
       .execution = behind ? Execution::kAsynchronous : Execution::kSynchronous,
       .max_ops_in_flight = 1});
  Device device = ParallelDevice(context.devices());
  if (before) device = AsyncDevice(device);
  const auto f = [&](const Tensor& x) {
    const Tensor both = Pack({x, 3 * x}, device);
    const std::vector<Tensor> squares = Unpack(both * both, device);
    return Sum(squares[0] + squares[1]);
  };
  CHECK_THAT(Grad(f)(Vec({2})), HasValues({40}));
  CHECK_THAT(Trace(Grad(f))(Vec({1})), HasValues({20}));

  const Tensor v = Variable(Pack({Vec({1}), Vec({2})}, device));
  for (int i = 0; i < 3; ++i) Assign(v, v * 2);
  CHECK_THAT(Unpack(v, device)[1], HasValues({16}));
  CHECK_THAT(AllReduce(v, Group(device)), HasValues({24}));
  CHECK_THAT(Sum(Pack({Vec({3}), Vec({1, 2})}, device) * 2), HasValues({6}));
}

TEST_CASE("A kernel may use its own device", "[threads]") {
  const AsyncDevice device(Device(), 1);
  const Tensor v = Variable(CopyTo(Vec({1}), device));
  Assign(v, 2);
  double seen = 0;
  AfterAction(v, [&] {
    seen = (v * 10).item<double>();
    device.Synchronize();
  });
  Assign(v, 3);
  device.Synchronize();
  CHECK(seen == 20);
}

TEST_CASE("A kernel that needs a later result fails", "[threads]") {
  std::latch gate(1);
  const AsyncDevice device{Device()};
  Tensor later;
  later = -AfterAction(CopyTo(Vec({1}), device), [&] {
    gate.wait();
    later.item<double>();
  });
  gate.count_down();
  CHECK_THROWS_MATCHES(device.Synchronize(), Error,
                       ErrorSays({"AfterAction", "queued behind"}));
}

TEST_CASE("Two executors may feed each other", "[threads]") {
  const AsyncDevice a(Device(), 1);
  const AsyncDevice b(Device(), 1);
  Tensor x = Vec({0});
  for (int i = 0; i < 20; ++i) x = CopyTo(CopyTo(x, a) + 1, b) + 1;
  CHECK(x.item<double>() == 40);

  const Tensor on_a = CopyTo(Vec({1}), a);
  const Tensor on_b = CopyTo(Vec({2}), b);
  std::latch both_running(2);
  std::atomic<int> sum = 0;
  const auto use = [&](const Tensor& other) {
    both_running.arrive_and_wait();
    sum += static_cast<int>((other * 10).item<double>());
  };
  AfterAction(on_a, [&] { use(on_b); });
  AfterAction(on_b, [&] { use(on_a); });
  a.Synchronize();
  b.Synchronize();
  CHECK(sum == 30);
}

TEST_CASE("An executor may lose its last reference on its own thread",
          "[threads]") {
  // Its members go in reverse order, so the flag is set once the device is
  // gone.
  struct LastHolder {
    std::shared_ptr<void> signal;
    Tensor tensor;
  };
  std::latch gate(1);
  const auto gone = std::make_shared<std::latch>(1);
  {
    const Tensor x = CopyTo(Vec({1}), AsyncDevice(Device()));
    const LastHolder holder = {{nullptr, [gone](void*) { gone->count_down(); }},
                               x};
    AfterAction(x, [&gate, holder] { gate.wait(); });
  }
  CHECK_FALSE(gone->try_wait());
  gate.count_down();
  gone->wait();
}

TEST_CASE("A long chain is freed without recursion, read or not", "[threads]") {
  constexpr int kLength = 50000;
  const bool read = GENERATE(false, true);
  std::latch gate(1);
  Tensor x = CopyTo(Vec({1}), AsyncDevice(Device(), 2 * kLength));
  x = AfterGate(x, gate);
  for (int i = 0; i < kLength; ++i) x = -x;
  gate.count_down();
  if (read) CHECK(x.item<double>() == 1);
}

TEST_CASE("Threads may share an asynchronous device", "[threads]") {
  const AsyncDevice device(Device(), 2);
  std::vector<double> sums(3);
  std::vector<std::thread> threads;
  threads.reserve(sums.size());
  for (double& sum : sums) {
    threads.emplace_back([&] {
      const Tensor v = Variable(CopyTo(Vec({0}), device));
      for (int i = 1; i <= 50; ++i) Assign(v, v + i);
      sum = v.item<double>();
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(sums == std::vector<double>(3, 1275));
}

}  // namespace
}  // namespace tapeflow::testing::async_test
