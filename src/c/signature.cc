// Finds and runs the signatures of src/c/op.h.

#include <algorithm>
#include <map>
#include <mutex>

#include "src/c/op.h"
#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/io/functions/function_file.h"
#include "src/ops/registry.h"

namespace tapeflow::internal::c {
namespace {

static_assert(TAPEFLOW_ATTRIBUTE_STRING ==
              static_cast<int>(AttributeKind::kString));

// C can run what a file can hold, if it has a fixed count of outputs, which
// an op with a body does not.
bool IsCallable(const OpDef& op) {
  return IsSavedByName(op) && !op.crosses_devices &&
         op.num_outputs != kVariadic;
}

struct Callables {
  Callables() {
    for (const Signature& function : BuiltInFunctions())
      by_name.emplace(function.name, &function);
    for (const OpDef* op : BuiltInOps()) {
      if (IsCallable(*op)) by_name.emplace(op->name, &SignatureOf(*op));
    }
    for (const auto& [name, signature] : by_name)
      names.push_back(signature->name);
  }

  std::map<std::string_view, const Signature*> by_name;
  std::vector<const char*> names;
};

const Callables& BuiltInCallables() {
  return Singleton([] { return Callables(); });
}

Tensors RunOp(const OpDef& op, absl::Span<const Tensor> inputs,
              const AttributeValues& settings) {
  if (!IsCallable(op))
    FailWith(ErrorCode::kUnimplemented, op.name, "cannot be run from C");
  std::vector<Attribute> attributes;
  attributes.reserve(settings.size());
  for (const auto& setting : settings) attributes.push_back(*setting);
  for (int i = 0; i < op.num_variables; ++i) {
    if (!inputs[i].handle().assignable())
      Fail(op.name, "needs a variable as input ", i, ", got a plain tensor");
  }
  Tensors outputs(op.num_outputs);
  Apply({op, Borrow(inputs), attributes, absl::MakeSpan(outputs)});
  return outputs;
}

}  // namespace

tapeflow_attribute_kind KindOf(const Parameter& parameter) {
  return parameter.kind ? static_cast<tapeflow_attribute_kind>(
                              std::min(*parameter.kind, AttributeKind::kBody))
                        : TAPEFLOW_ATTRIBUTE_ANY;
}

AttributeValues DefaultsOf(const Signature& signature) {
  const std::vector<Parameter>& parameters = signature.parameters;
  AttributeValues settings(parameters.size());
  for (size_t i = 0; i < settings.size(); ++i) {
    if (!parameters[i].fallback) continue;
    const double value = *parameters[i].fallback;
    switch (KindOf(parameters[i])) {
      case TAPEFLOW_ATTRIBUTE_INT:
        settings[i].emplace(static_cast<int64_t>(value));
        break;
      case TAPEFLOW_ATTRIBUTE_BOOL:
        settings[i].emplace(value != 0);
        break;
      case TAPEFLOW_ATTRIBUTE_DTYPE:
        settings[i].emplace(static_cast<DType>(static_cast<int>(value)));
        break;
      default:
        settings[i].emplace(value);
    }
  }
  return settings;
}

Tensors Run(const Signature& signature, absl::Span<const Tensor> inputs,
            const AttributeValues& settings) {
  const char* name = signature.name;
  const int num_inputs = signature.num_inputs;
  const std::vector<Parameter>& parameters = signature.parameters;
  if (num_inputs == kVariadic && inputs.empty())
    Fail(name, "takes one input or more, got 0");
  if (num_inputs != kVariadic && std::ssize(inputs) != num_inputs)
    Fail(name, "takes ", num_inputs, " inputs, got ", inputs.size());
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].required && !settings[i])
      Fail(name, "needs attribute '", parameters[i].name, "' to be set");
  }
  if (signature.op != nullptr) return RunOp(*signature.op, inputs, settings);
  ArgumentReader arguments(signature, inputs, settings);
  return signature.invoke(signature.function, arguments);
}

const Signature& SignatureOf(const OpDef& op) {
  static constinit Mutex mutex;
  auto& signatures =
      Singleton([] { return std::map<const OpDef*, Signature>(); });
  const std::lock_guard lock(mutex);
  if (const auto found = signatures.find(&op); found != signatures.end())
    return found->second;
  Signature signature = {.name = op.name,
                         .num_inputs = op.num_inputs,
                         .has_one_output = op.num_outputs == 1,
                         .op = &op};
  signature.parameters.assign(op.attribute_names.begin(),
                              op.attribute_names.end());
  for (size_t i = 0; i < op.attribute_kinds.size(); ++i)
    signature.parameters[i].kind = op.attribute_kinds[i];
  return signatures.emplace(&op, std::move(signature)).first->second;
}

const Signature& FindSignature(std::string_view name, const char* who) {
  const auto& built_in = BuiltInCallables().by_name;
  if (const auto found = built_in.find(name); found != built_in.end())
    return *found->second;
  const OpDef* op = nullptr;
  try {
    op = &FindOp(name, who);
  } catch (const Error&) {
    FailWith(ErrorCode::kNotFound, who, "there is no op named '", name,
             "'. tapeflow_built_in_op lists the names, and "
             "tapeflow_register_op adds one");
  }
  if (!IsCallable(*op)) {
    FailWith(ErrorCode::kUnimplemented, who, "'", name,
             "' can be called only from C++, or within a saved function");
  }
  return SignatureOf(*op);
}

const std::vector<const char*>& BuiltInNames() {
  return BuiltInCallables().names;
}

}  // namespace tapeflow::internal::c
