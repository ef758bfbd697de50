#include <string>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::placement_test {
namespace {

struct TwoCpus {
  explicit TwoCpus(Placement placement = Placement::kExplicit)
      : context({.cpu_devices = 2, .placement = placement}) {}

  Context context;
  Device first = context.device("CPU:0");
  Device second = context.device("CPU:1");
};

TEST_CASE("A context lists its devices and finds them by any part of a name") {
  const Context context({.cpu_devices = 11});
  REQUIRE(context.devices().size() == 11);
  const std::string name = "/job:localhost/replica:0/task:0/device:CPU:1";
  for (const char* sought :
       {"CPU:1", "/device:CPU:1", "/task:0/CPU:1", name.c_str()})
    CHECK(context.device(sought).name() == name);
  for (const char* sought : {"", "CPU", "CPU:11", "/task:1/device:CPU:0"}) {
    CHECK_THROWS_MATCHES(context.device(sought), Error,
                         ErrorSays({"no device", name}));
  }
  CHECK_THROWS_MATCHES(Context({.cpu_devices = 0}), Error,
                       ErrorSays({"cpu_devices", "got 0"}));
}

TEST_CASE("Ops follow their placed inputs, which outlive the context") {
  Tensor x = Vec({1, 2});
  CHECK(x.device() == Device());
  x = CopyTo(x, TwoCpus().second);
  const Tensor y = Vec({10, 20}) + 2 * x;
  CHECK(y.device().name().ends_with("CPU:1"));
  CHECK(y.backing_device() == y.device());
  CHECK_THAT(y, HasValues({12, 24}));
}

TEST_CASE("A scope places new tensors and variables") {
  const TwoCpus cpus;
  const Tensor before = Vec({1});
  {
    const DeviceScope scope(cpus.second);
    for (const Tensor& x :
         {Vec({1}), Arange(3), Zeros({2}), Variable(before), before + 1,
          Trace([](const Tensor& t) { return t + 1; })(before)})
      CHECK(x.device() == cpus.second);
    const DeviceScope inner{Device()};
    CHECK(Vec({1}).device() == Device());
  }
  CHECK((before + 1).device() == Device());
}

TEST_CASE("The policy decides about inputs on different devices") {
  const auto add = [](const Tensor& a, const Tensor& b) { return a + b; };
  const bool traced = GENERATE(false, true);
  const auto mix = [&](const Context& context) {
    const Tensor a = CopyTo(Vec({1}), context.device("CPU:1"));
    const Tensor b = CopyTo(Vec({2}), context.device("CPU:0"));
    return traced ? Trace(add)(a, b) : add(a, b);
  };
  CHECK_THROWS_MATCHES(mix(TwoCpus().context), Error,
                       ErrorSays({"Add", "CPU:0", "CPU:1", "CopyTo"}));
  for (const Placement placement : {Placement::kWarn, Placement::kSilent}) {
    std::vector<std::string> warnings;
    const Context context(
        {.cpu_devices = 2,
         .placement = placement,
         .on_warning = [&](const auto& text) { warnings.push_back(text); }});
    CHECK_THAT(mix(context), HasValues({3}));
    CHECK(mix(context).device() == context.device("CPU:1"));
    CHECK(warnings.size() == (placement == Placement::kWarn ? 1 : 0));
  }
}

TEST_CASE("Copies are differentiable under every transform") {
  const TwoCpus cpus;
  const auto plain = [](const Tensor& x) { return Sum(Sin(x * x) * x); };
  const auto spread = [&](const Tensor& x) {
    const Tensor there = Sin(CopyTo(x * x, cpus.second));
    return Sum(CopyTo(there, cpus.first) * x);
  };
  const Tensor host = Vec({0.3, -1.2});
  const Tensor x = CopyTo(host, cpus.first);
  for (const Tensor& gradient :
       {Grad(spread)(x), Trace(Grad(spread))(x), Grad(Trace(spread))(x)}) {
    CHECK_THAT(gradient, IsCloseTo(Grad(plain)(host)));
    CHECK(gradient.device().shared() == cpus.first.shared());
  }
  CHECK_THAT(Hessian(spread)(x), IsCloseTo(Hessian(plain)(host)));
  CHECK_THAT(Vmap(Grad(spread))(x), IsCloseTo(Grad(plain)(host)));
  CHECK(CheckGradients(spread, x, {.order = 3}).ok());
}

TEST_CASE("A traced function keeps its effects in order across devices") {
  const TwoCpus cpus;
  const Tensor there = Variable(CopyTo(Vec({1}), cpus.second));
  const Tensor here = Variable(Vec({0}));
  const auto step = Trace([&](const Tensor& x) {
    Assign(here, here + 1);
    Assign(there, there * x + here);
    Assign(here, there);
    return here + 0;
  });
  CHECK_THAT(step(Vec({2})), HasValues({3}));
  CHECK_THAT(step(CopyTo(Vec({2}), cpus.second)), HasValues({10}));
  CHECK_THAT(there, HasValues({10}));
  CHECK(there.device() == cpus.second);
  CHECK(here.device() == Device());
}

TEST_CASE("A loop may move tensors between devices") {
  const TwoCpus cpus;
  const Tensor scale = CopyTo(Scalar(2.0), cpus.second);
  const auto f = [&](const Tensor& xs) {
    const auto step = [&](const Tensor& sum, const Tensor& x) {
      const Tensor next = CopyTo(CopyTo(sum, cpus.second) * scale, cpus.first);
      return std::pair(next + x, x);
    };
    return Scan(step, Scalar(0.0), xs).first;
  };
  const Tensor xs = CopyTo(Vec({1, 2, 3}), cpus.first);
  CHECK_THAT(Trace(f)(xs), HasValues({11}));
  CHECK_THAT(Trace(Grad(f))(xs), HasValues({4, 2, 1}));
}

}  // namespace
}  // namespace tapeflow::testing::placement_test
