#include "src/core/fork.h"

#include <atomic>
#include <chrono>
#include <latch>
#include <mutex>
#include <optional>
#include <thread>

#include "tapeflow/tapeflow.h"
#include "tests/distributed/remote/remote_testing.h"
#include "tests/support/child_process.h"
#include "tests/support/cpu_settings.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::fork_test {
namespace {

// Long enough for a fork that did not wait to come first.
void Linger() { std::this_thread::sleep_for(std::chrono::milliseconds(30)); }

TEST_CASE("A fork waits for a lock whose holder waits for another thread",
          "[fork]") {
  internal::Mutex outer;
  internal::Mutex inner;
  int steps = 0;
  std::latch holding(1);
  std::thread holder([&] {
    const std::lock_guard lock(outer);
    holding.count_down();
    Linger();
    std::thread([&] {
      const std::lock_guard nested(inner);
      ++steps;
    }).join();
    ++steps;
  });
  holding.wait();
  CHECK(TrueInChild([&] {
    const std::scoped_lock lock(outer, inner);
    return steps == 2;
  }));
  holder.join();
}

TEST_CASE("A fork waits for a singleton that is being made", "[fork]") {
  std::latch making(1);
  const auto get = [&] {
    return internal::Singleton([&] {
      making.count_down();
      Linger();
      return 7;
    });
  };
  std::thread maker(get);
  making.wait();
  CHECK(TrueInChild([&] { return get() == 7; }));
  maker.join();
}

TEST_CASE("A child takes over a robust mutex", "[fork]") {
  internal::RobustMutex mutex;
  const auto was_abandoned = [&] {
    const std::lock_guard lock(mutex);
    return mutex.was_abandoned();
  };
  std::latch holding(1);
  std::latch done(1);
  std::thread holder([&] {
    const std::lock_guard lock(mutex);
    holding.count_down();
    done.wait();
  });
  holding.wait();
  CHECK(TrueInChild(was_abandoned));
  done.count_down();
  holder.join();
  CHECK(TrueInChild([&] { return !was_abandoned(); }));
}

TEST_CASE("A child computes beside a thread that trains", "[fork]") {
  const ScopedThreads threads(2);
  // Large enough for the shared cache and the pool's workers.
  const Tensor w = Variable(Ones({70000}));
  const optim::Adam adam(w);
  const auto loss = [](const Tensor& x) { return Sum(x * x); };
  const auto drift = Trace([&] { Assign(w, w + 1); });
  const auto step = [&] {
    adam.Step(Grad(loss)(w));
    drift();
    // An update that was cut short would leave the elements unequal.
    const Tensor seen = StopGradient(w);
    return (Max(seen) == Min(seen)).item<bool>() &&
           RandomUniform({}).item<float>() < 1;
  };
  std::atomic<bool> stops = false;
  std::thread trainer([&] {
    while (!stops) step();
  });
  int good = 0;
  while (good < 10 && TrueInChild(step)) ++good;
  stops = true;
  trainer.join();
  CHECK(good == 10);
}

TEST_CASE("A child may use a parallel device, and an unused queue", "[fork]") {
  const Context context({.cpu_devices = 2});
  const ParallelDevice both(context.devices());
  const Tensor x = CopyTo(Ones({70000}), both);
  const auto total = [&] { return Sum(x * 2).item<float>() == 140000; };
  CHECK(total());
  CHECK(TrueInChild(total));
  const AsyncDevice unused{Device()};
  CHECK(TrueInChild(
      [&] { return (CopyTo(Vec({2}), unused) * 3).item<double>() == 6; }));
}

TEST_CASE("A child is refused its parent's queues and connections", "[fork]") {
  const auto worker = StartDirect();
  const bool is_remote = GENERATE(false, true);
  std::optional<Tensor> x =
      CopyTo(Vec({2}), is_remote ? worker->NewDevice() : AsyncDevice(Device()));
  CHECK(TrueInChild([&] {
    const bool refused = BlamesFork([&] { return *x * 3; }) &&
                         BlamesFork([&] { x->item<double>(); });
    x.reset();
    return refused;
  }));
  CHECK_THAT(*x * 3, HasValues({6}));
}

}  // namespace
}  // namespace tapeflow::testing::fork_test
