#include "tapeflow/transforms/trace.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <mutex>
#include <numeric>
#include <optional>
#include <string_view>
#include <utility>

#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/core/host.h"
#include "src/core/level.h"
#include "src/core/ragged.h"
#include "src/core/variable_handle.h"
#include "src/graph/device_function.h"
#include "src/graph/graph_equality.h"
#include "src/graph/interpreter.h"
#include "src/graph/tracer.h"
#include "src/ops/state/freezing_level.h"
#include "src/transforms/capture_watch.h"
#include "src/transforms/custom_gradient.h"
#include "src/transforms/engine.h"
#include "src/transforms/profiled_phase.h"
#include "src/transforms/trace_reports.h"
#include "src/transforms/trial_run.h"

namespace tapeflow::internal {
namespace {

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

bool OnlyReadsVariables(const Graph& graph) {
  return std::ranges::all_of(graph.nodes, [](const Graph::Node& node) {
    return node.op->num_variables == 0 || node.op == &kReadVariable;
  });
}

// What is known of whether a graph is still what its function would give.
struct Freshness {
  CaptureWatch watch;
  uint64_t calls = 0;
  bool is_due = false;  // Whether the next call checks the captured C++ values.
};

class Entry {
 public:
  Entry(const TraceKey& key, Graph graph, std::vector<Guard> guards,
        TracedResult result, bool may_cache, bool rechecks)
      : key_(key),
        as_traced_(std::make_shared<const Interpreter>(std::move(graph))),
        graph_(as_traced_->graph()),
        guards_(std::move(guards)),
        skeleton_(std::move(result.skeleton)),
        result_values_(std::move(result.values)),
        cached_(may_cache && !graph_.HasHiddenInputs()),
        uses_devices_(UsesDevices(graph_)),
        freshness_{CaptureWatch(graph_, rechecks)} {}

  const TraceKey& key() const { return key_; }
  const SharedExecutable& as_traced() const { return as_traced_; }
  const Graph& graph() const { return graph_; }
  const std::vector<Guard>& guards() const { return guards_; }
  const void* skeleton() const { return skeleton_.get(); }
  // A graph that is not cached runs once, and is not worth compiling.
  bool cached() const { return cached_; }
  // Use it only under the cache's lock.
  Freshness& freshness() const { return freshness_; }
  // Gives true only once, for the first run on the engine.
  bool TakeFirstRun() const {
    return !has_run_.load(std::memory_order_relaxed) &&
           !has_run_.exchange(true);
  }
  // Some ops are traced otherwise once the program has made a device.
  bool IsComparableWith(const Entry& other) const {
    return knew_devices_ == other.knew_devices_;
  }

  // `inputs` are null if nothing may run.
  bool ComputesSameAs(const Entry& other, const Inputs* inputs) const {
    if (result_values_ != other.result_values_) return false;
    const Likeness likeness = CompareTraces(graph_, other.graph_);
    if (likeness == Likeness::kUnknown && inputs != nullptr)
      return !GiveDifferentResults(graph_, other.graph_, *inputs);
    return likeness != Likeness::kDifferent;
  }

  // What runs the graph on these concrete inputs.
  const Executable& Prepared(const GraphCompiler& compiler,
                             Inputs inputs) const {
    if (uses_devices_ || (DevicesInUse() && NeedsPlacement(inputs)))
      return placed_.Get([&] {
        const ScopedValue compiling(thread_state.is_compiling, true);
        return PlaceProgram(WithoutCustomRules(graph_), compiler);
      });
    return on_host_.Get([&] { return compiler(as_traced_, HostBackend()); });
  }

 private:
  TraceKey key_;
  SharedExecutable as_traced_;
  const Graph& graph_;
  std::vector<Guard> guards_;
  std::shared_ptr<const void> skeleton_;
  std::string result_values_;
  bool cached_;
  bool uses_devices_;
  bool knew_devices_ = DevicesInUse();
  mutable std::atomic<bool> has_run_ = false;
  mutable Freshness freshness_;
  LazyExecutable on_host_;
  LazyExecutable placed_;
};

using SharedEntry = std::shared_ptr<const Entry>;

// Tracing that was asked for, or that is a part of another trace, is no sign of
// trouble.
enum class Purpose : uint8_t { kCall, kAheadOfCall, kInspection };

// Runs the function eagerly, for ragged tensors, which no one graph can serve.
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
    // The outer trace has its own checks, which must see through this call.
    if (thread_state.tracer != nullptr && options_.recheck)
      return Trace(call, body, /*may_cache=*/false);
    bool is_in_doubt = false;
    SharedEntry entry = Find(call.key, purpose, is_in_doubt);
    if (entry == nullptr ||
        (thread_state.open_levels != 0 && !CapturesAreCurrent(entry->graph())))
      return Admit(Trace(call, body, /*may_cache=*/entry == nullptr), purpose);
    if (!entry->guards().empty()) {
      // Other values have a graph of their own, under a longer key.
      if (const auto failed =
              FirstFailure(entry->graph(), entry->guards(), call.inputs)) {
        TraceCall other = {call.key, call.inputs};
        other.key.AddValue(failed->value);
        other.key.AddValue(failed->bytes);
        entry = nullptr;
        return EntryFor(other, body, purpose);
      }
    }
    if (is_in_doubt) return Recheck(std::move(entry), call, body, purpose);
    return entry;
  }

  // A compiled graph is one more owner of the tensors that it captures.
  void CountOwners(const Entry& entry) {
    const std::lock_guard lock(mutex_);
    entry.freshness().watch.CountOwners();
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

  SharedEntry Find(const TraceKey& key, Purpose purpose, bool& is_in_doubt) {
    const std::lock_guard lock(mutex_);
    if (purpose == Purpose::kCall) recent_traces_ <<= 1;
    const auto found = Position(key);
    if (found == entries_.end()) return nullptr;
    if (found != entries_.begin())
      std::rotate(entries_.begin(), found, found + 1);
    Freshness& freshness = entries_.front()->freshness();
    if (purpose == Purpose::kCall ? std::has_single_bit(++freshness.calls)
                                  : purpose == Purpose::kInspection)
      freshness.is_due |= IsCheckWanted(freshness, purpose);
    is_in_doubt = freshness.is_due || has_gone_stale_ ||
                  !freshness.watch.FindSuspects().empty();
    return entries_.front();
  }

  bool IsCheckWanted(const Freshness& freshness, Purpose purpose) const {
    if (purpose != Purpose::kCall) return options_.recheck;
    // The comparison with eager finds more, and says where.
    const bool is_compared =
        options_.compare_with_eager && thread_state.ambient == nullptr;
    return options_.recheck && freshness.calls > 1 && !is_compared;
  }

  // Runs without the lock, since `body` may call this function again.
  SharedEntry Trace(const TraceCall& call, Body body, bool may_cache) const {
    TracedResult result;
    std::vector<Guard> guards;
    const auto leaves = [&](absl::Span<const Tensor> arguments) {
      result = body(arguments);
      return std::move(result.leaves);
    };
    Graph graph = RunPhase(kTracingPhase, [&] {
      return TraceCallOn(call.inputs, leaves, guards);
    });
    return std::make_shared<const Entry>(call.key, std::move(graph),
                                         std::move(guards), std::move(result),
                                         may_cache, options_.recheck);
  }

  // Traces again, and gives what the call is to run. A rebound tensor is seen
  // at the very next call, so its new graph can take over. Any other change may
  // be many calls old, and the user has to know.
  [[gnu::noinline]] SharedEntry Recheck(SharedEntry entry,
                                        const TraceCall& call, Body body,
                                        Purpose purpose) {
    const std::lock_guard one_at_a_time(rechecking_);
    CaptureWatch::Suspects suspects;
    {
      // Another thread may have settled it meanwhile, but perhaps for values
      // that give other shapes.
      const std::lock_guard lock(mutex_);
      if (const auto found = Position(call.key);
          found != entries_.end() && (*found)->guards().empty())
        entry = *found;
      suspects = entry->freshness().watch.FindSuspects();
      if (suspects.empty() && !entry->freshness().is_due && !has_gone_stale_)
        return entry;
    }
    SharedEntry again = Trace(call, body, /*may_cache=*/true);
    if (!again->cached()) return Admit(std::move(again), purpose);
    const bool has_lost_tensor = std::ranges::any_of(
        suspects, [&](const CaptureWatch::Suspect& suspect) {
          return !UsesHandle(again->graph(), suspect.handle);
        });
    const Inputs inputs = call.inputs;
    if (!has_lost_tensor &&
        entry->ComputesSameAs(*again,
                              purpose == Purpose::kCall ? &inputs : nullptr)) {
      Confirm(*entry, std::move(again), suspects);
      return entry;
    }
    if (!has_lost_tensor && entry->IsComparableWith(*again) &&
        std::ranges::none_of(suspects, &CaptureWatch::Suspect::was_let_go)) {
      const std::lock_guard lock(mutex_);
      has_gone_stale_ = true;
      FailStale();
    }
    again = Admit(std::move(again), purpose, entry.get());
    entry = nullptr;
    CountOwners(*again);
    return again;
  }

  void Confirm(const Entry& entry, SharedEntry again,
               const CaptureWatch::Suspects& suspects) {
    Freshness& freshness = entry.freshness();
    std::unique_lock lock(mutex_);
    freshness.watch.KeepSharedWith(again->graph());
    lock.unlock();
    // The new trace is dropped first, without the lock. It must not be counted
    // as an owner, and may run a user's destructors.
    again = nullptr;
    lock.lock();
    if (std::exchange(freshness.is_due, false)) freshness.watch.RenewPatience();
    freshness.watch.Dismiss(suspects);
  }

  // Gives the entry to use. Threads that raced to trace one key count as one,
  // and all get the winner's entry.
  SharedEntry Admit(SharedEntry entry, Purpose purpose,
                    const Entry* outdated = nullptr) {
    std::unique_lock lock(mutex_);
    const char* const cause = CauseOfTracing(*entry, outdated != nullptr);
    ++num_traces_;
    if (entry->cached()) {
      if (const auto found = Position(entry->key()); found != entries_.end()) {
        // The winner of a race may have had other values.
        if (found->get() != outdated)
          return (*found)->guards().empty() ? *found : entry;
        entries_.erase(found);
      }
      entry->freshness().calls = purpose == Purpose::kCall ? 1 : 0;
      entries_.insert(entries_.begin(), entry);
      if (std::ssize(entries_) > options_.cache_size) entries_.pop_back();
    }
    if (purpose != Purpose::kCall) return entry;
    recent_traces_ |= 1;
    if (std::popcount(recent_traces_) >= kTooManyTraces &&
        !std::exchange(warned_, true)) {
      lock.unlock();
      Warn(options_, RetracingWarning(cause));
    }
    return entry;
  }

  const char* CauseOfTracing(const Entry& entry, bool was_rebound) const {
    if (was_rebound) {
      return "a tensor that it captures keeps being rebound. Pass that tensor "
             "as an argument, or make it a Variable and Assign to it";
    }
    if (!entry.cached()) {
      return "it captures a tensor that a tape or transform is working on. "
             "Pass "
             "that tensor as an argument";
    }
    if (!entry.guards().empty()) {
      return "its shapes depend on values that keep changing, such as the "
             "count of a mask. Fix those sizes";
    }
    if (!entries_.empty() && entries_.front()->key().HasTypesOf(entry.key())) {
      return "an argument that is not a tensor keeps changing. Pass it as a "
             "tensor, made with Scalar. A function of doubles alone is "
             "compiled if it is generic, as [](const auto& x) is";
    }
    return "its arguments keep changing shape or dtype. Pad them to a few "
           "sizes";
  }

  const TraceOptions options_;
  const GraphCompiler compiler_;
  RobustMutex rechecking_;
  Mutex mutex_;
  Entries entries_;  // The most recently used first.
  int64_t num_traces_ = 0;
  uint16_t recent_traces_ = 0;  // A bit for each recent call.
  bool warned_ = false;
  // A check has failed, so from now on every call is checked.
  bool has_gone_stale_ = false;
};

TraceCache::TraceCache(TraceOptions options)
    : state_(std::make_unique<State>(std::move(options))) {}

TraceCache::~TraceCache() = default;

int64_t TraceCache::num_traces() const { return state_->num_traces(); }

std::shared_ptr<const void> TraceCache::Run(TraceCall& call, Body body) {
  if (AnyRagged(call.inputs)) return RunUntraced(call, body);
  // A layer is traced otherwise while it is frozen.
  if (thread_state.ambient != nullptr) {
    for (const AbstractTensorHandle* variable : FreezingLevel::Frozen())
      call.key.AddValue(reinterpret_cast<uintptr_t>(variable));
  }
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
  // Freezing has nothing to stop in a graph that only reads.
  std::optional<ScopedLevel> thawed;
  if (thread_state.ambient != nullptr && FreezingLevel::AreAlone() &&
      OnlyReadsVariables(entry->graph()))
    thawed.emplace(thread_state.ambient, nullptr);
  const bool use_engine = PrepareForEngine(absl::MakeSpan(call.inputs)) &&
                          entry->cached() &&
                          !UsesWatchedVariable(entry->graph(), call.inputs);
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
  if (use_engine && entry->TakeFirstRun()) state_->CountOwners(*entry);
  const void* skeleton = entry->skeleton();
  return {std::move(entry), skeleton};
}

void TraceCache::Compile(const TraceCall& call, Body body) {
  const SharedEntry entry = state_->EntryFor(call, body, Purpose::kAheadOfCall);
  if (!entry->cached() || !PrepareForEngine({})) return;
  state_->Prepared(*entry, call.inputs);
  state_->CountOwners(*entry);
}

TracedGraph TraceCache::GraphFor(const TraceCall& call, Body body) {
  const SharedEntry entry = state_->EntryFor(call, body, Purpose::kInspection);
  if (entry->graph().HasHiddenInputs()) {
    FailWith(ErrorCode::kFailedPrecondition, "GraphFor",
             "the function captures a tensor that a tape or transform is "
             "working on. Pass that tensor as an argument");
  }
  if (!entry->guards().empty()) {
    FailWith(ErrorCode::kFailedPrecondition, "GraphFor",
             "the function's shapes depend on the values of its arguments or "
             "variables, so no one graph stands for it. Capture those tensors "
             "as constants, or fix the sizes");
  }
  return {entry->as_traced(), nullptr};
}

}  // namespace tapeflow::internal
