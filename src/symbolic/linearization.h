// The derivative of a part of the running trace, as a linear map. Applying it
// records the nodes of a reverse or a forward sweep, which can be
// differentiated in their turn.

#ifndef TAPEFLOW_SRC_SYMBOLIC_LINEARIZATION_H_
#define TAPEFLOW_SRC_SYMBOLIC_LINEARIZATION_H_

#include <cstdint>
#include <span>
#include <vector>

#include "src/core/hash_map.h"
#include "src/symbolic/recorder.h"
#include "src/symbolic/scalar_graph.h"

namespace tapeflow::internal::symbolic {

enum class Sweep : uint8_t { kReverse, kForward };

class Linearization {
 public:
  // An entry of a sparse vector.
  struct Entry {
    int32_t index;
    Id value;
  };
  using Entries = std::vector<Entry>;

  // Of `y` by `x`, which is what one call of Watch gave.
  Linearization(Recorder& recorder, std::span<const Id> x, std::vector<Id> y);

  Id num_inputs() const { return num_inputs_; }
  Id num_outputs() const { return static_cast<Id>(outputs_.size()); }
  bool IsUsed(int32_t input) const { return IsNeeded(first_ + input); }
  // Whether every node has one lane, and none is a custom gradient.
  bool is_plain() const { return is_plain_; }

  // dyᵀJ or J dx. A sweep visits only the nodes that its seeds reach, and gives
  // an entry for each input or output among those.
  Entries Apply(Sweep sweep, const Entries& seeds);
  // About how many operations a sweep from these inputs or outputs has.
  int64_t CostOf(Sweep sweep, const Entries& seeds);

 private:
  // What a sweep has gathered for a node.
  struct State {
    Id derivative = kNoNode;
    // Terms from the lanes of a batch, which are still to be summed over.
    Id by_lane = kNoNode;
    int32_t lanes = 0;
    int32_t last_visit = 0;
  };

  bool IsNeeded(Id id) const {
    return id >= first_ && id < end_ && is_needed_[id - first_] != 0;
  }
  bool IsInput(Id id) const { return id < first_ + num_inputs_; }
  State& StateOf(Id id) { return states_[id - first_]; }
  // The nodes through which a node has a derivative.
  std::span<const Id> SourcesOf(Id id) const;

  void FindNeeded();
  void AssumeRegular();
  Id IsLocallyConstant(Id id, int depth);
  void FindUsers();
  std::vector<Id> Reached(Sweep sweep, const Entries& seeds);

  Id Plus(Id sum, Id term);
  Id Scaled(Id id, int operand, Id derivative);
  void AddAdjoint(Id id, Id term, int32_t lanes);
  Id TakeAdjoint(Id id);
  void PullThrough(Id id, Id adjoint);
  void PullThroughRule(Id id);
  Id TangentOf(Id id);
  Id PushThrough(Id id);
  Id PushThroughRule(Id id);
  std::vector<Id> CallPullback(const ScalarRule& rule,
                               const std::vector<Id>& dy);

  Recorder& recorder_;
  ScalarGraph& graph_;
  const std::vector<Id> outputs_;
  // The nodes from first_ to end_ are looked at, and the inputs come first.
  const Id first_;
  const Id num_inputs_;
  Id end_;
  const Id zero_;
  // A node is needed if it lies on a path from an input to an output.
  std::vector<char> is_needed_;
  bool is_plain_ = true;
  std::vector<State> states_;
  int32_t num_visits_ = 0;
  // The users of node first_ + i start at user_starts_[i]. Output j is -1 - j.
  std::vector<int32_t> user_starts_;
  std::vector<Id> users_;
  // The adjoint of each lane of a node, or of each output of a rule.
  HashMap<Id, std::vector<Id>> parts_;
  // The slopes of a rule's output.
  HashMap<Id, std::vector<Id>> rows_;
};

}  // namespace tapeflow::internal::symbolic

#endif  // TAPEFLOW_SRC_SYMBOLIC_LINEARIZATION_H_
