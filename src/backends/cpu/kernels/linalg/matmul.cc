#include "tapeflow/ops/matmul.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/kernels/linalg/gemm.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/backends/cpu/runtime/isa.h"
#include "src/backends/cpu/runtime/thread_pool.h"
#include "src/core/narrow_float.h"
#include "tapeflow/base/zero_rule.h"
#include "tapeflow/ops/elementwise.h"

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

// Each element of b is a factor in the first row of c, and each of a in its
// first column. So if those are finite, both operands are.
template <class T>
bool HasFiniteEdges(int64_t m, int64_t n, const T* c) {
  bool is_finite = true;
  for (int64_t j = 0; j < n; ++j) is_finite &= std::isfinite(c[j]);
  for (int64_t i = 0; i < m; ++i) is_finite &= std::isfinite(c[i * n]);
  return is_finite;
}

template <class Sum, class A, class B, class Term>
Sum SumOfTerms(MatrixView<A> a, MatrixView<B> b, int64_t i, int64_t j,
               int64_t k, Term term) {
  const auto value = []<class S>(S x) {
    if constexpr (NarrowElement<S>) {
      return static_cast<Sum>(Widened(x));
    } else {
      return static_cast<Sum>(x);
    }
  };
  Sum sum = 0;
  for (int64_t p = 0; p < k; ++p) {
    sum += term(value(a.data[i * a.row_stride + p * a.column_stride]),
                value(b.data[p * b.row_stride + j * b.column_stride]));
  }
  return sum;
}

// A zero that met an ∞ or a NaN left a NaN, so no other output can be wrong.
template <class T, class A, class B>
void ApplyZeroRule(int64_t m, int64_t n, int64_t k, MatrixView<A> a,
                   MatrixView<B> b, T* c) {
  // A thin c is quicker to scan whole, by vectors.
  constexpr int64_t kThin = 16;
  if (std::min(m, n) > kThin && HasFiniteEdges(m, n, c)) return;
  if (!Kernels().vector.has_nan[IndexOf(kDTypeOf<T>)](m * n, c)) return;
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      if (!std::isnan(c[i * n + j])) continue;
      c[i * n + j] = static_cast<T>(SumOfTerms<double>(
          a, b, i, j, k,
          [](double x, double y) { return ChainProduct(x, y); }));
    }
  }
}

// One product of a batch, whose operands start so many elements in.
struct MatrixProduct {
  const Tensor& a;
  const Tensor& b;
  const Tensor& out;
  MatMulOptions options;
  bool zero_rule;
  int64_t m, n, k;
  int64_t a_offset = 0, b_offset = 0, out_offset = 0;
};

template <class T, class A = T, class B = T>
void MultiplyMatrices(const MatrixProduct& p) {
  MatrixView<A> a = MatrixOf<A>(p.a, p.options.transpose_a);
  MatrixView<B> b = MatrixOf<B>(p.b, p.options.transpose_b);
  a.data += p.a_offset;
  b.data += p.b_offset;
  T* c = Data<T>(p.out) + p.out_offset;
  if constexpr (std::is_floating_point_v<T>) {
    Gemm(p.m, p.n, p.k, a, b, c, p.n);
    if (p.zero_rule) ApplyZeroRule(p.m, p.n, p.k, a, b, c);
  } else {
    const auto product = [](uint64_t x, uint64_t y) { return x * y; };
    for (int64_t i = 0; i < p.m; ++i) {
      for (int64_t j = 0; j < p.n; ++j)
        c[i * p.n + j] =
            static_cast<T>(SumOfTerms<uint64_t>(a, b, i, j, p.k, product));
    }
  }
}

using MatrixMultiplier = void (*)(const MatrixProduct&);

MatrixMultiplier MultiplierOf(DType a, DType b) {
  if (a == DType::kBFloat16 && b == a)
    return MultiplyMatrices<float, BFloat16Element, BFloat16Element>;
  if (a == b)
    return VisitDType(
        a, []<class T>(T) -> MatrixMultiplier { return MultiplyMatrices<T>; });
  if (a == DType::kFloat16) return MultiplyMatrices<float, Float16Element>;
  if (a == DType::kBFloat16) return MultiplyMatrices<float, BFloat16Element>;
  if (b == DType::kFloat16)
    return MultiplyMatrices<float, float, Float16Element>;
  if (b == DType::kBFloat16)
    return MultiplyMatrices<float, float, BFloat16Element>;
  ThrowUnhandledDType(b);
}

void MultiplyBatch(const Tensor& a, const Tensor& b, const Tensor& out,
                   MatMulOptions options, bool zero_rule) {
  const MatrixProduct first = {.a = a,
                               .b = b,
                               .out = out,
                               .options = options,
                               .zero_rule = zero_rule,
                               .m = out.shape()[-2],
                               .n = out.shape()[-1],
                               .k = a.shape()[options.transpose_a ? -2 : -1]};
  const MatrixMultiplier multiply = MultiplierOf(a.dtype(), b.dtype());
  if (out.rank() == 2) return multiply(first);
  const BatchOffsets a_offsets(a, out.shape());
  const BatchOffsets b_offsets(b, out.shape());
  const int64_t size = first.m * first.n;
  ParallelForEach(out.size() / size, kProductGrain / size / first.k + 1,
                  [&](int64_t index) {
                    MatrixProduct product = first;
                    product.a_offset = a_offsets[index];
                    product.b_offset = b_offsets[index];
                    product.out_offset = index * size;
                    multiply(product);
                  });
}

// Sets a dense `to`.
void CastInto(const Tensor& from, Tensor to) {
  BuiltInKernels().Find(kCast)({kCast,
                                {&from},
                                {to.dtype()},
                                {&to, 1},
                                /*donated=*/0,
                                /*planned=*/true});
}

// The sums are made in float32 and rounded once. The larger operand, which is
// the weight when few rows meet it, is read in place.
void MultiplyNarrow(const char* who, Tensor a, Tensor b, const Tensor& out,
                    MatMulOptions options, bool zero_rule) {
  if (a.dtype() != DType::kBFloat16 ||
      !MultipliesPairs(out.shape()[-2], out.shape()[-1],
                       a.shape()[options.transpose_a ? -2 : -1])) {
    Tensor& smaller = a.size() <= b.size() ? a : b;
    const Tensor wide = Allocate(who, {DType::kFloat32, smaller.shape()});
    CastInto(smaller, wide);
    smaller = wide;
  }
  const Tensor sums = Allocate(who, {DType::kFloat32, out.shape()});
  MultiplyBatch(a, b, sums, options, zero_rule);
  CastInto(sums, out);
}

template <bool kZeroRule>
void MatMulKernel(const OpCall& call) {
  const Tensor& out = AllocateOutput(call);
  const Tensor& a = call.input(0);
  const Tensor& b = call.input(1);
  if (a.size() == 0 || b.size() == 0) return FillWithZeros(out);
  const auto options = AttributesOf<MatMulOptions>(call);
  if (IsNarrow(out.dtype()))
    return MultiplyNarrow(call.op.name, a, b, out, options, kZeroRule);
  MultiplyBatch(a, b, out, options, kZeroRule);
}

}  // namespace

void AddMatMulKernels(KernelRegistry& kernels) {
  kernels.Add(kMatMul, MatMulKernel<false>);
  kernels.Add(kChainMatMul, MatMulKernel<true>);
}

}  // namespace tapeflow::internal::cpu
