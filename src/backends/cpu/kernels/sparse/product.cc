// Products of a sparse matrix and a dense one, and products at a pattern.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/kernels/sparse/compressed_rows.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/ops/sparse/sparse_ops.h"
#include "tapeflow/base/zero_rule.h"

namespace tapeflow::internal::cpu {
namespace {

// Terms are summed in float64, so that a long sum of float32 keeps its digits.
template <bool kChain>
double SparseTerm(double a, double b) {
  return kChain ? ChainProduct(a, b) : a * b;
}

// One matrix of a batch. Its dense matrices are row-major, and `width` wide.
template <class T>
struct SparseOperands {
  // kCount neighbours in a row of y = a x, from column c on.
  template <bool kChain, int kCount>
  void MultiplyBlock(int64_t row, int64_t c) const {
    std::array<double, kCount> sums = {};
    for (int64_t k = starts[row]; k < starts[row + 1]; ++k) {
      const T* const x = first + columns[k] * width + c;
      for (int i = 0; i < kCount; ++i)
        sums[i] += SparseTerm<kChain>(second[k], x[i]);
    }
    for (int i = 0; i < kCount; ++i)
      result[row * width + c + i] = static_cast<T>(sums[i]);
  }

  template <bool kChain>
  void Multiply(int64_t row, int64_t end) const {
    constexpr int kBlock = 8;
    for (; row < end; ++row) {
      int64_t c = 0;
      for (; c + kBlock <= width; c += kBlock)
        MultiplyBlock<kChain, kBlock>(row, c);
      for (; c < width; ++c) MultiplyBlock<kChain, 1>(row, c);
    }
  }

  // y = aᵀ x, which has as many elements as `sums`.
  template <bool kChain>
  void MultiplyTransposed(int64_t num_rows, const Tensor& sums) const {
    FillWithZeros(sums);
    double* const y = Data<double>(sums);
    for (int64_t row = 0; row < num_rows; ++row) {
      for (int64_t k = starts[row]; k < starts[row + 1]; ++k) {
        double* const to = y + columns[k] * width;
        const double value = second[k];
        for (int64_t c = 0; c < width; ++c)
          to[c] += SparseTerm<kChain>(value, first[row * width + c]);
      }
    }
    std::transform(y, y + sums.size(), result,
                   [](double sum) { return static_cast<T>(sum); });
  }

  // The entries of u vᵀ in some rows.
  void Sample(int64_t row, int64_t end) const {
    for (; row < end; ++row) {
      for (int64_t k = starts[row]; k < starts[row + 1]; ++k) {
        const T* const v = second + columns[k] * width;
        double sum = 0;
        for (int64_t c = 0; c < width; ++c)
          sum += SparseTerm<true>(first[row * width + c], v[c]);
        result[k] = static_cast<T>(sum);
      }
    }
  }

  // A zero that met an ∞ or a NaN left a NaN. Only then is the zero rule
  // needed, which is slower.
  bool HasNan(int64_t begin, int64_t end) const {
    return std::any_of(result + begin, result + end,
                       [](T y) { return std::isnan(y); });
  }

  const int32_t* starts;
  const int32_t* columns;
  int64_t width;
  const T* first;
  const T* second;
  T* result;
};

// Calls `body(operands, grain)` for each matrix of the batch, where `grain`
// rows are worth a thread.
template <class Body>
void ForEachSparseMatrix(const OpCall& call, const CompressedRows& pattern,
                         const Body& body) {
  const Tensor& result = call.outputs[0];
  if (result.size() == 0) return;
  const Tensor first = Dense(call.op.name, call.input(0));
  const Tensor second = Dense(call.op.name, call.input(1));
  int64_t count = 1;
  for (int64_t axis = 0; axis < first.rank() - 2; ++axis)
    count *= first.shape()[axis];
  const int64_t width = first.shape()[-1];
  const int64_t rows = std::max<int64_t>(pattern.num_rows(), 1);
  const int64_t row_cost =
      (std::ssize(pattern.columns()) / rows + 1) * std::max<int64_t>(width, 1);
  const int64_t grain = kGrain / row_cost + 1;
  VisitFloating(result.dtype(), [&]<class T>(T) {
    ParallelForEach(count, grain / rows + 1, [&](int64_t i) {
      const auto part = [&](const Tensor& x) {
        return Data<T>(x) + i * (x.size() / count);
      };
      body(SparseOperands<T>{pattern.starts().data(), pattern.columns().data(),
                             width, part(first), part(second), part(result)},
           grain);
    });
  });
}

void SparseProductKernel(const OpCall& call) {
  const Tensor& y = AllocateOutput(call);
  const auto attributes = AttributesOf<SparseProductAttributes>(call);
  const CompressedRows pattern(call, kRowStartsInput, attributes.num_columns);
  const int64_t rows = pattern.num_rows();
  ForEachSparseMatrix(call, pattern, [&](const auto& a, int64_t grain) {
    if (attributes.transpose) {
      const int64_t size = y.shape()[-2] * a.width;
      const Tensor sums = Allocate(call.op.name, {DType::kFloat64, {size}});
      a.template MultiplyTransposed<false>(rows, sums);
      if (attributes.chain && a.HasNan(0, size))
        a.template MultiplyTransposed<true>(rows, sums);
      return;
    }
    ParallelFor(rows, grain, [&](int64_t row, int64_t end) {
      a.template Multiply<false>(row, end);
      if (attributes.chain && a.HasNan(row * a.width, end * a.width))
        a.template Multiply<true>(row, end);
    });
  });
}

void SampledProductKernel(const OpCall& call) {
  AllocateOutput(call);
  const CompressedRows pattern(call, kRowStartsInput,
                               call.input(1).shape()[-2]);
  ForEachSparseMatrix(call, pattern, [&](const auto& a, int64_t grain) {
    ParallelFor(pattern.num_rows(), grain,
                [&](int64_t row, int64_t end) { a.Sample(row, end); });
  });
}

}  // namespace

void AddSparseProductKernels(KernelRegistry& kernels) {
  kernels.Add(kSparseProduct, SparseProductKernel);
  kernels.Add(kSampledProduct, SampledProductKernel);
}

}  // namespace tapeflow::internal::cpu
