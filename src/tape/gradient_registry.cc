#include "tapeflow/tape/gradient_registry.h"

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "src/core/built_ins.h"
#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/core/variable_handle.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "src/tape/rule.h"
#include "src/tape/transpose.h"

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

// `kind` is "gradient" or "tangent".
void TakeResults(const ForwardOperation& op, const std::vector<Tensor>& results,
                 absl::Span<Tensor> places, const char* kind,
                 const char* for_what) {
  if (results.size() != places.size()) {
    Fail(op.name(), "its ", kind, " function returned ", results.size(), " ",
         kind, "s for ", places.size(), " ", for_what);
  }
  for (size_t i = 0; i < places.size(); ++i) {
    if (results[i].defined()) places[i] = Snapshot(results[i]);
  }
}

void CallTangentFunction(const TangentFunction& function,
                         const ForwardOperation& op,
                         absl::Span<const Tensor> dx, absl::Span<Tensor> dy) {
  std::vector<Tensor> tangents;
  tangents.reserve(op.num_inputs());
  for (int i = 0; i < op.num_inputs(); ++i)
    tangents.push_back(OrZeros(dx[i], op.input_type(i)));
  TakeResults(op, function(op, tangents), dy, "tangent", "outputs");
  for (int i = 0; i < op.num_outputs(); ++i) {
    if (!IsDifferentiable(op.output_type(i).dtype)) dy[i] = Tensor();
    if (dy[i].defined() && dy[i].type() != op.output_type(i)) {
      Fail(op.name(), "its tangent function returned ", dy[i].type(),
           " for output ", i, ", which is ", op.output_type(i));
    }
  }
}

// What the library knows of the op's own slopes need not hold of a user's.
void HandToUser(Rule& rule) {
  rule.by_user = true;
  rule.masking = Masking::kWeighs;
  rule.singular = nullptr;
  rule.body = nullptr;
}

void SetBackward(Rule& rule, GradientFunction function, GradientReads reads) {
  HandToUser(rule);
  rule.backward_is_derived = false;
  rule.reads.fill((reads.inputs ? kReadsInputs : 0) |
                  (reads.outputs ? kReadsOutputs : 0));
  rule.backward = [function = std::move(function)](const ForwardOperation& op,
                                                   absl::Span<Tensor> dy,
                                                   absl::Span<Tensor> dx) {
    for (int i = 0; i < op.num_outputs(); ++i)
      dy[i] = OrZeros(dy[i], op.output_type(i));
    TakeResults(op, function(op, dy), dx, "gradient", "inputs");
  };
}

// If the rule has no gradient function of its own, it gets the transpose of
// this tangent function.
void SetForward(Rule& rule, TangentFunction function) {
  HandToUser(rule);
  rule.forward = [function = std::move(function)](const ForwardOperation& op,
                                                  absl::Span<const Tensor> dx,
                                                  absl::Span<Tensor> dy) {
    CallTangentFunction(function, op, dx, dy);
  };
  if (rule.backward && !rule.backward_is_derived) return;
  rule.backward_is_derived = true;
  rule.reads.fill(kReadsInputs | kReadsOutputs);
  rule.backward = [forward = rule.forward](const ForwardOperation& op,
                                           absl::Span<Tensor> dy,
                                           absl::Span<Tensor> dx) {
    std::vector<const TensorType*> domain;
    domain.reserve(op.num_inputs());
    for (int i = 0; i < op.num_inputs(); ++i)
      domain.push_back(op.wants(i) ? &op.input_type(i) : nullptr);
    const auto push = [&](absl::Span<Tensor> tangents) {
      TensorList results(dy.size());
      forward(op, tangents, absl::MakeSpan(results));
      return results;
    };
    const TensorList gradients = ApplyTranspose(
        op.rules(),
        {op.op().name,
         "reverse mode needs a tangent function that is linear in dx", domain,
         push, /*by_user=*/true, [&](int i) { return op.input(i); }},
        dy);
    std::copy(gradients.begin(), gradients.end(), dx.begin());
  };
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
    internal::SetBackward(rule, std::move(function), reads);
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
    internal::SetForward(rule, std::move(function));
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
