#include "tapeflow/ops/custom_op.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "src/core/host.h"
#include "src/core/level.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

struct UserOp : OpDef {
  OpDefinition definition;
  std::vector<const char*> names;  // Of the attributes, in `definition`.
};

size_t AttributeIndex(const OpDef& op, std::string_view name) {
  const auto names = op.attribute_names;
  const auto* const found = std::find(names.begin(), names.end(), name);
  if (found != names.end()) return found - names.begin();
  std::string known;
  for (const char* other : names)
    known += Text(known.empty() ? "'" : ", '", other, "'");
  FailWith(ErrorCode::kNotFound, op.name, "has no attribute '", name,
           "'; it has ", known.empty() ? "none" : known);
}

TensorType InferUserOp(const OpCall& call, int output) {
  const OpDefinition& definition =
      static_cast<const UserOp&>(call.op).definition;
  TensorType type;
  if (definition.shape) {
    const std::vector<TensorType> types = definition.shape(ShapeContext(call));
    if (std::ssize(types) != definition.num_outputs) {
      Fail(call.op.name, "its shape rule gave ", types.size(), " types for ",
           definition.num_outputs, " outputs");
    }
    type = types[output];
  } else {
    type = call.input(0).type();
  }
  if (definition.elementwise) {
    for (const Tensor* input : call.inputs)
      CheckSameDType(call.op.name, call.input(0), *input);
    type.shape = BroadcastInputs(call);
  }
  return type;
}

// Calls the user's kernel on host memory.
void RunUserKernel(const OpCall& call) {
  const auto types = InferTypes(call);
  Backend& host = HostBackend();
  TensorList inputs;
  for (const Tensor* input : call.inputs) {
    const Tensor whole =
        call.op.elementwise ? BroadcastTo(*input, types[0].shape) : *input;
    inputs.push_back(As<HostHandle>(whole).dense()
                         ? whole
                         : host.CopyFrom(call.op.name, host, whole));
  }
  for (size_t i = 0; i < types.size(); ++i) {
    call.outputs[i] = host.Allocate(call.op.name, types[i]);
    std::memset(As<HostHandle>(call.outputs[i]).data(), 0,
                call.outputs[i].size() * SizeOf(types[i].dtype));
  }
  const InputList dense = Borrow(inputs);
  static_cast<const UserOp&>(call.op).definition.kernel(
      KernelContext(call.With(dense)));
}

}  // namespace

const Attribute& AttributeReader::Find(std::string_view name) const {
  return attributes_[AttributeIndex(op_, name)];
}

void AttributeReader::ThrowWrongType(std::string_view name) const {
  constexpr const char* kTypes[] = {"an int64_t", "a bool", "a double",
                                    "a DType",    "Dims",   "a string",
                                    "a function"};
  Fail(op_.name, "attribute '", name, "' is ", kTypes[Find(name).index()],
       ", and was read as another type");
}

void AttributeReader::ThrowNoSuch(const char* what, int i, size_t count) const {
  FailWith(ErrorCode::kOutOfRange, op_.name, "has no ", what, " ", i,
           "; it has ", count);
}

}  // namespace internal

using internal::Fail;

ShapeContext::ShapeContext(const internal::OpCall& call)
    : AttributeReader(call.op, call.attributes), inputs_(call.inputs) {}

KernelContext::KernelContext(const internal::OpCall& call)
    : ShapeContext(call), outputs_(call.outputs) {}

void* KernelContext::Data(const Tensor& tensor, DType dtype) const {
  if (tensor.dtype() != dtype) {
    Fail(op().name, "its kernel asked for ", dtype, " elements of a ",
         tensor.type(), " tensor");
  }
  return internal::As<internal::HostHandle>(tensor).data();
}

std::vector<Tensor> Op::Call(absl::Span<const Tensor> inputs,
                             NamedAttributes attributes) const {
  const internal::OpDef& op = *definition_;
  if (std::ssize(inputs) != op.num_inputs) {
    Fail(op.name, "takes ", op.num_inputs, " inputs, got ", inputs.size());
  }
  std::vector<Attribute> ordered(op.attribute_names.size());
  std::vector<int> times_given(ordered.size());
  for (const auto& [name, value] : attributes) {
    const size_t i = internal::AttributeIndex(op, name);
    ordered[i] = value;
    ++times_given[i];
  }
  for (size_t i = 0; i < ordered.size(); ++i) {
    if (times_given[i] != 1) {
      Fail(op.name, "needs attribute '", op.attribute_names[i],
           "' once, got it ", times_given[i], " times");
    }
  }
  std::vector<Tensor> outputs(op.num_outputs);
  internal::Apply(
      {op, internal::Borrow(inputs), ordered, absl::MakeSpan(outputs)});
  return outputs;
}

Tensor Op::operator()(absl::Span<const Tensor> inputs,
                      NamedAttributes attributes) const {
  if (definition_->num_outputs != 1) {
    Fail(definition_->name, "has ", definition_->num_outputs,
         " outputs; use Call");
  }
  return Call(inputs, attributes)[0];
}

Op RegisterOp(OpDefinition definition) {
  if (definition.name.empty() || !definition.kernel)
    Fail("RegisterOp", "an op needs a name and a kernel");
  const int least_inputs = definition.shape && !definition.elementwise ? 0 : 1;
  if (definition.num_inputs < least_inputs || definition.num_outputs < 1) {
    Fail("RegisterOp", "'", definition.name,
         "' needs an output, and an input unless a shape rule gives its shape");
  }
  for (const std::string& name : definition.attributes) {
    if (std::ranges::count(definition.attributes, name) > 1) {
      Fail("RegisterOp", "'", definition.name, "' lists attribute '", name,
           "' twice; the names must differ");
    }
  }
  auto op = std::make_unique<internal::UserOp>();
  op->definition = std::move(definition);
  const OpDefinition& kept = op->definition;
  for (const std::string& name : kept.attributes)
    op->names.push_back(name.c_str());
  static_cast<internal::OpDef&>(*op) = {
      .name = kept.name.c_str(),
      .num_inputs = kept.num_inputs,
      .num_outputs = kept.num_outputs,
      .attribute_names = op->names,
      .infer = internal::InferUserOp,
      .batch = kept.elementwise ? internal::BatchElementwise : nullptr,
      .run = internal::RunUserKernel,
      .linearity = internal::Linearity::kUnknown,
      .elementwise = kept.elementwise,
      .takes_complex = true,
  };
  internal::AddUserOp(*op);
  return Op(*op.release());
}

}  // namespace tapeflow
