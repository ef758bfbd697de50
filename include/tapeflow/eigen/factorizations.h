// Eigen's LU, LDLT and QR classes on active scalars. Each derives from Eigen's
// own and keeps the matrix, so that a solve or a determinant need not go
// through factors that are costly to record or have no derivatives.

#ifndef TAPEFLOW_EIGEN_FACTORIZATIONS_H_
#define TAPEFLOW_EIGEN_FACTORIZATIONS_H_

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <Eigen/LU>
#include <Eigen/QR>
#include <algorithm>
#include <cmath>
#include <type_traits>
#include <vector>

#include "tapeflow/eigen/blocks.h"
#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/determinant.h"
#include "tapeflow/eigen/least_squares.h"
#include "tapeflow/eigen/matrix_base.h"
#include "tapeflow/eigen/matrix_step.h"
#include "tapeflow/eigen/singularity.h"
#include "tapeflow/eigen/solves.h"
#include "tapeflow/eigen/unspecialized.h"

namespace tapeflow::internal::scalar {

// Eigen's classes have no common interface, and are told apart by what they
// have.
template <class F>
concept Reflecting = requires(const F& f) { f.hCoeffs(); };
template <class F>
concept CompletelyOrthogonal = requires(const F& f) { f.zCoeffs(); };
template <class F>
concept RankRevealing = requires(const F& f) { f.rank(); };
template <class F>
concept Symmetric = requires(const F& f) { f.matrixLDLT(); };

// Eigen's classes give only const access to their factors.
template <class T>
T& Writable(const T& factor) {
  return const_cast<T&>(factor);
}

// The matrix that holds the factors.
template <class F>
const auto& PackedFactors(const F& f) {
  if constexpr (CompletelyOrthogonal<F>) {
    return f.matrixQTZ();
  } else if constexpr (Reflecting<F>) {
    return f.matrixQR();
  } else if constexpr (Symmetric<F>) {
    return f.matrixLDLT();
  } else {
    return f.matrixLU();
  }
}

// Every number of the factors.
template <class F>
std::vector<typename F::Scalar*> FactorEntries(F& f) {
  std::vector<typename F::Scalar*> entries;
  const auto append = [&](auto& part) {
    for (Eigen::Index i = 0; i < part.size(); ++i)
      entries.push_back(part.data() + i);
  };
  append(Writable(PackedFactors(f)));
  if constexpr (Reflecting<F>) append(Writable(f.hCoeffs()));
  if constexpr (CompletelyOrthogonal<F>) append(Writable(f.zCoeffs()));
  return entries;
}

// Whether column k had nothing left to pivot on. Rounding leaves noise there,
// whose direction a reflection would take for real.
template <class F>
bool LacksPivot(const F& f, Eigen::Index k) {
  const auto& packed = PackedFactors(f);
  using std::max;
  const auto size = Magnitude(packed.coeff(k, k));
  std::remove_const_t<decltype(size)> largest = 0;
  if constexpr (Reflecting<F>) {
    // FullPivHouseholderQR stops reflecting at a test of its own.
    if (k + 1 < packed.rows() && Magnitude(f.hCoeffs().coeff(k)) == 0)
      return true;
    for (Eigen::Index i = 0; i < k; ++i)
      largest = max(largest, Magnitude(packed.coeff(i, k)));
  }
  return size <= RoundingNoise(1, 1) * largest;
}

// From a column that lacks a pivot on, the factors have no derivatives in a
// direction that would give it one.
template <class F>
void MarkMissingPivots(F& f) {
  using A = typename F::Scalar;
  auto& packed = Writable(PackedFactors(f));
  const auto at = [&](Eigen::Index i, Eigen::Index j) -> A& {
    if constexpr (Symmetric<F>) {
      if (int{F::UpLo} == int{Eigen::Upper}) return packed.coeffRef(j, i);
    }
    return packed.coeffRef(i, j);
  };
  const Eigen::Index rows = packed.rows();
  A singular = 0;
  bool is_past_one = false;
  for (Eigen::Index k = 0; k < std::min(rows, packed.cols()); ++k) {
    if (k + 1 < rows && LacksPivot(f, k)) {
      is_past_one = true;
      for (Eigen::Index i = k + 1; i < rows; ++i)
        singular += Singularity(at(i, k));
    }
    if (!is_past_one) continue;
    if constexpr (Reflecting<F>) Writable(f.hCoeffs()).coeffRef(k) += singular;
    for (Eigen::Index i = k; i < rows; ++i) at(i, k) += singular;
    if constexpr (!Symmetric<F>) {
      for (Eigen::Index j = k + 1; j < packed.cols(); ++j) at(k, j) += singular;
    }
  }
}

// The adjoint of the factors, by factoring again on a tape of its own. Few
// programs need it, since most only solve.
template <class F>
struct RefactoringRule {
  using A = typename F::Scalar;
  using T = typename A::Value;

  F Factor(const Dense<A>& x) const {
    F f;
    if constexpr (RankRevealing<F>) f.setThreshold(A(threshold));
    f.compute(typename F::MatrixType::PlainObject(x));
    return f;
  }

  void Pull(const Dense<T>& dy, Dense<T>* da, Dense<T>* /*db*/) const {
    *da = Grad([&](const Dense<A>& x) {
      F f = Factor(x);
      A sum = 0;
      const T* weight = dy.data();
      for (const A* entry : FactorEntries(f)) sum += *weight++ * *entry;
      return sum;
    })(a);
  }

  Dense<T> a;
  double threshold = 0;
};

// It is a base class so that it copies the matrix before that is overwritten.
template <class M>
struct KeptMatrix {
  typename M::PlainObject kept;
};

// NOLINTBEGIN(readability-identifier-naming, bugprone-crtp-constructor-*)
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)

// Derived is the class for the matrix type M, and F is Eigen's own.
template <class Derived, class M, class F>
class Factorization : private KeptMatrix<M>, public F {
  using A = typename M::Scalar;
  using Size = typename M::RealScalar;
  using Plain = typename M::PlainObject;
  static constexpr bool kIsInPlace = !std::is_same_v<M, Plain>;
  // Partial pivoting has a rule for its factors, and so is one step already.
  static constexpr bool kMayBeOneStep =
      Backward<A> && kMayBeLarge<M> && !kIsInPlace &&
      (Reflecting<F> || RankRevealing<F> || Symmetric<F>);

  // A matrix with a column for each row of an M.
  template <int kRows, int kMaxRows>
  using Shaped = typename Eigen::internal::make_proper_matrix_type<
      A, kRows, M::RowsAtCompileTime, Eigen::AutoAlign, kMaxRows,
      M::MaxRowsAtCompileTime>::type;

 public:
  using MatrixType = M;

  Factorization() = default;
  explicit Factorization(Eigen::Index size) : F(size) {}
  Factorization(Eigen::Index rows, Eigen::Index cols) : F(rows, cols) {}
  template <class Input>
  explicit Factorization(const Eigen::EigenBase<Input>& a) {
    Factor(a.derived());
  }
  template <class Input>
    requires kIsInPlace
  explicit Factorization(Eigen::EigenBase<Input>& a)
      : KeptMatrix<M>{a.derived()}, F(a) {
    MarkMissingPivots<F>(*this);
  }

  template <class Input>
  Derived& compute(const Eigen::EigenBase<Input>& a) {
    Factor(a.derived());
    return static_cast<Derived&>(*this);
  }
  template <class Threshold>
  Derived& setThreshold(const Threshold& threshold) {
    F::setThreshold(threshold);
    return static_cast<Derived&>(*this);
  }
  template <class Column>
  Derived& rankUpdate(const Eigen::MatrixBase<Column>& w,
                      const Size& weight = 1) {
    F::rankUpdate(w, weight);
    is_one_step_ = false;
    return static_cast<Derived&>(*this);
  }

  template <class Rhs>
  auto solve(const Eigen::MatrixBase<Rhs>& b) const {
    using Y = typename Rhs::Scalar;
    const auto& sides = b.template cast<Wider<A, Y>>();
    const auto by_factors = F::solve(sides);
    using Result = typename decltype(by_factors)::PlainObject;
    if constexpr (kMayBeOneStep) {
      if (is_one_step_ && HasOneSolution()) {
        const Dense<A> a = this->kept;
        return Result(a.rows() == a.cols()
                          ? SolveSquare("solve", a, Dense<Y>(b))
                          : LeastSquaresOf(a, Dense<Y>(b), Rank::kFull));
      }
    }
    return Result(by_factors);
  }
  // It is const so that Eigen copies it, for the reason that CopyInto gives.
  // NOLINTNEXTLINE(readability-const-return-type)
  const Shaped<M::ColsAtCompileTime, M::MaxColsAtCompileTime> inverse() const {
    using Square = Shaped<M::RowsAtCompileTime, M::MaxRowsAtCompileTime>;
    return solve(Square::Identity(this->rows(), this->rows()));
  }
  auto pseudoInverse() const
    requires CompletelyOrthogonal<F>
  {
    return inverse();
  }
  // Eigen's would refer to a copy of `original`.
  auto image(const M& original) const {
    return
        typename decltype(F::image(original))::ReturnType(F::image(original));
  }

  A determinant() const {
    return PivotsServe() ? F::determinant() : DeterminantOf<A>(this->kept);
  }
  Size absDeterminant() const {
    return PivotsServe() ? F::absDeterminant()
                         : abs(DeterminantOf<A>(this->kept));
  }
  Size logAbsDeterminant() const {
    if (PivotsServe()) return F::logAbsDeterminant();
    if constexpr (kIsComplex<A>) {
      return F::logAbsDeterminant() + SingularityOfPivots();
    } else {
      const auto [sign, log_abs] = LogDeterminantOf<A>(this->kept);
      return log_abs;
    }
  }

  // Eigen finds these two along the way, which one step does not record.
  Size maxPivot() const {
    if constexpr (kMayBeOneStep) {
      if (is_one_step_) return Rule().Factor(this->kept).maxPivot();
    }
    return F::maxPivot();
  }
  Size rcond() const {
    if constexpr (kMayBeOneStep) {
      if (is_one_step_) return Rule().Factor(this->kept).rcond();
    }
    return F::rcond();
  }

 private:
  template <class Input>
  void Factor(const Input& input) {
    Plain& a = this->kept = input;
    is_one_step_ = false;
    if constexpr (kMayBeOneStep) {
      if (std::min(a.rows(), a.cols()) >= kLargeOrder) FactorAsOneStep();
    }
    if (!is_one_step_) F::compute(a);
    MarkMissingPivots<F>(*this);
  }

  void FactorAsOneStep() {
    if constexpr (Symmetric<F>)
      this->kept = Plain(this->kept.template selfadjointView<F::UpLo>());
    const Dense<A> a = this->kept;
    if (!IsFinite(a)) return;
    F::compute(Plain(Each(a, [](const A& x) { return A(x.value()); })));
    const std::vector<A*> entries = FactorEntries<F>(*this);
    Dense<typename A::Value> values(std::ssize(entries), 1);
    for (Eigen::Index i = 0; i < values.size(); ++i)
      values.data()[i] = entries[i]->value();
    const Dense<A> factors = ChainMatrices<A>(values, Rule(), a);
    for (Eigen::Index i = 0; i < values.size(); ++i)
      *entries[i] = factors.data()[i];
    is_one_step_ = true;
  }

  auto Rule() const {
    RefactoringRule<F> rule = {MatrixBeneath<A, A>(this->kept)};
    if constexpr (RankRevealing<F>)
      rule.threshold = ToDouble(this->threshold());
    return rule;
  }

  // Whether F solves by the pseudo-inverse of a matrix of full rank. Otherwise
  // its choice among the solutions depends on the factors.
  bool HasOneSolution() const {
    const Eigen::Index size = std::min(this->rows(), this->cols());
    if (this->rows() > size && !Reflecting<F>) return false;
    if (this->cols() > size && !CompletelyOrthogonal<F>) return false;
    if constexpr (RankRevealing<F>) return this->rank() == size;
    for (Eigen::Index k = 0; k < size; ++k) {
      if (LacksPivot<F>(*this, k)) return false;
    }
    return true;
  }

  // Whether the product of the pivots is the best way to the determinant.
  bool PivotsServe() const {
    eigen_assert(this->rows() == this->cols());
    return !is_one_step_ && HasEvenPivots(PackedFactors<F>(*this));
  }

  // The logarithm of a zero has no derivative, although its size has slope 0.
  Size SingularityOfPivots() const {
    Size singular = 0;
    for (const A& pivot : PackedFactors<F>(*this).diagonal()) {
      if (SizeOf(pivot) == 0) singular += Singularity(pivot).real();
    }
    return singular;
  }

  bool is_one_step_ = false;
};

// NOLINTEND(bugprone-derived-method-shadowing-base-method)
// NOLINTEND(readability-identifier-naming, bugprone-crtp-constructor-*)

}  // namespace tapeflow::internal::scalar

namespace Eigen {

// The last arguments are the class's second template parameter, if it has one.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TAPEFLOW_FACTORIZATION(Name, ...)                                      \
  class Name<M __VA_OPT__(, ) __VA_ARGS__>                                     \
      : public internal::tf::Factorization<                                    \
            Name<M __VA_OPT__(, ) __VA_ARGS__>, M,                             \
            Name<internal::tf::Unspecialized<M> __VA_OPT__(, ) __VA_ARGS__>> { \
   public:                                                                     \
    using Name::Factorization::Factorization;                                  \
  }

#if EIGEN_VERSION_AT_LEAST(3, 4, 90)
#define TAPEFLOW_PIVOTING(Name)                                  \
  template <internal::tf::ActiveCoefficientMatrix M, class Slot> \
  TAPEFLOW_FACTORIZATION(Name, Slot)
#else
#define TAPEFLOW_PIVOTING(Name)                      \
  template <internal::tf::ActiveCoefficientMatrix M> \
  TAPEFLOW_FACTORIZATION(Name, )
#endif
// NOLINTEND(bugprone-macro-parentheses)

TAPEFLOW_PIVOTING(PartialPivLU);
TAPEFLOW_PIVOTING(FullPivLU);
TAPEFLOW_PIVOTING(ColPivHouseholderQR);
TAPEFLOW_PIVOTING(FullPivHouseholderQR);
TAPEFLOW_PIVOTING(CompleteOrthogonalDecomposition);

template <internal::tf::ActiveCoefficientMatrix M>
TAPEFLOW_FACTORIZATION(HouseholderQR, );

template <internal::tf::ActiveCoefficientMatrix M, int kTriangle>
TAPEFLOW_FACTORIZATION(LDLT, kTriangle);

#undef TAPEFLOW_PIVOTING
#undef TAPEFLOW_FACTORIZATION

}  // namespace Eigen

#endif  // TAPEFLOW_EIGEN_FACTORIZATIONS_H_
