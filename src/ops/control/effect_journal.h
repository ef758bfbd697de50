// Lets a function be run a second time with the outcome of the first: the same
// random draws and values of variables, and no second assignment.
//
// A journal lists the outputs of the effects. A branch adds the entries of both
// its bodies, with zeros for the one that did not run, and a loop adds those of
// its body, stacked.

#ifndef TAPEFLOW_SRC_OPS_CONTROL_EFFECT_JOURNAL_H_
#define TAPEFLOW_SRC_OPS_CONTROL_EFFECT_JOURNAL_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "src/core/level.h"
#include "src/core/op.h"

namespace tapeflow::internal {

// The outputs of an op whose bodies have effects, by ops that have none.
// `inputs` are the op's and then its journal. A plain tensor in the place of a
// variable is added to each read of it, and so gets the gradient of the reads.
std::vector<Tensor> RunFromJournal(const OpDef& op, Attributes attributes,
                                   absl::Span<const Tensor> inputs);

// How a journal takes a branch or a loop.
enum class JournalLayout : uint8_t {
  // Effect by effect wherever eager code would run them so. The two runs then
  // agree even if only one of them meets the branch or the loop as an op.
  kAsEager,
  // Always whole, so that the types of the entries follow from the graph.
  kFixed,
};

// Keeps a journal while it lives.
class EffectRecorder final : public AmbientLevel {
 public:
  explicit EffectRecorder(JournalLayout layout = JournalLayout::kAsEager)
      : layout_(layout) {}

  void Apply(const OpCall& call) override;

  const std::vector<Tensor>& outputs() const { return outputs_; }

 private:
  JournalLayout layout_;
  std::vector<Tensor> outputs_;
};

// Answers each effect from an EffectRecorder's outputs while it lives.
class EffectReplayer final : public AmbientLevel {
 public:
  EffectReplayer(const char* who, absl::Span<const Tensor> outputs,
                 JournalLayout layout = JournalLayout::kAsEager)
      : who_(who), left_(outputs), layout_(layout) {}

  // Throws unless the whole journal has been used. From now on effects happen
  // again, except that a variable that was read keeps the value that it was
  // last seen with until it is assigned.
  void Finish();

  void Apply(const OpCall& call) override;

 private:
  struct Read {
    Tensor variable, value;
  };

  [[noreturn]] void ThrowMismatch() const;
  // The next entries, which must have these types.
  absl::Span<const Tensor> Take(absl::Span<const TensorType> types);
  std::vector<Read>::iterator FindRead(const Tensor& variable);
  void ForgetRead(const Tensor& variable);
  void ApplyAfterReplay(const OpCall& call);

  const char* who_;
  absl::Span<const Tensor> left_;
  JournalLayout layout_;
  std::vector<Read> reads_;
  bool finished_ = false;
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_CONTROL_EFFECT_JOURNAL_H_
