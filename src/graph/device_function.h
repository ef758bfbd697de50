#ifndef TAPEFLOW_SRC_GRAPH_DEVICE_FUNCTION_H_
#define TAPEFLOW_SRC_GRAPH_DEVICE_FUNCTION_H_

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "src/core/fork.h"
#include "src/graph/interpreter.h"

namespace tapeflow::internal {

using SharedExecutable = std::shared_ptr<const Executable>;

// Makes something faster of an Interpreter, for tensors on the host.
using HostCompiler =
    std::function<SharedExecutable(const SharedExecutable& as_traced)>;

// An executable that is made when it is first needed. If that throws, the next
// call tries again.
class LazyExecutable {
 public:
  template <class Make>
  const Executable& Get(const Make& make) const {
    if (!ready_.load(std::memory_order_acquire)) {
      const std::lock_guard lock(making_);
      if (executable_ == nullptr) {
        SharedExecutable made = make();
        const ForkGuard guard;
        executable_ = std::move(made);
        ready_.store(true, std::memory_order_release);
      }
    }
    return *executable_;
  }

 private:
  mutable RobustMutex making_;
  mutable std::atomic<bool> ready_ = false;
  mutable SharedExecutable executable_;
};

// A graph that one device runs whole. None of its ops crosses devices, and it
// captures only constants on the host.
class DeviceFunction {
 public:
  DeviceFunction(Graph graph, HostCompiler compiler)
      : as_traced_(std::make_shared<const Interpreter>(std::move(graph))),
        compiler_(std::move(compiler)) {}

  const Graph& graph() const { return as_traced_->graph(); }
  // Op by op, through Apply.
  const Executable& as_traced() const { return *as_traced_; }
  const Executable& on_host() const {
    return on_host_.Get([&] { return compiler_(as_traced_); });
  }

 private:
  SharedExecutable as_traced_;
  HostCompiler compiler_;
  LazyExecutable on_host_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_DEVICE_FUNCTION_H_
