#include <atomic>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

#include "src/backends/cpu/runtime/thread_pool.h"
#include "tests/distributed/parallel/two_components.h"

namespace tapeflow::testing::parallel_test {
namespace {

// Gives its input back, after showing it to `component_hook`.
std::function<void(double)> component_hook;

Tensor Hooked(const Tensor& x) {
  static const Op op = RegisterOp(
      {.name = "ComponentHook", .kernel = [](const KernelContext& context) {
         component_hook(context.input<double>(0)[0]);
         context.output<double>()[0] = context.input<double>(0)[0];
       }});
  return op({x});
}

// Counts down to 0, and so never ends from below it. 7 is a bad index.
Tensor CountDownOrFail(const Tensor& start) {
  const Tensor from = Gather(Constant<int64_t>({-1, 3}), start);
  return While([](const Tensor& i) { return i != 0; },
               [](const Tensor& i) { return i - 1; }, from);
}

TEST_CASE("A parallel device runs each op on each component", "[threads]") {
  const TwoComponents on;
  const Tensor y = on.Of(Vec({1, 2}), Vec({3, 4})) * Vec({10, 100}) + 1;
  CHECK(y.device() == on.both);
  CHECK(y.device().name().find("/device:PARALLEL:") != std::string::npos);
  CHECK(y.device() != TwoComponents().both);
  CHECK(on.Part(y, 1).device() == on.second);
  CHECK_THAT(on.Part(y, 0), HasValues({11, 201}));
  CHECK_THAT(on.Part(y, 1), HasValues({31, 401}));
  CHECK_THROWS_MATCHES(Values(y), Error, ErrorSays({"differ", "Unpack"}));
  CHECK_THAT(y - y, HasValues({0, 0}));
  CHECK_THROWS_MATCHES(y + CopyTo(Vec({1}), on.first), Error,
                       ErrorSays({"Add", "Pack"}));
}

TEST_CASE("A parallel device refuses what does not fit it") {
  const TwoComponents on;
  CHECK_THROWS_MATCHES(ParallelDevice({}), Error, ErrorSays({"got 0"}));
  CHECK_THROWS_MATCHES(Pack({Vec({1})}, on.both), Error,
                       ErrorSays({"Pack", "2 components"}));
  CHECK_THROWS_MATCHES(on.Of(Vec({1}), Scalar(1.0)), Error,
                       ErrorSays({"Pack", "dtype and rank"}));
  CHECK_THROWS_MATCHES(on.both.Scalars({1, 2, 3}), Error,
                       ErrorSays({"Scalars", "2 devices", "got 3"}));
  CHECK_THROWS_MATCHES(Unpack(TwoComponents().both.DeviceIds(), on.both), Error,
                       ErrorSays({"cannot copy"}));
}

TEST_CASE("Each component can have a number of its own", "[threads]") {
  const TwoComponents on;
  const DeviceScope scope(on.both);
  CHECK(on.Part(on.both.DeviceIds(), 1).item<int64_t>() == 1);
  CHECK(on.Part(on.both.Scalars({0.5F, 2.F}), 0).item<float>() == 0.5F);
  CHECK(on.Part(on.both.Scalars(std::vector{false, true}), 1).item<bool>());
  const auto ids = Trace([&] { return 2 * on.both.DeviceIds(); });
  CHECK(on.Part(ids(), 1).item<int64_t>() == 2);
}

TEST_CASE("A variable has a value for each component", "[threads]") {
  const TwoComponents on;
  const Tensor v = Variable(on.both.Scalars({1.0, 2.0}));
  const auto square = Trace([&] { Assign(v, v * v + 1); });
  square();
  square();
  CHECK(square.num_traces() == 1);
  CHECK_THAT(on.Part(v, 0), HasValues({5}));
  CHECK_THAT(on.Part(v, 1), HasValues({26}));
  Assign(v, 3);
  CHECK_THAT(v, HasValues({3}));
}

TEST_CASE("Parallel devices nest, over devices of any kind", "[threads]") {
  const TwoComponents on;
  const AsyncDevice queued(on.first);
  const ParallelDevice outer({on.both, Device(), on.both, queued});
  const Tensor x =
      Pack({on.both.Scalars({1.0, 2.0}), Scalar(3.0), Scalar(4.0), Scalar(5.0)},
           outer);
  const Tensor v = Variable(x);
  const auto step = [&](const Tensor& t) { Assign(v, v * t); };
  step(x);
  Trace(step)(x);
  const std::vector<Tensor> parts = Unpack(v, outer);
  CHECK_THAT(on.Part(parts[0], 1), HasValues({8}));
  CHECK_THAT(parts[1], HasValues({27}));
  CHECK(parts[2].device() == on.both);
  CHECK_THAT(parts[2], HasValues({64}));
  CHECK_THAT(parts[3], HasValues({125}));
}

TEST_CASE("Components run at once, each on one thread", "[threads]") {
  const ParallelDevice three({Device(), Device(), Device()});
  std::atomic<int> arrived = 0;
  std::atomic<int> threads = 0;
  component_hook = [&](double) {
    threads += internal::cpu::AvailableThreads();
    for (++arrived; arrived < 3;) std::this_thread::yield();
  };
  Hooked(three.Scalars({0.0, 1.0, 2.0}));
  CHECK(threads == 3);
}

TEST_CASE("A component that fails cancels the others", "[threads]") {
  const TwoComponents on;
  const int bad = GENERATE(0, 1);
  const auto f =
      Trace(CountDownOrFail, {.engine = GENERATE("compiler", "reference")});
  const Tensor starts =
      Where(on.both.DeviceIds() == bad, Scalar(int64_t{7}), 0);
  const std::string& name = on.both.devices()[bad].name();
  CHECK_THROWS_MATCHES(f(starts), Error, ErrorSays({"Gather", "7", name}));

  // The endless loops are in an inner device, whose own error is not the cause.
  const ParallelDevice outer({on.both, on.second});
  CHECK_THROWS_MATCHES(f(Pack({Scalar(int64_t{0}), Scalar(int64_t{7})}, outer)),
                       Error, ErrorSays({"Gather", "component 1", "CPU:1"}));
  CHECK_THAT(f(starts * 0 + 1), HasValues({0}));
}

TEST_CASE("A kernel's own exception gets out of a component", "[threads]") {
  const TwoComponents on;
  component_hook = [](double x) {
    if (x == 2) throw std::out_of_range("two");
  };
  CHECK_THROWS_WITH(Hooked(on.both.Scalars({1.0, 2.0})), "two");
}

TEST_CASE("Threads share a parallel device", "[threads]") {
  const TwoComponents on;
  const auto twice = Trace([](const Tensor& x) { return x + x; });
  std::vector<Tensor> sums(4, on.both.Scalars({1.0, 2.0}));
  std::vector<std::thread> threads;
  threads.reserve(sums.size());
  for (Tensor& sum : sums) {
    threads.emplace_back([&] {
      for (int i = 0; i < 20; ++i) sum = twice(sum) - sum + 1;
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const Tensor& sum : sums) CHECK_THAT(on.Part(sum, 1), HasValues({22}));
}

TEST_CASE("A component may use a parallel device, and end it", "[threads]") {
  const TwoComponents on;
  std::optional<Tensor> last =
      ParallelDevice({on.first, on.second}).DeviceIds();
  double sum = 0;
  component_hook = [&](double x) {
    if (x != 2) return;
    sum = on.Part(on.both.Scalars({1.0, 2.0}) + x, 1).item<double>();
    last = *last + 1;
    last.reset();
  };
  CHECK_THAT(on.Part(Hooked(on.both.Scalars({1.0, 2.0})), 1), HasValues({2}));
  CHECK(sum == 4);
  CHECK_FALSE(last.has_value());
}

}  // namespace
}  // namespace tapeflow::testing::parallel_test
