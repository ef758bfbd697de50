// The derivatives of a decomposition that an iteration has found.
//
// An iteration stops once the values have converged, which at a diagonal or
// triangular matrix is before it has touched any derivative. So it runs on the
// values alone, and its result is then refined by Newton's method on the
// equations that define it. The residuals are zero, so no value changes, but
// each pass makes one more order of derivative right. This is the implicit
// function theorem, at the cost of a few matrix products for each order.

#ifndef TAPEFLOW_EIGEN_REFINEMENT_H_
#define TAPEFLOW_EIGEN_REFINEMENT_H_

#include <Eigen/Core>
#include <algorithm>
#include <complex>

#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/matrix_step.h"
#include "tapeflow/eigen/products.h"
#include "tapeflow/eigen/singularity.h"

namespace tapeflow::internal::scalar {

template <class S>
Dense<S> Adjoint(const Dense<S>& a) {
  return Each(Transposed(a),
              [](const S& x) -> S { return Eigen::numext::conj(x); });
}

template <class S>
Dense<PlainCoefficient<S>> PlainValues(const Dense<S>& a) {
  return Each(a, [](const S& x) { return PlainValue(x); });
}

template <class S, class Number>
Dense<S> Constants(const Dense<Number>& values) {
  return Each(values, [](const Number& x) { return S(x); });
}

// u (I + turn), where the values of `turn` are zero.
template <class S>
void Turn(Dense<S>& u, const Dense<S>& turn) {
  u = Added(Product(u, turn), u);
}

// A Newton step towards u* u = I.
template <class S>
void Orthonormalize(Dense<S>& u) {
  Turn(u, Each(Product(Adjoint(u), u),
               [](const S& x) { return Variation(x) * S(-0.5); }));
}

// a v = u middle + outside, with orthonormal u and v.
template <class S>
struct SingularSystem {
  Dense<S> u;
  Dense<S> v;
  // Diagonal, but for a self-adjoint block at each run of tied values. The
  // derivatives in such a block are what no choice of vectors can follow.
  Dense<S> middle;
  // For a tall `a`. It is zero, but for the columns of values that are zero.
  Dense<S> outside;
};

// Refines a = u diag(values) v*, for an `a` that is not wide. The values may be
// negative. Within a run, u and v turn against each other, which gives the
// polar factor u v* its derivatives, but do not turn together.
//
// Turning columns i and j of u by α and those of v by β clears the entries
// e and f* that they share in the middle, if
//   α + β = (e + f) / (σⱼ - σᵢ)  and  α - β = (e - f) / (σⱼ + σᵢ).
template <class S>
SingularSystem<S> RefineSingularSystem(const Dense<S>& a,
                                       const Dense<PlainCoefficient<S>>& u,
                                       const double* values,
                                       const Dense<PlainCoefficient<S>>& v,
                                       const Ties& ties) {
  using Eigen::numext::conj;
  const Eigen::Index n = a.cols();
  SingularSystem<S> x = {Constants<S>(u), Constants<S>(v), {}, {}};
  for (int pass = 0;; ++pass) {
    const bool is_last = pass == kOrderOf<S>;
    if (pass > 0 && !is_last) {
      Orthonormalize(x.u);
      Orthonormalize(x.v);
    }
    const Dense<S> image = Product(a, x.v);
    x.middle = Product(Adjoint(x.u), image);
    if (a.rows() > n) x.outside = Added(Negated(Product(x.u, x.middle)), image);
    if (is_last) return x;
    Dense<S> left(n, n);
    Dense<S> right(n, n);
    for (Eigen::Index j = 0; j < n; ++j) {
      for (Eigen::Index i = 0; i < j; ++i) {
        const S e = Variation(x.middle.coeff(i, j));
        const S f = conj(Variation(x.middle.coeff(j, i)));
        const S together = ties.ShareRun(i, j)
                               ? S(0)
                               : (e + f) / (2 * (values[j] - values[i]));
        const S against = ties.AreTied(values[i], -values[j])
                              ? S(0)
                              : (e - f) / (2 * (values[j] + values[i]));
        left.coeffRef(j, i) = -conj(left.coeffRef(i, j) = together + against);
        right.coeffRef(j, i) = -conj(right.coeffRef(i, j) = together - against);
      }
      if constexpr (kIsComplex<S>) {
        // The phase of u keeps the singular value real.
        if (!ties.AreTied(values[j], 0))
          left.coeffRef(j, j).imag(Variation(x.middle(j, j).imag()) /
                                   values[j]);
      }
    }
    Turn(x.u, left);
    Turn(x.v, right);
    for (Eigen::Index j = 0; j < x.outside.cols(); ++j) {
      if (ties.AreTied(values[j], 0)) continue;
      for (Eigen::Index i = 0; i < a.rows(); ++i)
        x.u.coeffRef(i, j) += Variation(x.outside.coeff(i, j)) / values[j];
    }
  }
}

// The unit number, of value 1, whose product with `z` keeps the phase of z.
template <class A>
std::complex<A> PhaseKeeper(const std::complex<A>& z) {
  const std::complex<A> factor = conj(z) * PlainValue(z);
  return Revalued(factor / abs(factor), 1);
}

// The row of the first entry of largest size in column j.
template <class Number>
Eigen::Index LargestInColumn(const Dense<Number>& a, Eigen::Index j) {
  const Number* column = a.data() + j * a.rows();
  return std::max_element(column, column + a.rows(),
                          [](const Number& x, const Number& y) {
                            return SizeOf(x) < SizeOf(y);
                          }) -
         column;
}

template <class S>
void ScaleColumn(Dense<S>& a, Eigen::Index j, const S& factor) {
  for (Eigen::Index i = 0; i < a.rows(); ++i) a.coeffRef(i, j) *= factor;
}

// The entries off the diagonal in the block of `middle` from `begin` to `end`.
template <class A>
Dense<A> Couplings(const Dense<A>& middle, Eigen::Index begin,
                   Eigen::Index end) {
  Dense<A> couplings((end - begin) * (end - begin - 1), 1);
  A* to = couplings.data();
  for (Eigen::Index j = begin; j < end; ++j) {
    for (Eigen::Index i = begin; i < end; ++i) {
      if (i != j) *to++ = middle.coeff(i, j);
    }
  }
  return couplings;
}

template <class S>
S SumOver(const Dense<S>& x, S (*f)(const S&)) {
  S sum = 0;
  for (Eigen::Index i = 0; i < x.size(); ++i) sum += f(x.data()[i]);
  return sum;
}

template <class S>
S SingularityInAll(const Dense<S>& x) {
  return SumOver(x, Singularity<S>);
}

template <class S>
void AddToColumns(Dense<S>& x, Eigen::Index begin, Eigen::Index end,
                  const S& term) {
  for (Eigen::Index i = begin * x.rows(); i < end * x.rows(); ++i)
    x.data()[i] += term;
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_REFINEMENT_H_
