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

inline bool IsUntracked(const LevelHandle& handle) {
  return handle.kind() == HandleKind::kTaped &&
         static_cast<const TapedHandle&>(handle).id() == kUntracked;
}

// For the sweep of an op's body, whose caller has looked for singular points.
struct BodyReach {
  // The reach of each target. It is empty if there is no singular point.
  absl::Span<const Reach> targets;
  // The sweep fills in the reach of each source, unless `targets` is empty.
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
  static constexpr int32_t kNoOrigin = -1;

  // The tape's BackwardFunction: a rule, and where its data is. The data of all
  // ops lies in two flat arrays, so that recording allocates nothing of its
  // own.
  struct Backward {
    const OpDef* op;
    const Rule* rule;    // Null if the op has no gradient.
    size_t first_value;  // The inputs, and then the outputs.
    size_t first_attribute;

    uint32_t num_attributes;
    int32_t origin = kNoOrigin;  // An index into origins_.
  };
  class TensorVSpace;
  class SingularPoints;

  Attributes AttributesOf(const Backward& backward) const {
    return {attributes_.data() + backward.first_attribute,
            backward.num_attributes};
  }
  const SavedValue* ValuesOf(const Backward& backward) const {
    return values_.data() + backward.first_value;
  }
  // A recorded op as its rule sees it. `values` has the inputs, then outputs.
  ForwardOperation OperationOf(const Backward& backward,
                               const SavedValue* values,
                               absl::Span<const bool> wanted,
                               size_t num_outputs) const {
    return {rules_,
            *backward.op,
            AttributesOf(backward),
            {values, wanted.size()},
            {values + wanted.size(), num_outputs},
            wanted};
  }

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

// Wraps `gradient` as a constant of each open Tape that has seen `source` but
// not it. Such a tape then differentiates it to zero, where it would otherwise
// refuse a target that it never saw.
Tensor ShowToTapesOf(const Tensor& source, Tensor gradient);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TAPE_TAPE_LEVEL_H_
