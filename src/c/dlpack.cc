#include "tapeflow/io/dlpack.h"

#include "src/c/context.h"
#include "src/c/tensor.h"

namespace c = tapeflow::internal::c;

namespace {

template <class Managed>
tapeflow_tensor* Import(const char* who, const tapeflow_context* context,
                        Managed* managed, tapeflow_status* status) {
  return c::GuardResult(who, status, [&](c::Arguments args) {
    // This comes first, so that the deleter is called even if `context` is
    // null.
    const tapeflow::Tensor tensor =
        tapeflow::FromDLPack(args.NotNull(managed, "managed"));
    return new tapeflow_tensor{args.NotNull(context, "context")->Place(tensor)};
  });
}

}  // namespace

tapeflow_tensor* tapeflow_from_dlpack(const tapeflow_context* context,
                                      DLManagedTensor* managed,
                                      tapeflow_status* status) {
  return Import(__func__, context, managed, status);
}

tapeflow_tensor* tapeflow_from_dlpack_versioned(
    const tapeflow_context* context, DLManagedTensorVersioned* managed,
    tapeflow_status* status) {
  return Import(__func__, context, managed, status);
}

DLManagedTensor* tapeflow_to_dlpack(const tapeflow_tensor* tensor,
                                    tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    return tapeflow::ToDLPack(args.NotNull(tensor, "tensor")->value);
  });
}

DLManagedTensorVersioned* tapeflow_to_dlpack_versioned(
    const tapeflow_tensor* tensor, tapeflow_status* status) {
  return c::GuardResult(__func__, status, [&](c::Arguments args) {
    return tapeflow::ToDLPackVersioned(args.NotNull(tensor, "tensor")->value);
  });
}
