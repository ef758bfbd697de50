// The exception to the zero rule, in reverse mode.
//
// At a singular point an op's slope is infinite, so an adjoint of zero may hide
// any derivative at all. It stays zero only outside the reach of the op's
// output, and otherwise becomes NaN. Finding the reach takes a sweep of its
// own, which runs only if an op is at such a point.

#ifndef TAPEFLOW_SRC_TAPE_SINGULAR_POINTS_H_
#define TAPEFLOW_SRC_TAPE_SINGULAR_POINTS_H_

#include <cstddef>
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
  // Looks for nothing, and so serves only to call Sweep and Meets.
  SingularPoints(const TapeLevel& level, absl::Span<const TensorId> sources);

  // As a VSpace's. Does nothing and gives false for an op that needs no care.
  bool CallBackward(const Backward& backward, absl::Span<Tensor> dy,
                    absl::Span<const bool> wanted, absl::Span<Tensor> dx) const;

  // The reach of each id that is `sought`, from those of the targets.
  std::vector<Reach> Sweep(const std::vector<bool>& sought,
                           absl::Span<const TensorId> targets,
                           absl::Span<const Reach> reach) const;

  // As MeetsSingularPoint, for all ops that depend on a source.
  Tensor Meets();

  const std::vector<bool>& varies() const { return varies_; }

 private:
  using Entry = OpTapeEntry<Backward>;

  // What the sweep does differently at one op.
  struct Care {
    std::vector<Reach> reach = {};  // Of its outputs, if it may be singular.
    Tensor meets = {};              // For an op with bodies.
    std::vector<SavedValue> values = {};  // In the place of those it saved.
  };

  template <class F>
  auto WithCall(const Entry& entry, F f) const;
  std::vector<bool> Following(std::vector<bool> ids) const;
  bool IsUnderDerivative() const;
  bool HasOnlyFixedMasks(absl::Span<const Tensor> output_gradients) const;
  void HoldUnreached(const Entry& entry, absl::Span<const Reach> reach);

  const TapeLevel& level_;
  // Whether an older transform may differentiate a saved value.
  bool (*may_vary_outside_)(const Tensor&) = IsDifferentiated;
  std::vector<bool> varies_;  // By id: whether it depends on a source.
  std::vector<const Entry*> candidates_;
  std::map<const Backward*, Care> care_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TAPE_SINGULAR_POINTS_H_
