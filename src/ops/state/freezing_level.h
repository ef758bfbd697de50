// What keeps a frozen layer from assigning to its own variables.

#ifndef TAPEFLOW_SRC_OPS_STATE_FREEZING_LEVEL_H_
#define TAPEFLOW_SRC_OPS_STATE_FREEZING_LEVEL_H_

#include <utility>
#include <vector>

#include "src/core/level.h"
#include "src/core/op.h"

namespace tapeflow::internal {

// While it lives, assignments to the variables among `tensors` are dropped.
// Other effects go on, so a generator among them still gives new draws.
class FreezingLevel final : public AmbientLevel {
 public:
  explicit FreezingLevel(std::vector<Tensor> tensors)
      : tensors_(std::move(tensors)) {}

  void Apply(const OpCall& call) override;

  // Whether such a level on this thread holds `variable`.
  static bool Freezes(const Tensor& variable);

  // The variables that such levels on this thread hold.
  static std::vector<const AbstractTensorHandle*> Frozen();

  // Whether no other kind of level on this thread takes effects.
  static bool AreAlone();

 private:
  bool Holds(const Tensor& variable) const;

  std::vector<Tensor> tensors_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_STATE_FREEZING_LEVEL_H_
