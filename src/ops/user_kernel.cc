// Runs the kernel of an op that a user has registered, on host memory.

#include <cstring>

#include "src/core/fail.h"
#include "src/core/host.h"
#include "src/core/level.h"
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
  return internal::As<internal::HostHandle>(tensor).data();
}

void internal::RunUserKernel(const OpCall& call) {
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

}  // namespace tapeflow
