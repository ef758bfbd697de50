#include "tapeflow/device/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <numeric>
#include <optional>
#include <utility>

#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/core/cancellation.h"
#include "src/core/device.h"
#include "src/core/hooks.h"
#include "src/core/nesting.h"
#include "src/core/origin.h"
#include "src/core/placement.h"
#include "src/core/ragged.h"
#include "src/core/variable_handle.h"
#include "src/graph/graph_equality.h"
#include "src/graph/renumber.h"
#include "tapeflow/core/threads.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow {
namespace internal {
namespace {

constexpr int kMaxComponents = kMaxNumThreads;

using Components = absl::InlinedVector<Tensor, 4>;

class ParallelHandle final : public PlacedHandle {
 public:
  ParallelHandle(AbstractDevice& device, const TensorType& type,
                 Components components)
      : PlacedHandle(device, type, components[0].handle().assignable()),
        components_(std::move(components)) {}

  const Components& components() const { return components_; }

 private:
  Components components_;
};

bool HaveSameBits(const Tensor& a, const Tensor& b) {
  if (&a.handle() == &b.handle()) return true;
  return a.type() == b.type() && ElementBytes(a) == ElementBytes(b);
}

std::string NextParallelName() {
  static constinit std::atomic<int64_t> count = 0;
  return LocalDeviceName(Text("PARALLEL:", count++));
}

class ParallelDeviceImpl final : public AbstractDevice {
 public:
  explicit ParallelDeviceImpl(std::vector<Device> devices)
      : AbstractDevice(NextParallelName(), devices[0].shared()->policy()),
        devices_(std::move(devices)),
        depth_(DepthOver(devices_)) {}

  int num_components() const override {
    return static_cast<int>(devices_.size());
  }

  // It donates nothing, since one component may fail after another has written
  // over its input.
  void Execute(const OpCall& call) override {
    const bool renumbers = AsksComponentNumber(call.op, call.attributes);
    Map(call.op.name, call.inputs, call.outputs,
        [&](int i, Inputs inputs, absl::Span<Tensor> outputs) {
          if (!renumbers)
            return device(i).Execute(
                {call.op, inputs, call.attributes, outputs});
          device(i).Execute(
              {call.op, inputs, Renumber(call, i, num_components()), outputs});
        });
  }

  void Run(const SharedFunction& function, Inputs inputs,
           absl::Span<Tensor> outputs) override {
    Map("Trace", inputs, outputs,
        [&](int i, Inputs own, absl::Span<Tensor> results) {
          device(i).Run(function, own, results);
        });
  }

  Tensor NewVariable(const Tensor& initial) override {
    return Join("Variable", Gather([&](int i) {
                  return device(i).NewVariable(ComponentOf(initial, i));
                }));
  }

  Tensor CopyIn(const Tensor& on_host) override {
    return Join("CopyTo",
                Gather([&](int i) { return device(i).CopyIn(on_host); }));
  }

  Tensor CopyOut(const Tensor& on_device) override {
    const Components copies = Gather(
        [&](int i) { return device(i).CopyOut(ComponentOf(on_device, i)); });
    for (int i = 1; i < num_components(); ++i) {
      if (HaveSameBits(copies[0], copies[i])) continue;
      FailWith(ErrorCode::kFailedPrecondition, name(), "a ", on_device.type(),
               " tensor has no single value, since its components 0 and ", i,
               " differ; take it apart with Unpack");
    }
    return copies[0];
  }

  void SynchronizeStreams() override {
    for (int i = 0; i < num_components(); ++i) device(i).SynchronizeStreams();
  }

  Tensor Pack(Inputs components) override {
    Components placed;
    for (int i = 0; i < num_components(); ++i)
      placed.push_back(Transfer("Pack", *components[i], device(i)));
    return Join("Pack", std::move(placed));
  }

  std::vector<Tensor> Unpack(const Tensor& on_device) override {
    const Tensor whole = Transfer("Unpack", on_device, *this);
    const Components& components = As<ParallelHandle>(whole).components();
    return {components.begin(), components.end()};
  }

 private:
  static int DepthOver(const std::vector<Device>& devices) {
    int deepest = 0;
    for (const Device& device : devices) {
      if (auto* inner =
              dynamic_cast<ParallelDeviceImpl*>(device.shared().get()))
        deepest = std::max(deepest, inner->depth_);
    }
    if (deepest >= kMaxDeviceDepth) {
      FailWith(ErrorCode::kResourceExhausted, "ParallelDevice",
               "parallel devices would lie more than ", kMaxDeviceDepth,
               " deep in one another, which is the limit");
    }
    return deepest + 1;
  }

  AbstractDevice& device(int i) const { return *devices_[i].shared(); }

  // A tensor on the host serves every component.
  static const Tensor& ComponentOf(const Tensor& tensor, int i) {
    // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter)
    if (!IsPlaced(tensor)) return tensor;
    return As<ParallelHandle>(tensor).components()[i];
  }

  void ForEachComponent(absl::FunctionRef<void(int)> work) const {
    Cancellation cancellation;
    std::mutex mutex;
    std::exception_ptr first_error;
    bool was_cancelled = false;
    // A real failure replaces the error of a component that was only cancelled.
    const auto note = [&](std::exception_ptr error, bool is_cancelled) {
      const std::lock_guard lock(mutex);
      if (first_error != nullptr && (is_cancelled || !was_cancelled)) return;
      first_error = std::move(error);
      was_cancelled = is_cancelled;
    };
    const SharedOrigin origin = CheckingNumerics() ? CurrentOrigin() : nullptr;
    cpu::RunConcurrently("ParallelDevice", num_components(), [&](int i) {
      const Cancellation::Scope cancellable(cancellation);
      const ScopedOrigin credited(origin);
      // The first component runs on the caller's thread, which may be tracing.
      const OutsideTransforms outside;
      std::optional<cpu::SingleThreadedScope> single_threaded;
      if (num_components() > 1) single_threaded.emplace();
      try {
        return work(i);
      } catch (const Error& error) {
        note(std::make_exception_ptr(
                 Error(error.code(), Text(error.what(), " (in component ", i,
                                          ", on ", devices_[i], ")"))),
             error.code() == ErrorCode::kCancelled);
      } catch (...) {
        note(std::current_exception(), /*is_cancelled=*/false);
      }
      cancellation.Cancel();
    });
    if (first_error != nullptr) std::rethrow_exception(first_error);
  }

  Components Gather(absl::FunctionRef<Tensor(int)> make) const {
    Components components(devices_.size());
    ForEachComponent([&](int i) { components[i] = make(i); });
    return components;
  }

  template <class Work>
  void Map(const char* who, Inputs inputs, absl::Span<Tensor> outputs,
           const Work& work) {
    const size_t count = outputs.size();
    absl::InlinedVector<Tensor, 8> results(devices_.size() * count);
    ForEachComponent([&](int i) {
      InputList own;
      for (const Tensor* input : inputs) own.push_back(&ComponentOf(*input, i));
      work(i, own, absl::MakeSpan(results).subspan(i * count, count));
    });
    for (size_t output = 0; output < count; ++output) {
      Components components;
      for (size_t at = output; at < results.size(); at += count)
        components.push_back(std::move(results[at]));
      outputs[output] = Join(who, std::move(components));
    }
  }

  Tensor Join(const char* who, Components components) {
    const TensorType type = TypeOfComponents(who, Borrow(components));
    return Tensor(new ParallelHandle(*this, type, std::move(components)));
  }

  const std::vector<Device> devices_;
  const int depth_;
};

Device MakeParallelDevice(const std::vector<Device>& devices) {
  if (devices.empty() || devices.size() > kMaxComponents) {
    Fail("ParallelDevice", "needs from 1 to ", kMaxComponents, " devices, got ",
         devices.size());
  }
  return Device(std::make_shared<ParallelDeviceImpl>(devices));
}

// Gives generator states placed like `like`, in which each innermost component
// has the next seed. The seeds are far apart, so that the generators of nearby
// seeds share no stream.
Tensor SeedEachComponent(const Tensor& like, uint64_t& seed) {
  AbstractDevice& device = DeviceOf(like);
  if (device.num_components() == 0)
    return Generator(std::exchange(seed, seed + 0x9E3779B97F4A7C15)).state;
  std::vector<Tensor> states = device.Unpack(like);
  for (Tensor& state : states) state = Snapshot(SeedEachComponent(state, seed));
  return device.Pack(Borrow(states));
}

}  // namespace
}  // namespace internal

ParallelDevice::ParallelDevice(absl::Span<const Device> devices)
    : devices_(devices.begin(), devices.end()),
      device_(internal::MakeParallelDevice(devices_)) {}

Tensor ParallelDevice::DeviceIds() const {
  std::vector<int64_t> ids(devices_.size());
  std::iota(ids.begin(), ids.end(), 0);
  return Scalars(ids);
}

Generator ParallelDevice::MakeGenerator(uint64_t seed) const {
  const internal::WithoutDeviceScope no_scope;
  Generator generator(seed);
  generator.state = Variable(internal::SeedEachComponent(DeviceIds(), seed));
  return generator;
}

// This is not an op, so that a trace gets a constant.
Tensor ParallelDevice::PackScalars(absl::Span<const Tensor> scalars) const {
  if (scalars.size() != devices_.size()) {
    internal::Fail("Scalars", "needs a value for each of ", size(),
                   " devices, got ", scalars.size());
  }
  return device_.shared()->Pack(internal::Borrow(scalars));
}

}  // namespace tapeflow
