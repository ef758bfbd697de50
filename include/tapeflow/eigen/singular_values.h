// The derivatives of a singular value decomposition, and of what is made from
// one: the pseudo-inverse and the nearest rotation.

#ifndef TAPEFLOW_EIGEN_SINGULAR_VALUES_H_
#define TAPEFLOW_EIGEN_SINGULAR_VALUES_H_

#include <Eigen/Core>
#include <Eigen/QR>
#include <algorithm>
#include <cmath>
#include <complex>

#include "tapeflow/base/float_class.h"
#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/determinant.h"
#include "tapeflow/eigen/householder.h"
#include "tapeflow/eigen/least_squares.h"
#include "tapeflow/eigen/matrix_step.h"
#include "tapeflow/eigen/refinement.h"
#include "tapeflow/eigen/singularity.h"

namespace tapeflow::internal::scalar {

// a = u diag(values) v*, for an `a` that is not wide. `values` is a row.
template <class X>
struct TallSvd {
  Dense<X> u;
  Dense<typename Eigen::NumTraits<X>::Real> values;
  Dense<X> v;
};

// The vectors of a run of tied singular values are a basis that turns smoothly,
// and leaves couplings between the values. That is harmless to a result that
// reads only the values, and to one that reads only the vectors and would be
// the same in any such basis. This step passes the vectors on, and looks at the
// adjoints to see which kind the result is.
template <class T>
struct TiedRunRule {
  // The step's last column starts with one zero for the values and one for the
  // vectors. Each gets an adjoint if they are read.
  void Pull(const Dense<T>& dy, Dense<T>* d_vectors,
            Dense<T>* d_couplings) const {
    const Eigen::Index count = vectors.cols();
    if (d_vectors != nullptr) *d_vectors = Columns(dy, 0, count);
    if (d_couplings == nullptr) return;
    const bool reads_both = !IsStructuralZero(dy.coeff(0, count)) &&
                            !IsStructuralZero(dy.coeff(1, count));
    *d_couplings =
        Filled(T(reads_both || DependsOnBasis(Doubles(dy)) ? ieee::Nan() : 0),
               count * (count - 1), 1);
  }

  bool DependsOnBasis(const Dense<double>& dy) const {
    for (Eigen::Index j = 0; j < vectors.cols(); ++j) {
      for (Eigen::Index i = 0; i < j; ++i) {
        double torque = 0;
        double size = 0;
        for (Eigen::Index k = 0; k < vectors.rows(); ++k) {
          torque += vectors.coeff(k, i) * dy.coeff(k, j) -
                    vectors.coeff(k, j) * dy.coeff(k, i);
          size += std::fabs(dy.coeff(k, i)) + std::fabs(dy.coeff(k, j));
        }
        if (std::fabs(torque) > LeastGap(1) * size) return true;
      }
    }
    return false;
  }

  Dense<double> vectors;
};

// Leaves u vᵀ its derivatives across the run from `begin` to `end`, and sees
// that u diag(values) vᵀ, which would lack the couplings, has none.
template <class A>
void GuardTiedRun(TallSvd<A>& svd, const Dense<A>& couplings,
                  Eigen::Index begin, Eigen::Index end) {
  const A tainted = SumOver(couplings, Taint<A>);
  AddToColumns(svd.u, begin, end, tainted);
  AddToColumns(svd.v, begin, end, tainted);
  if constexpr (Forward<A>) {
    AddToColumns(svd.values, begin, end, SingularityInAll(couplings));
  } else {
    const Eigen::Index count = end - begin;
    const Eigen::Index m = svd.u.rows();
    const Dense<A> vectors =
        Stacked(Columns(svd.u, begin, count), Columns(svd.v, begin, count));
    const auto y = Beside(MatrixBeneath<A>(vectors),
                          Filled<typename A::Value>(0, vectors.rows(), 1));
    const Dense<A> passed =
        ChainMatrices<A>(y, TiedRunRule<typename A::Value>{Doubles(vectors)},
                         vectors, couplings);
    const A is_read = Singularity(passed.coeff(1, count));
    for (Eigen::Index j = 0; j < count; ++j) {
      for (Eigen::Index i = 0; i < vectors.rows(); ++i) {
        (i < m ? svd.u.coeffRef(i, begin + j)
               : svd.v.coeffRef(i - m, begin + j)) =
            passed.coeff(i, j) + is_read;
      }
    }
    AddToColumns(svd.values, begin, end,
                 Singularity(passed.coeff(0, count)) +
                     SingularityInAll(MatrixBeneath<A>(couplings)));
  }
}

// The last columns of the Q of `a`, each with the sign of the one in `like`.
template <class S>
Dense<S> OrthogonalComplement(Dense<S> a,
                              const Dense<PlainCoefficient<S>>& like) {
  using Eigen::numext::conj;
  const Eigen::Index n = a.cols();
  Dense<S> taus(n, 1);
  Reflect(a, taus);
  Dense<S> rest(a.rows(), a.rows() - n);
  for (Eigen::Index j = 0; j < rest.cols(); ++j) rest.coeffRef(n + j, j) = 1;
  for (Eigen::Index k = n; k-- > 0;)
    ApplyReflection(a, k, S(conj(taus.coeff(k))), rest);
  for (Eigen::Index j = 0; j < rest.cols(); ++j) {
    double along = 0;
    for (Eigen::Index i = 0; i < rest.rows(); ++i)
      along += std::real(PlainValue(rest(i, j)) * conj(like(i, n + j)));
    if (along < 0) ScaleColumn(rest, j, S(-1));
  }
  return rest;
}

// `a` with its columns in the order in which JacobiSVD reflects them.
template <class S>
Dense<S> WithPivotedColumns(const Dense<S>& a) {
  const Eigen::ColPivHouseholderQR<Dense<PlainCoefficient<S>>> qr(
      PlainValues(a));
  Dense<S> pivoted(a.rows(), a.cols());
  for (Eigen::Index j = 0; j < a.cols(); ++j) {
    std::copy_n(a.data() + qr.colsPermutation().indices()[j] * a.rows(),
                a.rows(), pivoted.data() + j * a.rows());
  }
  return pivoted;
}

// A pair of complex vectors can have any phase. This makes the largest entry of
// the right one positive, at the matrices nearby too.
template <class S>
void FixPhases(SingularSystem<S>& x) {
  for (Eigen::Index j = 0; j < x.v.cols(); ++j) {
    const S largest = x.v(LargestInColumn(x.v, j), j);
    const S factor = conj(largest) / abs(largest);
    ScaleColumn(x.u, j, factor);
    ScaleColumn(x.v, j, factor);
  }
}

// What ties the zero singular values from `begin` on to more than each other:
// the directions that a thin u leaves out, and the phases of complex numbers.
template <class S>
Dense<S> CouplingsOfZeros(const SingularSystem<S>& x, Eigen::Index begin) {
  const Eigen::Index rows = x.outside.rows();
  const Eigen::Index count = x.middle.cols() - begin;
  Dense<S> couplings = CopyOf(x.outside.data() + begin * rows, rows * count, 1);
  if constexpr (kIsComplex<S>) {
    for (Eigen::Index k = begin; k < x.middle.cols(); ++k)
      couplings = Stacked(couplings, Filled<S>(x.middle(k, k).imag(), 1, 1));
  }
  return couplings;
}

// `plain` with its derivatives. Its u is thin or, if kMayBeTall, full.
// `has_both` is whether the caller sees the vectors of both sides.
template <bool kMayBeTall, class S>
TallSvd<S> DifferentiateSvd(const Dense<S>& a,
                            const TallSvd<PlainCoefficient<S>>& plain,
                            [[maybe_unused]] bool has_both) {
  using Eigen::numext::real;
  const Eigen::Index n = a.cols();
  const double* values = plain.values.data();
  const Ties ties(values, n, kOrderOf<S>);
  SingularSystem<S> x =
      RefineSingularSystem(a, Columns(plain.u, 0, n), values, plain.v, ties);
  if constexpr (kIsComplex<S>) FixPhases(x);
  TallSvd<S> svd = {x.u, {}, x.v};
  svd.values.resize(1, n);
  for (Eigen::Index k = 0; k < n; ++k)
    svd.values.coeffRef(k) = WithValue(real(x.middle.coeff(k, k)), values[k]);
  S singular_at_zero = 0;
  for (Eigen::Index begin = 0, end = 0; begin < n; begin = end) {
    const bool is_zero = ties.AreTied(values[ties.EndOfRun(begin) - 1], 0);
    end = is_zero ? n : ties.EndOfRun(begin);
    const bool is_repeated = end - begin > 1;
    if (!is_zero && !is_repeated) continue;
    Dense<S> couplings = Couplings(x.middle, begin, end);
    if (is_zero) couplings = Stacked(couplings, CouplingsOfZeros(x, begin));
    AddToColumns(svd.values, begin, end, real(SumOver(couplings, Kink<S>)));
    if constexpr (!kIsComplex<S>) {
      // Only adjoints tell whether a result reads a single vector. Forward mode
      // must not choose a basis for values that first derivatives tell apart.
      const bool may_choose_basis =
          Backward<S> || Ties(values, n, 1).ShareRun(begin, end - 1);
      if (has_both && !is_zero && may_choose_basis) {
        GuardTiedRun(svd, couplings, begin, end);
        continue;
      }
    }
    const S singular = SingularityInAll(couplings);
    AddToColumns(svd.u, begin, end, singular);
    if (is_repeated) AddToColumns(svd.v, begin, end, singular);
    if (is_zero) singular_at_zero = singular;
  }
  if constexpr (kMayBeTall) {
    if (plain.u.cols() > n) {
      Dense<S> rest = OrthogonalComplement(
          ties.AreTied(values[n - 1], 0) ? x.u : WithPivotedColumns(a),
          plain.u);
      AddToColumns(rest, 0, rest.cols(), singular_at_zero);
      svd.u = Beside(svd.u, rest);
    }
  }
  return svd;
}

// a⁺ b, or with `is_adjoint` (a*)⁺ b, by the first `rank` singular values. With
// v for their right vectors, a⁺ = v (a v)⁺ in any basis of their space, so ties
// do no harm.
template <class S>
Dense<S> SolveTruncated(const Dense<S>& a,
                        const TallSvd<PlainCoefficient<S>>& plain,
                        Eigen::Index rank, bool is_adjoint, const Dense<S>& b) {
  const Eigen::Index n = a.cols();
  if (rank == n)
    return LeastSquaresOf(is_adjoint ? Adjoint(a) : a, b, Rank::kFull);
  Ties ties(plain.values.data(), n, kOrderOf<S>);
  ties.SplitOnlyAt(rank);
  const SingularSystem<S> x = RefineSingularSystem(
      a, Columns(plain.u, 0, n), plain.values.data(), plain.v, ties);
  const Dense<S> v = Columns(x.v, 0, rank);
  const Dense<S> image = Product(a, v);
  if (!is_adjoint) return Product(v, LeastSquaresOf(image, b, Rank::kFull));
  return LeastSquaresOf(Adjoint(image), Product(Adjoint(v), b), Rank::kFull);
}

// The rotation r nearest to the square `a`, so that rᵀ a is symmetric.
template <class A>
Dense<A> NearestRotation(const Dense<A>& a, TallSvd<double> plain) {
  const Eigen::Index n = a.rows();
  double* values = plain.values.data();
  if (DeterminantOf(plain.u) * DeterminantOf(plain.v) < 0) {
    values[n - 1] = -values[n - 1];
    ScaleColumn(plain.u, n - 1, -1.0);
  }
  Ties ties(values, n, DerivativeOrder<A>());
  ties.SplitOnlyAt(n);
  SingularSystem<A> x = RefineSingularSystem(a, plain.u, values, plain.v, ties);
  // Where two values cancel, the rotation is free to turn in their plane.
  for (Eigen::Index j = 0; j < n; ++j) {
    for (Eigen::Index i = 0; i < j; ++i) {
      if (!ties.AreTied(values[i], -values[j])) continue;
      const A singular =
          Singularity(x.middle.coeff(i, j) - x.middle.coeff(j, i));
      AddToColumns(x.u, i, i + 1, singular);
      AddToColumns(x.u, j, j + 1, singular);
    }
  }
  return Product(x.u, Transposed(x.v));
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_SINGULAR_VALUES_H_
