// Lets a function be run a second time with the outcome of the first: the same
// random draws and values of variables, and no second assignment.

#ifndef TAPEFLOW_SRC_TRANSFORMS_EFFECT_JOURNAL_H_
#define TAPEFLOW_SRC_TRANSFORMS_EFFECT_JOURNAL_H_

#include <cstddef>
#include <vector>

#include "src/core/fail.h"
#include "src/core/level.h"

namespace tapeflow::internal {

// Notes the outputs of each effect while it lives.
class EffectRecorder final : public AmbientLevel {
 public:
  void Apply(const OpCall& call) override {
    ApplyBeneath(call);
    outputs_.insert(outputs_.end(), call.outputs.begin(), call.outputs.end());
  }

  const std::vector<Tensor>& outputs() const { return outputs_; }

 private:
  std::vector<Tensor> outputs_;
};

// Answers each effect from an EffectRecorder's outputs while it lives.
class EffectReplayer final : public AmbientLevel {
 public:
  EffectReplayer(const char* who, absl::Span<const Tensor> outputs)
      : who_(who), left_(outputs) {}

  void Apply(const OpCall& call) override {
    const auto types = InferTypes(call);
    for (size_t i = 0; i < types.size(); ++i) {
      if (left_.empty() || left_.front().type() != types[i]) {
        FailWith(ErrorCode::kFailedPrecondition, who_,
                 "called again for its gradient, the function read other "
                 "variables or drew other random tensors than before");
      }
      call.outputs[i] = left_.front();
      left_.remove_prefix(1);
    }
  }

 private:
  const char* who_;
  absl::Span<const Tensor> left_;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TRANSFORMS_EFFECT_JOURNAL_H_
