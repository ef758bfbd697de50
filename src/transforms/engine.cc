#include "src/transforms/engine.h"

#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "src/core/built_ins.h"
#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/core/host.h"
#include "src/core/variable_handle.h"
#include "src/tape/tape_level.h"
#include "src/transforms/capture_watch.h"
#include "src/transforms/profiled_phase.h"
#include "tapeflow/transforms/trace.h"

namespace tapeflow {
namespace internal {
namespace {

// Runs the function of a user's engine, and checks the types of what it gives.
class UserExecutable final : public Executable {
 public:
  UserExecutable(std::string name, const EngineFactory& factory,
                 const SharedExecutable& as_traced)
      : name_(std::move(name)),
        graph_(as_traced, nullptr),
        run_(factory(graph_)) {
    if (!run_) Fail("Trace", "engine '", name_, "' gave an empty function");
  }

  const Graph& graph() const override { return graph_.graph(); }

  void Run(Inputs inputs, absl::Span<Tensor> outputs) const override {
    std::vector<Tensor> arguments;
    for (const Tensor* input : inputs) arguments.push_back(*input);
    const std::vector<Tensor> results = run_(arguments);
    if (results.size() != outputs.size()) {
      Fail("Trace", "engine '", name_, "' gave ", results.size(),
           " outputs where the graph has ", outputs.size());
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const TensorType& type = graph().values[graph().outputs[i]].type;
      if (!results[i].defined() || results[i].type() != type) {
        Fail("Trace", "engine '", name_, "' gave ",
             results[i].defined() ? Text(results[i].type()) : "nothing",
             " for output ", i, ", which is ", type);
      }
      outputs[i] = Snapshot(results[i]);
    }
  }

 private:
  std::string name_;
  TracedGraph graph_;
  EngineFunction run_;
};

struct Engines {
  Mutex mutex;
  // The library's own two have no factory. A user's is shared, so that every
  // traced function sees its one state.
  std::map<std::string, std::shared_ptr<EngineFactory>> by_name = {
      {"compiler", nullptr}, {"reference", nullptr}};
};

Engines& GlobalEngines() {
  return Singleton([] { return Engines(); });
}

}  // namespace

GraphCompiler FindEngine(const char* who, const std::string& name,
                         const OptimizeOptions& options) {
  if (options.min_cluster_size < 1) {
    Fail(who, "min_cluster_size must be at least 1, got ",
         options.min_cluster_size);
  }
  Engines& engines = GlobalEngines();
  const std::lock_guard lock(engines.mutex);
  const auto found = engines.by_name.find(name);
  if (found != engines.by_name.end()) {
    return [name, factory = found->second, options](
               const SharedExecutable& as_traced,
               Backend& backend) -> SharedExecutable {
      const Graph& graph = as_traced->graph();
      if (name == "compiler") {
        return RunPhase(kCompilingPhase, [&] {
          return kBuiltIns.compile(graph, options, backend);
        });
      }
      // A user's engine computes with tensors on the host.
      if (&backend != &HostBackend()) return InterpretOn(backend, graph);
      if (factory == nullptr) return as_traced;
      return RunPhase(kCompilingPhase, [&] {
        return std::make_shared<UserExecutable>(name, *factory, as_traced);
      });
    };
  }
  std::string known;
  for (const auto& [other, engine] : engines.by_name)
    known += Text(known.empty() ? "'" : ", '", other, "'");
  FailWith(ErrorCode::kNotFound, who, "there is no engine '", name,
           "'; the engines are ", known);
}

void Replay(const Executable& as_traced, Inputs inputs,
            absl::Span<Tensor> outputs) {
  as_traced.Run(inputs, outputs);
  for (const Tensor* input : inputs) {
    if (input->handle().level() == 0) continue;
    for (Tensor& output : outputs)
      output = ShowToTapesOf(*input, std::move(output));
  }
}

bool CapturesAreCurrent(const Graph& graph) {
  if (graph.used_tensors.empty()) return true;
  bool current = true;
  Level::ForEachOpen([&](const Level& level) {
    for (const Tensor& source : level.sources()) {
      current = current && !UsesHandle(graph, &source.handle());
    }
  });
  return current;
}

}  // namespace internal

void RegisterEngine(const std::string& name, EngineFactory factory) {
  if (name.empty()) internal::Fail("RegisterEngine", "the name is empty");
  if (!factory)
    internal::Fail("RegisterEngine", "the factory of '", name, "' is empty");
  auto shared = std::make_shared<EngineFactory>(std::move(factory));
  internal::Engines& engines = internal::GlobalEngines();
  const std::lock_guard lock(engines.mutex);
  if (!engines.by_name.emplace(name, std::move(shared)).second) {
    internal::FailWith(ErrorCode::kAlreadyExists, "RegisterEngine",
                       "there is already an engine '", name, "'");
  }
}

}  // namespace tapeflow
