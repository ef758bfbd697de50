// One run of a function on Symbols, and what it leaves: the graph of one path
// through the function, and the guards under which that path is taken.

#ifndef TAPEFLOW_SRC_SYMBOLIC_RECORDER_H_
#define TAPEFLOW_SRC_SYMBOLIC_RECORDER_H_

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "src/core/origin.h"
#include "src/symbolic/node_values.h"
#include "src/symbolic/scalar_graph.h"
#include "tapeflow/symbolic/transforms.h"

namespace tapeflow::internal::symbolic {

// Where the user's code learnt a value.
struct Site {
  // Such as " at model.cc:12", or "". The line may be in a header, as that of
  // std::max is. The stack leads to the user's own if the program has debug
  // information, but reading it starts another process.
  std::string Text(bool reads_stack) const;

  Line line = {};
  SharedOrigin stack = nullptr;
};

struct PathGuard {
  // Such as "the branch at model.cc:12".
  std::string Text(bool reads_stack) const;

  Id holds = kNoNode;  // It has one lane.
  // What the C++ got: a bool as 0 or 1, or a whole number.
  double decision = 1;
  uint64_t fingerprint = 0;  // Of what was decided.
  Site site = {};
  // Null for a branch. Otherwise the guard is that this op is not at a singular
  // point, where only the tape knows which zeros mask it. No other path exists.
  const char* singular_op = nullptr;
};

struct RecordedPath {
  ScalarGraph graph;
  std::vector<Id> outputs;
  std::vector<PathGuard> guards;
  // Each is equal for traces that compute the same outputs, or the same guards.
  uint64_t fingerprint = 0;
  uint64_t guards_fingerprint = 0;
  bool has_vmap = false;
  // If it is not empty, why the rest is of no use.
  std::string abandoned;
  Site abandoned_at;
};

// A reason to abandon a trace.
inline constexpr const char* kImpureVmap =
    "the function of a Vmap changes something outside itself, such as a sum, a "
    "counter or a random generator";

struct RecordOptions {
  bool may_batch = true;
  // How many doubles a vector of the machine code holds. If there is none, or
  // this is 0, a Jacobian does not sweep for several rows or columns at once.
  int32_t vector_lanes = 0;
  // The guards of an earlier trace. While this one meets the same, it takes the
  // same decisions, even where rounding would tip one the other way.
  std::span<const PathGuard> earlier = {};
  int num_body_runs = 1;  // Of each Vmap.
};

// Calls `body` on a Symbol for each of `inputs`.
RecordedPath RecordPath(std::span<const double> inputs,
                        const RecordOptions& options,
                        absl::FunctionRef<Symbols(SymbolSpan)> body);

// A custom gradient.
struct ScalarRule {
  std::vector<Id> arguments;
  std::vector<Id> outputs;
  // What its value reads that is not an argument.
  std::vector<Id> captures;
  Pullback pullback;
};

// The running trace, for the library's side of symbolic/.
class Recorder {
 public:
  // Throws if this thread has none.
  static Recorder& Current();

  Recorder(std::span<const double> inputs, const RecordOptions& options);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  RecordedPath Run(absl::FunctionRef<Symbols(SymbolSpan)> body) &&;

  ScalarGraph& graph() { return path_.graph; }
  Id NodeOf(const Symbol& x);
  Symbol SymbolOf(Id id) const;
  std::vector<Id> NodesOf(SymbolSpan x);
  Symbols SymbolsOf(std::span<const Id> ids) const;

  double ValueOf(Id id);
  // A hash of how the node's value is computed.
  uint64_t FingerprintOf(Id id);
  // Guards the value of `id`, and gives it.
  double Decide(Id id, Line line);
  // Guards that `op` is not at a singular point.
  void Assume(Id holds, const char* op);

  bool may_batch() const { return lanes == 1 && num_unbatched == 0; }
  void NoteVmap() { path_.has_vmap = true; }

  bool is_abandoned() const { return !path_.abandoned.empty(); }
  // The function goes on running, for it may be where nothing can throw.
  void NoteAbandoned(const char* reason, Site site = {});
  [[noreturn]] void Abandon(const char* reason);
  // A derivative of an abandoned trace may be wrong, and keep a loop going.
  void StopIfAbandoned() const;

  // The number of examples in the Vmap whose body is running, or 1.
  int32_t lanes = 1;
  int num_unbatched = 0;  // How many Unbatched are alive.
  const int32_t vector_lanes;
  const int num_body_runs;
  std::deque<ScalarRule> rules;

 private:
  double ValueInAllLanes(Id id, const Site& site);
  void AddGuard(PathGuard guard);

  const uint32_t trace_;
  const size_t num_inputs_;
  std::span<const PathGuard> earlier_;
  RecordedPath path_;
  NodeValues values_;
  std::vector<uint64_t> fingerprints_;  // Of the first nodes.
  // For each node, its position among the guards plus 1, or else 0.
  std::vector<int32_t> guard_of_;
  // A guard was decided by its first lane alone.
  bool is_unsure_ = false;
  Recorder* const outer_;
};

}  // namespace tapeflow::internal::symbolic

#endif  // TAPEFLOW_SRC_SYMBOLIC_RECORDER_H_
