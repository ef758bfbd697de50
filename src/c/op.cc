#include "src/c/op.h"

#include <algorithm>
#include <memory>

#include "src/c/context.h"
#include "src/core/device.h"
#include "src/core/fail.h"
#include "src/core/level.h"
#include "tapeflow/ops/placement.h"
#include "tapeflow/transforms/infer_types.h"

namespace tapeflow::internal::c {
namespace {

TensorSpec SpecFromC(const char* who, const tapeflow_type& type) {
  if (type.rank == TAPEFLOW_UNKNOWN)
    return TensorSpec::OfUnknownRank(DTypeFromC(who, type.dtype));
  const TensorType known = TypeFromC(who, type);
  return {known.dtype, known.shape};
}

std::vector<tapeflow_type> Infer(const char* who, const tapeflow_op& op,
                                 absl::Span<const tapeflow_type> inputs) {
  const OpDef* definition = op.signature.op;
  std::vector<TensorSpec> specs;
  specs.reserve(inputs.size());
  for (const tapeflow_type& input : inputs) {
    specs.push_back(SpecFromC(who, input));
    specs.back().is_variable =
        definition != nullptr && std::ssize(specs) <= definition->num_variables;
  }
  const auto run = [&](const Tensors& x) {
    return Run(op.signature, x, op.settings);
  };
  std::vector<tapeflow_type> types;
  for (const TensorSpec& spec : InferFlatTypes(run, specs)) {
    types.push_back(TypeToC({spec.dtype, spec.shape}));
    if (!spec.rank_known) types.back().rank = TAPEFLOW_UNKNOWN;
  }
  return types;
}

// A scope also places the constants that a function makes for itself, so there
// is none if the inputs already say where it runs.
Tensors RunByDefaultOn(const Device& device, const Signature& signature,
                       const Tensors& inputs, const AttributeValues& settings) {
  const auto is_host = [](const Device& other) {
    return other.shared().get() == &HostDevice();
  };
  std::optional<DeviceScope> scope;
  if (!is_host(device) && thread_state.tracer == nullptr &&
      std::ranges::all_of(inputs, is_host, &Tensor::device))
    scope.emplace(device);
  return Run(signature, inputs, settings);
}

Tensors RunWherePlaced(const tapeflow_op& op) {
  Tensors inputs;
  inputs.reserve(op.inputs.size());
  for (const tapeflow_tensor& input : op.inputs) inputs.push_back(input.value);
  if (op.device) inputs = CopyTo(inputs, *op.device);
  const Tensors outputs = RunByDefaultOn(op.device.value_or(op.default_device),
                                         op.signature, inputs, op.settings);
  // A trace keeps no scope, and an op with no input has nothing to follow.
  return op.device && inputs.empty() ? CopyTo(outputs, *op.device) : outputs;
}

}  // namespace
}  // namespace tapeflow::internal::c

namespace c = tapeflow::internal::c;

const char* tapeflow_built_in_op(size_t index) {
  return c::GuardResult(nullptr, [&] {
    const std::vector<const char*>& names = c::BuiltInNames();
    return index < names.size() ? names[index] : nullptr;
  });
}

tapeflow_op* tapeflow_op_new(const tapeflow_context* context, const char* name,
                             tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    args.NotNull(context, "context");
    auto op = std::make_unique<tapeflow_op>(
        c::FindSignature(args.NotNull(name, "name"), args.who()));
    op->default_device = context->devices[0];
    return op.release();
  });
}

void tapeflow_op_delete(tapeflow_op* op) { delete op; }

const char* tapeflow_op_name(const tapeflow_op* op) {
  return op == nullptr ? nullptr : op->signature.name;
}

tapeflow_code tapeflow_op_add_input(tapeflow_op* op,
                                    const tapeflow_tensor* input,
                                    tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    args.NotNull(op, "op")->inputs.push_back(*args.NotNull(input, "input"));
  });
}

size_t tapeflow_op_num_inputs(const tapeflow_op* op) {
  return op == nullptr ? 0 : op->inputs.size();
}

const tapeflow_tensor* tapeflow_op_input(const tapeflow_op* op, size_t index,
                                         tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    const auto& inputs = args.NotNull(op, "op")->inputs;
    return &inputs[args.Index(index, inputs.size())];
  });
}

tapeflow_list* tapeflow_op_run(const tapeflow_op* op, tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    return new tapeflow_list(c::RunWherePlaced(*args.NotNull(op, "op")));
  });
}

tapeflow_tensor* tapeflow_run(const tapeflow_context* context, const char* name,
                              const tapeflow_tensor* const* inputs,
                              size_t num_inputs, tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    args.NotNull(context, "context");
    const tapeflow::internal::Signature& signature =
        c::FindSignature(args.NotNull(name, "name"), args.who());
    if (!signature.has_one_output) {
      tapeflow::internal::Fail(
          args.who(), "'", name,
          "' does not have one output; use tapeflow_op_run");
    }
    c::Tensors outputs =
        c::RunByDefaultOn(context->devices[0], signature,
                          c::TensorsFromC(args, inputs, num_inputs, "inputs"),
                          c::DefaultsOf(signature));
    return new tapeflow_tensor{std::move(outputs[0])};
  });
}

tapeflow_code tapeflow_op_infer(const tapeflow_op* op,
                                const tapeflow_type* inputs, size_t num_inputs,
                                tapeflow_type* outputs, size_t* num_outputs,
                                tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    c::GiveTypes(args,
                 c::Infer(args.who(), *args.NotNull(op, "op"),
                          args.Array(inputs, num_inputs, "inputs")),
                 outputs, num_outputs);
  });
}
