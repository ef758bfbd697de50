#include "tapeflow/tape/gradient_registry.h"

#include <algorithm>
#include <utility>

#include "src/core/fail.h"
#include "src/core/variable_handle.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "src/tape/rule.h"

namespace tapeflow {
namespace internal {
namespace {

[[gnu::noinline]] Tensor Conform(const ForwardOperation& op, int input,
                                 const Tensor& gradient) {
  const TensorType& type = op.input_type(input);
  if (op.op().elementwise && gradient.dtype() == type.dtype &&
      gradient.shape() == op.output_type().shape) {
    return SumTo(gradient, type.shape);
  }
  Fail(op.name(), "its gradient function returned ", gradient.type(),
       " for input ", input, ", which is ", type,
       "; a gradient has the shape and dtype of its input");
}

}  // namespace

void RuleTable::Add(std::string_view op, Rule rule) {
  std::atomic<const Rule*>& entry =
      by_index_[FindOp(op, "RegisterGradient").index];
  const std::lock_guard lock(mutex_);
  if (fallback_ == nullptr && entry != nullptr) {
    FailWith(ErrorCode::kAlreadyExists, "RegisterGradient", "'", op,
             "' already has an entry in the default registry; replace it in a "
             "GradientRegistry of your own");
  }
  entry = &rules_.emplace_back(std::move(rule));
}

const RuleTable& RulesOf(const GradientRegistry* registry) {
  return (registry != nullptr ? *registry : GradientRegistry::Default())
      .rules();
}

void ThrowNoGradient(const OpDef& op) {
  FailWith(ErrorCode::kUnimplemented, op.name,
           "has no gradient. Give it one with RegisterGradient, or make it a "
           "constant with MarkNotDifferentiable or StopGradient");
}

void CallBackward(const Rule& rule, const ForwardOperation& op,
                  absl::Span<Tensor> dy, absl::Span<Tensor> dx) {
  rule.backward(op, dy, dx);
  for (int i = 0; i < op.num_inputs(); ++i) {
    if (dx[i].defined() && dx[i].type() != op.input_type(i) && op.wants(i))
      dx[i] = Conform(op, i, dx[i]);
  }
}

}  // namespace internal

using internal::Fail;

std::string_view ForwardOperation::name() const { return op().name; }

void ForwardOperation::ThrowNotKept() const {
  internal::FailWith(ErrorCode::kFailedPrecondition, name(),
                     "its gradient function read a value that its "
                     "GradientReads said it would not");
}

GradientRegistry::GradientRegistry()
    : rules_(std::make_unique<internal::RuleTable>(&Default().rules())) {}

GradientRegistry::GradientRegistry(std::unique_ptr<internal::RuleTable> rules)
    : rules_(std::move(rules)) {}

GradientRegistry::~GradientRegistry() = default;

GradientRegistry& GradientRegistry::Default() {
  static GradientRegistry* const registry = [] {
    auto rules = std::make_unique<internal::RuleTable>(nullptr);
    AddBuiltInRules(*rules);
    return new GradientRegistry(std::move(rules));
  }();
  return *registry;
}

void GradientRegistry::Register(std::string_view op, GradientFunction function,
                                GradientReads reads) {
  if (!function)
    Fail("RegisterGradient", "got an empty function for '", op, "'");
  internal::Rule rule = {.by_user = true};
  rule.reads.fill((reads.inputs ? internal::kReadsInputs : 0) |
                  (reads.outputs ? internal::kReadsOutputs : 0));
  rule.backward = [function = std::move(function)](const ForwardOperation& call,
                                                   absl::Span<Tensor> dy,
                                                   absl::Span<Tensor> dx) {
    for (int i = 0; i < call.num_outputs(); ++i) {
      if (!dy[i].defined()) dy[i] = internal::Filled(call.output_type(i), 0);
    }
    const std::vector<Tensor> gradients = function(call, dy);
    if (gradients.size() != dx.size()) {
      Fail(call.name(), "its gradient function returned ", gradients.size(),
           " gradients for ", dx.size(), " inputs");
    }
    for (size_t i = 0; i < dx.size(); ++i) {
      if (gradients[i].defined()) dx[i] = internal::Snapshot(gradients[i]);
    }
  };
  rules_->Add(op, std::move(rule));
}

void GradientRegistry::MarkNotDifferentiable(std::string_view op) {
  rules_->Add(op, {});
}

void RegisterGradient(std::string_view op, GradientFunction function,
                      GradientReads reads) {
  GradientRegistry::Default().Register(op, std::move(function), reads);
}

void MarkNotDifferentiable(std::string_view op) {
  GradientRegistry::Default().MarkNotDifferentiable(op);
}

}  // namespace tapeflow
