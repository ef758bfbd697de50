// Square and least-squares systems of active scalars, each as one step. The
// values are factored once, and those factors serve every derivative.

#ifndef TAPEFLOW_EIGEN_LEAST_SQUARES_H_
#define TAPEFLOW_EIGEN_LEAST_SQUARES_H_

#include <Eigen/Core>
#include <cmath>
#include <complex>
#include <limits>
#include <memory>
#include <utility>

#include "tapeflow/base/error.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/eigen/householder.h"
#include "tapeflow/eigen/lu.h"
#include "tapeflow/eigen/matrix_step.h"
#include "tapeflow/eigen/products.h"
#include "tapeflow/eigen/solves.h"

namespace tapeflow::internal::scalar {

template <class... Parts>
[[noreturn]] void ThrowBadMatrix(const char* who, const Parts&... parts) {
  ThrowError(ErrorCode::kInvalidArgument, who, parts...);
}

template <class X, class Y>
Dense<Deepest<X, Y>> SolveSquare(const char* who, const Dense<X>& a,
                                 const Dense<Y>& b) {
  if (!IsFinite(a)) return NanMatrix<Deepest<X, Y>>(a, b.rows(), b.cols());
  using A = Deepest<X, Y>;
  if constexpr (Symbolic<A>) {
    const auto lift = [](const auto& x) { return A(x); };
    Dense<A> both = Beside(Each(a, lift), Each(b, lift));
    TriangulateWithoutBranches(both);
    if (HasZeroPivot(both)) ThrowBadMatrix(who, "the matrix is singular");
    Dense<A> x = Columns(both, a.cols(), b.cols());
    kUpper.Substitute(both, x, Arithmetic::kValues);
    return x;
  } else {
    using Method = LuMethod<LazyDouble<X>>;
    auto factors = std::make_shared<typename Method::Factors>();
    factors->lu = FactorLu(Doubles(a), factors->pivots);
    if (HasZeroPivot(factors->lu))
      ThrowBadMatrix(who, "the matrix is singular");
    return SolveBy(Method{std::move(factors)}, a, b, Arithmetic::kValues);
  }
}

// For a tall `a`, the augmented system is r + a x = f and aᵀ r = g. With g = 0,
// x is the least-squares solution of a x = f. With f = 0, r is the shortest
// solution of aᵀ r = g. Its unknowns are r above x, and its sides f above g.
template <class Double>
class AugmentedMethod {
 public:
  explicit AugmentedMethod(Dense<Double> a)
      : packed_(std::move(a)), taus_(packed_.cols(), 1) {
    Reflect(packed_, taus_);
  }

  bool HasFullRank() const {
    const double noise = static_cast<double>(packed_.rows()) *
                         std::numeric_limits<double>::epsilon();
    for (Eigen::Index k = 0; k < packed_.cols(); ++k) {
      double length = 0;
      for (Eigen::Index i = 0; i <= k; ++i)
        length = std::hypot(length, packed_.coeff(i, k));
      if (std::fabs(packed_.coeff(k, k)) <= noise * length) return false;
    }
    return true;
  }

  // With a = Q R and h = R⁻ᵀ g, R x is the top of Qᵀ f less h, and Qᵀ r is Qᵀ f
  // with h for its top.
  Dense<Double> Solve(const Dense<Double>& sides, Arithmetic arithmetic) const {
    const Eigen::Index m = packed_.rows();
    const Eigen::Index n = packed_.cols();
    const Dense<Double> upper = Rows(packed_, 0, n);
    Dense<Double> r = Rows(sides, 0, m);
    Dense<Double> x = Rows(sides, m, n);
    kLower.Substitute(Transposed(upper), x, arithmetic);
    for (Eigen::Index k = 0; k < n; ++k)
      ApplyReflection(packed_, k, taus_.coeff(k), r);
    for (Eigen::Index j = 0; j < x.cols(); ++j) {
      for (Eigen::Index i = 0; i < n; ++i) {
        const Double h = x.coeff(i, j);
        x.coeffRef(i, j) = std::exchange(r.coeffRef(i, j), h) - h;
      }
    }
    kUpper.Substitute(upper, x, arithmetic);
    for (Eigen::Index k = n; k-- > 0;)
      ApplyReflection(packed_, k, taus_.coeff(k), r);
    return Stacked(r, x);
  }

 private:
  Dense<Double> packed_;
  Dense<Double> taus_;
};

template <class Method, class X, class Y>
Dense<Deepest<X, Y>> SolveAugmented(
    const std::shared_ptr<const Method>& method, const Dense<X>& a,
    const Dense<Y>& sides, Arithmetic arithmetic = Arithmetic::kChainRule);

// The system is symmetric, and a change da takes da x from f and daᵀ r from g.
template <class Method, class X, class T>
struct AugmentedRule {
  Dense<T> Push(const Dense<T>& da, const Dense<T>& db) const {
    if (da.size() == 0) return SolveAugmented(method, a, db);
    const Dense<T> shift =
        Negated(Stacked(Multiply(da, x), Multiply(Transposed(da), r)));
    return SolveAugmented(method, a, db.size() == 0 ? shift : Added(shift, db));
  }
  void Pull(const Dense<T>& dy, Dense<T>* da, Dense<T>* db) const {
    Dense<T> w = SolveAugmented(method, a, dy);
    if (da != nullptr) {
      *da =
          Negated(Added(Multiply(Rows(w, 0, a.rows()), Transposed(x)),
                        Multiply(r, Transposed(Rows(w, a.rows(), a.cols())))));
    }
    if (db != nullptr) *db = std::move(w);
  }

  std::shared_ptr<const Method> method;
  Dense<X> a;
  Dense<T> r;
  Dense<T> x;
};

template <class Method, class X, class Y>
Dense<Deepest<X, Y>> SolveAugmented(const std::shared_ptr<const Method>& method,
                                    const Dense<X>& a, const Dense<Y>& sides,
                                    Arithmetic arithmetic) {
  using A = Deepest<X, Y>;
  if constexpr (Active<A>) {
    using T = typename A::Value;
    auto values = MatrixBeneath<A>(a);
    const Dense<T> y =
        SolveAugmented(method, values, MatrixBeneath<A>(sides), arithmetic);
    return ChainMatrices<A>(
        y,
        AugmentedRule<Method, typename decltype(values)::Scalar, T>{
            method, std::move(values), Rows(y, 0, a.rows()),
            Rows(y, a.rows(), a.cols())},
        a, sides);
  } else {
    return method->Solve(sides, arithmetic);
  }
}

// Whether the rank is checked, or the caller has found it to be full.
enum class Rank : bool { kChecked, kFull };

// a⁺ b, for an `a` of any shape and of full rank.
template <class X, class Y>
auto LeastSquaresOf(const Dense<X>& a, const Dense<Y>& b, Rank rank) {
  if (!IsFinite(a)) return NanMatrix<Deepest<X, Y>>(a, a.cols(), b.cols());
  const bool is_tall = a.rows() >= a.cols();
  const Dense<X> tall = is_tall ? a : Transposed(a);
  const auto method =
      std::make_shared<const AugmentedMethod<LazyDouble<X>>>(Doubles(tall));
  if (rank == Rank::kChecked && !method->HasFullRank())
    ThrowBadMatrix("LeastSquares", "the matrix does not have full rank");
  const Dense<Y> zeros = Filled(Y(0), a.cols(), b.cols());
  const auto unknowns = SolveAugmented(
      method, tall, is_tall ? Stacked(b, zeros) : Stacked(zeros, b),
      Arithmetic::kValues);
  return Rows(unknowns, is_tall ? a.rows() : 0, a.cols());
}

// A complex system is a real one of twice the size.
template <class A>
Dense<std::complex<A>> LeastSquaresOf(const Dense<std::complex<A>>& a,
                                      const Dense<std::complex<A>>& b,
                                      Rank rank) {
  const auto parts = [](const Dense<std::complex<A>>& z) {
    return Stacked(Each(z, [](const auto& x) { return x.real(); }),
                   Each(z, [](const auto& x) { return x.imag(); }));
  };
  const auto times_i = [](const std::complex<A>& z) {
    return std::complex<A>(-z.imag(), z.real());
  };
  const Dense<A> x =
      LeastSquaresOf(Beside(parts(a), parts(Each(a, times_i))), parts(b), rank);
  Dense<std::complex<A>> z(a.cols(), b.cols());
  for (Eigen::Index j = 0; j < z.cols(); ++j) {
    for (Eigen::Index i = 0; i < z.rows(); ++i)
      z.coeffRef(i, j) = {x.coeff(i, j), x.coeff(z.rows() + i, j)};
  }
  return z;
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_LEAST_SQUARES_H_
