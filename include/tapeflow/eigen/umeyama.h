// Umeyama's alignment of active points. Eigen's takes the scale from the
// singular values, which tie for points as even as the corners of a cube.

#ifndef TAPEFLOW_EIGEN_UMEYAMA_H_
#define TAPEFLOW_EIGEN_UMEYAMA_H_

#include <Eigen/Core>
#include <Eigen/Geometry>
#include <Eigen/SVD>

#include "tapeflow/eigen/matrix_step.h"
#include "tapeflow/eigen/num_traits.h"
#include "tapeflow/eigen/refinement.h"
#include "tapeflow/eigen/singular_values.h"
#include "tapeflow/eigen/svd.h"

namespace tapeflow::internal::scalar {

// Takes the mean of the columns from each, and gives it.
template <class A>
Dense<A> Center(Dense<A>& points) {
  Dense<A> mean(points.rows(), 1);
  for (Eigen::Index i = 0; i < points.rows(); ++i) {
    for (Eigen::Index j = 0; j < points.cols(); ++j) mean(i) += points(i, j);
    mean(i) /= points.cols();
    for (Eigen::Index j = 0; j < points.cols(); ++j) points(i, j) -= mean(i);
  }
  return mean;
}

template <class A>
A InnerProduct(const Dense<A>& a, const Dense<A>& b) {
  A sum = 0;
  for (Eigen::Index i = 0; i < a.size(); ++i) sum += a.data()[i] * b.data()[i];
  return sum;
}

// The similarity that best takes the columns of `from` to those of `to`.
template <int kDimension, class A>
Dense<A> Align(Dense<A> from, Dense<A> to, bool with_scaling) {
  using Square = Eigen::Matrix<double, kDimension, kDimension>;
  const Eigen::Index n = from.rows();
  const Dense<A> from_mean = Center(from);
  const Dense<A> to_mean = Center(to);
  const Dense<A> covariance = Product(to, Transposed(from));
  if (!IsFinite(covariance)) return NanMatrix<A>(covariance, n + 1, n + 1);
  const Eigen::JacobiSVD<Square> svd(Square(Doubles(covariance)),
                                     Eigen::ComputeFullU | Eigen::ComputeFullV);
  Dense<A> linear = NearestRotation(
      covariance, {svd.matrixU(), CopyOf(svd.singularValues().data(), 1, n),
                   svd.matrixV()});
  if (with_scaling) {
    const A scale = InnerProduct(linear, covariance) / InnerProduct(from, from);
    linear = Each(linear, [&](const A& x) { return scale * x; });
  }
  const Dense<A> moved_mean = Product(linear, from_mean);
  Dense<A> similarity(n + 1, n + 1);
  similarity(n, n) = 1;
  for (Eigen::Index i = 0; i < n; ++i) {
    for (Eigen::Index j = 0; j < n; ++j) similarity(i, j) = linear(i, j);
    similarity(i, n) = to_mean(i) - moved_mean(i);
  }
  return similarity;
}

}  // namespace tapeflow::internal::scalar

namespace Eigen {

template <class Derived, class OtherDerived>
  requires internal::tf::Active<typename Derived::Scalar>
typename internal::umeyama_transform_matrix_type<Derived, OtherDerived>::type
umeyama(const MatrixBase<Derived>& src, const MatrixBase<OtherDerived>& dst,
        bool with_scaling = true) {
  return internal::tf::Align<Derived::RowsAtCompileTime,
                             typename Derived::Scalar>(src, dst, with_scaling);
}

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_UMEYAMA_H_
