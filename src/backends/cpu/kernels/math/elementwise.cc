#include "tapeflow/ops/elementwise.h"

#include <utility>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/strided_loop.h"
#include "src/ops/math/elementwise_def.h"

namespace tapeflow::internal::cpu {
namespace {

constexpr size_t kMaxInputs = StridedLoop::kMaxOperands - 1;

constexpr int64_t kMinColumnsInPlace = 16;

// A donated input that can hold the result, or else a new tensor. The caller
// must not look at the call's inputs afterwards.
Tensor ReuseOrAllocate(const OpCall& call, const TensorType& type) {
  if (call.planned) return std::move(call.outputs[0]);
  for (size_t i = 0; call.donated >> i != 0; ++i) {
    const Tensor& input = call.input(i);
    if ((call.donated >> i & 1) != 0 && input.handle().unique() &&
        input.type() == type &&
        (input.handle().kind() == HandleKind::kBuffer || IsExclusive(input))) {
      return std::move(const_cast<Tensor&>(input));
    }
  }
  return Allocate(call.op.name, type);
}

// Any shapes and layouts. The shape rule runs before `loop` is used, so that
// may be null for a dtype that the op refuses.
[[gnu::noinline]] void MapStrided(const OpCall& call, MapLoop loop) {
  const TensorType type = call.op.infer(call, 0);
  if (type.shape.num_elements() == 0) {
    call.outputs[0] = Allocate(call.op.name, type);
    return;
  }
  const int count = static_cast<int>(call.inputs.size());
  StridedLoop blocks(type.shape);
  for (const Tensor* input : call.inputs)
    blocks.AddOperand(input->shape(), Host(*input).strides());
  blocks.AddOperand(type.shape, nullptr);
  blocks.Simplify();

  const char* data[kMaxInputs];
  int64_t bytes[kMaxInputs];
  for (int i = 0; i < count; ++i) {
    if (blocks.column_stride(i) != 0 && blocks.column_stride(i) != 1) {
      const Tensor dense = Clone(call.op.name, call.input(i));
      InputList inputs(call.inputs.begin(), call.inputs.end());
      inputs[i] = &dense;
      return MapStrided(call.With(inputs, call.donated), loop);
    }
    data[i] = Host(call.input(i)).data();
    bytes[i] = SizeOf(call.input(i).dtype());
  }
  // In place, each narrow row's load would wait for the last one's masked
  // store.
  const bool narrow = blocks.columns() < kMinColumnsInPlace &&
                      blocks.columns() < type.shape.num_elements();
  call.outputs[0] = narrow && !call.planned ? Allocate(call.op.name, type)
                                            : ReuseOrAllocate(call, type);
  char* out = Host(call.outputs[0]).data();
  blocks.ForEachBlock(
      kGrain, [&](const int64_t* at, int64_t rows, int64_t columns) {
        MapInput inputs[kMaxInputs];
        for (int i = 0; i < count; ++i) {
          inputs[i] = {data[i] + at[i] * bytes[i], blocks.row_stride(i),
                       blocks.column_stride(i)};
        }
        loop(rows, columns, inputs, out + at[count] * SizeOf(type.dtype));
      });
}

// Small dense operands of one type, or scalars, are most calls in most models.
// They need no shape rule, as they can only be right.
[[gnu::flatten]] void MapAlike(const OpCall& call, MapLoop loop) {
  const TensorType* type = &call.input(0).type();
  MapInput inputs[kMaxInputs];
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const HostHandle& input = Host(call.input(i));
    const bool is_scalar = input.type().shape.empty();
    if (!input.dense() || input.type().dtype != type->dtype)
      return MapStrided(call, loop);
    if (type->shape.empty()) {
      type = &input.type();
    } else if (!is_scalar && input.type().shape != type->shape) {
      return MapStrided(call, loop);
    }
    inputs[i] = {input.data(), 0, is_scalar ? 0 : 1};
  }
  const int64_t size = type->shape.num_elements();
  if (loop == nullptr || size == 0 || size > kGrain)
    return MapStrided(call, loop);
  call.outputs[0] = ReuseOrAllocate(call, *type);
  loop(1, size, inputs, Host(call.outputs[0]).data());
}

int DTypeIndex(const OpCall& call, size_t input = 0) {
  return IndexOf(call.input(input).dtype());
}

template <void (*kMap)(const OpCall&, MapLoop)>
void FormulaKernel(const OpCall& call) {
  const int position = static_cast<const ElementwiseDef&>(call.op).position;
  kMap(call, Kernels().vector.elementwise[position][DTypeIndex(call)]);
}

// Every op on a narrow tensor casts, so a small dense one takes a short way.
void CastKernel(const OpCall& call) {
  const TensorType type = call.op.infer(call, 0);
  const MapLoop loop =
      Kernels().vector.cast[DTypeIndex(call)][IndexOf(type.dtype)];
  const HostHandle& x = Host(call.input(0));
  const int64_t size = type.shape.num_elements();
  if (!x.dense() || size == 0 || size > kGrain) return MapStrided(call, loop);
  const MapInput input = {x.data(), 0, 1};
  call.outputs[0] = ReuseOrAllocate(call, type);
  loop(1, size, &input, Host(call.outputs[0]).data());
}

}  // namespace

void AddElementwiseKernels(KernelRegistry& kernels) {
  for (const ElementwiseDef& op : kElementwiseDefs) {
    kernels.Add(op, op.signature.is_predicate ? &FormulaKernel<MapStrided>
                                              : &FormulaKernel<MapAlike>);
  }
  kernels.Add(kScaleByPartial, [](const OpCall& call) {
    const auto partial = AttributesOf<PartialAttributes>(call);
    MapAlike(call,
             Kernels().vector.scale_by_partial[partial.formula][partial.operand]
                                              [DTypeIndex(call)]);
  });
  kernels.Add(kWhere, [](const OpCall& call) {
    MapStrided(call, Kernels().vector.where[DTypeIndex(call, 1)]);
  });
  kernels.Add(kCast, CastKernel);
}

}  // namespace tapeflow::internal::cpu
