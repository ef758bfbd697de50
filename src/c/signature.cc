#include "src/c/signature.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/io/functions/saved_call.h"
#include "src/ops/registry.h"

namespace tapeflow::internal::c {
namespace {

static_assert(TAPEFLOW_ATTRIBUTE_STRING ==
              static_cast<int>(AttributeKind::kString));

// Like a saved file, C is trusted only with ops whose shape rules check all
// that their kernels assume. Those with a body have no fixed count of outputs,
// and MatrixExpDerivative takes memory that is exponential in its inputs.
bool IsCallable(const OpDef& op) {
  return IsSavedByName(op) && !op.crosses_devices &&
         op.num_outputs != kVariadic &&
         op.name != std::string_view("MatrixExpDerivative");
}

struct BuiltIns {
  BuiltIns() {
    for (const PublicFunction& function : PublicFunctions()) {
      Signature signature = {
          function.name, function.num_inputs, {}, &function, nullptr};
      for (const Parameter& parameter : function.parameters) {
        if (parameter.name != nullptr)
          signature.parameters.push_back(parameter);
      }
      by_name.emplace(function.name, std::move(signature));
    }
    for (const OpDef* op : BuiltInOps()) {
      if (IsCallable(*op)) by_name.emplace(op->name, SignatureOf(*op));
    }
    for (const auto& [name, signature] : by_name)
      names.push_back(signature.name);
  }

  std::map<std::string_view, Signature> by_name;
  std::vector<const char*> names;
};

const BuiltIns& GetBuiltIns() {
  return Singleton([] { return BuiltIns(); });
}

Tensors RunOp(const OpDef& op, absl::Span<const Tensor> inputs,
              const Settings& settings) {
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

const Attribute* Call::Find(std::string_view name) const {
  const std::optional<Attribute>& setting = settings[signature.IndexOf(name)];
  return setting ? &*setting : nullptr;
}

int64_t Call::Int(std::string_view name) const {
  return std::get<int64_t>(*Find(name));
}

bool Call::Bool(std::string_view name) const {
  return std::get<bool>(*Find(name));
}

double Call::Double(std::string_view name) const {
  return std::get<double>(*Find(name));
}

DType Call::Type(std::string_view name) const {
  return std::get<DType>(*Find(name));
}

const std::string& Call::String(std::string_view name) const {
  return std::get<std::string>(*Find(name));
}

absl::Span<const int64_t> Call::Ints(std::string_view name,
                                     absl::Span<const int64_t> if_unset) const {
  const Attribute* value = Find(name);
  if (value == nullptr) return if_unset;
  return std::get<Dims>(*value);
}

size_t Signature::IndexOf(std::string_view attribute) const {
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].name == attribute) return i;
  }
  std::string known;
  for (const Parameter& parameter : parameters)
    known += Text(known.empty() ? "'" : ", '", parameter.name, "'");
  FailWith(ErrorCode::kNotFound, name, "has no attribute '", attribute,
           "'; it has ", known.empty() ? "none" : known);
}

Settings Signature::Defaults() const {
  Settings settings(parameters.size());
  for (size_t i = 0; i < settings.size(); ++i) {
    if (!parameters[i].fallback) continue;
    const double value = *parameters[i].fallback;
    switch (parameters[i].kind) {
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

bool Signature::has_one_output() const {
  return op != nullptr ? op->num_outputs == 1 : function->one != nullptr;
}

Tensors Signature::Run(absl::Span<const Tensor> inputs,
                       const Settings& settings) const {
  if (num_inputs == kVariadic && inputs.empty())
    Fail(name, "takes one input or more, got 0");
  if (num_inputs != kVariadic && std::ssize(inputs) != num_inputs)
    Fail(name, "takes ", num_inputs, " inputs, got ", inputs.size());
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].required && !settings[i])
      Fail(name, "needs attribute '", parameters[i].name, "' to be set");
  }
  if (op != nullptr) return RunOp(*op, inputs, settings);
  const Call call = {*this, inputs, settings};
  if (function->many != nullptr) return function->many(call);
  return {function->one(call)};
}

const Signature& SignatureOf(const OpDef& op) {
  static constinit Mutex mutex;
  auto& signatures =
      Singleton([] { return std::map<const OpDef*, Signature>(); });
  const std::lock_guard lock(mutex);
  if (const auto found = signatures.find(&op); found != signatures.end())
    return found->second;
  Signature signature = {op.name, op.num_inputs, {}, nullptr, &op};
  for (const char* name : op.attribute_names) {
    Parameter& parameter = signature.parameters.emplace_back(Parameter{name});
    if (const std::optional<AttributeKind> kind = FixedKindOf(op, name))
      parameter.kind = static_cast<tapeflow_attribute_kind>(*kind);
  }
  return signatures.emplace(&op, std::move(signature)).first->second;
}

const Signature& FindSignature(std::string_view name, const char* who) {
  const auto& built_in = GetBuiltIns().by_name;
  if (const auto found = built_in.find(name); found != built_in.end())
    return found->second;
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

const std::vector<const char*>& BuiltInNames() { return GetBuiltIns().names; }

}  // namespace tapeflow::internal::c
