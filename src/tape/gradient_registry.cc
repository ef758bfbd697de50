#include "tapeflow/tape/gradient_registry.h"

#include <algorithm>
#include <utility>

#include "src/core/built_ins.h"
#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "src/tape/rule.h"
#include "src/tape/user_rule.h"

namespace tapeflow {
namespace internal {
namespace {

[[gnu::noinline]] Tensor Unbroadcast(const ForwardOperation& op, int input,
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

void RuleTable::Add(const OpDef& op, Rule rule, const char* who) {
  const bool has_entry = Find(op) != nullptr;
  Edit(who, op, [&](Rule& entry) {
    entry = std::move(rule);
    return has_entry;
  });
}

void RuleTable::Edit(const char* who, const OpDef& op,
                     absl::FunctionRef<bool(Rule&)> edit) {
  const std::lock_guard lock(mutex_);
  const Rule* entry = Find(op);
  Rule rule = entry != nullptr ? *entry : Rule();
  const bool is_sealed = entry != nullptr && !entry->by_user;
  if ((edit(rule) || is_sealed) && fallback_ == nullptr) {
    FailWith(ErrorCode::kAlreadyExists, who, "'", op.name,
             "' already has an entry in the default registry; replace it in a "
             "GradientRegistry of your own");
  }
  by_index_[op.index] = &rules_.emplace_back(std::move(rule));
}

Tensor OrZeros(const Tensor& derivative, const TensorType& type) {
  return derivative.defined() ? derivative : Filled(type, 0);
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
      dx[i] = Unbroadcast(op, i, dx[i]);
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

GradientRegistry::GradientRegistry() : GradientRegistry(&Default().rules()) {}

GradientRegistry::GradientRegistry(const internal::RuleTable* fallback)
    : rules_(std::make_unique<internal::RuleTable>(*this, fallback)) {
  if (fallback == nullptr) {
    // This gives each op its index.
    internal::BuiltInOps();
    internal::kBuiltIns.add_rules(*rules_);
  }
}

GradientRegistry::~GradientRegistry() = default;

GradientRegistry& GradientRegistry::Default() {
  return internal::Singleton([] { return GradientRegistry(nullptr); });
}

void GradientRegistry::Register(std::string_view op, GradientFunction function,
                                GradientReads reads) {
  if (!function)
    Fail("RegisterGradient", "got an empty function for '", op, "'");
  const internal::OpDef& def = internal::FindOp(op, "RegisterGradient");
  const internal::Rule* inherited =
      this == &Default() ? nullptr : Default().rules().Find(def);
  const bool is_inherited =
      inherited != nullptr && inherited == rules_->Find(def);
  rules_->Edit("RegisterGradient", def, [&](internal::Rule& rule) {
    const bool replaces = rule.backward && !rule.backward_is_derived;
    // Forward mode must follow the new gradient, and not the one it replaces.
    if (is_inherited) rule = {};
    SetBackward(rule, std::move(function), reads);
    return replaces;
  });
}

void GradientRegistry::RegisterTangent(std::string_view op,
                                       TangentFunction function) {
  if (!function)
    Fail("RegisterTangent", "got an empty function for '", op, "'");
  const internal::OpDef& def = internal::FindOp(op, "RegisterTangent");
  rules_->Edit("RegisterTangent", def, [&](internal::Rule& rule) {
    const bool replaces = rule.forward != nullptr;
    SetForward(rule, std::move(function));
    return replaces;
  });
}

void GradientRegistry::MarkNotDifferentiable(std::string_view op) {
  rules_->Add(internal::FindOp(op, "MarkNotDifferentiable"), {},
              "MarkNotDifferentiable");
}

void RegisterGradient(std::string_view op, GradientFunction function,
                      GradientReads reads) {
  GradientRegistry::Default().Register(op, std::move(function), reads);
}

void RegisterTangent(std::string_view op, TangentFunction function) {
  GradientRegistry::Default().RegisterTangent(op, std::move(function));
}

void MarkNotDifferentiable(std::string_view op) {
  GradientRegistry::Default().MarkNotDifferentiable(op);
}

}  // namespace tapeflow
