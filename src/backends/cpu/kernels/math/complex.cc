// Between a complex tensor, whose parts alternate in memory, and two real ones.

#include "tapeflow/ops/complex.h"

#include <atomic>
#include <mutex>
#include <utility>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/view_handle.h"
#include "src/core/fork.h"

namespace tapeflow::internal::cpu {
namespace {

// All three tensors are dense.
void Interleave(const Parts& parts, const Tensor& z) {
  VisitFloating(parts.re.dtype(), [&]<class T>(T) {
    const T* const re = Data<T>(parts.re);
    const T* const im = Data<T>(parts.im);
    T* const out = Data<T>(z);
    ParallelFor(z.size(), kGrain, [=](int64_t i, int64_t end) {
      for (; i < end; ++i) {
        out[2 * i] = re[i];
        out[2 * i + 1] = im[i];
      }
    });
  });
}

void Deinterleave(const Tensor& z, const Parts& parts) {
  VisitFloating(parts.re.dtype(), [&]<class T>(T) {
    const T* const in = Data<T>(z);
    T* const re = Data<T>(parts.re);
    T* const im = Data<T>(parts.im);
    ParallelFor(z.size(), kGrain, [=](int64_t i, int64_t end) {
      for (; i < end; ++i) {
        re[i] = in[2 * i];
        im[i] = in[2 * i + 1];
      }
    });
  });
}

// A complex tensor that is held as its parts until its elements are needed.
// Most are only taken apart again by the next op.
class DeferredComplexHandle final : public ViewHandle {
 public:
  // `spare` is set aside now, untouched, so that reading cannot fail.
  DeferredComplexHandle(Tensor spare, Parts parts)
      : ViewHandle({}, spare.type(), nullptr),
        spare_(std::move(spare)),
        parts_(std::move(parts)) {}

  Parts parts() const override {
    const std::lock_guard lock(mutex_);
    return parts_;
  }

 private:
  // NOLINTNEXTLINE(bugprone-exception-escape): one thread needs no set-up.
  char* DeferredData() const noexcept override {
    if (!is_written_.load(std::memory_order_acquire)) {
      const std::lock_guard lock(mutex_);
      if (!owner_.defined()) {
        // The reader may be anywhere, even in a chunk of another kernel.
        const SingleThreadedScope single_threaded;
        Interleave(std::exchange(parts_, {}), spare_);
        owner_ = std::move(spare_);
        is_written_.store(true, std::memory_order_release);
      }
    }
    return Host(owner_).data();
  }

  mutable Mutex mutex_;
  mutable std::atomic<bool> is_written_ = false;
  mutable Tensor spare_;
  mutable Parts parts_;
};

void MakeComplexKernel(const OpCall& call) {
  const Tensor& z = AllocateOutput(call);
  Parts parts = {Dense(call.op.name, call.input(0)),
                 Dense(call.op.name, call.input(1))};
  // A view could keep a large tensor alive, or show memory that changes.
  const auto is_buffer = [](const Tensor& part) {
    return part.handle().kind() == HandleKind::kBuffer;
  };
  if (call.planned || !is_buffer(parts.re) || !is_buffer(parts.im))
    return Interleave(parts, z);
  call.outputs[0] = Tensor(new DeferredComplexHandle(z, std::move(parts)));
}

void ComplexPartsKernel(const OpCall& call) {
  const TensorType type = call.op.infer(call, 0);
  Parts parts = Host(call.input(0)).parts();
  if (!parts.re.defined()) {
    parts = {Allocate(call.op.name, type), Allocate(call.op.name, type)};
    Deinterleave(Dense(call.op.name, call.input(0)), parts);
  }
  call.outputs[0] = std::move(parts.re);
  call.outputs[1] = std::move(parts.im);
}

}  // namespace

void AddComplexKernels(KernelRegistry& kernels) {
  kernels.Add(kMakeComplex, MakeComplexKernel);
  kernels.Add(kComplexParts, ComplexPartsKernel);
}

}  // namespace tapeflow::internal::cpu
