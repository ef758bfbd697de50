#ifndef TAPEFLOW_SRC_GRAPH_DEVICE_FUNCTION_H_
#define TAPEFLOW_SRC_GRAPH_DEVICE_FUNCTION_H_

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "src/core/backend.h"
#include "src/core/fork.h"
#include "src/graph/interpreter.h"

namespace tapeflow::internal {

using SharedExecutable = std::shared_ptr<const Executable>;

// What an engine does: it makes, of the Interpreter of a traced graph,
// something that runs on the buffers of a back end.
using GraphCompiler = std::function<SharedExecutable(
    const SharedExecutable& as_traced, Backend& backend)>;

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
  DeviceFunction(Graph graph, GraphCompiler compiler)
      : as_traced_(std::make_shared<const Interpreter>(std::move(graph))),
        compiler_(std::move(compiler)) {}

  const Graph& graph() const { return as_traced_->graph(); }
  // Runs it op by op, through Apply.
  const Executable& as_traced() const { return *as_traced_; }
  const Executable& CompiledFor(Backend& backend) const {
    std::unique_lock lock(mutex_);
    const LazyExecutable& compiled = compiled_[&backend];
    lock.unlock();
    return compiled.Get([&] { return compiler_(as_traced_, backend); });
  }

 private:
  SharedExecutable as_traced_;
  GraphCompiler compiler_;
  mutable Mutex mutex_;
  mutable std::map<const Backend*, LazyExecutable> compiled_;
};

// Whether `graph` needs PlaceProgram even if its inputs are on the host.
bool UsesDevices(const Graph& graph);

// Runs each op of `graph` where it would run eagerly. The ops that cross
// devices cut the graph into segments, and each device gets its part of a
// segment as one function. Run the result only on concrete inputs, and while
// no ambient level is open.
SharedExecutable PlaceProgram(Graph graph, GraphCompiler compiler);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_GRAPH_DEVICE_FUNCTION_H_
