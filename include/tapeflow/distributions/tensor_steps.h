// The steps of the distributions' formulas that are particular to tensors. They
// are defined in the library, and scalar code calls none of them. operands.h,
// vectors.h and multivariate.h have the same steps for scalars, and say what
// each does.

#ifndef TAPEFLOW_DISTRIBUTIONS_TENSOR_STEPS_H_
#define TAPEFLOW_DISTRIBUTIONS_TENSOR_STEPS_H_

#include <cstdint>
#include <initializer_list>

#include "tapeflow/core/dtype.h"

namespace tapeflow {

class Tensor;

namespace internal::distribution {

// Makes floating tensors of one dtype from a call's tensors and numbers.
class TensorPromotion {
 public:
  // An entry is null for a number. With no floating tensor among them, the
  // dtype is float64.
  TensorPromotion(const char* who, std::initializer_list<const Tensor*> all);

  // These give float32 in place of a narrow dtype.
  Tensor operator()(const Tensor& x) const;
  Tensor operator()(double x) const;
  // Promoted probabilities, scaled to add up to 1 where only their rounding to
  // a narrow dtype keeps them from it.
  Tensor Rescale(const Tensor& probabilities) const;
  // A result in the dtype of the call's tensors.
  Tensor Round(const Tensor& result) const;

 private:
  const char* who_;
  DType dtype_ = DType::kFloat64;
};

Tensor Like(const Tensor& x, double value);

int64_t LengthOf(const char* who, const Tensor& x);
Tensor SumOfEntries(const Tensor& x);
Tensor LargestEntry(const Tensor& x);
Tensor ForAllEntries(const Tensor& x);
Tensor EntryAt(const Tensor& x, const Tensor& k);

// Which matrix a multivariate normal is given.
enum class Spread : uint8_t { kCovariance, kFactor };

// For the Cholesky factor l of a covariance: l⁻¹ r, and the diagonal of l.
template <class Vector>
struct Whitened {
  Vector residual;
  Vector diagonal;
};

Whitened<Tensor> Whiten(const char* who, const Tensor& matrix, Spread spread,
                        const Tensor& residual);

}  // namespace internal::distribution
}  // namespace tapeflow

#endif  // TAPEFLOW_DISTRIBUTIONS_TENSOR_STEPS_H_
