// What C can run by name: the functions of the C++ API, and beneath them the
// ops of the registry.

#ifndef TAPEFLOW_SRC_C_OP_H_
#define TAPEFLOW_SRC_C_OP_H_

#include <deque>
#include <optional>
#include <string_view>
#include <vector>

#include "src/c/tensor.h"
#include "src/ops/signature.h"
#include "tapeflow/core/device.h"

namespace tapeflow {
class DeviceOp;
}  // namespace tapeflow

namespace tapeflow::internal::c {

// A function hides an op of the same name.
const Signature& FindSignature(std::string_view name, const char* who);
const Signature& SignatureOf(const OpDef& op);

// Sorted.
const std::vector<const char*>& BuiltInNames();

tapeflow_attribute_kind KindOf(const Parameter& parameter);

AttributeValues DefaultsOf(const Signature& signature);

Tensors Run(const Signature& signature, absl::Span<const Tensor> inputs,
            const AttributeValues& settings);

}  // namespace tapeflow::internal::c

struct tapeflow_op {
  explicit tapeflow_op(const tapeflow::internal::Signature& what)
      : signature(what), settings(tapeflow::internal::c::DefaultsOf(what)) {}
  // A call that is under way, for a callback to read.
  tapeflow_op(const tapeflow::internal::OpDef& op,
              tapeflow::internal::Attributes attributes)
      : signature(tapeflow::internal::c::SignatureOf(op)),
        settings(attributes.begin(), attributes.end()) {}

  const tapeflow::internal::Signature& signature;
  tapeflow::internal::AttributeValues settings;
  // A deque, so that what was lent stays where it is as inputs are added.
  std::deque<tapeflow_tensor> inputs;
  // The device that was chosen, and the one for inputs that are not placed.
  std::optional<tapeflow::Device> device;
  tapeflow::Device default_device;
  // Set for the op that an execute hook gets.
  const tapeflow::DeviceOp* on_custom_device = nullptr;
};

#endif  // TAPEFLOW_SRC_C_OP_H_
