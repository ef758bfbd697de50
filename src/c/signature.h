// What C can run by name: the public functions, and beneath them the ops of the
// registry.

#ifndef TAPEFLOW_SRC_C_SIGNATURE_H_
#define TAPEFLOW_SRC_C_SIGNATURE_H_

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "src/c/tensor.h"
#include "src/core/op.h"

namespace tapeflow::internal::c {

struct Signature;

// One for each parameter of a Signature.
using Settings = std::vector<std::optional<Attribute>>;

struct Parameter {
  const char* name = nullptr;
  tapeflow_attribute_kind kind = TAPEFLOW_ATTRIBUTE_ANY;
  bool required = true;
  // The default of an integer, a flag, a real or a dtype.
  std::optional<double> fallback = std::nullopt;
};

// A call whose inputs have been counted, and whose required attributes are set.
struct Call {
  const Signature& signature;
  absl::Span<const Tensor> x;
  const Settings& settings;

  // Null if the attribute is not set and has no default.
  const Attribute* Find(std::string_view name) const;

  int64_t Int(std::string_view name) const;
  bool Bool(std::string_view name) const;
  double Double(std::string_view name) const;
  DType Type(std::string_view name) const;
  const std::string& String(std::string_view name) const;
  absl::Span<const int64_t> Ints(std::string_view name,
                                 absl::Span<const int64_t> if_unset = {}) const;
};

// A function of the C++ API. It has one of `one` and `many`.
struct PublicFunction {
  const char* name;
  int num_inputs;  // Or kVariadic.
  std::array<Parameter, 4> parameters;
  Tensor (*one)(const Call& call);
  Tensors (*many)(const Call& call) = nullptr;
};

absl::Span<const PublicFunction> PublicFunctions();

// Signatures are never freed.
struct Signature {
  // Throws if there is no such attribute.
  size_t IndexOf(std::string_view attribute) const;
  Settings Defaults() const;
  bool has_one_output() const;
  Tensors Run(absl::Span<const Tensor> inputs, const Settings& settings) const;

  const char* name;
  int num_inputs;
  std::vector<Parameter> parameters;
  // One of these is null.
  const PublicFunction* function;
  const OpDef* op;
};

// A public function hides an op of the same name.
const Signature& FindSignature(std::string_view name, const char* who);
const Signature& SignatureOf(const OpDef& op);

// Sorted.
const std::vector<const char*>& BuiltInNames();

}  // namespace tapeflow::internal::c

#endif  // TAPEFLOW_SRC_C_SIGNATURE_H_
