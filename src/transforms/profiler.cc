#include "tapeflow/transforms/profiler.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <iomanip>
#include <map>
#include <mutex>
#include <sstream>
#include <string_view>
#include <tuple>
#include <utility>

#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/core/hooks.h"
#include "src/graph/text.h"

namespace tapeflow {
namespace internal {

using Clock = std::chrono::steady_clock;

struct Recording {
  struct Event {
    const OpProfile* op;
    Clock::time_point start, end;
    int64_t bytes;
    int thread;
  };

  int64_t max_events = 0;
  Clock::time_point start = Clock::now();
  std::map<std::string, OpProfile, std::less<>> ops = {};
  std::deque<Event> events = {};
  int64_t dropped_events = 0;
};

namespace {

// Guards `active` and every Recording.
constinit Mutex recording_mutex;
constinit Recording* active = nullptr;

// An op that is running on this thread.
struct Frame {
  explicit Frame(const OpDef& running)
      : op(&running), parent(std::exchange(innermost, this)) {}
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame() { innermost = parent; }

  // Whether another call of this op is running it, and so counts its time in
  // the op's total already.
  bool IsInsideSameOp() const {
    for (const Frame* frame = parent; frame != nullptr; frame = frame->parent) {
      if (frame->op == op) return true;
    }
    return false;
  }

  static inline thread_local Frame* innermost = nullptr;
  const OpDef* op;
  Frame* parent;
  Clock::duration in_children = {};
};

int ThreadNumber() {
  static std::atomic<int> count = 0;
  thread_local const int number = ++count;
  return number;
}

// A view, or a tensor that is only handed on, takes no memory.
int64_t BytesWritten(const OpCall& call) {
  int64_t bytes = 0;
  for (const Tensor& output : call.outputs) {
    if (!output.defined()) continue;
    const AbstractTensorHandle& handle = output.handle();
    if (call.planned ||
        (handle.kind() == HandleKind::kBuffer && handle.unique()))
      bytes += output.size() * static_cast<int64_t>(SizeOf(output.dtype()));
  }
  return bytes;
}

double Seconds(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

std::string Microseconds(Clock::duration duration) {
  return NumberText(
      std::chrono::duration<double, std::micro>(duration).count());
}

void Record(const OpCall& call, const Frame& frame, Clock::time_point start,
            Clock::time_point end) {
  const int64_t bytes = BytesWritten(call);
  const std::lock_guard lock(recording_mutex);
  if (active == nullptr || start < active->start) return;
  auto found = active->ops.find(std::string_view(call.op.name));
  if (found == active->ops.end())
    found = active->ops.emplace(call.op.name, OpProfile{call.op.name}).first;
  OpProfile& op = found->second;
  ++op.calls;
  op.self_seconds += Seconds(end - start - frame.in_children);
  if (!frame.IsInsideSameOp()) op.total_seconds += Seconds(end - start);
  op.bytes += bytes;
  op.max_bytes = std::max(op.max_bytes, bytes);
  if (std::ssize(active->events) < active->max_events) {
    active->events.push_back({&op, start, end, bytes, ThreadNumber()});
  } else {
    ++active->dropped_events;
  }
}

void RunProfiled(const OpCall& call, OpRunner run) {
  Frame frame(call.op);
  const Clock::time_point start = Clock::now();
  run(call);
  Record(call, frame, start, Clock::now());
  // The clock is read again, so that the parent's own time leaves out the cost
  // of recording.
  if (frame.parent != nullptr)
    frame.parent->in_children += Clock::now() - start;
}

}  // namespace
}  // namespace internal

Profiler::Profiler(ProfilerOptions options)
    : recording_(std::make_unique<internal::Recording>()) {
  if (options.max_events < 0) {
    internal::Fail("Profiler", "max_events must be at least 0, got ",
                   options.max_events);
  }
  recording_->max_events = options.max_events;
  const std::lock_guard lock(internal::recording_mutex);
  if (internal::active != nullptr) {
    internal::FailWith(ErrorCode::kFailedPrecondition, "Profiler",
                       "another profiler is recording; Stop it first");
  }
  internal::active = recording_.get();
  internal::profiler_hook = internal::RunProfiled;
}

Profiler::~Profiler() { Stop(); }

void Profiler::Stop() {
  const std::lock_guard lock(internal::recording_mutex);
  if (internal::active != recording_.get()) return;
  internal::active = nullptr;
  internal::profiler_hook = nullptr;
}

std::vector<OpProfile> Profiler::ops() const {
  std::vector<OpProfile> all;
  const std::lock_guard lock(internal::recording_mutex);
  for (const auto& [name, op] : recording_->ops) all.push_back(op);
  std::sort(all.begin(), all.end(), [](const auto& a, const auto& b) {
    return std::tie(b.self_seconds, a.name) < std::tie(a.self_seconds, b.name);
  });
  return all;
}

std::string Profiler::ToChromeTrace() const {
  using internal::Microseconds;
  const std::lock_guard lock(internal::recording_mutex);
  std::string json = R"({"traceEvents":[)";
  const char* separator = "\n";
  for (const internal::Recording::Event& event : recording_->events) {
    json += std::exchange(separator, ",\n");
    json += R"({"name":)" + internal::JsonString(event.op->name);
    json += R"(,"ph":"X","pid":1,"tid":)" + std::to_string(event.thread);
    json += R"(,"ts":)" + Microseconds(event.start - recording_->start);
    json += R"(,"dur":)" + Microseconds(event.end - event.start);
    json += R"(,"args":{"bytes":)" + std::to_string(event.bytes) + "}}";
  }
  json += '\n';
  json += R"(],"displayTimeUnit":"ns","otherData":{"dropped_events":)";
  return json + std::to_string(recording_->dropped_events) + "}}\n";
}

std::ostream& operator<<(std::ostream& out, const Profiler& profiler) {
  const std::vector<OpProfile> ops = profiler.ops();
  double seconds = 0;
  for (const OpProfile& op : ops) seconds += op.self_seconds;
  // A stream of its own leaves the caller's format alone.
  std::ostringstream table = internal::ClassicStream();
  table << std::fixed << std::setprecision(1);
  const auto row = [&](const std::string& name, const auto&... cells) {
    ((table << std::setw(11) << cells << ' '), ...);
    table << ' ' << name << '\n';
  };
  row("op", "self us", "self %", "total us", "calls", "KiB", "max KiB");
  for (const OpProfile& op : ops) {
    row(internal::Printable(op.name), op.self_seconds * 1e6,
        seconds > 0 ? 100 * op.self_seconds / seconds : 0,
        op.total_seconds * 1e6, op.calls, static_cast<double>(op.bytes) / 1024,
        static_cast<double>(op.max_bytes) / 1024);
  }
  return out << table.str();
}

}  // namespace tapeflow
