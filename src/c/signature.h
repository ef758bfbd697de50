// What C can run by name: the functions of the C++ API, and beneath them the
// ops of the registry.

#ifndef TAPEFLOW_SRC_C_SIGNATURE_H_
#define TAPEFLOW_SRC_C_SIGNATURE_H_

#include <string_view>
#include <vector>

#include "src/c/tensor.h"
#include "src/ops/signature.h"

namespace tapeflow::internal::c {

// A function hides an op of the same name.
const Signature& FindSignature(std::string_view name, const char* who);
const Signature& SignatureOf(const OpDef& op);

// Sorted.
const std::vector<const char*>& BuiltInNames();

// Throws if there is no such attribute.
size_t IndexOf(const Signature& signature, std::string_view attribute);

tapeflow_attribute_kind KindOf(const Parameter& parameter);

AttributeValues DefaultsOf(const Signature& signature);

Tensors Run(const Signature& signature, absl::Span<const Tensor> inputs,
            const AttributeValues& settings);

}  // namespace tapeflow::internal::c

#endif  // TAPEFLOW_SRC_C_SIGNATURE_H_
