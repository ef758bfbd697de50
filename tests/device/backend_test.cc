#include "src/core/backend.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "src/compiler/target.h"
#include "src/core/host.h"
#include "src/core/level.h"
#include "src/core/placement.h"
#include "src/device/backend_device.h"
#include "src/graph/interpreter.h"
#include "tapeflow/tapeflow.h"
#include "tests/support/tensor_testing.h"

namespace tapeflow::testing::backend_test {
namespace {

using internal::OpCall;
using OpNames = std::vector<std::string>;

// Its bytes are inverted, so a host that read them would get wrong values.
struct CardBuffer final : internal::AbstractTensorHandle {
  explicit CardBuffer(const TensorType& type)
      : AbstractTensorHandle(internal::HandleKind::kBuffer, type),
        bytes(std::make_shared<std::string>(
            type.shape.num_elements() * internal::SizeOf(type.dtype), '?')) {}

  std::shared_ptr<std::string> bytes;
};

std::shared_ptr<std::string> BytesIn(const Tensor& buffer) {
  return dynamic_cast<const CardBuffer&>(buffer.handle()).bytes;
}

std::string Inverted(std::string bytes) {
  for (char& byte : bytes) byte = static_cast<char>(~byte);
  return bytes;
}

// Like a graphics card: it has its own memory, and does nothing until the host
// waits for it. It borrows the host's arithmetic.
struct Card final : internal::Backend {
  Tensor Allocate(const char* /*who*/, const TensorType& type) override {
    ++allocations;
    return Tensor(new CardBuffer(type));
  }

  void CopyIn(const void* source, const Tensor& buffer) override {
    ++host_copies;
    const auto to = BytesIn(buffer);
    const std::string bytes(static_cast<const char*>(source), to->size());
    stream.emplace_back([=] { *to = Inverted(bytes); });
  }

  void CopyOut(const Tensor& buffer, void* destination) override {
    ++host_copies;
    Synchronize();
    std::ranges::copy(Inverted(*BytesIn(buffer)),
                      static_cast<char*>(destination));
  }

  Tensor CopyFrom(const char* who, Backend& source,
                  const Tensor& buffer) override {
    if (&source != this && &source != peer) return {};
    source.Synchronize();
    Tensor copy = Allocate(who, buffer.type());
    *BytesIn(copy) = *BytesIn(buffer);
    return copy;
  }

  void Synchronize() override {
    for (const auto& work : std::exchange(stream, {})) work();
  }

  void Execute(const OpCall& call) override {
    // Reading and assigning a variable only pass buffers around.
    if (call.op.num_variables > 0) return call.op.run(call);
    std::vector<CardValue> inputs;
    inputs.reserve(call.inputs.size());
    for (const Tensor* input : call.inputs)
      inputs.emplace_back(input->type(), BytesIn(*input));
    std::vector<std::shared_ptr<std::string>> outputs;
    outputs.reserve(call.outputs.size());
    for (const TensorType& type : internal::InferTypes(call)) {
      const bool reuses = outputs.empty() && (call.donated & 1) != 0 &&
                          call.input(0).handle().unique() &&
                          call.input(0).type() == type;
      Tensor& output = call.outputs[outputs.size()];
      output = reuses ? std::move(const_cast<Tensor&>(call.input(0)))
                      : Allocate(call.op.name, type);
      outputs.push_back(BytesIn(output));
    }
    stream.emplace_back([&op = call.op, inputs, outputs,
                         attributes = std::vector(call.attributes.begin(),
                                                  call.attributes.end())] {
      std::vector<Tensor> values;
      values.reserve(inputs.size());
      for (const auto& [held, bytes] : inputs)
        values.push_back(
            internal::FromMemory("Card", held, Inverted(*bytes).data()));
      std::vector<Tensor> results(outputs.size());
      internal::HostBackend().Execute(
          {op, internal::Borrow(values), attributes, absl::MakeSpan(results)});
      for (size_t i = 0; i < results.size(); ++i) {
        internal::ToMemory(results[i], outputs[i]->data());
        *outputs[i] = Inverted(*outputs[i]);
      }
    });
  }

  const internal::CompilerTarget& target() const override {
    static constexpr internal::CompilerTarget kTarget = {
        .has_kernel = [](const internal::OpDef&) { return true; }};
    return kTarget;
  }

  std::unique_ptr<const internal::Executable> Load(
      internal::Graph optimized, internal::GraphUse /*use*/) override {
    for (const auto& node : optimized.nodes) loaded.emplace_back(node.op->name);
    return InterpretOn(*this, std::move(optimized));
  }

  using CardValue = std::pair<TensorType, std::shared_ptr<std::string>>;

  std::vector<std::function<void()>> stream;
  const Card* peer = nullptr;
  int allocations = 0;
  int host_copies = 0;
  OpNames loaded;
};

Device DeviceFor(Card& card, const std::string& name = "CARD:0") {
  return Device(internal::MakeBackendDevice(internal::LocalDeviceName(name),
                                            card, nullptr));
}

TEST_CASE("A back end with its own memory runs eager ops", "[device]") {
  Card card;
  const Device device = DeviceFor(card);
  const Tensor x = CopyTo(Vec({1, 2}), device);
  const Tensor y = x * Vec({10, 20}) + x;
  CHECK(y.device() == device);
  CHECK_THAT(y, HasValues({11, 42}));
  CHECK_THAT(Grad([](const Tensor& t) { return Sum(t * t); })(x),
             HasValues({2, 4}));
  CHECK_THAT(CopyTo(Transpose(Constant<double>({1, 2, 3, 4}, {2, 2})), device),
             HasValues({1, 3, 2, 4}));
}

TEST_CASE("Synchronize waits for a back end's stream", "[device]") {
  Card card;
  const AsyncDevice device(DeviceFor(card));
  const Tensor y = -CopyTo(Vec({1, 2}), device);
  device.Synchronize();
  CHECK(card.allocations == 2);
  CHECK(card.stream.empty());
}

TEST_CASE("A back end is donated the buffers that nothing else holds",
          "[device]") {
  Card card;
  const Device device = DeviceFor(card);
  const Tensor x = CopyTo(Vec({1, 2}), device);
  CHECK_THAT((x * x + x) * x, HasValues({2, 12}));
  CHECK(card.allocations == 2);

  CHECK_THAT(Tensor(x) * x, HasValues({1, 4}));
  // The copy is another handle, on the same buffer.
  CHECK_THAT(CopyTo(x, DeviceFor(card, "CARD:1")) * x, HasValues({1, 4}));
  CHECK(card.allocations == 4);
  CHECK_THAT(x, HasValues({1, 2}));
}

TEST_CASE("A CPU device takes a moved tensor as the host does", "[device]") {
  const Context context({.cpu_devices = 2});
  const auto buffer_of = [](const Tensor& x) {
    return &internal::OnHost(x).handle();
  };
  for (const Device& device : {Device(), context.device("CPU:1")}) {
    Tensor x = Square(CopyTo(Vec({1, 2}), device));
    const void* before = buffer_of(x);
    const Tensor kept = Tensor(x) * -1;
    CHECK(buffer_of(kept) != before);
    CHECK_THROWS_AS(x += Vec({1, 2, 3}), Error);
    x += x;
    const Tensor reused = std::move(x) * -1;
    CHECK(buffer_of(reused) == before);
    CHECK_THAT(reused, HasValues({-2, -8}));
    CHECK_FALSE(x.defined());  // NOLINT(bugprone-use-after-move)
  }
}

TEST_CASE("An op that fails in one component leaves the others whole",
          "[device]") {
  const Context context({.cpu_devices = 2});
  const ParallelDevice parallel(context.devices());
  Tensor x = Pack({Vec({1, 2, 3}), Vec({4, 5})}, parallel) + 1;
  CHECK_THROWS_AS(x += Vec({1, 1, 1}), Error);
  const std::vector<Tensor> components = Unpack(x, parallel);
  CHECK_THAT(components[0], HasValues({2, 3, 4}));
  CHECK_THAT(components[1], HasValues({5, 6}));
}

TEST_CASE("A copy between back ends is direct if there is a route",
          "[device]") {
  Card first;
  Card second;
  const bool has_route = GENERATE(false, true);
  if (has_route) second.peer = &first;
  const Tensor x = -CopyTo(Vec({1, 2}), DeviceFor(first));
  const Tensor y = CopyTo(x, DeviceFor(second, "CARD:1"));
  CHECK(first.host_copies == (has_route ? 1 : 2));
  CHECK(second.host_copies == (has_route ? 0 : 1));
  CHECK_THAT(y, HasValues({-1, -2}));
}

TEST_CASE("A back end is handed an optimised graph, once", "[device]") {
  Card card;
  const Tensor x = CopyTo(Vec({1, 2}), DeviceFor(card));
  const auto f = [](const Tensor& t) {
    const Tensor unused = Softmax(t);
    return Sum(StopGradient(t * 1) * Vec({3, 4}) + t);
  };
  const auto traced = Trace(f);
  CHECK_THAT(traced(x), HasValues({14}));
  CHECK_THAT(traced(Vec({1, 1})), HasValues({9}));
  CHECK_THAT(traced(x + x), HasValues({28}));
  CHECK_THAT(Trace(f, {.engine = "reference"})(x), HasValues({14}));
  CHECK(card.loaded == OpNames{"Fused"});
}

TEST_CASE("A traced function assigns a back end's variables", "[device]") {
  Card card;
  const Device device = DeviceFor(card);
  const Tensor a = Variable(CopyTo(Vec({1}), device));
  const Tensor b = Variable(CopyTo(Vec({5}), device));
  const auto step = Trace([](const Tensor& to, const Tensor& from) {
    Assign(to, from + 1);
    return Sum(from);
  });
  CHECK_THAT(step(a, b), HasValues({5}));
  CHECK_THAT(step(a, a), HasValues({7}));
}

TEST_CASE("The profiler and CheckNumerics see a back end's ops", "[device]") {
  Card card;
  const Tensor x = CopyTo(Vec({1, -1}), DeviceFor(card));
  Profiler profiler;
  const Tensor y = Exp(x);
  profiler.Stop();
  REQUIRE(profiler.ops().size() == 1);
  CHECK(profiler.ops()[0].name == "Exp");

  CheckNumerics(true);
  CHECK_REFUSED(Sqrt(x), "Sqrt made a NaN at element [1]");
  CheckNumerics(false);
}

}  // namespace
}  // namespace tapeflow::testing::backend_test
