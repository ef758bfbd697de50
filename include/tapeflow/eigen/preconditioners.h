// The preconditioners of iterative solvers. They affect no derivative, so
// Eigen's own are computed and applied on the values, and a sweep shares them.

#ifndef TAPEFLOW_EIGEN_PRECONDITIONERS_H_
#define TAPEFLOW_EIGEN_PRECONDITIONERS_H_

#include <Eigen/Core>
#include <Eigen/IterativeLinearSolvers>
#include <Eigen/SparseCore>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>

#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/sparse_system.h"

namespace tapeflow::internal::scalar {

// NOLINTBEGIN(readability-identifier-naming)

// A preconditioner that is ready, of any type, or its adjoint. V is double or
// std::complex<double>.
template <class V>
struct AnyPreconditioner {
  template <class Matrix>
  void compute(const Matrix& /*a*/) {}
  Eigen::ComputationInfo info() const { return Eigen::Success; }
  ColumnOf<V> solve(const ColumnOf<V>& r) const {
    return apply ? apply(r, is_adjoint) : r;
  }

  std::function<ColumnOf<V>(const ColumnOf<V>&, bool is_adjoint)> apply;
  bool is_adjoint = false;
};

// Eigen's has no solve by its adjoint.
template <class V, class Index>
class IncompleteLuWithAdjoint : public Eigen::IncompleteLUT<V, Index> {
 public:
  ColumnOf<V> SolveAdjoint(const ColumnOf<V>& r) const {
    ColumnOf<V> x = this->m_Pinv * r;
    const auto factors = this->m_lu.adjoint();
    factors.template triangularView<Eigen::Lower>().solveInPlace(x);
    factors.template triangularView<Eigen::UnitUpper>().solveInPlace(x);
    return this->m_P * x;
  }
};

// Stands for a preconditioner of active scalars, and has its settings. P is the
// same kind on the values V.
template <class P, class V>
class ValuePreconditioner {
  static constexpr bool kIsIdentity =
      std::is_same_v<P, Eigen::IdentityPreconditioner>;

 public:
  template <class Number>
  void setDroptol(const Number& tolerance)
    requires requires(P& p) { p.setDroptol(0); }
  {
    drop_tolerance_ = ToDouble(tolerance);
  }
  void setFillfactor(int factor)
    requires requires(P& p) { p.setFillfactor(0); }
  {
    fill_factor_ = factor;
  }
  template <class Number>
  void setInitialShift(const Number& shift)
    requires requires(P& p) { p.setInitialShift(0); }
  {
    initial_shift_ = ToDouble(shift);
  }

  template <class Matrix>
  ValuePreconditioner& analyzePattern(const Matrix& /*a*/) {
    return *this;
  }
  template <class Matrix>
  ValuePreconditioner& factorize(const Matrix& a) {
    return compute(a);
  }
  // It makes a new one, since steps of a tape may still need the old.
  template <class Matrix>
  ValuePreconditioner& compute([[maybe_unused]] const Matrix& a) {
    if constexpr (!kIsIdentity) {
      values_ = std::make_shared<P>();
      if constexpr (requires { values_->setDroptol(0); }) {
        if (drop_tolerance_) values_->setDroptol(*drop_tolerance_);
        if (fill_factor_) values_->setFillfactor(*fill_factor_);
      }
      if constexpr (requires { values_->setInitialShift(0); }) {
        if (initial_shift_) values_->setInitialShift(*initial_shift_);
      }
      values_->compute(ValuesOfEntries(a));
    }
    return *this;
  }

  Eigen::ComputationInfo info() const {
    return values_ == nullptr ? Eigen::Success : values_->info();
  }

  // One that failed does nothing.
  AnyPreconditioner<V> Share() const {
    if (values_ == nullptr || info() != Eigen::Success) return {};
    return {[p = values_](const ColumnOf<V>& r,
                          [[maybe_unused]] bool is_adjoint) -> ColumnOf<V> {
      if constexpr (requires { p->SolveAdjoint(r); }) {
        if (is_adjoint) return p->SolveAdjoint(r);
      } else if constexpr (kIsComplex<V> &&
                           std::is_same_v<P,
                                          Eigen::DiagonalPreconditioner<V>>) {
        if (is_adjoint) return ColumnOf<V>(p->solve(r.conjugate())).conjugate();
      }
      return p->solve(r);
    }};
  }

 private:
  std::optional<double> drop_tolerance_;
  std::optional<int> fill_factor_;
  std::optional<double> initial_shift_;
  std::shared_ptr<P> values_;
};

// NOLINTEND(readability-identifier-naming)

// What a solver holds for the preconditioner P. A user's own type stays as it
// is, and is given constants.
template <class P, class V>
struct HeldPreconditionerOf {
  using Type = P;
};
template <class V>
struct HeldPreconditionerOf<Eigen::IdentityPreconditioner, V> {
  using Type = ValuePreconditioner<Eigen::IdentityPreconditioner, V>;
};
template <class X, class V>
struct HeldPreconditionerOf<Eigen::DiagonalPreconditioner<X>, V> {
  using Type = ValuePreconditioner<Eigen::DiagonalPreconditioner<V>, V>;
};
template <class X, class V>
struct HeldPreconditionerOf<Eigen::LeastSquareDiagonalPreconditioner<X>, V> {
  using Type =
      ValuePreconditioner<Eigen::LeastSquareDiagonalPreconditioner<V>, V>;
};
template <class X, class Index, class V>
struct HeldPreconditionerOf<Eigen::IncompleteLUT<X, Index>, V> {
  using Type = ValuePreconditioner<IncompleteLuWithAdjoint<V, Index>, V>;
};
template <class X, int kTriangle, class Ordering, class V>
struct HeldPreconditionerOf<Eigen::IncompleteCholesky<X, kTriangle, Ordering>,
                            V> {
  using Type =
      ValuePreconditioner<Eigen::IncompleteCholesky<V, kTriangle, Ordering>, V>;
};

template <class P, class X>
using HeldPreconditioner =
    typename HeldPreconditionerOf<P, PlainCoefficient<X>>::Type;

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_PRECONDITIONERS_H_
