#include "tapeflow/transforms/trace.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <mutex>
#include <numeric>
#include <utility>

#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/core/level.h"
#include "src/core/ragged.h"
#include "src/core/variable_handle.h"
#include "src/graph/interpreter.h"
#include "src/graph/placed_program.h"
#include "src/graph/tracer.h"
#include "src/transforms/custom_gradient.h"
#include "src/transforms/eager_comparison.h"
#include "src/transforms/engine.h"

namespace tapeflow::internal {
namespace {

// The warning comes once this many of the last 16 calls have traced.
constexpr int kTooManyTraces = 8;

// A CustomGradient op computes nothing, and its inputs may be on many devices.
Graph WithoutCustomRules(Graph graph) {
  std::vector<ValueId> same(graph.values.size());
  std::iota(same.begin(), same.end(), 0);
  for (Graph::Node& node : graph.nodes) {
    for (ValueId& id : node.inputs) id = same[id];
    if (node.op->control != Control::kRuleOnly) continue;
    size_t result = CustomRuleIn(node.attributes).num_arguments;
    for (const ValueId id : node.outputs) same[id] = node.inputs[result++];
  }
  for (ValueId& id : graph.outputs) id = same[id];
  std::erase_if(graph.nodes, [](const Graph::Node& node) {
    return node.op->control == Control::kRuleOnly;
  });
  return graph;
}

class Entry {
 public:
  Entry(const TraceKey& key, Graph graph, std::shared_ptr<const void> skeleton,
        bool may_cache)
      : key_(key),
        as_traced_(std::make_shared<const Interpreter>(std::move(graph))),
        graph_(as_traced_->graph()),
        skeleton_(std::move(skeleton)),
        cached_(may_cache && !graph_.HasHiddenInputs()),
        uses_devices_(UsesDevices(graph_)) {}

  const TraceKey& key() const { return key_; }
  const SharedExecutable& as_traced() const { return as_traced_; }
  const Graph& graph() const { return graph_; }
  const void* skeleton() const { return skeleton_.get(); }
  // If not, the graph runs once, and is not worth compiling.
  bool cached() const { return cached_; }

  // What runs the graph on these concrete inputs.
  const Executable& Prepared(const HostCompiler& compiler,
                             Inputs inputs) const {
    if (uses_devices_ || (DevicesInUse() && NeedsPlacement(inputs)))
      return placed_.Get(
          [&] { return PlaceProgram(WithoutCustomRules(graph_), compiler); });
    return on_host_.Get([&] { return compiler(as_traced_); });
  }

 private:
  TraceKey key_;
  SharedExecutable as_traced_;
  const Graph& graph_;
  std::shared_ptr<const void> skeleton_;
  bool cached_;
  bool uses_devices_;
  LazyExecutable on_host_;
  LazyExecutable placed_;
};

using SharedEntry = std::shared_ptr<const Entry>;

// Tracing that was asked for, or that is a part of another trace, is no sign of
// trouble.
enum class Purpose : uint8_t { kCall, kAheadOfCall };

// For ragged tensors, which no one graph can serve.
std::shared_ptr<const void> RunUntraced(TraceCall& call,
                                        TraceCache::Body body) {
  std::vector<Tensor> arguments;
  for (const Tensor* input : call.inputs) arguments.push_back(*input);
  TracedResult result = body(arguments);
  for (const Tensor& leaf : result.leaves)
    call.outputs.push_back(Snapshot(leaf));
  return std::move(result.skeleton);
}

}  // namespace

void TraceKey::AddTensor(const Tensor& tensor) {
  if (!tensor.defined()) return types_.push_back(-1);
  types_.push_back(tensor.rank() << 8 |
                   static_cast<int64_t>(tensor.dtype()) << 1 |
                   int64_t{tensor.handle().assignable()});
  for (const int64_t dim : tensor.shape()) types_.push_back(dim);
}

void TraceKey::AddText(std::string_view text) {
  values_.push_back(std::ssize(text));
  for (size_t at = 0; at < text.size(); at += sizeof(int64_t)) {
    std::memcpy(&values_.emplace_back(), &text[at],
                std::min(sizeof(int64_t), text.size() - at));
  }
}

void TraceKey::AddText(const char* text) {
  if (text == nullptr) return values_.push_back(-1);
  AddText(std::string_view(text));
}

class TraceCache::State {
 public:
  explicit State(TraceOptions options)
      : options_(std::move(options)),
        compiler_(FindEngine("Trace", options_.engine,
                             {options_.fuse, options_.min_cluster_size})) {
    if (options_.cache_size < 1)
      Fail("Trace", "cache_size must be at least 1, got ", options_.cache_size);
  }

  SharedEntry EntryFor(const TraceCall& call, Body body, Purpose purpose) {
    SharedEntry entry = Find(call.key, purpose);
    if (entry == nullptr ||
        (thread_state.open_levels != 0 && !CapturesAreCurrent(entry->graph())))
      entry = Trace(call, body, /*may_cache=*/entry == nullptr, purpose);
    return entry;
  }

  const Executable& Prepared(const Entry& entry, Inputs inputs) const {
    return entry.Prepared(compiler_, inputs);
  }

  bool compares_with_eager() const { return options_.compare_with_eager; }

  int64_t num_traces() {
    const std::lock_guard lock(mutex_);
    return num_traces_;
  }

 private:
  using Entries = std::vector<SharedEntry>;

  Entries::iterator Position(const TraceKey& key) {
    return std::find_if(entries_.begin(), entries_.end(),
                        [&](const auto& entry) { return entry->key() == key; });
  }

  SharedEntry Find(const TraceKey& key, Purpose purpose) {
    const std::lock_guard lock(mutex_);
    if (purpose == Purpose::kCall) recent_traces_ <<= 1;
    const auto found = Position(key);
    if (found == entries_.end()) return nullptr;
    if (found != entries_.begin())
      std::rotate(entries_.begin(), found, found + 1);
    return entries_.front();
  }

  // Runs without the lock, since `body` may call this function again.
  SharedEntry Trace(const TraceCall& call, Body body, bool may_cache,
                    Purpose purpose) {
    std::vector<Graph::Value> inputs;
    for (const Tensor* input : call.inputs) {
      if (IsRagged(*input)) ThrowRagged("Trace", input->type());
      inputs.push_back(ValueLike(*input));
    }
    std::shared_ptr<const void> skeleton;
    Graph graph = TraceGraph(inputs, [&](absl::Span<const Tensor> arguments) {
      TracedResult result = body(arguments);
      skeleton = std::move(result.skeleton);
      return std::move(result.leaves);
    });
    auto entry = std::make_shared<const Entry>(call.key, std::move(graph),
                                               std::move(skeleton), may_cache);
    if (const char* cause = Admit(entry, purpose)) Warn(cause);
    return entry;
  }

  // Gives the cause of the retracing if it is time to warn. Threads that raced
  // to trace one key count as one, and all get the winner's entry.
  const char* Admit(SharedEntry& entry, Purpose purpose) {
    const std::lock_guard lock(mutex_);
    const char* cause =
        "its arguments keep changing shape or dtype. Pad them to a few sizes";
    if (!entry->cached()) {
      cause =
          "it captures a tensor that a tape or transform is working on. Pass "
          "that tensor as an argument";
    } else if (!entries_.empty() &&
               entries_.front()->key().HasTypesOf(entry->key())) {
      cause =
          "an argument that is not a tensor keeps changing. Pass it as a "
          "tensor, made with Scalar";
    }
    ++num_traces_;
    if (entry->cached()) {
      if (const auto found = Position(entry->key()); found != entries_.end()) {
        entry = *found;
        return nullptr;
      }
      entries_.insert(entries_.begin(), entry);
      if (std::ssize(entries_) > options_.cache_size) entries_.pop_back();
    }
    if (purpose != Purpose::kCall) return nullptr;
    recent_traces_ |= 1;
    return std::popcount(recent_traces_) >= kTooManyTraces &&
                   !std::exchange(warned_, true)
               ? cause
               : nullptr;
  }

  void Warn(const char* cause) const {
    const std::string warning = Text(
        "Trace: a function keeps retracing, which is slower than running it "
        "eagerly, because ",
        cause, ".");
    if (options_.on_warning) return options_.on_warning(warning);
    std::fprintf(stderr, "tapeflow: %s\n", warning.c_str());
  }

  const TraceOptions options_;
  const HostCompiler compiler_;
  Mutex mutex_;
  Entries entries_;  // The most recently used first.
  int64_t num_traces_ = 0;
  uint16_t recent_traces_ = 0;  // A bit for each recent call.
  bool warned_ = false;
};

TraceCache::TraceCache(TraceOptions options)
    : state_(std::make_unique<State>(std::move(options))) {}

TraceCache::~TraceCache() = default;

int64_t TraceCache::num_traces() const { return state_->num_traces(); }

std::shared_ptr<const void> TraceCache::Run(TraceCall& call, Body body) {
  if (AnyRagged(call.inputs)) return RunUntraced(call, body);
  SharedEntry entry;
  try {
    entry = state_->EntryFor(call, body,
                             thread_state.tracer == nullptr
                                 ? Purpose::kCall
                                 : Purpose::kAheadOfCall);
  } catch (const RaggedError&) {
    if (thread_state.tracer != nullptr) throw;
    return RunUntraced(call, body);
  }
  const bool use_engine =
      PrepareForEngine(absl::MakeSpan(call.inputs)) && entry->cached();
  call.outputs.resize(entry->graph().outputs.size());
  const auto run = [&] {
    const absl::Span<Tensor> outputs = absl::MakeSpan(call.outputs);
    if (use_engine)
      return state_->Prepared(*entry, call.inputs).Run(call.inputs, outputs);
    Replay(*entry->as_traced(), call.inputs, outputs);
  };
  if (state_->compares_with_eager()) {
    RunBesideEager(
        entry->graph(), call.inputs, call.outputs, run,
        [&](absl::Span<const Tensor> inputs) { return body(inputs).leaves; });
  } else {
    run();
  }
  const void* skeleton = entry->skeleton();
  return {std::move(entry), skeleton};
}

void TraceCache::Compile(const TraceCall& call, Body body) {
  const SharedEntry entry = state_->EntryFor(call, body, Purpose::kAheadOfCall);
  if (entry->cached() && PrepareForEngine({}))
    state_->Prepared(*entry, call.inputs);
}

TracedGraph TraceCache::GraphFor(const TraceCall& call, Body body) {
  const SharedEntry entry = state_->EntryFor(call, body, Purpose::kAheadOfCall);
  if (entry->graph().HasHiddenInputs()) {
    FailWith(ErrorCode::kFailedPrecondition, "GraphFor",
             "the function captures a tensor that a tape or transform is "
             "working on. Pass that tensor as an argument");
  }
  return {entry->as_traced(), nullptr};
}

}  // namespace tapeflow::internal
