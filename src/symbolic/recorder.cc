#include "src/symbolic/recorder.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <utility>

#include "src/core/fail.h"
#include "src/ops/math/elementwise_def.h"
#include "tapeflow/scalar/running_trace.h"
#include "tapeflow/scalar/tags.h"

namespace tapeflow::internal::symbolic {
namespace {

constinit thread_local Recorder* running_recorder = nullptr;

// Unwinds the user's function.
struct Abandoned {};

[[noreturn]] void FailForeignSymbol() {
  FailWith(ErrorCode::kFailedPrecondition, "Trace",
           "a Symbol does not belong to the running trace: it was kept from an "
           "earlier call, or is used on another thread or by another traced "
           "function. Pass it as an argument");
}

// A line in a library's header tells a user little, so the stack is kept too.
Site SiteOf(Line line) {
  const bool is_users =
      line.file != nullptr && std::strstr(line.file, "include/") == nullptr;
  return {line, is_users ? nullptr : CurrentOrigin()};
}

}  // namespace

std::string Site::Text(bool reads_stack) const {
  std::string place = reads_stack && stack != nullptr ? SourceLine(*stack) : "";
  if (place.empty() && line.file != nullptr)
    place = internal::Text(line.file, ":", line.number);
  // The folders are left out, since the text may go into a saved function.
  return place.empty() ? "" : " at " + place.substr(place.rfind('/') + 1);
}

std::string PathGuard::Text(bool reads_stack) const {
  if (singular_op != nullptr)
    return std::string("the test for a singular point of ") + singular_op;
  return (site.line.file == nullptr ? "the conversion to an integer or a bool"
                                    : "the branch") +
         site.Text(reads_stack);
}

Recorder& Recorder::Current() {
  if (running_recorder == nullptr) FailForeignSymbol();
  return *running_recorder;
}

Recorder::Recorder(std::span<const double> inputs, const RecordOptions& options)
    : num_unbatched(options.may_batch ? 0 : 1),
      vector_lanes(options.vector_lanes),
      num_body_runs(options.num_body_runs),
      trace_(scalar::NewTag()),
      num_inputs_(inputs.size()),
      earlier_(options.earlier),
      values_(path_.graph, inputs),
      outer_(std::exchange(running_recorder, this)) {
  path_.may_batch = options.may_batch;
  scalar::trace_abandoner = [](const char* reason) {
    if (running_recorder != nullptr) running_recorder->Abandon(reason);
  };
}

Recorder::~Recorder() { running_recorder = outer_; }

RecordedPath Recorder::Run(absl::FunctionRef<Symbols(SymbolSpan)> body) && {
  constexpr size_t kMaxInputs = size_t{1} << 26;
  if (num_inputs_ > kMaxInputs) {
    FailWith(ErrorCode::kResourceExhausted, "Trace", "the arguments hold ",
             num_inputs_, " doubles, and the limit is ", kMaxInputs,
             ". Trace a Vmap of the function of one example");
  }
  Symbols inputs;
  inputs.reserve(num_inputs_);
  for (size_t i = 0; i < num_inputs_; ++i)
    inputs.push_back(SymbolOf(graph().Input(static_cast<int32_t>(i))));
  try {
    path_.outputs = NodesOf(body(inputs));
  } catch (...) {
    // Once a value was read or guessed, the error may be one of tracing alone.
    if (is_unsure_) NoteAbandoned("it branches inside a very large Vmap");
    if (path_.abandoned.empty()) throw;
  }
  if (!path_.abandoned.empty()) return std::move(path_);
  for (const Id output : path_.outputs)
    path_.fingerprint = Mix(path_.fingerprint, FingerprintOf(output));
  for (const PathGuard& guard : path_.guards)
    path_.guards_fingerprint =
        Mix(path_.guards_fingerprint, FingerprintOf(guard.holds));

  graph().Finish();
  return std::move(path_);
}

Id Recorder::NodeOf(const Symbol& x) {
  if (x.trace() == 0) return graph().Constant(x.value());
  if (x.trace() != trace_) FailForeignSymbol();
  if (graph()[x.node()].varies() && graph()[x.node()].lanes != lanes)
    Abandon(kImpureVmap);
  return x.node();
}

Symbol Recorder::SymbolOf(Id id) const {
  const ScalarNode& node = path_.graph[id];
  return node.op == kConstantOp ? Symbol(node.constant()) : Symbol(trace_, id);
}

std::vector<Id> Recorder::NodesOf(SymbolSpan x) {
  std::vector<Id> ids;
  ids.reserve(x.size());
  for (const Symbol& each : x) ids.push_back(NodeOf(each));
  return ids;
}

Symbols Recorder::SymbolsOf(std::span<const Id> ids) const {
  Symbols symbols;
  symbols.reserve(ids.size());
  for (const Id id : ids) symbols.push_back(SymbolOf(id));
  return symbols;
}

double Recorder::ValueOf(Id id) {
  const std::span<const double> value = values_.Find(id, 1);
  if (value.empty()) Abandon("it branches on the results of a very large Vmap");
  return value[0];
}

// Were the first lane to decide for others that differ, the rest of the
// function would run on wrong numbers.
double Recorder::ValueInAllLanes(Id id, const Site& site) {
  const std::span<const double> all = values_.Find(id, graph()[id].lanes);
  if (std::ranges::adjacent_find(all, std::not_equal_to()) != all.end()) {
    path_.may_work_unbatched =
        !is_abandoned() &&
        int64_t{graph().size() - body_start_} * std::ssize(all) <
            kMaxOperations / 16;
    NoteAbandoned(
        "the examples of a Vmap inside it take different sides of the branch",
        site);
    StopIfAbandoned();
  }
  is_unsure_ = is_unsure_ || all.empty();
  return ValueOf(id);
}

uint64_t Recorder::FingerprintOf(Id id) {
  for (auto next = static_cast<Id>(fingerprints_.size()); next <= id; ++next) {
    const ScalarNode& node = graph()[next];
    uint64_t hash = Mix(1, node.op);
    // The order of commuting operands depends on their ages.
    if (node.commutes()) {
      hash = Mix(hash, fingerprints_[node.operands[0]] +
                           fingerprints_[node.operands[1]]);
    } else {
      for (const Id operand : graph().OperandsOf(next))
        hash = Mix(hash, fingerprints_[operand]);
    }
    if (node.op == kConstantOp || node.op == kInputOp ||
        node.op == kExtractOp) {
      for (int i = node.arity; i < 2; ++i) hash = Mix(hash, node.operands[i]);
    }
    fingerprints_.push_back(hash);
  }
  return fingerprints_[id];
}

double Recorder::Decide(Id id, Line line) {
  guard_of_.resize(graph().size());
  if (guard_of_[id] != 0) return path_.guards[guard_of_[id] - 1].decision;
  PathGuard guard = {.fingerprint = FingerprintOf(id), .site = {line}};
  const size_t position = path_.guards.size();
  // Taking the stack is slow, and the guards of a long loop repeat.
  constexpr size_t kMaxStacks = 64;
  if (position < kMaxStacks) guard.site = SiteOf(line);
  if (position >= earlier_.size() ||
      earlier_[position].fingerprint != guard.fingerprint)
    earlier_ = {};
  guard.decision = earlier_.empty() ? ValueInAllLanes(id, guard.site)
                                    : earlier_[position].decision;
  if (graph()[id].is_bool) {
    guard.holds =
        guard.decision != 0 ? id : graph().Apply<formula::LogicalNot>(id);
  } else if (std::isnan(guard.decision)) {
    guard.holds = graph().Apply<formula::IsNan>(id);
  } else {
    guard.holds =
        graph().Apply<formula::Equal>(id, graph().Constant(guard.decision));
  }
  AddGuard(guard);
  guard_of_[id] = static_cast<int32_t>(path_.guards.size());
  return guard.decision;
}

void Recorder::Assume(Id holds, const char* op) {
  if (!graph().Equals(holds, 1)) AddGuard({.holds = holds, .singular_op = op});
}

// In a batch, a guard holds if it does in every lane.
void Recorder::AddGuard(PathGuard guard) {
  ScalarGraph& g = graph();
  if (const int32_t count = g[guard.holds].lanes; count > 1) {
    const Id zero = g.Constant(0);
    const Id fails = g.Apply(kWhereOp, guard.holds, zero, g.Constant(1));
    guard.holds = g.Apply<formula::Equal>(g.Sum(fails, count), zero);
  }
  path_.guards.push_back(guard);
}

void Recorder::NoteAbandoned(const char* reason, Site site) {
  if (is_abandoned()) return;
  path_.abandoned = reason;
  path_.abandoned_at = std::move(site);
}

void Recorder::Abandon(const char* reason) {
  NoteAbandoned(reason);
  throw Abandoned();
}

void Recorder::StopIfAbandoned() const {
  if (!path_.abandoned.empty()) throw Abandoned();
}

RecordedPath RecordPath(std::span<const double> inputs,
                        const RecordOptions& options,
                        absl::FunctionRef<Symbols(SymbolSpan)> body) {
  RecordedPath path = Recorder(inputs, options).Run(body);
  if (!path.may_work_unbatched) return path;
  // A branch on data that the function captures is no guard in a plain loop.
  try {
    return Recorder(inputs, {.may_batch = false}).Run(body);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kResourceExhausted) throw;
    return path;
  }
}

Symbol Record(int op, const Symbol& a, const Symbol& b, const Symbol& c) {
  Recorder& recorder = Recorder::Current();
  const int arity = op == kWhereOp ? 3
                    : op == kStopGradientOp
                        ? 1
                        : kElementwiseDefs[op].signature.arity;
  const Id first = recorder.NodeOf(a);
  const Id second = arity > 1 ? recorder.NodeOf(b) : kNoNode;
  const Id third = arity > 2 ? recorder.NodeOf(c) : kNoNode;
  return recorder.SymbolOf(recorder.graph().Apply(op, first, second, third));
}

double Guard(const Symbol& x, Line line) {
  Recorder& recorder = Recorder::Current();
  return recorder.Decide(recorder.NodeOf(x), line);
}

double ReadAndAbandon(const Symbol& x, Line line) {
  Recorder& recorder = Recorder::Current();
  const Id id = recorder.NodeOf(x);
  if (!recorder.is_abandoned())
    recorder.NoteAbandoned("it reads a number as a double", SiteOf(line));
  return recorder.ValueOf(id);
}

}  // namespace tapeflow::internal::symbolic
