// Lets a function be run a second time with the outcome of the first: the same
// random draws and values of variables, and no second assignment.

#ifndef TAPEFLOW_SRC_TRANSFORMS_EFFECT_JOURNAL_H_
#define TAPEFLOW_SRC_TRANSFORMS_EFFECT_JOURNAL_H_

#include <algorithm>
#include <cstddef>
#include <vector>

#include "src/core/fail.h"
#include "src/core/level.h"
#include "src/core/variable_handle.h"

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

  // From now on effects happen again, except that a variable that was read
  // keeps the value that it was last seen with until it is assigned.
  void Finish() { finished_ = true; }

  void Apply(const OpCall& call) override {
    if (finished_) return ApplyAfterReplay(call);
    Tensor* output = call.outputs.data();
    for (const TensorType& type : InferTypes(call)) {
      if (left_.empty() || left_.front().type() != type) {
        FailWith(ErrorCode::kFailedPrecondition, who_,
                 "called again for its gradient, the function read other "
                 "variables or drew other random tensors than before");
      }
      *output++ = left_.front();
      left_.remove_prefix(1);
    }
    if (&call.op == &kReadVariable) {
      std::erase_if(reads_, IsOf(call.input(0)));
      reads_.push_back({StripTransparent(call.input(0)), call.outputs[0]});
    }
  }

 private:
  struct Read {
    Tensor variable, value;
  };

  struct IsOf {
    explicit IsOf(const Tensor& variable)
        : handle(&StripTransparent(variable).handle()) {}
    bool operator()(const Read& read) const {
      return &read.variable.handle() == handle;
    }

    const AbstractTensorHandle* handle;
  };

  void ApplyAfterReplay(const OpCall& call) {
    if (&call.op == &kReadVariable) {
      const auto read =
          std::find_if(reads_.begin(), reads_.end(), IsOf(call.input(0)));
      if (read == reads_.end()) return ApplyBeneath(call);
      call.outputs[0] = read->value;
      return;
    }
    for (int i = 0; i < call.op.num_variables; ++i)
      std::erase_if(reads_, IsOf(call.input(i)));
    ApplyBeneath(call);
  }

  const char* who_;
  absl::Span<const Tensor> left_;
  std::vector<Read> reads_;
  bool finished_ = false;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TRANSFORMS_EFFECT_JOURNAL_H_
