#include "tapeflow/distributions/tensor_steps.h"

#include <cstdint>
#include <initializer_list>

#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "tapeflow/ops/diagonal.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/linalg.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal::distribution {

TensorPromotion::TensorPromotion(const char* who,
                                 std::initializer_list<const Tensor*> all)
    : who_(who) {
  const Tensor* floating = nullptr;
  for (const Tensor* x : all) {
    if (x == nullptr || !IsDifferentiable(x->dtype())) continue;
    CheckFloating(who, *x);
    if (floating != nullptr) CheckSameDType(who, *floating, *x);
    floating = x;
    dtype_ = x->dtype();
  }
}

Tensor TensorPromotion::operator()(const Tensor& x) const {
  return Cast(x, ComputedDTypeOf(dtype_));
}

Tensor TensorPromotion::operator()(double x) const {
  return ScalarOf(who_, x, ComputedDTypeOf(dtype_));
}

Tensor TensorPromotion::Rescale(const Tensor& probabilities) const {
  if (!IsNarrow(dtype_)) return probabilities;
  return Composite(probabilities, [&](const Tensor& p) {
    // A subnormal float16 is off by as much as 2⁻²⁵, however small it is.
    const double slack = dtype_ == DType::kFloat16 ? 0x1p-25 : 0;
    const double tolerance =
        EpsilonOf(dtype_) + slack * static_cast<double>(LengthOf(who_, p));
    const Tensor sum = ForAllEntries(SumOfEntries(StopGradient(p)));
    return p / Where(Abs(sum - 1) <= tolerance, sum, 1);
  });
}

Tensor TensorPromotion::Round(const Tensor& result) const {
  return Cast(result, dtype_);
}

Tensor Like(const Tensor& x, double value) {
  return ScalarOf("LogDensity", value, x.dtype());
}

int64_t LengthOf(const char* who, const Tensor& x) {
  if (x.rank() > 0 && x.shape()[-1] > 0) return x.shape()[-1];
  Fail(who, "needs a last axis of one entry or more, got ", x.type());
}

Tensor SumOfEntries(const Tensor& x) { return Sum(x, {-1}); }

Tensor LargestEntry(const Tensor& x) { return Max(x, {-1}); }

Tensor ForAllEntries(const Tensor& x) { return ExpandDims(x, -1); }

Tensor EntryAt(const Tensor& x, const Tensor& k) {
  // A class has been cast to the dtype of `x`, and must not become another.
  constexpr int64_t kMaxFloat32Classes = int64_t{1} << 24;
  if (x.dtype() == DType::kFloat32 && x.shape()[-1] > kMaxFloat32Classes) {
    Fail("Categorical", "more than ", kMaxFloat32Classes,
         " classes need float64, got ", x.type());
  }
  const Tensor is_nan = IsNan(k);
  Tensor index = Cast(Where(is_nan, 0, k), DType::kInt64);
  // A shared vector is read as it is, or its gradient would be one for each k.
  if (x.rank() == 1) return Where(is_nan, k, Gather(x, index));
  Tensor rows = x;
  index = ExpandDims(index, -1);
  while (index.rank() < rows.rank()) index = ExpandDims(index, 0);
  while (rows.rank() < index.rank()) rows = ExpandDims(rows, 0);
  return Where(is_nan, k, Squeeze(TakeAlongAxis(rows, index, -1), {-1}));
}

Whitened<Tensor> Whiten(const char* who, const Tensor& matrix, Spread spread,
                        const Tensor& residual) {
  const int64_t n = residual.shape()[-1];
  if (matrix.rank() < 2 || matrix.shape()[-1] != n || matrix.shape()[-2] != n)
    Fail(who, "needs matrices of ", n, " x ", n, ", got ", matrix.type());
  const Tensor square = Cast(matrix, residual.dtype());
  const Tensor l = spread == Spread::kFactor ? square : Cholesky(square);
  const Tensor whitened =
      Composite(l, residual, [&](const Tensor& l, const Tensor& r) {
        if (l.rank() > 2)
          return Squeeze(TriangularSolve(l, ExpandDims(r, -1)), {-1});
        // The points that share one matrix are the columns of one solve.
        const Tensor columns = Transpose(Reshape(r, {-1, n}));
        return Reshape(Transpose(TriangularSolve(l, columns)), r.shape());
      });
  return {whitened, Diagonal(l)};
}

}  // namespace tapeflow::internal::distribution
