#include <algorithm>
#include <utility>

#include "src/core/boundary.h"
#include "src/ops/primitives.h"
#include "src/tape/tape_level.h"
#include "src/tape/transpose.h"
#include "tapeflow/transforms/tensor_engine.h"

namespace tapeflow::internal {
namespace {

// A value whose tangent is zero has no such handle.
class ForwardHandle final : public LevelHandle {
 public:
  ForwardHandle(const Level& level, Tensor&& value, Tensor&& tangent)
      : LevelHandle(HandleKind::kForward, level, std::move(value)),
        tangent_(std::move(tangent)) {}

  // A value that came through an op with no gradient. As on a tape, that is an
  // error only if its tangent reaches an output.
  ForwardHandle(const Level& level, Tensor&& value, const OpDef& obstacle)
      : LevelHandle(HandleKind::kForward, level, std::move(value)),
        obstacle_(&obstacle) {}

  const Tensor& tangent() const { return tangent_; }
  // Null if the tangent is known.
  const OpDef* obstacle() const { return obstacle_; }

 private:
  Tensor tangent_;
  const OpDef* obstacle_ = nullptr;
};

// A linear op is its own derivative.
void ApplyToTangents(const OpCall& call, absl::Span<Tensor> dx,
                     absl::Span<Tensor> dy) {
  for (size_t i = 0; i < dx.size(); ++i) {
    if (dx[i].defined()) continue;
    const Tensor& input = call.input(i);
    dx[i] = IsFloating(input.dtype()) ? FilledLike(input, 0) : input;
  }
  Apply({call.op, Borrow(dx), call.attributes, dy});
}

}  // namespace

class ForwardLevel final : public Level {
 public:
  explicit ForwardLevel(const RuleTable& rules) : rules_(rules) {}

  Tensor Wrap(Tensor value, Tensor tangent) const {
    return Tensor(
        new ForwardHandle(*this, std::move(value), std::move(tangent)));
  }
  using Level::AddSource;

  void Apply(const OpCall& call) override {
    InputList values(call.inputs.begin(), call.inputs.end());
    TensorList dx(values.size());
    const OpDef* obstacle = nullptr;
    for (size_t i = 0; i < values.size(); ++i) {
      if (!Owns(*values[i])) continue;
      const auto& handle = As<ForwardHandle>(*values[i]);
      values[i] = &handle.beneath();
      dx[i] = handle.tangent();
      if (obstacle == nullptr) obstacle = handle.obstacle();
    }
    const OpCall primal = call.With(values);
    internal::Apply(primal);
    if (std::none_of(call.outputs.begin(), call.outputs.end(),
                     [](const Tensor& y) { return IsFloating(y.dtype()); }))
      return;

    const Rule* rule = rules_.Find(call.op);
    if (rule == nullptr) return Obstruct(call.outputs, call.op);
    if (!rule->backward && !rule->forward) return;
    if (obstacle != nullptr) return Obstruct(call.outputs, *obstacle);
    const SharedOrigin derivative =
        CheckingNumerics() ? DerivativeOrigin(call.op.name) : nullptr;
    const ScopedOrigin origin(derivative);
    TensorList dy(call.outputs.size());
    PushTangents(*rule, primal, absl::MakeSpan(dx), absl::MakeSpan(dy));
    for (size_t i = 0; i < dy.size(); ++i) {
      if (dy[i].defined())
        call.outputs[i] = Wrap(std::move(call.outputs[i]), std::move(dy[i]));
    }
  }

 private:
  void Obstruct(absl::Span<Tensor> outputs, const OpDef& obstacle) const {
    for (Tensor& output : outputs) {
      if (!IsFloating(output.dtype())) continue;
      output = Tensor(new ForwardHandle(*this, std::move(output), obstacle));
    }
  }

  void PushTangents(const Rule& rule, const OpCall& call, absl::Span<Tensor> dx,
                    absl::Span<Tensor> dy) const {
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
    const ForwardOperation op(rules_, call.op, call.attributes,
                              all.first(dx.size()), all.last(dy.size()),
                              wanted);
    if (rule.forward) return rule.forward(op, dx, dy);
    TransposeBackward(rule, op, dx, dy);
  }

  const RuleTable& rules_;
};

ForwardPass::ForwardPass(const GradOptions& options)
    : level_(std::make_unique<ForwardLevel>(RulesOf(options.registry))),
      strict_(options.strict) {}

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
                      Snapshot(StripClosed(tangent, "Jvp")));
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
  if (handle.obstacle() != nullptr) ThrowNoGradient(*handle.obstacle());
  output = handle.beneath();
  return ShowToTapesOf(output, handle.tangent());
}

}  // namespace tapeflow::internal
