// Long runs, exceptions and running out of memory leave nothing behind. These
// count the pool's blocks, which LeakSanitizer takes to be in use.

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <functional>
#include <map>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/config.h"
#include "absl/cleanup/cleanup.h"
#include "src/core/level.h"
#include "src/core/pool.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/catch.h"
#include "tests/support/heap.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::leaks_test {
namespace {

namespace pool = internal::pool;
using T = const Tensor&;
using Function = std::function<Tensor(T)>;
using Work = std::function<void()>;

int64_t PoolBytesInUse() {
  pool::ReleaseFreeBlocks();
  return pool::CurrentUsage().reserved;
}

// `work` must not use Catch, which allocates. It must have run before, for the
// sake of tables that are filled once.
void CheckKeepsNothing(const Work& work) {
  constexpr int64_t kRounding = 256;
  const int64_t pool_before = PoolBytesInUse();
  const int levels_before = internal::thread_state.open_levels;
  const Heap before = thread_heap;
  work();
  const Heap after = thread_heap;
  CHECK(PoolBytesInUse() == pool_before);
  CHECK(after.blocks <= before.blocks);
  CHECK(after.bytes <= before.bytes + kRounding);
  CHECK(internal::thread_state.open_levels == levels_before);
}

Function InMode(const Function& f, bool traced) {
  return traced ? Function(Trace(f)) : f;
}

// Each wraps a function that keeps the shape of its argument.
std::map<std::string, Function> TransformsOf(const Function& f) {
  const auto keep = [](T x) { return x; };
  const auto scan = [=](T x) {
    return Scan([&](T y, T) { return std::pair(f(y), y); }, x, 2).first;
  };
  const auto loop = [=](T x) {
    return While([](T y) { return Sum(y) > 0; }, [&](T y) { return f(y) - 9; },
                 x);
  };
  const auto cond = [=](T x) { return Cond(Sum(x) > 0, f, keep, x); };
  const auto jvp = [](const Function& g) -> Function {
    return [=](T x) { return Jvp(g, x, x).second; };
  };
  const auto vjp = [](const Function& g) -> Function {
    return [=](T x) { return Vjp(g, x).second(x); };
  };
  const auto tape = [=](Tensor x) {
    Tape recorder;
    recorder.Watch(x);
    return recorder.Gradient(f(x), x);
  };
  return {{"Tape", tape},
          {"Vjp", vjp(f)},
          {"Jvp", jvp(f)},
          {"Vmap", Vmap(vjp(f))},
          {"Jacobian", Jacobian(f)},
          {"Hessian", Hessian(Function([=](T x) { return Sum(f(x)); }))},
          {"Trace", vjp(Trace(f))},
          {"Checkpoint", vjp(Checkpoint(f))},
          {"Cond", vjp(cond)},
          {"Scan", vjp(scan)},
          {"While", jvp(loop)}};
}

// x², from a model, a custom gradient or a kernel that throws while this is on.
bool throwing = false;

void MaybeThrow() {
  if (throwing) throw std::domain_error("thrown");
}

Function SquareBy(const std::string& culprit) {
  static const Op one =
      RegisterOp({.name = "OneOrThrow", .kernel = [](const KernelContext& c) {
                    MaybeThrow();
                    for (double& y : c.output<double>()) y = 1;
                  }});
  Function model = [](T x) {
    Tensor y = x * x;
    MaybeThrow();
    return y;
  };
  if (culprit == "model") return model;
  if (culprit == "kernel")
    return [](T x) { return x * x * one({StopGradient(x)}); };
  return CustomGradient([](T x) {
    return std::pair(x * x, Function([x](T dy) {
                       MaybeThrow();
                       return 2 * x * dy;
                     }));
  });
}

TEST_CASE("An exception passes through every transform and leaves nothing",
          "[stress]") {
  const std::string culprit = GENERATE("model", "custom gradient", "kernel");
  const bool traced = GENERATE(false, true);
  const Tensor x = Vec({1, 2});
  const auto expected = TransformsOf([](T y) { return y * y; });
  for (const auto& [name, transformed] : TransformsOf(SquareBy(culprit))) {
    CAPTURE(culprit, traced, name);
    int caught = 0;
    const auto attempt = [&](const Function& f) {
      throwing = true;
      try {
        f(x);
      } catch (const std::domain_error&) {
        ++caught;
      }
      throwing = false;
    };
    const Function f = InMode(transformed, traced);
    attempt(f);
    CHECK_THAT(f(x), IsCloseTo(expected.at(name)(x)));
    const auto afresh = [&] {
      attempt(InMode(TransformsOf(SquareBy(culprit)).at(name), traced));
    };
    // A thread remembers the last four bodies that it traced.
    for (int i = 0; i < 4; ++i) afresh();
    CheckKeepsNothing(afresh);
    CHECK(caught == 6);
  }
}

TEST_CASE("A long run keeps the pool and the heap flat", "[stress]") {
  const bool traced = GENERATE(false, true);
  const Tensor w = Variable(Vec({1, 2}));
  const optim::Adam adam(w);
  const Function loss = Checkpoint([](T v) {
    return Sum(Dropout(Vmap([](T each) { return each * each; })(v), 0.5));
  });
  const Function step = InMode(
      [&](T x) {
        adam.Step(Grad(loss)(w) * x);
        return x;
      },
      traced);
  const auto run = [&](int count) {
    for (int i = 0; i < count; ++i) step(Scalar(1.0));
  };
  // Enough checks of the captures to replace the bodies that a thread
  // remembers.
  run(32);
  CheckKeepsNothing([&] { run(200); });
  CHECK_THAT(adam.state().step, HasValues({232}));
}

TEST_CASE("A full trace cache does not grow", "[stress]") {
  const auto f = Trace([](T x) { return Sum(x * x); },
                       {.cache_size = 4, .on_warning = [](const auto&) {}});
  const auto run = [&](int64_t first) {
    for (int64_t size = first; size <= 60; ++size) f(Ones({size}));
  };
  run(51);
  CheckKeepsNothing([&] { run(1); });
  CHECK(f.num_traces() == 70);
}

// One training step, which `squeeze` runs short of memory.
class Training {
 public:
  using Squeeze = std::function<void(const Work&)>;

  explicit Training(std::string what) : what_(std::move(what)) {
    if (what_ == "a replay") traced_.Compile(x_);
  }

  // Gives whether memory was enough.
  bool Try(const Squeeze& squeeze) {
    try {
      if (what_ == "an update") {
        const Weights gradients = Gradients(x_);
        squeeze([&] { adam_.Step(gradients); });
      } else {
        squeeze([&] { what_ == "a step" ? step_(x_) : traced_(x_); });
      }
      return true;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kResourceExhausted) throw;
    } catch (const std::bad_alloc&) {
      return false;
    }
    return false;
  }

  // Whether all variables have their first values, or all those in `finished`.
  bool IsWhole(const Training& finished) const {
    const auto now = internal::Flatten(state_);
    const auto is_like = [&](const auto& state) {
      return std::ranges::equal(now, internal::Flatten(state), {}, Values,
                                Values);
    };
    return is_like(first_) || is_like(finished.state_);
  }

  bool RepeatsAfterReset(const Training& finished) {
    Assign(state_, first_);
    return Try([](const Work& work) { work(); }) &&
           Values(weights_[0]) == Values(finished.weights_[0]);
  }

 private:
  using Weights = std::vector<Tensor>;

  static Weights Filled() {
    return Variable(Weights{Full({3, 4}, 0.5), Full({4}, 0.25)});
  }
  Weights Gradients(T x) const {
    return Grad([&](const Weights& w) {
      return Mean(Tanh(MatMul(x, w[0]) + w[1]));
    })(weights_);
  }

  std::string what_;
  Tensor x_ = Full({2, 3}, 0.1);
  Weights weights_ = Filled();
  optim::Adam adam_{weights_};
  std::pair<Weights, optim::State> state_ = {weights_, adam_.state()};
  // It shares the buffers, so that the update has to allocate.
  std::pair<Weights, optim::State> first_ = Variable(state_);
  // NOLINTNEXTLINE(bugprone-capturing-this-in-member-variable): never copied.
  std::function<void(T)> step_ = [this](T x) { adam_.Step(Gradients(x)); };
  Traced<std::function<void(T)>> traced_ = Trace(step_);
};

// Tries with a room of 0, `stride`, and so on until that is enough.
void SweepMemory(const std::string& what, int64_t stride,
                 const std::function<void(int64_t room, const Work&)>& limit) {
  CAPTURE(what);
  Training finished(what);
  REQUIRE(finished.Try([](const Work& work) { work(); }));
  int failures = 0;
  int64_t first_fault = -1;
  CheckKeepsNothing([&] {
    for (int64_t room = 0;; room += stride, ++failures) {
      Training training(what);
      if (training.Try([&](const Work& work) { limit(room, work); })) return;
      if (!training.IsWhole(finished) ||
          !training.RepeatsAfterReset(finished)) {
        first_fault = room;
        return;
      }
    }
  });
  CHECK(failures > 0);
  CHECK(first_fault == -1);
}

TEST_CASE("A step survives every cap on the pool", "[stress]") {
  SweepMemory(GENERATE("a step", "an update", "a first call", "a replay"),
              pool::kAlignment, [](int64_t room, const Work& work) {
                const pool::Ceiling ceiling(PoolBytesInUse() + room);
                work();
              });
}

TEST_CASE("A step survives a failure of the heap", "[stress]") {
  // Tracing and compiling allocate too often to fail at every point.
  constexpr int64_t kStride = 13;
  const bool traced = GENERATE(false, true);
  SweepMemory(traced ? "a first call" : "a step", traced ? kStride : 1,
              [](int64_t room, const Work& work) {
                thread_heap.failing = thread_heap.allocations + room;
                const absl::Cleanup mend = [] { thread_heap.failing = -1; };
                work();
              });
}

// The sanitizer reserves far more address space than this allows.
#ifndef ABSL_HAVE_ADDRESS_SANITIZER
TEST_CASE("A tape that outgrows RLIMIT_AS is an error", "[stress]") {
  const Tensor x = Ones({20'000});
  const auto gradient = Grad([](Tensor y, int64_t length) {
    for (int64_t i = 0; i < length; ++i) y = y * y;
    return Sum(y);
  });
  gradient(x, 1);
  rlimit before = {};
  REQUIRE(getrlimit(RLIMIT_AS, &before) == 0);
  bool refused = false;
  CheckKeepsNothing([&] {
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    const rlimit limit = {pages * getpagesize() + (16 << 20), before.rlim_max};
    if (setrlimit(RLIMIT_AS, &limit) != 0) return;
    const absl::Cleanup lift = [&] { setrlimit(RLIMIT_AS, &before); };
    try {
      gradient(x, 100'000);
    } catch (const Error& error) {
      refused = error.code() == ErrorCode::kResourceExhausted;
    } catch (const std::bad_alloc&) {
      refused = true;
    }
  });
  CHECK(refused);
  CHECK_THAT(gradient(x, 3), IsCloseTo(8 * x));
}
#endif

}  // namespace
}  // namespace tapeflow::testing::leaks_test
