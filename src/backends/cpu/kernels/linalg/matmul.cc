#include "tapeflow/ops/matmul.h"

#include <cmath>
#include <utility>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/kernels/linalg/gemm.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "tapeflow/base/zero_rule.h"

namespace tapeflow::internal::cpu {
namespace {

// Up to this many multiply-adds, a batch of products stays on one thread.
constexpr int64_t kProductGrain = int64_t{1} << 19;

// The first matrix of `x`.
template <class T>
MatrixView<T> MatrixOf(const Tensor& x, bool transposed) {
  MatrixView<T> matrix = {Data<T>(x), x.shape()[-1], 1};
  if (const int64_t* strides = Host(x).strides()) {
    matrix.row_stride = strides[x.rank() - 2];
    matrix.column_stride = strides[x.rank() - 1];
  }
  if (transposed) std::swap(matrix.row_stride, matrix.column_stride);
  return matrix;
}

// Where each matrix of an operand starts, as it broadcasts to the output's.
class BatchOffsets {
 public:
  BatchOffsets(const Tensor& x, const Shape& out) : out_(out) {
    if (x.rank() == 2) return;
    const Dims strides = StridesOf(x);
    for (int64_t axis = x.rank() - 3; axis >= 0; --axis)
      strides_.push_back(x.shape()[axis] != 1 ? strides[axis] : 0);
  }

  int64_t operator[](int64_t index) const {
    int64_t offset = 0;
    int64_t axis = -3;
    for (const int64_t stride : strides_) {
      offset += index % out_[axis] * stride;
      index /= out_[axis--];
    }
    return offset;
  }

 private:
  const Shape& out_;
  Dims strides_;  // Of the batch axes, the last first.
};

// A finite sum has finite terms. False may mean only that it overflowed.
template <class T>
bool IsSeenToBeFinite(const Tensor& x) {
  if (!Host(x).dense()) return false;
  T sum = 0;
  Kernels().vector.sum[IndexOf(x.dtype())](1, x.size(), 1, Data<T>(x), &sum);
  return std::isfinite(sum);
}

template <class T, class Term>
auto SumOfTerms(MatrixView<T> a, MatrixView<T> b, int64_t i, int64_t j,
                int64_t k, Term term) {
  decltype(term(T{}, T{})) sum = 0;
  for (int64_t p = 0; p < k; ++p) {
    sum += term(a.data[i * a.row_stride + p * a.column_stride],
                b.data[p * b.row_stride + j * b.column_stride]);
  }
  return sum;
}

// A zero that met an ∞ or a NaN left a NaN, so no other output can be wrong.
template <class T>
void ApplyZeroRule(int64_t m, int64_t n, int64_t k, MatrixView<T> a,
                   MatrixView<T> b, T* c) {
  if (!Kernels().vector.has_nan[IndexOf(kDTypeOf<T>)](m * n, c)) return;
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      if (!std::isnan(c[i * n + j])) continue;
      c[i * n + j] =
          static_cast<T>(SumOfTerms(a, b, i, j, k, [](double x, double y) {
            return ChainProduct(x, y);
          }));
    }
  }
}

template <class T>
void Multiply(int64_t m, int64_t n, int64_t k, MatrixView<T> a, MatrixView<T> b,
              T* c, bool zero_rule) {
  if constexpr (std::is_floating_point_v<T>) {
    Gemm(m, n, k, a, b, c, n);
    if (zero_rule) ApplyZeroRule(m, n, k, a, b, c);
  } else {
    const auto product = [](T x, T y) {
      return static_cast<uint64_t>(x) * static_cast<uint64_t>(y);
    };
    for (int64_t i = 0; i < m; ++i) {
      for (int64_t j = 0; j < n; ++j)
        c[i * n + j] = static_cast<T>(SumOfTerms(a, b, i, j, k, product));
    }
  }
}

template <bool kZeroRule>
void MatMulKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const Tensor& a = call.input(0);
  const Tensor& b = call.input(1);
  if (a.size() == 0 || b.size() == 0) return FillWithZeros(out);
  const auto options = AttributesOf<MatMulOptions>(call);
  const bool transpose_a = options.transpose_a;
  const int64_t m = out.shape()[-2];
  const int64_t n = out.shape()[-1];
  const int64_t k = a.shape()[transpose_a ? -2 : -1];
  const BatchOffsets a_offsets(a, out.shape());
  const BatchOffsets b_offsets(b, out.shape());
  VisitDType(out.dtype(), [&]<class T>(T) {
    // Finite operands need no zero rule, and may be quicker to scan than the
    // output.
    bool zero_rule = kZeroRule;
    if constexpr (kZeroRule && std::is_floating_point_v<T>) {
      zero_rule = a.size() + b.size() > out.size() / 2 ||
                  !IsSeenToBeFinite<T>(a) || !IsSeenToBeFinite<T>(b);
    }
    const auto multiply = [&](int64_t index, int64_t end) {
      for (; index < end; ++index) {
        MatrixView<T> left = MatrixOf<T>(a, transpose_a);
        MatrixView<T> right = MatrixOf<T>(b, options.transpose_b);
        left.data += a_offsets[index];
        right.data += b_offsets[index];
        Multiply(m, n, k, left, right, Data<T>(out) + index * m * n, zero_rule);
      }
    };
    if (out.rank() == 2) return multiply(0, 1);
    ParallelFor(out.size() / (m * n), kProductGrain / (m * n) / k + 1,
                multiply);
  });
}

}  // namespace

void AddMatMulKernels(KernelRegistry& kernels) {
  kernels.Add(kMatMul, MatMulKernel<false>);
  kernels.Add(kChainMatMul, MatMulKernel<true>);
}

}  // namespace tapeflow::internal::cpu
