// How an op is differentiated.

#ifndef TAPEFLOW_SRC_TAPE_RULE_H_
#define TAPEFLOW_SRC_TAPE_RULE_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>

#include "absl/functional/function_ref.h"
#include "src/core/fork.h"
#include "src/core/op.h"
#include "tapeflow/tape/gradient_registry.h"

namespace tapeflow::internal {

// A set of an op's values: bit i is input i, and later inputs share bit 30.
using Reads = uint32_t;
inline constexpr Reads kReadsNothing = 0;
inline constexpr Reads kReadsOutputs = Reads{1} << 31;
inline constexpr Reads kReadsInputs = ~kReadsOutputs;
constexpr Reads ReadsInput(size_t i) { return Reads{1} << (i < 30 ? i : 30); }

// Which of an op's zero slopes are masks. See src/tape/reach.h.
enum class Masking : uint8_t {
  // The zeros that its constant inputs cause, whatever the other inputs are.
  kByConstants,
  // No zero is, as in a sum. Unless the op is elementwise, no slope is
  // negative.
  kNone,
  // Every zero is, as in a gather or a maximum. Unless the op is elementwise,
  // no slope is negative.
  kSelects,
  // Every zero is, and slopes have either sign, as in a softmax. In a user's
  // rule a zero is a mask only if it is zero nearby too.
  kWeighs,
  // Its rule cannot be run to find out, so it is taken to mask nothing.
  kUnknown,
};

class BodyRules;

// In both directions an undefined tensor is a zero.
struct Rule {
  // Sets dx[i] for each wanted input, and may move from `dy`. Null means that
  // the op is not differentiable.
  std::function<void(const ForwardOperation&, absl::Span<Tensor> dy,
                     absl::Span<Tensor> dx)>
      backward = nullptr;
  // What `backward` reads for each input's gradient. Later inputs share the
  // last entry.
  std::array<Reads, 3> reads = {};
  // The outputs' tangents. Null means that they are derived from `backward`.
  std::function<void(const ForwardOperation&, absl::Span<const Tensor> dx,
                     absl::Span<Tensor> dy)>
      forward = nullptr;
  // A user's rule need not be the op's true derivative, nor even linear.
  bool by_user = false;
  // `backward` is only the transpose of `forward`.
  bool backward_is_derived = false;
  Masking masking = Masking::kByConstants;
  // The elements of an output that are finite while a slope of theirs is not,
  // or a higher derivative is not. Undefined if there can be none. It may read
  // only what `backward` reads for every input.
  Tensor (*singular)(const ForwardOperation&, int output) = nullptr;
  std::shared_ptr<const BodyRules> body = nullptr;
};

// Safe to read while another thread adds to it.
class RuleTable {
 public:
  RuleTable(const GradientRegistry& registry, const RuleTable* fallback)
      : registry_(registry), fallback_(fallback) {}

  const GradientRegistry& registry() const { return registry_; }

  // Null if the op has no entry.
  const Rule* Find(const OpDef& op) const {
    const Rule* rule = by_index_[op.index].load(std::memory_order_acquire);
    return rule != nullptr || fallback_ == nullptr ? rule : fallback_->Find(op);
  }

  // Only a table with a fallback lets an entry be replaced.
  void Add(const OpDef& op, Rule rule, const char* who = "RegisterGradient");
  // Edits a copy of the op's entry, or of an empty rule. `edit` says whether it
  // replaced anything. Errors name `who`.
  void Edit(const char* who, const OpDef& op,
            absl::FunctionRef<bool(Rule&)> edit);

 private:
  const GradientRegistry& registry_;
  const RuleTable* fallback_;
  std::array<std::atomic<const Rule*>, kMaxOps> by_index_ = {};
  Mutex mutex_;
  std::deque<Rule> rules_;  // Replaced ones too, which a tape may point at.
};

// The rules of `registry`, or the default ones if it is null.
const RuleTable& RulesOf(const GradientRegistry* registry);

[[noreturn]] void ThrowNoGradient(const OpDef& op);

// `derivative`, or zeros of `type` if it is undefined.
Tensor OrZeros(const Tensor& derivative, const TensorType& type);

// Calls the rule, undoes broadcasting, and checks the type of each gradient.
void CallBackward(const Rule& rule, const ForwardOperation& op,
                  absl::Span<Tensor> dy, absl::Span<Tensor> dx);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TAPE_RULE_H_
