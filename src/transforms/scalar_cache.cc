#include "tapeflow/transforms/scalar_cache.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <mutex>
#include <utility>

#include "src/core/built_ins.h"
#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/core/scratch.h"
#include "src/transforms/compiled_path.h"
#include "src/transforms/path_set.h"
#include "src/transforms/trace_reports.h"

namespace tapeflow::internal {

bool IsNear(double a, double b, double scale, double tolerance) {
  return a == b || (std::isnan(a) && std::isnan(b)) ||
         (std::isfinite(a) && std::isfinite(b) &&
          std::fabs(a - b) <= tolerance * (std::fabs(b) + 1e-3 * scale));
}

class ScalarCache::State {
 public:
  explicit State(TraceOptions options) : options_(std::move(options)) {}

  void Run(const TraceKey& key, const ScalarCall& call) {
    Set set = Find(key, false);
    const pool::Scratch<double> inputs(call.num_shared);
    call.GatherShared(inputs.data());
    const auto use = [&](const CompiledPath& path, std::span<const double> y) {
      const void* skeleton = path.traced().result.skeleton.get();
      if (options_.compare_with_eager) CompareWithEager(path, call, 0, y);
      // Tracing allocates, so a quicker test comes first. But untraced, a large
      // Vmap may not fit in memory.
      constexpr double kRounding = 1e-11;
      if (IsCheckDue(path) &&
          (path.traced().recorded.has_vmap || !call.gives_only_doubles ||
           !call.Agrees(0, skeleton, y, kRounding)))
        Recheck(path, call, 0);
      call.Scatter(0, skeleton, y.data(), 1);
    };
    const symbolic::PathGuard* failed = nullptr;
    const bool is_tried = set->IsWorthRunning();
    if (is_tried && set->Run(inputs.data(), use, failed)) {
      set->Count(1, 0);
      return;
    }
    const bool is_new_path =
        is_tried && (failed == nullptr || failed->singular_op == nullptr);
    const bool may_trace = is_new_path && set->MayTrace(true);
    if (set->Count(0, 1) && failed != nullptr) WarnOfGuard(*failed);
    if (const PathSet::Path path =
            may_trace ? AddPath(set, call, 0, false) : nullptr) {
      if (path->Run(inputs.data(), [&](std::span<const double> y) {
            use(*path, y);
          }) == path->guards().size())
        return;
    }
    call.RunUntraced(0, set->recent_skeleton());
  }

  // Each path in turn takes its examples from those that are left.
  void RunBatch(const TraceKey& key, const ScalarCall& call, Examples left) {
    const Set known = Find(key, true);
    Set set = known;
    const size_t count = left.count;
    std::vector<size_t> chosen;
    std::vector<size_t> untraced;
    symbolic::PathGuard failed;
    const bool is_tried = set->IsWorthRunning();
    for (size_t i = 0; is_tried && left.count > 0; ++i) {
      const bool is_new = i >= known->paths().size();
      if (is_new && !set->MayTrace(i == known->paths().size())) break;
      const PathSet::Path path =
          is_new ? AddPath(set, call, left[0], true) : known->paths()[i];
      if (path == nullptr) break;
      const std::vector<CompiledPath::Failure> failures =
          path->RunBatch(call, left);
      CheckTakers(*path, call, left, failures);
      std::vector<size_t> rest;
      for (const auto [example, guard] : failures) {
        failed = path->guards()[guard];
        const bool is_hopeless =
            failed.singular_op != nullptr || (is_new && example == left[0]);
        (is_hopeless ? untraced : rest).push_back(example);
      }
      chosen = std::move(rest);
      left = {chosen.size(), chosen};
    }
    for (size_t i = 0; i < left.count; ++i) untraced.push_back(left[i]);
    if (set->Count(count - untraced.size(), untraced.size()) &&
        failed.holds != symbolic::kNoNode)
      WarnOfGuard(failed);
    for (const size_t example : untraced)
      call.RunUntraced(example, set->recent_skeleton());
  }

  void Compile(const TraceKey& key, const ScalarCall& call, bool is_batch) {
    Set set = Find(key, true);
    AddPath(set, call, 0, is_batch, /*expects_new=*/false);
  }

  int64_t num_traces() const { return num_traces_; }

 private:
  using Set = std::shared_ptr<const PathSet>;

  bool optimizes() const { return options_.engine == "compiler"; }

  symbolic::RecordOptions OptionsFor(
      bool may_batch, std::span<const symbolic::PathGuard> earlier = {}) const {
    const int64_t lanes =
        optimizes() ? kBuiltIns.machine_vector_bytes() / 8 : 0;
    return {may_batch, static_cast<int32_t>(lanes), earlier};
  }

  std::vector<Set>::iterator Position(const TraceKey& key) {
    return std::ranges::find_if(
        sets_, [&](const Set& set) { return set->key() == key; });
  }

  // A new key gets an empty set. Where `many_are_expected`, as for the kinds of
  // example in one Vmap, that is no sign of trouble until the cache is full.
  Set Find(const TraceKey& key, bool many_are_expected) {
    std::unique_lock lock(mutex_);
    recent_keys_ <<= 1;
    if (const auto found = Position(key); found != sets_.end()) {
      if (found != sets_.begin()) std::rotate(sets_.begin(), found, found + 1);
      return sets_.front();
    }
    const Set set =
        *sets_.insert(sets_.begin(), std::make_shared<const PathSet>(key));
    if (std::ssize(sets_) > options_.cache_size) sets_.pop_back();
    if (!many_are_expected || std::ssize(sets_) == options_.cache_size)
      recent_keys_ |= 1;
    const bool keeps_retracing = std::popcount(recent_keys_) >= kTooManyTraces;
    lock.unlock();
    if (keeps_retracing) {
      WarnOnce(RetracingWarning(
          "a size, or an argument that is not a double, keeps changing. Pad "
          "the arguments to a few sizes, or pass that number as a double"));
    }
    return set;
  }

  // Traces the path of an example and puts it in `set`. Null if there is none.
  PathSet::Path AddPath(Set& set, const ScalarCall& call, size_t example,
                        bool is_batch, bool expects_new = true) {
    TracedPath traced(call, example, OptionsFor(!is_batch));
    std::string& abandoned = traced.recorded.abandoned;
    if (abandoned.empty() && HasImpureVmap(traced, call, example, is_batch))
      abandoned = symbolic::kImpureVmap;
    if (!abandoned.empty()) {
      set->NoteFutileTrace();
      if (!has_warned_) {
        WarnOnce(Text("Trace: a function runs without being compiled, because ",
                      abandoned, traced.recorded.abandoned_at.Text(true), "."));
      }
      return nullptr;
    }
    // Compiled code may round a comparison the other way.
    for (const PathSet::Path& path : set->paths()) {
      if (!path->traced().ComputesSameAs(traced)) continue;
      if (expects_new) set->NoteFutileTrace();
      return nullptr;
    }
    auto path = std::make_shared<const CompiledPath>(std::move(traced), call,
                                                     is_batch, optimizes());
    const std::lock_guard lock(mutex_);
    const auto found = Position(set->key());
    if (found == sets_.end()) return path;
    // Threads that raced to trace one path count as one.
    if (std::ranges::none_of(
            (*found)->paths(), [&](const PathSet::Path& other) {
              return other->traced().ComputesSameAs(path->traced());
            })) {
      *found = std::make_shared<const PathSet>(**found, path);
      ++num_traces_;
    }
    set = *found;
    return path;
  }

  // The body of a Vmap is recorded once for all examples, which is right only
  // if running it more often changes nothing. A short one is tried more often,
  // since a random draw may come out the same.
  bool HasImpureVmap(const TracedPath& traced, const ScalarCall& call,
                     size_t example, bool is_batch) const {
    constexpr int kWork = 20'000;
    const int runs =
        std::clamp(kWork / (traced.recorded.graph.size() + 1), 1, 16);
    symbolic::RecordOptions options =
        OptionsFor(!is_batch, traced.recorded.guards);
    options.num_body_runs = 1 + runs;
    if (traced.recorded.has_vmap)
      return !traced.HasResultOf({call, example, options});
    for (int run = 0; is_batch && run < runs; ++run) {
      if (!traced.ComputesSameAs({call, example, options})) return true;
    }
    return false;
  }

  // Throws if the untraced function does not give what compiled code did.
  void CompareWithEager(const CompiledPath& path, const ScalarCall& call,
                        size_t example, std::span<const double> outputs) {
    constexpr double kTolerance = 1e-6;
    if (call.Agrees(example, path.traced().result.skeleton.get(), outputs,
                    kTolerance))
      return;
    Recheck(path, call, example);
    FailWith(ErrorCode::kFailedPrecondition, "Trace",
             "compared with the untraced function, compiled code gave another "
             "result");
  }

  // Checks the examples that took the path: the first, or if asked to them all.
  void CheckTakers(const CompiledPath& path, const ScalarCall& call,
                   Examples examples,
                   std::span<const CompiledPath::Failure> failures) {
    bool is_first = true;
    for (size_t i = 0; i < examples.count; ++i) {
      if (!failures.empty() && failures[0].example == examples[i]) {
        failures = failures.subspan(1);
        continue;
      }
      if (std::exchange(is_first, false) && IsCheckDue(path))
        Recheck(path, call, examples[i]);
      if (!options_.compare_with_eager) return;
      CompareWithEager(path, call, examples[i], call.OutputsOf(examples[i]));
    }
  }

  bool IsCheckDue(const CompiledPath& path) const {
    if (options_.compare_with_eager || has_gone_stale_) return true;
    if (!options_.recheck) return false;
    const uint64_t call = path.CountCall();
    return call > 1 && std::has_single_bit(call);
  }

  // Traces an example that takes the path again, and throws if that differs.
  void Recheck(const CompiledPath& path, const ScalarCall& call,
               size_t example) {
    const std::lock_guard one_at_a_time(rechecking_);
    if (path.traced().ComputesSameAs(
            {call, example,
             OptionsFor(path.traced().recorded.may_batch, path.guards())}))
      return;
    has_gone_stale_ = true;
    FailStale();
  }

  void WarnOfGuard(const symbolic::PathGuard& guard) {
    if (has_warned_) return;
    WarnOnce(Text(
        "Trace: many calls run without compiled code, because they fail the "
        "guard of ",
        guard.Text(true),
        guard.singular_op != nullptr
            ? ". Keep its operand away from that point, as by adding a small "
              "number."
            : ". Where, abs, and an unqualified min or max need no guard."));
  }

  void WarnOnce(const std::string& warning) {
    if (!has_warned_.exchange(true)) Warn(options_, warning);
  }

  const TraceOptions options_;
  RobustMutex rechecking_;
  Mutex mutex_;
  std::vector<Set> sets_;     // The most recently used first.
  uint16_t recent_keys_ = 0;  // A bit for each recent call.
  std::atomic<int64_t> num_traces_ = 0;
  std::atomic<bool> has_warned_ = false;
  // A check has failed, so from now on every call is checked.
  std::atomic<bool> has_gone_stale_ = false;
};

ScalarCache::ScalarCache(const TraceOptions& options)
    : state_(std::make_unique<State>(options)) {}

ScalarCache::~ScalarCache() = default;

void ScalarCache::Run(const TraceKey& key, const ScalarCall& call) {
  state_->Run(key, call);
}

void ScalarCache::RunBatch(const TraceKey& key, const ScalarCall& call,
                           Examples examples) {
  state_->RunBatch(key, call, examples);
}

void ScalarCache::Compile(const TraceKey& key, const ScalarCall& call,
                          bool is_batch) {
  state_->Compile(key, call, is_batch);
}

int64_t ScalarCache::num_traces() const { return state_->num_traces(); }

}  // namespace tapeflow::internal
