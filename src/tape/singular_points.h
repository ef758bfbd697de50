// The exception to the zero rule, in reverse mode.
//
// At a singular point an op's slope is infinite, so an adjoint of zero may hide
// any derivative at all. It stays zero only outside the reach of the op's
// output, and otherwise becomes NaN. Finding the reach takes a sweep of its
// own, which runs only if an op is at such a point.

#ifndef TAPEFLOW_SRC_TAPE_SINGULAR_POINTS_H_
#define TAPEFLOW_SRC_TAPE_SINGULAR_POINTS_H_

#include <map>
#include <vector>

#include "absl/types/span.h"
#include "src/tape/reach.h"
#include "src/tape/tape_level.h"

namespace tapeflow::internal {

class TapeLevel::SingularPoints {
 public:
  // The arguments are those of TapeLevel::Sweep.
  SingularPoints(const TapeLevel& level, absl::Span<const TensorId> targets,
                 absl::Span<const TensorId> sources,
                 absl::Span<const Tensor> output_gradients, BodyReach* body);
  // This one prepares no sweep of gradients. Only Sweep and MeetsAny may be
  // used.
  SingularPoints(const TapeLevel& level, absl::Span<const TensorId> sources);

  // VSpace::CallBackward for an op that needs special treatment. For any other
  // it does nothing, and gives false.
  bool CallBackward(const Backward& backward, absl::Span<Tensor> dy,
                    absl::Span<const bool> wanted, absl::Span<Tensor> dx) const;

  // The reach of each id that is `sought`, from those of the targets.
  std::vector<Reach> Sweep(const std::vector<bool>& sought,
                           absl::Span<const TensorId> targets,
                           absl::Span<const Reach> reach) const;

  // As MeetsSingularPoint, for all ops that depend on a source.
  Tensor MeetsAny();

  const std::vector<bool>& varies() const { return varies_; }

 private:
  using Entry = OpTapeEntry<Backward>;

  // What the sweep does differently at one op.
  struct Override {
    // The reach of its outputs, if it may be singular.
    std::vector<Reach> reach = {};
    // For an op with bodies, whether it is at a singular point.
    Tensor meets = {};
    // If not empty, these replace the values that the op saved.
    std::vector<SavedValue> values = {};
  };

  template <class F>
  auto WithCall(const Entry& entry, F f) const;
  Tensor MeetsAt(const Entry& entry) const;
  bool TakesAnyOf(const Entry& entry, const std::vector<bool>& ids) const;
  std::vector<bool> WithDependents(std::vector<bool> ids) const;
  bool IsUnderDerivative() const;
  bool HasOnlyFixedMasks(absl::Span<const Tensor> output_gradients) const;
  void DetachUnreached(const Entry& entry, absl::Span<const Reach> reach);

  const TapeLevel& level_;
  // Whether an older transform may differentiate a saved value.
  bool (*may_vary_outside_)(const Tensor&) = IsDifferentiated;
  std::vector<bool> varies_;  // By id: whether it depends on a source.
  std::vector<const Entry*> candidates_;
  std::map<const Backward*, Override> overrides_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TAPE_SINGULAR_POINTS_H_
