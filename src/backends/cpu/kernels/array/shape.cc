#include "tapeflow/ops/shape.h"

#include <numeric>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "tapeflow/ops/creation.h"

namespace tapeflow::internal::cpu {
namespace {

// Finds the strides by which `shape` walks the elements of `x` in order. There
// are none if a new axis would cross two old ones that are not one stride.
bool RestrideForReshape(const Tensor& x, const Shape& shape, Dims& strides) {
  const int64_t* old_strides = Host(x).strides();
  int64_t old_axis = x.rank();
  int64_t run = 1;  // Elements not yet used of an evenly spaced run.
  int64_t stride = 0;
  strides.resize(shape.size());
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    while (run % shape[axis] != 0) {
      const int64_t size = x.shape()[--old_axis];
      if (size == 1) continue;
      if (run == 1) stride = old_strides[old_axis];
      if (old_strides[old_axis] != stride * run) return false;
      run *= size;
    }
    strides[axis] = stride;
    stride *= shape[axis];
    run /= shape[axis];
  }
  return true;
}

void ReshapeKernel(const OpCall& call) {
  const TensorType type = call.op.infer(call, 0);
  const Tensor& x = call.input(0);
  Dims strides;
  if (!Host(x).dense() && RestrideForReshape(x, type.shape, strides)) {
    call.outputs[0] = View(x, type, 0, strides.data());
  } else {
    call.outputs[0] = View(Dense(call.op.name, x), type, 0, nullptr);
  }
}

void BroadcastToKernel(const OpCall& call) {
  const TensorType type = call.op.infer(call, 0);
  const Tensor& x = call.input(0);
  Dims strides = StridesOf(x);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), type.shape.size() - strides.size(), 0);
  call.outputs[0] = View(x, type, 0, strides.data());
}

void TransposeKernel(const OpCall& call) {
  const TensorType type = call.op.infer(call, 0);
  const Dims old_strides = StridesOf(call.input(0));
  Dims strides;
  for (const int64_t axis : AttributesOf<TransposeAttributes>(call).permutation)
    strides.push_back(old_strides[axis]);
  call.outputs[0] = View(call.input(0), type, 0, strides.data());
}

// The part of `whole` that the axis, start and step of `call` pick.
Tensor SliceView(const OpCall& call, const Tensor& whole,
                 const TensorType& type) {
  Dims strides = StridesOf(whole);
  const auto [axis, start, step] = AttributesOf<StridedPlaces>(call);
  const int64_t offset = type.shape[axis] > 0 ? start * strides[axis] : 0;
  if (type.shape[axis] > 1) strides[axis] *= step;
  return View(whole, type, offset, strides.data());
}

void UnsliceKernel(const OpCall& call) {
  const Tensor& whole = AllocateOutput(call);
  FillWithZeros(whole);
  const Tensor part = SliceView(call, whole, call.input(0).type());
  CopyElements(call.input(0), Host(part).data(), Host(part).strides());
}

void ConcatKernel(const OpCall& call) {
  const Tensor& whole = AllocateOutput(call);
  const int64_t axis = AttributesOf<ConcatAttributes>(call).axis;
  const Dims strides = DenseStrides(whole.shape());
  char* next = Host(whole).data();
  for (const Tensor* part : call.inputs) {
    if (part->size() == 0) continue;
    // A memory plan may have had the part made in its place.
    if (Host(*part).data() != next) CopyElements(*part, next, strides.data());
    next += part->shape()[axis] * strides[axis] * SizeOf(whole.dtype());
  }
}

void FullKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const Dims strides(out.shape().size());
  CopyElements(View(call.input(0), out.type(), 0, strides.data()),
               Host(out).data(), nullptr);
}

void IotaKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  std::iota(Data<int64_t>(out), Data<int64_t>(out) + out.size(), int64_t{0});
}

}  // namespace

void AddShapeKernels(KernelRegistry& kernels) {
  kernels.Add(kReshape, ReshapeKernel);
  kernels.Add(kBroadcastTo, BroadcastToKernel);
  kernels.Add(kTranspose, TransposeKernel);
  kernels.Add(kSlice, [](const OpCall& call) {
    call.outputs[0] = SliceView(call, call.input(0), call.op.infer(call, 0));
  });
  kernels.Add(kUnslice, UnsliceKernel);
  kernels.Add(kConcat, ConcatKernel);
  kernels.Add(kFull, FullKernel);
  kernels.Add(kIota, IotaKernel);
}

}  // namespace tapeflow::internal::cpu
