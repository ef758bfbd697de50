// The level that records tensor ops onto a GradientTape.

#ifndef TAPEFLOW_SRC_TAPE_TAPE_LEVEL_H_
#define TAPEFLOW_SRC_TAPE_TAPE_LEVEL_H_

#include <cstdint>
#include <deque>
#include <vector>

#include "src/core/level.h"
#include "src/core/origin.h"
#include "src/core/pool_allocator.h"
#include "src/tape/reach.h"
#include "src/tape/rule.h"
#include "tapeflow/tape/gradient_tape.h"

namespace tapeflow::internal {

class TapedHandle final : public LevelHandle {
 public:
  TapedHandle(const Level& level, Tensor&& value, TensorId id)
      : LevelHandle(HandleKind::kTaped, level, std::move(value)), id_(id) {}

  // kUntracked for a value that the tape saw made and that has no gradient.
  TensorId id() const { return id_; }

 private:
  TensorId id_;
};

// For the sweep of an op's body, whose caller has looked for singular points.
struct BodyReach {
  // The reach of each target. None at all says that there is no such point.
  absl::Span<const Reach> targets;
  // The sweep sets that of each source, if it was given the targets'.
  std::vector<Reach> sources = {};
};

class TapeLevel : public Level {
 public:
  explicit TapeLevel(const RuleTable& rules);

  void Apply(const OpCall& call) override;

  // A handle for `value`, which must be of an older level, as a new source.
  Tensor Watch(const Tensor& value);

  // kUntracked unless the top handle of `tensor` is this level's.
  TensorId IdOf(const Tensor& tensor) const {
    return Owns(tensor) ? As<TapedHandle>(tensor).id() : kUntracked;
  }
  // `tensor` without this level's handle on top.
  const Tensor& Unwrap(const Tensor& tensor) const {
    // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter)
    return Owns(tensor) ? As<TapedHandle>(tensor).beneath() : tensor;
  }

  // Whether a recorded op sums its gradient over a parallel device. See
  // SeedBeside for what that asks of a sweep.
  bool sums_components() const { return sums_components_; }

  // As GradientTape::ComputeGradient, except that a source that nothing reached
  // has an undefined gradient. Without `body`, the zeros of the output
  // gradients are masks.
  std::vector<Tensor> Sweep(absl::Span<const TensorId> targets,
                            absl::Span<const TensorId> sources,
                            absl::Span<const Tensor> output_gradients,
                            bool persistent, BodyReach* body = nullptr);

  // The reach of each source, from those of the targets.
  std::vector<Reach> ReachOf(absl::Span<const TensorId> sources,
                             absl::Span<const TensorId> targets,
                             absl::Span<const Reach> reach) const;

  // One bool: whether a recorded op is at a singular point. Undefined if none
  // can be.
  Tensor MeetsSingularPoint(absl::Span<const TensorId> sources) const;

 protected:
  // Apply, with the given rule in place of the registry's.
  void ApplyWithRule(const OpCall& call, const Rule* rule);

  // Puts a call whose outputs are set on the tape, and gives the first's id.
  // `inputs` are the call's, unwrapped.
  TensorId Record(const OpCall& call, Inputs inputs,
                  absl::Span<const TensorId> ids, const Rule* rule,
                  Reads reads);

 private:
  // The tape's BackwardFunction: a rule, and where its data is. The data of all
  // ops lies in two flat arrays, so that recording allocates nothing of its
  // own.
  struct Backward {
    const OpDef* op;
    const Rule* rule;    // Null if the op has no gradient.
    size_t first_value;  // The inputs, and then the outputs.
    size_t first_attribute;

    uint32_t num_attributes;
    uint32_t origin = 0;  // One more than its place in origins_, if it has one.
  };
  class Space;
  class SingularPoints;

  // A lasting copy of `type`. Most ops repeat a type, which is then shared.
  const TensorType* Intern(const TensorType& type, const TensorType* likely);

  const RuleTable& rules_;
  GradientTape<Tensor, Backward, const TensorType*, PoolAllocator> tape_;
  std::vector<SavedValue, PoolAllocator<SavedValue>> values_;
  std::vector<Attribute, PoolAllocator<Attribute>> attributes_;
  std::deque<TensorType> types_;
  std::vector<SharedOrigin> origins_;
  std::vector<OpId> may_be_singular_;
  bool sweeping_ = false;
  bool sums_components_ = false;
};

// Shows `gradient` to each open tape that `source` is on and it is not. A
// constant gradient is then a target with derivative zero, and not a stranger.
Tensor ShowToTapesOf(const Tensor& source, Tensor gradient);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TAPE_TAPE_LEVEL_H_
