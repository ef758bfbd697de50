#include "tapeflow/transforms/trace.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <mutex>
#include <utility>

#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/graph/interpreter.h"
#include "src/graph/tracer.h"
#include "src/tape/tape_level.h"

namespace tapeflow::internal {
namespace {

// The warning comes once this many of the last 16 calls have traced.
constexpr int kTooManyTraces = 8;

struct Entry {
  TraceKey key;
  Interpreter interpreter;
  std::shared_ptr<const void> skeleton;
};

// A cached graph holds its captures as they were, so a transform that has since
// begun on one of them would silently see a constant. A tape has rebound the
// caller's tensor, which is an error. Any other transform has a copy that the
// function may or may not reach, and only a new trace can tell.
bool CapturesAreCurrent(const Graph& graph) {
  if (graph.used_tensors.empty()) return true;
  bool current = true;
  Level::ForEachOpen([&](const Level& level) {
    for (const Tensor& source : level.sources()) {
      if (!std::binary_search(graph.used_tensors.begin(),
                              graph.used_tensors.end(), source, HandleOrder))
        continue;
      if (level.RebindsSources()) {
        FailWith(ErrorCode::kFailedPrecondition, "Trace", "a tape watches a ",
                 source.type(),
                 " tensor that this function captured when it was traced, so "
                 "its gradient would be lost. Pass that tensor as an argument");
      }
      current = false;
    }
  });
  return current;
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
  values_.insert(values_.end(), text.begin(), text.end());
}

void TraceKey::AddText(const char* text) {
  if (text == nullptr) return values_.push_back(-1);
  AddText(std::string_view(text));
}

class TraceCache::State {
 public:
  explicit State(TraceOptions options) : options_(std::move(options)) {
    if (options_.cache_size < 1)
      Fail("Trace", "cache_size must be at least 1, got ", options_.cache_size);
  }

  std::shared_ptr<const Entry> Find(const TraceKey& key) {
    const std::lock_guard lock(mutex_);
    recent_traces_ <<= 1;
    const auto found = Position(key);
    if (found == entries_.end()) return nullptr;
    std::rotate(entries_.begin(), found, found + 1);
    return entries_.front();
  }

  // Runs without the lock, since `body` may call this function again.
  std::shared_ptr<const Entry> Trace(const TraceCall& call, Body body,
                                     bool may_cache) {
    std::vector<Graph::Value> inputs;
    for (const Tensor* input : call.inputs) inputs.push_back(ValueLike(*input));
    std::shared_ptr<const void> skeleton;
    Graph graph = TraceGraph(inputs, [&](absl::Span<const Tensor> arguments) {
      TracedResult result = body(arguments);
      skeleton = std::move(result.skeleton);
      return std::move(result.leaves);
    });
    may_cache &= !graph.HasHiddenInputs();
    auto entry = std::make_shared<const Entry>(
        Entry{call.key, Interpreter(std::move(graph)), std::move(skeleton)});
    if (const char* cause = Admit(entry, may_cache)) Warn(cause);
    return entry;
  }

  int64_t num_traces() {
    const std::lock_guard lock(mutex_);
    return num_traces_;
  }

 private:
  using Entries = std::vector<std::shared_ptr<const Entry>>;

  Entries::iterator Position(const TraceKey& key) {
    return std::find_if(entries_.begin(), entries_.end(),
                        [&](const auto& entry) { return entry->key == key; });
  }

  // Gives the cause of the retracing if it is time to warn.
  const char* Admit(const std::shared_ptr<const Entry>& entry, bool may_cache) {
    const std::lock_guard lock(mutex_);
    const char* cause =
        "its arguments keep changing shape or dtype. Pad them to a few sizes";
    if (!may_cache) {
      cause =
          "it captures a tensor that a tape or transform is working on. Pass "
          "that tensor as an argument";
    } else if (!entries_.empty() &&
               entries_.front()->key.HasTypesOf(entry->key)) {
      cause =
          "an argument that is not a tensor keeps changing. Pass it as a "
          "tensor, made with Scalar";
    }
    ++num_traces_;
    // Threads that raced to trace one key count as one.
    if (may_cache && Position(entry->key) != entries_.end()) return nullptr;
    if (may_cache) {
      entries_.insert(entries_.begin(), entry);
      if (std::ssize(entries_) > options_.cache_size) entries_.pop_back();
    }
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
  std::mutex mutex_;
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
  std::shared_ptr<const Entry> entry = state_->Find(call.key);
  if (entry == nullptr || !CapturesAreCurrent(entry->interpreter.graph())) {
    entry = state_->Trace(call, body, /*may_cache=*/entry == nullptr);
  }
  call.outputs.resize(entry->interpreter.graph().outputs.size());
  entry->interpreter.Run(call.inputs, absl::MakeSpan(call.outputs));
  for (const Tensor* input : call.inputs) {
    if (input->handle().level() == 0) continue;
    for (Tensor& output : call.outputs)
      output = ShowToTapesOf(*input, std::move(output));
  }
  return entry->skeleton;
}

}  // namespace tapeflow::internal
