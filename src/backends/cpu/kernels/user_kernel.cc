#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/core/fail.h"
#include "src/ops/user_op.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {

KernelContext::KernelContext(const internal::OpCall& call)
    : ShapeContext(call), outputs_(call.outputs) {}

void* KernelContext::Data(const Tensor& tensor, DType dtype) const {
  if (tensor.dtype() != dtype) {
    internal::Fail(op().name, "its kernel asked for ", dtype, " elements of a ",
                   tensor.type(), " tensor");
  }
  return internal::cpu::Host(tensor).data();
}

void internal::RunUserKernel(const OpCall& call) {
  const auto types = InferTypes(call);
  TensorList inputs;
  for (const Tensor* input : call.inputs) {
    inputs.push_back(cpu::Dense(
        call.op.name,
        call.op.elementwise ? BroadcastTo(*input, types[0].shape) : *input));
  }
  for (size_t i = 0; i < types.size(); ++i) {
    call.outputs[i] = cpu::Allocate(call.op.name, types[i]);
    cpu::FillWithZeros(call.outputs[i]);
  }
  const InputList dense = Borrow(inputs);
  static_cast<const UserOp&>(call.op).definition.kernel(
      KernelContext(call.With(dense)));
}

}  // namespace tapeflow
