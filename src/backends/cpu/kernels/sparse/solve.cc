// The kernels that factorise a sparse matrix and solve by it.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "src/backends/cpu/kernels/kernels.h"
#include "src/backends/cpu/kernels/sparse/compressed_rows.h"
#include "src/backends/cpu/kernels/sparse/factor_cache.h"
#include "src/backends/cpu/kernels/sparse/factors.h"
#include "src/backends/cpu/runtime/host_tensor.h"
#include "src/core/fail.h"
#include "src/ops/checks.h"
#include "src/ops/sparse/columns_handle.h"
#include "src/ops/sparse/sparse_ops.h"

namespace tapeflow::internal::cpu {
namespace {

// `count` elements of a dense floating tensor, `step` apart.
std::vector<double> ReadAsDoubles(const Tensor& x, int64_t first, int64_t count,
                                  int64_t step = 1) {
  return VisitFloating(x.dtype(), [&]<class T>(T) {
    const T* const from = Data<T>(x) + first;
    if (step == 1) return std::vector<double>(from, from + count);
    std::vector<double> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = from[i * step];
    return values;
  });
}

// The matrices of a call, whose values are input `first` and whose pattern
// follows.
class SparseBatch {
 public:
  SparseBatch(const OpCall& call, size_t first)
      : values_(Dense(call.op.name, call.input(first))),
        pattern_(call, first + 1, call.input(first + 1).size() - 1),
        shape_({values_.shape().data(), values_.shape().size() - 1}) {}

  const CompressedRows& pattern() const { return pattern_; }
  int64_t size() const { return shape_.num_elements(); }
  // How many matrices, or how many solves, are worth a thread.
  int64_t grain() const { return kGrain / 16 / (num_entries() + 1) + 1; }

  std::vector<double> Values(int64_t i) const {
    return ReadAsDoubles(values_, i * num_entries(), num_entries());
  }

  void RefuseIfSingular(const SparseFactors& factors, int64_t i) const {
    if (factors.kind() != SparseFactors::Kind::kSingular) return;
    Fail("SparseSolve", "the matrix",
         shape_.empty() ? "" : Text(" at ", Listed{IndexAt(shape_, i)}),
         " is singular to within rounding; it must be invertible");
  }

  // Calls `body(i)` for each matrix.
  template <class Body>
  void ForEach(const Body& body) const {
    try {
      ParallelForEach(size(), grain(), body);
    } catch (const std::bad_alloc&) {
      FailWith(ErrorCode::kResourceExhausted, "SparseSolve",
               "out of memory for the factors of a matrix with ",
               pattern_.num_rows(), " rows");
    }
  }

 private:
  int64_t num_entries() const { return values_.shape()[-1]; }

  Tensor values_;
  CompressedRows pattern_;
  Shape shape_;
};

// What a tensor of keys keeps alive.
struct HeldFactors {
  std::vector<int64_t> keys;
  std::vector<std::shared_ptr<const SparseFactors>> factors;
};

void SparseFactorKernel(const OpCall& call) {
  const auto types = InferTypes(call);
  const SparseBatch batch(call, 0);
  Tensor is_cholesky = Allocate(call.op.name, types[1]);
  const auto held = std::make_shared<HeldFactors>();
  // A view needs an address, even if it is empty.
  held->keys.resize(batch.size() + 1);
  held->factors.resize(batch.size());
  batch.ForEach([&](int64_t i) {
    const std::vector<double> values = batch.Values(i);
    const uint64_t key = SparseFactorKey(batch.pattern(), values);
    held->keys[i] = std::bit_cast<int64_t>(key);
    held->factors[i] = FindSparseFactors(key, batch.pattern(), values);
  });
  // The pattern's old factors make room before any new ones are made.
  if (const auto* columns = dynamic_cast<const SparseColumnsHandle*>(
          &call.inputs.back()->handle()))
    columns->Keep(held);
  batch.ForEach([&](int64_t i) {
    auto& factors = held->factors[i];
    if (factors == nullptr)
      factors = SparseFactorsOf(batch.pattern(), batch.Values(i));
    Data<bool>(is_cholesky)[i] =
        factors->kind() == SparseFactors::Kind::kCholesky;
  });
  call.outputs[0] = ViewExternal(types[0], held->keys.data(), nullptr, held);
  call.outputs[1] = std::move(is_cholesky);
}

void SparseFactorSolveKernel(const OpCall& call) {
  const Tensor& x = AllocateOutput(call);
  const SparseBatch batch(call, 1);
  if (x.size() == 0) return;
  const auto attributes = AttributesOf<SolveAttributes>(call);
  const Tensor b = Dense(call.op.name, call.input(0));
  const Tensor keys = Dense(call.op.name, *call.inputs.back());
  const int64_t n = x.shape()[-2];
  const int64_t width = x.shape()[-1];
  batch.ForEach([&](int64_t i) {
    std::vector<double> values = batch.Values(i);
    auto factors =
        FindSparseFactors(std::bit_cast<uint64_t>(Data<int64_t>(keys)[i]),
                          batch.pattern(), values);
    if (factors == nullptr)
      factors = SparseFactorsOf(batch.pattern(), std::move(values));
    if (!attributes.chain) batch.RefuseIfSingular(*factors, i);
    ParallelForEach(width, batch.grain(), [&](int64_t column) {
      const int64_t first = i * n * width + column;
      std::vector<double> right = ReadAsDoubles(b, first, n, width);
      // Under the zero rule, a column of zeros gives zeros.
      if (!attributes.chain ||
          std::ranges::any_of(right, [](double r) { return r != 0; }))
        factors->SolveInPlace(right, attributes.transpose);
      VisitFloating(x.dtype(), [&]<class T>(T) {
        T* const to = Data<T>(x) + first;
        for (int64_t row = 0; row < n; ++row)
          to[row * width] = static_cast<T>(right[row]);
      });
    });
  });
}

}  // namespace

void AddSparseSolveKernels(KernelRegistry& kernels) {
  kernels.Add(kSparseFactor, SparseFactorKernel);
  kernels.Add(kSparseFactorSolve, SparseFactorSolveKernel);
}

}  // namespace tapeflow::internal::cpu
