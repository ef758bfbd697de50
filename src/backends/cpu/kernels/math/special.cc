#include "src/ops/math/special.h"

#include <cstdint>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/scalar_functions.h"
#include "src/backends/cpu/runtime/strided_loop.h"

namespace tapeflow::internal::cpu {
namespace {

void BetaIncDerivativeKernel(const OpCall& call) {
  // Each element takes microseconds.
  constexpr int64_t kElementsPerTask = 64;
  const Tensor& out = AllocateOutput(call);
  if (out.size() == 0) return;
  const auto member = MemberOf(AttributesOf<BetaIncAttributes>(call));
  StridedLoop blocks(out.shape());
  for (const Tensor* input : call.inputs)
    blocks.AddOperand(input->shape(), Host(*input).strides());
  blocks.AddOperand(out.shape(), nullptr);
  blocks.Simplify();
  VisitFloating(out.dtype(), [&]<class T>(T) {
    blocks.ForEachBlock(kElementsPerTask, [&](const int64_t* start,
                                              int64_t rows, int64_t columns) {
      T* y = Data<T>(out) + start[3];
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t column = 0; column < columns; ++column) {
          const auto read = [&](int i) {
            return Data<T>(
                call.input(i))[start[i] + row * blocks.row_stride(i) +
                               column * blocks.column_stride(i)];
          };
          *y++ = static_cast<T>(
              BetaIncDerivative(member, read(0), read(1), read(2)));
        }
      }
    });
  });
}

}  // namespace

void AddSpecialKernels(KernelRegistry& kernels) {
  kernels.Add(kBetaIncDerivative, BetaIncDerivativeKernel);
}

}  // namespace tapeflow::internal::cpu
