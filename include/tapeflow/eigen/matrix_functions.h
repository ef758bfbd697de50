// The functions of <unsupported/Eigen/MatrixFunctions> on active scalars. Those
// that are not here go through the Schur form.

#ifndef TAPEFLOW_EIGEN_MATRIX_FUNCTIONS_H_
#define TAPEFLOW_EIGEN_MATRIX_FUNCTIONS_H_

#include <Eigen/Core>
#include <algorithm>
#include <cmath>

#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/matrix_base.h"
#include "tapeflow/eigen/matrix_step.h"
#include "tapeflow/eigen/products.h"
#include "tapeflow/eigen/singularity.h"

namespace tapeflow::internal::scalar {

// exp(a) = exp(a / 2ᵏ)^(2ᵏ), with Taylor's series for the small matrix. Unlike
// the Schur form, this has derivatives at repeated eigenvalues.
template <class S>
Dense<S> Exponential(const Dense<S>& a) {
  // At a norm of 1, term 19 is beneath rounding. A derivative is a term behind.
  constexpr int kTerms = 18 + kOrderOf<S>;
  double norm = 0;
  for (Eigen::Index j = 0; j < a.cols(); ++j) {
    double sum = 0;
    for (Eigen::Index i = 0; i < a.rows(); ++i) sum += SizeOf(a.coeff(i, j));
    norm = std::max(norm, sum);
  }
  const int halvings = norm > 1 ? std::min(std::ilogb(norm), 1023) + 1 : 0;
  Dense<S> y = Dense<S>::Identity(a.rows(), a.cols());
  for (int k = kTerms; k > 0; --k) {
    const S factor = std::ldexp(1.0 / k, -halvings);
    y = Each(Product(a, y), [&](const S& x) { return x * factor; });
    for (Eigen::Index i = 0; i < y.rows(); ++i) y.coeffRef(i, i) += S(1);
  }
  for (int k = 0; k < halvings; ++k) y = Product(y, y);
  return y;
}

}  // namespace tapeflow::internal::scalar

namespace Eigen {

template <class M>
  requires internal::tf::ActiveCoefficient<typename M::Scalar>
struct MatrixExponentialReturnValue<M>
    : ReturnByValue<MatrixExponentialReturnValue<M>> {
  explicit MatrixExponentialReturnValue(const M& a) : a_(a) {}

  template <class Result>
  void evalTo(Result& result) const {
    internal::tf::CopyInto(result,
                           internal::tf::Exponential<typename M::Scalar>(a_));
  }
  Index rows() const { return a_.rows(); }
  Index cols() const { return a_.cols(); }

 private:
  typename internal::ref_selector<M>::type a_;
};

template <class M>
  requires internal::tf::ActiveCoefficient<typename M::Scalar>
class MatrixLogarithmReturnValue<M> {
  static_assert(sizeof(M) == 0,
                "tapeflow: Eigen's matrix log() takes no active scalars. For a "
                "symmetric matrix, take the logarithms of Eigh's values.");
};

template <class M>
  requires internal::tf::ActiveCoefficient<typename M::Scalar>
class MatrixPowerReturnValue<M> {
  static_assert(sizeof(M) == 0,
                "tapeflow: Eigen's matrix pow() takes no active scalars. "
                "Multiply, or take the powers of Eigh's values.");
};

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_MATRIX_FUNCTIONS_H_
