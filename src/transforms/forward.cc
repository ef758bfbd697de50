#include <algorithm>
#include <utility>

#include "src/core/boundary.h"
#include "src/core/hooks.h"
#include "src/core/read.h"
#include "src/ops/primitives.h"
#include "src/tape/reach.h"
#include "src/tape/tape_level.h"
#include "src/tape/transpose.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/transforms/tensor_differentiator.h"

namespace tapeflow::internal {
namespace {

// A value and its tangent. A value whose tangent is zero is not wrapped.
class ForwardHandle final : public LevelHandle {
 public:
  ForwardHandle(const Level& level, Tensor&& value, Tensor&& tangent,
                bool may_be_singular)
      : LevelHandle(HandleKind::kForward, level, std::move(value)),
        tangent_(std::move(tangent)),
        may_be_singular_(may_be_singular) {}

  // A value that came through an op with no gradient. As on a tape, that is an
  // error only if its tangent reaches an output.
  ForwardHandle(const Level& level, Tensor&& value,
                const OpDef& op_without_rule)
      : LevelHandle(HandleKind::kForward, level, std::move(value)),
        op_without_rule_(&op_without_rule) {}

  const Tensor& tangent() const { return tangent_; }
  // Null if the tangent is known.
  const OpDef* op_without_rule() const { return op_without_rule_; }
  // Whether the tangent may have come through a singular point.
  bool may_be_singular() const { return may_be_singular_; }

 private:
  Tensor tangent_;
  const OpDef* op_without_rule_ = nullptr;
  bool may_be_singular_ = false;
};

// A linear op is its own derivative.
void ApplyToTangents(const OpCall& call, absl::Span<Tensor> dx,
                     absl::Span<Tensor> dy) {
  for (size_t i = 0; i < dx.size(); ++i) {
    if (dx[i].defined()) continue;
    const Tensor& input = call.input(i);
    dx[i] = IsDifferentiable(input.dtype()) ? FilledLike(input, 0) : input;
  }
  Apply({call.op, Borrow(dx), call.attributes, dy});
}

bool MayHold(const Tensor& condition) {
  return condition.defined() &&
         (!HasValues(condition) || HoldsAnywhere(condition));
}

// A user's op does not say where its singular points are.
bool MayHaveInfiniteTangent(absl::Span<const Tensor> dy) {
  return std::ranges::any_of(dy, [](const Tensor& tangent) {
    return tangent.defined() && MayHold(AnyInBatch(!IsFinite(tangent)));
  });
}

}  // namespace

class ForwardLevel final : public Level {
 public:
  explicit ForwardLevel(const RuleTable& rules) : rules_(rules) {}

  Tensor Wrap(Tensor value, Tensor tangent, bool may_be_singular) const {
    return Tensor(new ForwardHandle(*this, std::move(value), std::move(tangent),
                                    may_be_singular));
  }
  using Level::AddSource;

  void Apply(const OpCall& call) override {
    InputList values(call.inputs.begin(), call.inputs.end());
    TensorList dx(values.size());
    const OpDef* op_without_rule = nullptr;
    bool singular = false;
    for (size_t i = 0; i < values.size(); ++i) {
      if (!Owns(*values[i])) continue;
      const auto& handle = As<ForwardHandle>(*values[i]);
      values[i] = &handle.beneath();
      dx[i] = handle.tangent();
      singular |= handle.may_be_singular();
      if (op_without_rule == nullptr)
        op_without_rule = handle.op_without_rule();
    }
    const OpCall primal = call.With(values);
    internal::Apply(primal);
    if (std::none_of(
            call.outputs.begin(), call.outputs.end(),
            [](const Tensor& y) { return IsDifferentiable(y.dtype()); }))
      return;

    const Rule* rule = rules_.Find(call.op);
    if (rule == nullptr) return MarkTangentsUnknown(call.outputs, call.op);
    if (!rule->backward && !rule->forward) return;
    if (op_without_rule != nullptr)
      return MarkTangentsUnknown(call.outputs, *op_without_rule);
    const SharedOrigin derivative =
        CheckingNumerics() ? DerivativeOrigin(call.op.name) : nullptr;
    const ScopedOrigin origin(derivative);
    TensorList dy(call.outputs.size());
    PushTangents(*rule, primal, absl::MakeSpan(dx), absl::MakeSpan(dy),
                 singular);
    for (size_t i = 0; i < dy.size(); ++i) {
      if (dy[i].defined())
        call.outputs[i] =
            Wrap(std::move(call.outputs[i]), std::move(dy[i]), singular);
    }
  }

 private:
  void MarkTangentsUnknown(absl::Span<Tensor> outputs,
                           const OpDef& op_without_rule) const {
    for (Tensor& output : outputs) {
      if (!IsDifferentiable(output.dtype())) continue;
      output =
          Tensor(new ForwardHandle(*this, std::move(output), op_without_rule));
    }
  }

  // `singular` is may_be_singular() of the inputs, and becomes the outputs'.
  void PushTangents(const Rule& rule, const OpCall& call, absl::Span<Tensor> dx,
                    absl::Span<Tensor> dy, bool& singular) const {
    if (!rule.forward && !rule.by_user &&
        call.op.linearity == Linearity::kLinear) {
      return ApplyToTangents(call, dx, dy);
    }
    absl::InlinedVector<SavedValue, 4> saved;
    absl::InlinedVector<bool, 4> wanted;
    for (const Tensor* input : call.inputs)
      saved.push_back({*input, &input->type()});
    for (const Tensor& output : call.outputs)
      saved.push_back({output, &output.type()});
    for (const Tensor& tangent : dx) wanted.push_back(tangent.defined());
    const absl::Span<const SavedValue> all = saved;
    const RecordedCall recorded = {rules_,
                                   rule,
                                   call.op,
                                   call.attributes,
                                   all.first(dx.size()),
                                   all.last(dy.size()),
                                   wanted};
    const ForwardOperation op = recorded.Operation();
    if (rule.body != nullptr) {
      singular = singular || MayBeSingular(rules_, rule, call.attributes);
      if (!singular) return rule.forward(op, dx, dy);
      std::ranges::move(rule.body->SingularForward(op, dx), dy.begin());
      return;
    }
    const auto push = [&](const ForwardOperation& at, absl::Span<Tensor> from,
                          absl::Span<Tensor> to) {
      if (rule.forward) return rule.forward(at, from, to);
      TransposeBackward(rule, at, from, to);
    };
    push(op, dx, dy);
    if (singular) {
      RestoreAbsorbedTangents(recorded, dx, dy, push);
    } else if (rule.by_user) {
      singular = MayHaveInfiniteTangent(dy);
    } else if (rule.singular != nullptr) {
      singular = MayHold(MeetsSingularPoint(rule, op));
    }
  }

  const RuleTable& rules_;
};

ForwardPass::ForwardPass(const GradOptions& options, bool may_be_singular)
    : level_(std::make_unique<ForwardLevel>(RulesOf(options.registry))),
      strict_(options.strict),
      may_be_singular_(may_be_singular) {}

ForwardPass::~ForwardPass() = default;

void ForwardPass::Seed(const TreePath* path, Tensor& leaf,
                       const Tensor& tangent) {
  CheckDifferentiable("Jvp", path, leaf);
  if (tangent.type() != leaf.type()) {
    Fail("Jvp", NameInArgument(path), " is ", leaf.type(),
         " but its direction is ", tangent.type());
  }
  level_->AddSource(leaf);
  leaf = level_->Wrap(StripClosed(leaf, "Jvp"),
                      Snapshot(StripClosed(tangent, "Jvp")), may_be_singular_);
}

Tensor ForwardPass::Split(Tensor& output) {
  const Tensor result = ResultWithin(*level_, output, "Jvp");
  if (!level_->Owns(result)) {
    if (strict_)
      Fail("Jvp", "a ", result.type(),
           " output does not depend on the argument, and the options are "
           "strict");
    output = result;
    return ShowToTapesOf(output, FilledLike(result, 0));
  }
  const auto& handle = As<ForwardHandle>(result);
  if (handle.op_without_rule() != nullptr)
    ThrowNoGradient(*handle.op_without_rule());
  output = handle.beneath();
  return ShowToTapesOf(output, handle.tangent());
}

}  // namespace tapeflow::internal
