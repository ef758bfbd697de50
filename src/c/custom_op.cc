#include "tapeflow/ops/custom_op.h"

#include <algorithm>

#include "src/c/op.h"
#include "src/core/fail.h"
#include "tapeflow/tape/gradient_registry.h"

namespace tapeflow::internal::c {
namespace {

// Exposes the op and the attributes that ShapeContext hides from C++ users.
class CallInProgress : public ShapeContext {
 public:
  explicit CallInProgress(const ShapeContext& context)
      : ShapeContext(context) {}

  using ShapeContext::attributes;
  using ShapeContext::op;
};

std::vector<TensorType> CallShapeRule(tapeflow_shape_rule rule, void* user_data,
                                      const ShapeContext& context) {
  const CallInProgress call(context);
  const OpDef& op = call.op();
  const tapeflow_op view(op, call.attributes());
  std::vector<tapeflow_type> inputs(op.num_inputs);
  for (int i = 0; i < op.num_inputs; ++i)
    inputs[i] = TypeToC(context.input_type(i));
  // Invalid, so that an output that the rule forgets is an error.
  std::vector<tapeflow_type> outputs(op.num_outputs,
                                     {TAPEFLOW_UNKNOWN, TAPEFLOW_UNKNOWN, {}});
  CallBack(op.name, [&](tapeflow_status* status) {
    rule(user_data, &view, inputs.data(), outputs.data(), status);
  });
  const std::string who = std::string(op.name) + "'s shape rule";
  std::vector<TensorType> types;
  types.reserve(outputs.size());
  for (const tapeflow_type& output : outputs)
    types.push_back(TypeFromC(who.c_str(), output));
  return types;
}

template <class T>
tapeflow_buffer BufferOf(const TensorType& type, absl::Span<T> elements) {
  return {TypeToC(type), elements.size(),
          const_cast<std::remove_const_t<T>*>(elements.data())};
}

void CallKernel(tapeflow_kernel kernel, void* user_data,
                const KernelContext& context) {
  const CallInProgress call(context);
  const OpDef& op = call.op();
  const tapeflow_op view(op, call.attributes());
  std::vector<tapeflow_buffer> inputs(op.num_inputs);
  for (int i = 0; i < op.num_inputs; ++i) {
    const TensorType& type = context.input_type(i);
    inputs[i] = VisitAnyDType(type.dtype, [&]<class T>(T) {
      return BufferOf(type, context.input<T>(i));
    });
  }
  std::vector<tapeflow_buffer> outputs(op.num_outputs);
  for (int i = 0; i < op.num_outputs; ++i) {
    const TensorType& type = context.output_type(i);
    outputs[i] = VisitAnyDType(type.dtype, [&]<class T>(T) {
      return BufferOf(type, context.output<T>(i));
    });
  }
  CallBack(op.name, [&](tapeflow_status* status) {
    kernel(user_data, &view, inputs.data(), outputs.data(), status);
  });
  // Kernels rely on a bool being 0 or 1, which C does not promise.
  for (const tapeflow_buffer& output : outputs) {
    if (output.type.dtype != TAPEFLOW_BOOL) continue;
    for (uint8_t& byte : absl::MakeSpan(static_cast<uint8_t*>(output.data),
                                        output.num_elements))
      byte = std::min<uint8_t>(byte, 1);
  }
}

Tensors CallGradient(tapeflow_gradient gradient, void* user_data,
                     const ForwardOperation& forward,
                     absl::Span<const Tensor> output_gradients) {
  tapeflow_op view(forward.op(), forward.attributes());
  for (int i = 0; i < forward.num_inputs(); ++i)
    view.inputs.push_back({forward.input(i)});
  tapeflow_list outputs;
  for (int i = 0; i < forward.num_outputs(); ++i)
    outputs.entries.push_back({"", {forward.output(i)}});
  const tapeflow_list dy(output_gradients);
  tapeflow_list dx;
  CallBack(forward.op().name, [&](tapeflow_status* status) {
    gradient(user_data, &view, &outputs, &dy, &dx, status);
  });
  return dx.tensors();
}

OpDefinition DefinitionFromC(const Arguments& args,
                             const tapeflow_op_definition& given) {
  OpDefinition definition = {args.NotNull(given.name, "name"), given.num_inputs,
                             given.num_outputs};
  // The registry knows only ops, and not the functions that would hide this
  // one.
  if (std::ranges::binary_search(BuiltInNames(), definition.name,
                                 std::less<std::string_view>())) {
    FailWith(ErrorCode::kAlreadyExists, args.who(),
             "there is already an op named '", given.name, "'");
  }
  for (const char* name :
       args.Array(given.attributes, given.num_attributes, "attributes")) {
    if (std::ranges::count(definition.attributes,
                           args.NotNull(name, "an attribute's name")) > 0)
      Fail(args.who(), "got attribute '", name, "' twice");
    definition.attributes.emplace_back(name);
  }
  definition.elementwise = given.elementwise != 0;
  if (given.shape != nullptr)
    definition.shape =
        std::bind_front(CallShapeRule, given.shape, given.user_data);
  definition.kernel = std::bind_front(
      CallKernel, args.NotNull(given.kernel, "kernel"), given.user_data);
  return definition;
}

}  // namespace
}  // namespace tapeflow::internal::c

namespace c = tapeflow::internal::c;

tapeflow_code tapeflow_register_op(const tapeflow_op_definition* definition,
                                   tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    tapeflow::RegisterOp(c::DefinitionFromC(
        args, args.Versioned(definition, "definition",
                             &tapeflow_op_definition::user_data)));
  });
}

tapeflow_code tapeflow_register_gradient(const char* op_name,
                                         tapeflow_gradient gradient,
                                         void* user_data,
                                         tapeflow_status* status) {
  return c::Guard(__func__, status, [&](c::Arguments args) {
    tapeflow::RegisterGradient(
        args.NotNull(op_name, "op_name"),
        std::bind_front(c::CallGradient, args.NotNull(gradient, "gradient"),
                        user_data));
  });
}
