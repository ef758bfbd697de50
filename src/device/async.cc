#include "tapeflow/device/async.h"

#include <utility>

#include "src/core/device.h"
#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/device/device_list.h"
#include "src/device/executor.h"
#include "src/graph/device_function.h"

namespace tapeflow {
namespace internal {
namespace {

class FutureHandle final : public PlacedHandle {
 public:
  FutureHandle(AbstractDevice& device, const TensorType& type, bool is_variable,
               SharedFuture future)
      : PlacedHandle(device, type, is_variable), future_(std::move(future)) {}

  const SharedFuture& future() const { return future_; }

 private:
  SharedFuture future_;
};

SharedFuture ReadyFuture(Tensor value) {
  return std::make_shared<const FutureTensor>(
      FutureTensor{0, std::move(value), nullptr});
}

// Tasks hold futures and never handles, so they do not keep this device alive.
class QueuedDevice final : public AbstractDevice {
 public:
  QueuedDevice(SharedDevice underlying, int max_ops_in_flight)
      : AbstractDevice(underlying->name(), underlying->policy()),
        underlying_(std::move(underlying)),
        executor_(*this, max_ops_in_flight) {}

  Executor& executor() { return executor_; }

  void Execute(const OpCall& call) override {
    Enqueue(call.op.name, call.inputs, InferTypes(call), call.outputs,
            [&op = call.op, attributes = std::vector(call.attributes.begin(),
                                                     call.attributes.end())](
                AbstractDevice& device, Inputs inputs, Outputs outputs) {
              device.Execute({op, inputs, attributes, outputs});
            });
  }

  void Run(const SharedFunction& function, Inputs inputs,
           absl::Span<Tensor> outputs) override {
    const Graph& graph = function->graph();
    std::vector<TensorType> types;
    types.reserve(outputs.size());
    for (const ValueId id : graph.outputs)
      types.push_back(graph.values[id].type);
    Enqueue("a traced function", inputs, types, outputs,
            [function](AbstractDevice& device, Inputs values, Outputs results) {
              device.Run(function, values, results);
            });
  }

  Tensor NewVariable(const Tensor& initial) override {
    Tensor variable;
    Enqueue(
        "Variable", {&initial}, {initial.type()}, {&variable, 1},
        [](AbstractDevice& device, Inputs inputs, Outputs outputs) {
          outputs[0] = device.NewVariable(*inputs[0]);
        },
        /*gives_variables=*/true);
    return variable;
  }

  Tensor CopyIn(const Tensor& on_host) override {
    Tensor copy;
    Enqueue("CopyTo", {&on_host}, {on_host.type()}, {&copy, 1},
            [](AbstractDevice& device, Inputs inputs, Outputs outputs) {
              outputs[0] = device.CopyIn(*inputs[0]);
            });
    return copy;
  }

  Tensor CopyOut(const Tensor& on_device) override {
    return underlying_->CopyOut(Awaited(on_device));
  }

  AbstractDevice& BackingOf(const Tensor& on_device) override {
    return underlying_->BackingOf(Awaited(on_device));
  }

  void SynchronizeStreams() override { underlying_->SynchronizeStreams(); }

  int num_components() const override { return underlying_->num_components(); }

  Tensor Pack(Inputs components) override {
    const Tensor whole = underlying_->Pack(components);
    return Tensor(
        new FutureHandle(*this, whole.type(), false, ReadyFuture(whole)));
  }

  std::vector<Tensor> Unpack(const Tensor& on_device) override {
    return underlying_->Unpack(Awaited(on_device));
  }

 private:
  using Outputs = absl::Span<Tensor>;

  const Tensor& Awaited(const Tensor& tensor) {
    return executor_.Await(*As<FutureHandle>(tensor).future());
  }

  // Queues `step(underlying device, inputs there, outputs there)`.
  template <class Step>
  void Enqueue(const char* what, Inputs inputs,
               absl::Span<const TensorType> types, Outputs outputs, Step step,
               bool gives_variables = false) {
    std::vector<SharedFuture> needs;
    needs.reserve(inputs.size());
    for (const Tensor* input : inputs) {
      needs.push_back(IsPlaced(*input) ? As<FutureHandle>(*input).future()
                                       : ReadyFuture(*input));
    }
    const std::vector<SharedFuture> results = executor_.Submit(
        what, needs, outputs.size(),
        [device = underlying_, needs, step = std::move(step)](Outputs values) {
          InputList ready;
          for (const SharedFuture& need : needs) ready.push_back(&need->Get());
          step(*device, ready, values);
        });
    for (size_t i = 0; i < outputs.size(); ++i) {
      // Only running the op tells whether an unknown size stays unknown.
      const TensorType& type = types[i].shape.num_elements() == kUnknownDim
                                   ? executor_.Await(*results[i]).type()
                                   : types[i];
      outputs[i] =
          Tensor(new FutureHandle(*this, type, gives_variables, results[i]));
    }
  }

  const SharedDevice underlying_;
  Executor executor_;
};

// Null if the device is not asynchronous.
Executor* ExecutorOf(const Device& device) {
  auto* queued = dynamic_cast<QueuedDevice*>(device.shared().get());
  return queued == nullptr ? nullptr : &queued->executor();
}

}  // namespace

void SynchronizeAll(absl::Span<const Device> devices) {
  for (const Device& device : devices) {
    if (Executor* executor = ExecutorOf(device)) executor->Wait();
    device.shared()->SynchronizeStreams();
  }
  for (const Device& device : devices) {
    if (Executor* executor = ExecutorOf(device)) executor->Synchronize();
  }
}

void ClearAllErrors(absl::Span<const Device> devices) {
  for (const Device& device : devices) {
    if (Executor* executor = ExecutorOf(device)) executor->ClearError();
  }
}

}  // namespace internal

AsyncDevice::AsyncDevice(const Device& underlying, int max_ops_in_flight) {
  if (max_ops_in_flight < 1) {
    internal::Fail("AsyncDevice", "max_ops_in_flight must be 1 or more, got ",
                   max_ops_in_flight);
  }
  device_ = Device(std::make_shared<internal::QueuedDevice>(underlying.shared(),
                                                            max_ops_in_flight));
}

void AsyncDevice::Synchronize() const { internal::SynchronizeAll({device_}); }

void AsyncDevice::ClearError() const { internal::ClearAllErrors({device_}); }

}  // namespace tapeflow
