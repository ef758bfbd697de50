#include <algorithm>
#include <any>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::custom_device_test {
namespace {

using OpNames = std::vector<std::string>;

// Holds a tensor of `under`, and passes every op on to it.
CustomDeviceDefinition Logging(OpNames& log, const Device& under = Device()) {
  return {
      .name = "LOG:0",
      .copy_in =
          [=](const Tensor& x) {
            return CustomTensor{x.type(), CopyTo(x, under)};
          },
      .copy_out =
          [](const CustomTensor& x) { return std::any_cast<Tensor>(x.data); },
      .execute =
          [&log, under](const DeviceOp& op) {
            log.emplace_back(op.name());
            return op.RunOn(under);
          },
      .backing_device = [=](const CustomTensor&) { return under; }};
}

TEST_CASE("A custom device sees names, attributes and inputs") {
  OpNames log;
  CustomDeviceDefinition definition = Logging(log);
  definition.execute = [&](const DeviceOp& op) {
    log.emplace_back(op.name());
    REQUIRE(op.num_inputs() == 2);
    CHECK_THAT(std::any_cast<Tensor>(op.input(1).data), HasValues({3}));
    CHECK_THROWS_MATCHES(op.input(2), Error, ErrorSays({"no input 2"}));
    CHECK(op.attribute_names().size() == op.attributes().size());
    CHECK(op.attribute<int64_t>("axis") == 0);
    CHECK(op.output_types().at(0).shape == Shape({3}));
    return op.RunOn(Device());
  };
  const Device device = MakeCustomDevice(definition);
  CHECK(device.name() == "/job:localhost/replica:0/task:0/device:LOG:0");
  const Tensor y = Concat({CopyTo(Vec({1, 2}), device), Vec({3})}, 0);
  CHECK(y.device() == device);
  CHECK(y.backing_device() == Device());
  CHECK_THAT(y, HasValues({1, 2, 3}));
  CHECK(log == OpNames{"Concat"});
}

TEST_CASE("A traced loop assigns a variable on another device", "[threads]") {
  OpNames log;
  const Device custom = MakeCustomDevice(Logging(log));
  for (const Device& device : std::vector<Device>{
           custom, AsyncDevice(custom), AsyncDevice(Context().devices()[0])}) {
    const Tensor total = Variable(CopyTo(Scalar(1.0), device));
    const auto f = Trace([&](const Tensor& x) {
      const auto step = [&](const Tensor& y, const Tensor& /*number*/) {
        Assign(total, total + y);
        return std::pair(y * total, std::tuple());
      };
      return Scan(step, x, 2).first;
    });
    const Tensor x = CopyTo(Scalar(1.0), device);
    CHECK_THAT(f(x), HasValues({2 * 4}));
    CHECK_THAT(Grad(f)(x), HasValues({5 * 10}));
    CHECK_THAT(total, HasValues({10}));
  }
}

TEST_CASE("Transforms and variables work on a custom device over any other",
          "[threads]") {
  OpNames log;
  OpNames inner_log;
  const auto f = [](const Tensor& x) {
    const auto step = [](const Tensor& carry, const Tensor& item) {
      return std::pair(Sin(carry) * item, carry);
    };
    return Scan(step, Sum(Tanh(x) * Exp(Vec({1, 2}))), x).first;
  };
  const Tensor host = Vec({0.3, -1.2});
  const std::vector<Device> devices = {
      MakeCustomDevice(Logging(log)),
      MakeCustomDevice(Logging(log, AsyncDevice(Context().devices()[0]))),
      MakeCustomDevice(Logging(log, MakeCustomDevice(Logging(inner_log)))),
      MakeCustomDevice(
          Logging(log, ParallelDevice(Context({.cpu_devices = 2}).devices()))),
      AsyncDevice(MakeCustomDevice(Logging(log)))};
  for (const Device& device : devices) {
    const Tensor x = CopyTo(host, device);
    CHECK_THAT(Grad(f)(x), IsCloseTo(Grad(f)(host)));
    CHECK_THAT(Hessian(f)(x), IsCloseTo(Hessian(f)(host)));
    CHECK_THAT(Trace(Grad(f))(x), IsCloseTo(Grad(f)(host)));

    Tensor v = Variable(x);
    const Tensor before = Trace([&] { return v; })();
    const auto step = Trace([&] { Assign(v, Abs(v) * 2); });
    step();
    step();
    CHECK(v.device() == device);
    CHECK_THAT(v, HasValues({1.2, 4.8}));
    CHECK_THAT(before, IsCloseTo(host));
    CHECK(std::ranges::count(log, "Abs") == 2);
    log.clear();
  }
}

TEST_CASE("Effects made of reads and assignments work on a custom device") {
  OpNames log;
  const auto draws = [](const Device& device) {
    const DeviceScope scope(device);
    const Generator generator(7);
    const Tensor first = RandomUniform({2}, {.generator = &generator});
    return first - RandomUniform({2}, {.generator = &generator});
  };
  const Device device = MakeCustomDevice(Logging(log));
  CHECK(draws(device).device() == device);
  CHECK_THAT(draws(device), IsCloseTo(draws(Device())));
}

TEST_CASE("A custom device holds data of its own, and frees it") {
  struct Doubles {
    std::vector<double> values;
    std::shared_ptr<int> token;
  };
  const auto token = std::make_shared<int>();
  const auto held = [](const CustomTensor& x) {
    return std::any_cast<Doubles>(x.data);
  };
  const Device device = MakeCustomDevice(
      {.name = "OWN:0",
       .copy_in =
           [&](const Tensor& x) {
             return CustomTensor{x.type(), Doubles{Values(x), token}};
           },
       .copy_out =
           [&](const CustomTensor& x) {
             return Constant<double>(held(x).values, x.type.shape);
           },
       .execute = [&](const DeviceOp& op) -> std::vector<CustomTensor> {
         if (op.name() != "Abs") return op.RunOn(Device());
         Doubles result = held(op.input(0));
         std::ranges::fill(result.values, 42);
         return {{op.output_types()[0], result}};
       }});
  {
    const Tensor x = CopyTo(Vec({1, 2}), device);
    CHECK(x.backing_device() == device);
    CHECK_THAT(Abs(x) + x, HasValues({43, 44}));
    CHECK_THAT(Grad([](const Tensor& t) { return Sum(t * t); })(x),
               HasValues({2, 4}));
    CHECK(token.use_count() == 2);
  }
  CHECK(token.use_count() == 1);
}

TEST_CASE("A custom device may pack, differentiably") {
  using Parts = std::vector<Tensor>;
  const auto parts = [](const CustomTensor& x) {
    return std::any_cast<Parts>(x.data);
  };
  const Device pair = MakeCustomDevice(
      {.name = "PAIR:0",
       .copy_in =
           [](const Tensor& x) { return CustomTensor{x.type(), Parts{x, x}}; },
       .copy_out = [&](const CustomTensor& x) { return parts(x)[0]; },
       .execute = [&](const DeviceOp& op) -> std::vector<CustomTensor> {
         Parts results;
         for (int side = 0; side < 2; ++side) {
           Parts inputs(op.num_inputs());
           for (int i = 0; i < op.num_inputs(); ++i)
             inputs[i] = parts(op.input(i))[side];
           results.push_back(op.RunOn(Device(), inputs)[0]);
         }
         return {{op.output_types()[0], results}};
       },
       .num_components = 2,
       .pack =
           [](absl::Span<const Tensor> x) {
             return CustomTensor{x[0].type(), Parts{x[0], x[1]}};
           },
       .unpack = parts});
  const auto f = [&](const Tensor& x) {
    const Tensor both = Pack({x, 3 * x}, pair);
    const Parts squares = Unpack(both * both, pair);
    return Sum(squares[0] + squares[1]);
  };
  CHECK_THAT(f(Vec({2})), HasValues({40}));
  CHECK_THAT(Grad(f)(Vec({2})), HasValues({40}));
  CHECK_THAT(Trace(Grad(f))(Vec({1})), HasValues({20}));
}

TEST_CASE("What a hook gives is checked") {
  using Results = std::vector<CustomTensor>;
  OpNames log;
  CustomDeviceDefinition hooks = Logging(log);
  Device device;
  Tensor x;
  const auto fails = [&](const std::vector<std::string>& parts) {
    device = MakeCustomDevice(hooks);
    CHECK_THROWS_MATCHES(Values(Sin(x = CopyTo(Vec({1, 2}), device))), Error,
                         ErrorSays(parts));
    hooks = Logging(log);
  };
  hooks.execute = [](const DeviceOp&) { return Results(); };
  fails({"Sin", "execute", "LOG:0", "0 tensors"});
  hooks.execute = [](const DeviceOp&) { return Results(1); };
  fails({"Sin", "no data"});
  hooks.execute = [](const DeviceOp&) { return Results{{Vec({1}).type(), 0}}; };
  fails({"Sin", "[1]", "[2]"});
  hooks.execute = [&](const DeviceOp& op) { return op.RunOn(device); };
  fails({"Sin", "itself"});
  hooks.execute = [](const DeviceOp& op) {
    op.RunOn(Device(), {Vec({1})});
    return Results();
  };
  fails({"Sin", "passed on as"});
  hooks.copy_in = [](const Tensor&) {
    return CustomTensor{{DType::kFloat64, Shape({kUnknownDim})}, 0};
  };
  fails({"copy_in", "[?]"});
  hooks.copy_out = [](const CustomTensor&) { return Tensor(); };
  fails({"copy_out", "undefined"});
  hooks.copy_out = [](const CustomTensor&) { return Vec({1}); };
  fails({"copy_out", "[1]"});
  hooks.copy_out = [&](const CustomTensor&) { return x; };
  fails({"copy_out", "of that device"});
}

TEST_CASE("A custom device needs a name and its hooks") {
  OpNames log;
  CustomDeviceDefinition hooks = Logging(log);
  CHECK_THROWS_MATCHES(Pack({Vec({1})}, MakeCustomDevice(hooks)), Error,
                       ErrorSays({"Pack", "no components"}));
  hooks.num_components = 2;
  CHECK_THROWS_MATCHES(MakeCustomDevice(hooks), Error, ErrorSays({"unpack"}));
  hooks.execute = nullptr;
  CHECK_THROWS_MATCHES(MakeCustomDevice(hooks), Error, ErrorSays({"execute"}));
  for (const char* name :
       {"", "LOG", "LOG:", ":0", "LOG:x", "a/b:0", "CPU:0"}) {
    hooks.name = name;
    CHECK_THROWS_MATCHES(MakeCustomDevice(hooks), Error, ErrorSays({"a name"}));
  }
}

}  // namespace
}  // namespace tapeflow::testing::custom_device_test
