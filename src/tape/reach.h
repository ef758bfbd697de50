// Tells a structural zero in a derivative, called a mask, from a slope that
// merely happens to be zero.
//
// The reach of a value is the set of its elements on which a result depends,
// whatever the slopes on the way. Only masks shrink it: an untaken branch, an
// unread element, an op that is constant nearby, a constant factor of zero.
// This file carries that knowledge through one op, using the op's own rule.

#ifndef TAPEFLOW_SRC_TAPE_REACH_H_
#define TAPEFLOW_SRC_TAPE_REACH_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "src/tape/rule.h"

namespace tapeflow::internal {

// A set of a tensor's elements. The empty and the whole set take no tensor.
class Reach {
 public:
  Reach() = default;
  // Where the bool `mask` holds. An undefined one is the empty set.
  explicit Reach(Tensor mask);
  static Reach Whole();

  bool empty() const { return !whole_ && !mask_.defined(); }
  bool whole() const { return whole_; }
  // Undefined for the empty and the whole set.
  const Tensor& mask() const { return mask_; }
  // The set as bools, in the shape of a value of type `like`.
  Tensor Dense(const TensorType& like) const;

  void Add(const Reach& other);

 private:
  Tensor mask_;
  bool whole_ = false;
};

// Whether a mask that has values holds for some element of some component.
bool HoldsAnywhere(const Tensor& mask);

// One bool: whether `mask` holds anywhere, in any example of any Vmap.
Tensor AnyInBatch(const Tensor& mask);

// Sets `any` to `any || mask`, where an undefined tensor is false.
void Unite(Tensor& any, const Tensor& mask);

// One bool: whether the call is at a singular point. Undefined if it cannot be.
Tensor MeetsSingularPoint(const Rule& rule, const ForwardOperation& op);

// Whether a live tape or forward pass is differentiating `tensor`.
bool IsDifferentiated(const Tensor& tensor);

// A recorded op. `varies[i]` says whether input i depends on a source.
struct RecordedCall {
  const RuleTable& rules;
  const Rule& rule;
  const OpDef& op;
  Attributes attributes;
  absl::Span<const SavedValue> inputs;
  absl::Span<const SavedValue> outputs;
  absl::Span<const bool> varies;

  // The call as a rule sees it, where every input that varies is wanted.
  ForwardOperation Operation() const {
    return {rules, op, attributes, inputs, outputs, varies};
  }
};

// The rules of an op such as Scan, which must look into its bodies.
class BodyRules {
 public:
  virtual ~BodyRules() = default;

  // These three do for such an op what the free functions of the same names do.
  virtual bool MayBeSingular(const RuleTable& rules,
                             Attributes attributes) const = 0;
  virtual Tensor MeetsSingularPoint(const ForwardOperation& op) const = 0;
  virtual std::vector<Reach> PullReach(
      const ForwardOperation& op, absl::Span<const Reach> outputs) const = 0;

  // Rule::backward for a call that is at a singular point if `meets` holds.
  virtual std::vector<Tensor> SingularBackward(const ForwardOperation& op,
                                               absl::Span<const Tensor> dy,
                                               absl::Span<const Reach> reach,
                                               const Tensor& meets) const = 0;
  // Rule::forward for tangents that may be those of a singular point.
  virtual std::vector<Tensor> SingularForward(
      const ForwardOperation& op, absl::Span<const Tensor> dx) const = 0;
};

// Whether any call of the op with these attributes could be at a singular
// point.
inline bool MayBeSingular(const RuleTable& rules, const Rule& rule,
                          Attributes attributes) {
  return rule.singular != nullptr ||
         (rule.body != nullptr && rule.body->MayBeSingular(rules, attributes));
}

// The reach of each wanted input, from those of the outputs.
std::vector<Reach> PullReach(const RecordedCall& call,
                             absl::Span<const Reach> outputs,
                             absl::Span<const bool> wanted);

// The same distinction in forward mode. Makes NaN each element of `dy` in which
// a slope that happens to be zero has absorbed the tangent of a singular point.
// `push` is the op's forward rule.
void RestoreAbsorbedTangents(
    const RecordedCall& call, absl::Span<const Tensor> dx,
    absl::Span<Tensor> dy,
    absl::FunctionRef<void(const ForwardOperation&, absl::Span<Tensor> dx,
                           absl::Span<Tensor> dy)>
        push);

// Gives `find()` if the one bool `needed()` is true; undefined means false.
// Otherwise the result is an empty list, or in a trace a list of whole sets.
std::vector<Reach> FindIfNeeded(absl::FunctionRef<Tensor()> needed,
                                absl::FunctionRef<std::vector<Reach>()> find);

// Whether `f` can be run once more unnoticed: it succeeds, has no effect, and
// does not wait for another device or process.
bool IsRepeatable(absl::FunctionRef<void()> f);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_TAPE_REACH_H_
