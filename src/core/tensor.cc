#include "tapeflow/core/tensor.h"

#include "src/core/device.h"
#include "src/core/fail.h"
#include "src/core/fork.h"
#include "src/core/host.h"
#include "src/core/level.h"
#include "src/core/narrow_float.h"
#include "src/core/placement.h"
#include "src/core/pool.h"
#include "src/core/ragged.h"
#include "src/core/read.h"
#include "src/core/variable_handle.h"
#include "tapeflow/core/tensor_tree.h"

namespace tapeflow {
namespace internal {

void* AbstractTensorHandle::operator new(size_t bytes) {
  void* block = pool::Allocate(bytes);
  if (block == nullptr)
    FailWith(ErrorCode::kResourceExhausted, "Tensor", "out of memory");
  return block;
}

void AbstractTensorHandle::operator delete(void* block, size_t bytes) {
  pool::Free(block, bytes);
}

// Tracing and compiling rebind copies of their own, which say nothing of the
// user's tensors.
void AbstractTensorHandle::NoteRebinding() const noexcept {
  if (thread_state.tracer == nullptr && !thread_state.is_compiling)
    rebindings_.fetch_add(kOneRebinding, std::memory_order_relaxed);
}

const Tensor& Placeholder() {
  return Singleton([] {
    constexpr bool kValue = false;
    return FromMemory("Placeholder", {DType::kBool, {}}, &kValue);
  });
}

bool HasValues(const Tensor& tensor) {
  const AbstractTensorHandle& root = StripTransparent(tensor).handle();
  return root.level() == 0 &&
         !(root.assignable() && thread_state.tracer != nullptr);
}

Tensor ConcreteValue(const Tensor& tensor, const char* who) {
  const Tensor snapshot = Snapshot(StripTransparent(tensor));
  const Tensor& root = StripTransparent(snapshot);
  if (root.handle().level() == 0) {
    if (thread_state.tracer != nullptr) thread_state.tracer->NoteUse(root);
    return root;
  }
  As<LevelHandle>(root).LiveLevel(who);
  if (root.handle().kind() == HandleKind::kTraced) {
    FailWith(ErrorCode::kFailedPrecondition, who, "a traced ", tensor.type(),
             " tensor has no value while its function is being traced. Return "
             "it from the function and read it after the call, choose between "
             "values with Where or Cond, or run the function eagerly");
  }
  FailWith(ErrorCode::kFailedPrecondition, who, "inside Vmap, a batched ",
           tensor.type(),
           " tensor stands for a value for each example. Return it from the "
           "function and read it after the call, or choose between values with "
           "Where");
}

Tensor HostValue(const Tensor& tensor, const char* who) {
  return OnHost(ConcreteValue(tensor, who));
}

Tensor KnownValue(const Tensor& tensor, const char* who) {
  const Tensor snapshot = Snapshot(StripTransparent(tensor));
  const Tensor& root = StripTransparent(snapshot);
  if (root.handle().level() == 0) return HostValue(root, who);
  Tensor value = As<LevelHandle>(root).LiveLevel(who)->Specialize(root, who);
  if (value.defined()) return value;
  FailWith(ErrorCode::kFailedPrecondition, who,
           "a shape depends on the values of a batched ", tensor.type(),
           " tensor, but inside Vmap all examples have one shape. Leave that "
           "tensor unmapped, or fix the size");
}

std::vector<Tensor> HostValues(const Tensor& tensor, const char* who) {
  const Tensor value = ConcreteValue(tensor, who);
  if (DeviceOf(value).num_components() == 0) return {OnHost(value)};
  const WithoutDeviceScope no_scope;
  std::vector<Tensor> values;
  for (const Tensor& component : DeviceOf(value).Unpack(value)) {
    for (Tensor& each : HostValues(component, who))
      values.push_back(std::move(each));
  }
  return values;
}

namespace {

const Tensor& UntracedRoot(const Tensor& tensor, const char* who) {
  const Tensor& root = StripAllLevels(tensor);
  // An undefined argument is reported by the caller's first use of it.
  if (root.defined() || !tensor.defined()) return root;
  FailWith(ErrorCode::kFailedPrecondition, who,
           "a traced tensor is on no device, since one trace serves them "
           "all. Pass the device to the function, or capture it");
}

}  // namespace
}  // namespace internal

Device Tensor::device() const {
  return Device(internal::DeviceOf(internal::UntracedRoot(*this, "device"))
                    .shared_from_this());
}

Device Tensor::backing_device() const {
  const Tensor& root = internal::UntracedRoot(*this, "backing_device");
  return Device(internal::DeviceOf(root).BackingOf(root).shared_from_this());
}

void Tensor::CheckReadable(const char* reader, DType requested,
                           bool single) const {
  if (!internal::HasValues(*this)) internal::ConcreteValue(*this, reader);
  if (internal::HasUnknownSize(shape())) {
    internal::FailWith(ErrorCode::kFailedPrecondition, reader,
                       "the components of a ", type(),
                       " tensor differ in shape; take it apart with Unpack");
  }
  if (single && size() != 1) {
    internal::Fail(reader, "needs a tensor of one element, got shape ",
                   shape());
  }
  if (requested != dtype() && requested != internal::ComputedDTypeOf(dtype())) {
    internal::Fail(reader, "asked for ", requested, " but the tensor is ",
                   dtype(), "; ask for that type, or Cast it first");
  }
}

void Tensor::CopyTo(const char* reader, DType requested,
                    void* destination) const {
  const Tensor value = internal::HostValue(*this, reader);
  if (requested == dtype()) return internal::ToMemory(value, destination);
  internal::VisitAnyDType(dtype(), [&]<class T>(T) {
    if constexpr (internal::NarrowElement<T>) {
      auto* wide = static_cast<float*>(destination);
      for (const T element : value.ToVector<T>())
        *wide++ = internal::Widened(element);
    }
  });
}

void Tensor::ThrowTooLargeToRead() const {
  internal::FailWith(ErrorCode::kResourceExhausted, "ToVector",
                     "out of memory for a copy of ", type());
}

void Tensor::ThrowUndefined() {
  internal::Fail(
      "Tensor",
      "used an undefined tensor: it was default-constructed or moved from");
}

}  // namespace tapeflow
