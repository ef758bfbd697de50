#include "tapeflow/ops/statistics.h"

#include <cmath>
#include <numeric>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/runtime/host_tensor.h"

namespace tapeflow::internal::cpu {
namespace {

// Σ (scale x)² in float64: by halves for accuracy, and then in lanes that the
// compiler can vectorise.
template <class T>
double SumOfSquares(const T* x, int64_t n, double scale) {
  constexpr int64_t kLanes = 8;
  if (n > 64 * kLanes) {
    return SumOfSquares(x, n / 2, scale) +
           SumOfSquares(x + n / 2, n - n / 2, scale);
  }
  const auto square = [&](int64_t i) {
    return (scale * x[i]) * (scale * x[i]);
  };
  double lanes[kLanes] = {};
  int64_t i = 0;
  for (; i + kLanes <= n; i += kLanes) {
    for (int64_t lane = 0; lane < kLanes; ++lane)
      lanes[lane] += square(i + lane);
  }
  double sum = std::accumulate(lanes, lanes + kLanes, 0.0);
  for (; i < n; ++i) sum += square(i);
  return sum;
}

// A sum that overflowed, or is small enough to have lost terms to underflow, is
// taken again with a power of two that brings every term that counts in range.
template <class T>
T EuclideanNorm(const T* x, int64_t n) {
  const double sum = SumOfSquares(x, n, 1);
  if (std::isfinite(sum) && sum >= 0x1p-900)
    return static_cast<T>(std::sqrt(sum));
  const double scale = sum < 1 ? 0x1p600 : 0x1p-600;
  return static_cast<T>(std::sqrt(SumOfSquares(x, n, scale)) / scale);
}

void NormKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const Tensor x = Dense(call.op.name, call.input(0));
  const int64_t n = x.shape()[-1];
  VisitFloating(x.dtype(), [&]<class T>(T) {
    ParallelForEach(out.size(), kGrain / (n + 1) + 1, [&](int64_t row) {
      Data<T>(out)[row] = EuclideanNorm(Data<T>(x) + row * n, n);
    });
  });
}

}  // namespace

void AddStatisticsKernels(KernelRegistry& kernels) {
  kernels.Add(kNorm, NormKernel);
}

}  // namespace tapeflow::internal::cpu
