// The derivatives of the solution of a linear system, by the implicit function
// theorem.
//
// Let g(x) be the residual b - a x, or aᴴ (b - a x) for least squares, and m
// the values of -∂g/∂x. At a solution the step x + m⁻¹ g(x) leaves the value as
// it is and makes one more order of derivative right. So the only rule needed
// is that of m⁻¹, which is linear and constant.

#ifndef TAPEFLOW_EIGEN_IMPLICIT_SOLUTION_H_
#define TAPEFLOW_EIGEN_IMPLICIT_SOLUTION_H_

#include <Eigen/Core>
#include <Eigen/SparseCore>
#include <algorithm>
#include <cstddef>
#include <functional>
#include <vector>

#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/scalar/dual.h"
#include "tapeflow/scalar/linear_step.h"
#include "tapeflow/scalar/tags.h"

namespace tapeflow::internal::scalar {

// Multiplies by a square matrix of doubles, or by its transpose. A complex
// number counts as its two parts.
using LinearMap =
    std::function<std::vector<double>(std::vector<double>, bool is_transposed)>;

// `map` of `r`. Unless `maps_values`, the values of `r` are taken as zero.
template <class A>
std::vector<A> MapLinearly(const LinearMap& map, const std::vector<A>& r,
                           bool is_transposed, bool maps_values = true);

template <class T>
struct LinearPullback {
  static constexpr bool kIsSmooth = true;

  std::vector<T> operator()(const std::vector<T>& dy) const {
    return MapLinearly(map, dy, !is_transposed);
  }

  LinearMap map;
  bool is_transposed;
};

template <class A>
std::vector<A> MapLinearly(const LinearMap& map, const std::vector<A>& r,
                           bool is_transposed, bool maps_values) {
  if constexpr (Active<A>) {
    using T = typename A::Value;
    std::vector<T> part(r.size());
    for (size_t i = 0; i < r.size(); ++i) part[i] = r[i].value();
    const std::vector<T> y = MapLinearly(map, part, is_transposed, maps_values);
    if constexpr (Backward<A>) {
      return RecordStep(r, y, LinearPullback<T>{map, is_transposed});
    } else {
      std::vector<A> result(y.begin(), y.end());
      const Origin origin = OriginOfEach(r);
      for (A& entry : result) Layer<A>::AddOrigin(entry, origin);
      for (int direction = 0; direction < Layer<A>::kDirections; ++direction) {
        for (size_t i = 0; i < r.size(); ++i) part[i] = r[i].tangent(direction);
        part = MapLinearly(map, part, is_transposed);
        for (size_t i = 0; i < r.size(); ++i)
          result[i].set_tangent(direction, part[i]);
      }
      return result;
    }
  } else {
    const bool is_zero =
        !maps_values || std::all_of(r.begin(), r.end(), IsStructuralZero<A>);
    return is_zero ? std::vector<A>(r.size()) : map(r, is_transposed);
  }
}

template <class X>
auto PartsOf(const ColumnOf<X>& x) {
  std::vector<typename Eigen::NumTraits<X>::Real> parts;
  for (Eigen::Index i = 0; i < x.size(); ++i) {
    if constexpr (kIsComplex<X>) {
      parts.insert(parts.end(), {x.coeff(i).real(), x.coeff(i).imag()});
    } else {
      parts.push_back(x.coeff(i));
    }
  }
  return parts;
}

template <class X, class A>
ColumnOf<X> FromParts(const std::vector<A>& parts) {
  ColumnOf<X> x(parts.size() / (kIsComplex<X> ? 2 : 1));
  for (Eigen::Index i = 0; i < x.size(); ++i) {
    if constexpr (kIsComplex<X>) {
      x.coeffRef(i) = {parts[2 * i], parts[2 * i + 1]};
    } else {
      x.coeffRef(i) = parts[i];
    }
  }
  return x;
}

template <class X>
using Triplets = std::vector<Eigen::Triplet<X>>;

// b - a x.
template <class X>
ColumnOf<X> Residual(const Triplets<X>& a, const ColumnOf<X>& x,
                     ColumnOf<X> b) {
  for (const Eigen::Triplet<X>& entry : a)
    b.coeffRef(entry.row()) -= entry.value() * x.coeff(entry.col());
  return b;
}

// b + aᴴ y.
template <class X>
ColumnOf<X> PlusAdjointTimes(const Triplets<X>& a, const ColumnOf<X>& y,
                             ColumnOf<X> b) {
  for (const Eigen::Triplet<X>& entry : a) {
    b.coeffRef(entry.col()) +=
        Eigen::numext::conj(entry.value()) * y.coeff(entry.row());
  }
  return b;
}

// Gives its derivatives to `x`, which holds the values of a root of `g`.
template <class X, class G>
void DifferentiateRoot(const G& g, const LinearMap& inverse, ColumnOf<X>& x) {
  using A = typename Eigen::NumTraits<X>::Real;
  for (int order = 0; order < DerivativeOrder<A>(); ++order) {
    const ColumnOf<X> step = FromParts<X>(MapLinearly(inverse, PartsOf(g(x)),
                                                      /*is_transposed=*/false,
                                                      /*maps_values=*/false));
    for (Eigen::Index i = 0; i < x.size(); ++i) x.coeffRef(i) += step.coeff(i);
  }
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_IMPLICIT_SOLUTION_H_
