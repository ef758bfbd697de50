// The distributions whose parameters are vectors. On scalars a vector is a
// std::vector, an array or an Eigen vector, and a matrix is Eigen's. On tensors
// they are the last axes, and the others are a batch and broadcast.

#ifndef TAPEFLOW_DISTRIBUTIONS_MULTIVARIATE_H_
#define TAPEFLOW_DISTRIBUTIONS_MULTIVARIATE_H_

#include <cstdint>
#include <type_traits>
#include <vector>

#include "tapeflow/base/float_class.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/distributions/gamma_terms.h"
#include "tapeflow/distributions/operands.h"
#include "tapeflow/distributions/real_laws.h"
#include "tapeflow/distributions/support.h"
#include "tapeflow/distributions/vectors.h"
#include "tapeflow/special.h"

namespace tapeflow {
namespace internal::distribution {

template <class Vector, class T>
struct CategoricalLaw {
  Vector probabilities;
  T last_class;

  auto IsValid() const {
    const T sum = SumOver(
        [](const T& p) -> T { return Where(p >= 0, p, ieee::Infinity()); },
        probabilities);
    return !MissesOne(sum);
  }
  Support<T> Bounds() const { return CountsUpTo(last_class, true); }
  T LogDensity(const T& k) const { return Log(EntryAt(probabilities, k)); }
};

template <class Vector, class T>
struct CategoricalLogitLaw {
  Vector logits;
  T last_class;

  auto IsValid() const { return IsFinite(LargestEntry(logits)); }
  Support<T> Bounds() const { return CountsUpTo(last_class, true); }
  T LogDensity(const T& k) const {
    const T chosen = EntryAt(logits, k);
    const T top = StopGradient(LargestEntry(logits));
    const T shift = ForAllEntries(top);
    return (chosen - top) -
           Log(SumOver([&](const T& logit) { return Exp(logit - shift); },
                       logits));
  }
};

template <template <class, class> class Law, bool kAddUpToOne, class Weights,
          class Class>
auto LogChanceOfClass(const char* who, const Weights& weights, const Class& k) {
  const auto promote = PromotionOf(who, Specimen(weights), k);
  auto entries = kAddUpToOne ? PromoteShares(promote, weights)
                             : PromoteEntries(promote, weights);
  auto last = promote(static_cast<double>(LengthOf(who, entries) - 1));
  return Demoted(
      promote,
      LogDensityOf(Law<decltype(entries), decltype(last)>{entries, last},
                   promote(k)));
}

// As for the beta density, this is that of independent gamma variables over
// that of their sum.
template <class Vector>
auto LogDirichletDensity(const Vector& concentrations, const Vector& point) {
  using T = decltype(SumOfEntries(point));
  const int64_t length = CommonLength("Dirichlet", concentrations, point);
  const T n = SumOver([](const T& a) { return NanUnless(IsPositive(a), a); },
                      concentrations);
  const T sum = SumOver(
      [](const T& x) -> T { return Where(x < 0, ieee::Infinity(), x); }, point);
  const T log_n = Log(n);
  const T scale = ForAllEntries(n);
  const T log_scale = ForAllEntries(log_n);
  const T gammas = SumOver(
      [&](const T& a, const T& x) {
        return LogGammaDensity<T>(
            a, {scale * x, log_scale + Log(Where(x < 0, 1, x)),
                Fma(-scale, x, a) - 1});
      },
      concentrations, point);
  // This is 0. It makes the slope that leaves the simplex the usual formula's,
  // so that the gradient is (a - 1) / x.
  const auto is_outside = MissesOne(sum);
  const T near_one = Where(is_outside, 1, sum);
  const T outward = n * (near_one - StopGradient(near_one));
  return NanUnless(IsFinite(n), Where(is_outside, -ieee::Infinity(),
                                      gammas + outward +
                                          ((length - 1) * log_n -
                                           LogGammaDensityAtMean(n))));
}

template <class Matrix>
concept EigenMatrix = requires { typename Matrix::PlainObject; };

template <EigenMatrix Matrix>
typename Matrix::Scalar MatrixSpecimen(const Matrix& /*matrix*/) {
  return {};
}
template <IsTensor T>
T MatrixSpecimen(const T& x) {
  return x;
}

template <class Matrix, class T>
Whitened<std::vector<T>> Substitute(const Matrix& l, std::vector<T> residual) {
  std::vector<T> diagonal(residual.size());
  for (int64_t j = 0; j < l.rows(); ++j) {
    diagonal[j] = static_cast<T>(l(j, j));
    residual[j] /= diagonal[j];
    for (int64_t i = j + 1; i < l.rows(); ++i)
      residual[i] -= l(i, j) * residual[j];
  }
  return {residual, diagonal};
}

// It calls only members, so that this header needs none of Eigen's.
template <EigenMatrix Matrix, class T>
Whitened<std::vector<T>> Whiten(const char* who, const Matrix& matrix,
                                Spread spread, const std::vector<T>& residual) {
  const int64_t n = std::ssize(residual);
  if (matrix.rows() != n || matrix.cols() != n) {
    ThrowError(ErrorCode::kInvalidArgument, who, "needs a matrix of ", n, " x ",
               n, ", got ", matrix.rows(), " x ", matrix.cols());
  }
  const auto& stored = matrix.eval();
  if (spread == Spread::kFactor) return Substitute(stored, residual);
  const auto factors =
      typename Matrix::PlainObject((stored + stored.transpose()) / 2).llt();
  using Outcome = decltype(factors.info());
  if (factors.info() != Outcome{}) {
    ThrowError(ErrorCode::kInvalidArgument, who,
               "the covariance is not positive definite");
  }
  return Substitute(factors.matrixLLT(), residual);
}

template <class Mean, class Matrix, class Point>
auto LogNormalDensity(const char* who, const Mean& mean, const Matrix& matrix,
                      Spread spread, const Point& point) {
  const auto promote =
      PromotionOf(who, Specimen(mean), MatrixSpecimen(matrix), Specimen(point));
  using T = decltype(promote(0.0));
  const auto centre = PromoteEntries(promote, mean);
  const auto x = PromoteEntries(promote, point);
  CommonLength(who, centre, x);
  const auto whitened = Whiten(
      who, matrix, spread,
      MapEntries(
          [](const T& a, const T& b) { return a - NanUnless(IsFinite(b), b); },
          x, centre));
  return Demoted(promote, SumOver(
                              [](const T& z, const T& scale) {
                                return NanUnless(
                                    IsPositive(scale),
                                    StandardNormal::LogDensity(z) - Log(scale));
                              },
                              whitened.residual, whitened.diagonal));
}

}  // namespace internal::distribution

// Class k, counted from 0, has entry k of the probabilities. They add up to 1.
template <class A>
struct Categorical {
  A probabilities;

  template <class Class>
  auto LogDensity(const Class& k) const {
    namespace laws = internal::distribution;
    return laws::LogChanceOfClass<laws::CategoricalLaw, /*kAddUpToOne=*/true>(
        "Categorical", probabilities, k);
  }
};

// Categorical{Softmax(logits)}. A logit may be -∞, but not all of them.
template <class A>
struct CategoricalLogit {
  A logits;

  template <class Class>
  auto LogDensity(const Class& k) const {
    namespace laws = internal::distribution;
    return laws::LogChanceOfClass<laws::CategoricalLogitLaw,
                                  /*kAddUpToOne=*/false>("CategoricalLogit",
                                                         logits, k);
  }
};

// On vectors that are not negative and add up to 1. The concentrations are
// positive.
template <class A>
struct Dirichlet {
  A concentrations;

  template <class Point>
  auto LogDensity(const Point& x) const {
    namespace laws = internal::distribution;
    const auto promote = laws::PromotionOf(
        "Dirichlet", laws::Specimen(concentrations), laws::Specimen(x));
    return laws::Demoted(
        promote,
        laws::LogDirichletDensity(laws::PromoteEntries(promote, concentrations),
                                  laws::PromoteShares(promote, x)));
  }
};

// The covariance is taken as (c + cᵀ) / 2, as by Cholesky. It is an error if
// that is not positive definite.
template <class A, class B>
struct MultivariateNormal {
  A mean;
  B covariance;

  template <class Point>
  auto LogDensity(const Point& x) const {
    namespace laws = internal::distribution;
    return laws::LogNormalDensity("MultivariateNormal", mean, covariance,
                                  laws::Spread::kCovariance, x);
  }
};

// The covariance is l lᵀ, for the lower triangle l of `factor`, whose diagonal
// is positive.
template <class A, class B>
struct MultivariateNormalCholesky {
  A mean;
  B factor;

  template <class Point>
  auto LogDensity(const Point& x) const {
    namespace laws = internal::distribution;
    return laws::LogNormalDensity("MultivariateNormalCholesky", mean, factor,
                                  laws::Spread::kFactor, x);
  }
};

}  // namespace tapeflow

#endif  // TAPEFLOW_DISTRIBUTIONS_MULTIVARIATE_H_
