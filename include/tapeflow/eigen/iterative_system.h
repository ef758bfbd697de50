// The system that an iterative solver was given, and the derivatives of its
// solution.

#ifndef TAPEFLOW_EIGEN_ITERATIVE_SYSTEM_H_
#define TAPEFLOW_EIGEN_ITERATIVE_SYSTEM_H_

#include <Eigen/Core>
#include <Eigen/IterativeLinearSolvers>
#include <Eigen/SparseCore>
#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/error.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/iterative_values.h"
#include "tapeflow/eigen/preconditioners.h"
#include "tapeflow/eigen/sparse_system.h"

namespace tapeflow::internal::scalar {

template <class X>
using Triplets = std::vector<Eigen::Triplet<X>>;

// Calls `visit(row, column, value)` for the entries that a solver reads. One
// for self-adjoint matrices reads `kTriangle`, which is 0 for any other.
template <int kTriangle, class Matrix, class Visit>
void ForEachEntryRead(const Matrix& a, Visit visit) {
  using X = typename Matrix::Scalar;
  // Given both triangles by columns, Eigen multiplies by the transpose.
  constexpr bool kIsTransposed = kTriangle == (Eigen::Lower | Eigen::Upper) &&
                                 !Matrix::IsRowMajor && !kIsComplex<X>;
  ForEachStoredEntry(a, [&](Eigen::Index i, Eigen::Index j, const X& x) {
    if (IsOutsideTriangle<kTriangle>(i, j) || IsConstantZero(x)) return;
    visit(static_cast<int>(kIsTransposed ? j : i),
          static_cast<int>(kIsTransposed ? i : j), x);
  });
}

// The entries of a matrix-free operator, from its product with each axis.
template <class Operator>
auto EntriesOfOperator(const Operator& a) {
  using X = typename Operator::Scalar;
  constexpr Eigen::Index kMostColumns = 2048;
  if (a.cols() > kMostColumns) {
    ThrowError(ErrorCode::kResourceExhausted, "an iterative solver",
               "a matrix-free operator of active scalars is expanded into its "
               "entries, and may have at most ",
               kMostColumns, " columns. Assemble a SparseMatrix instead");
  }
  Triplets<X> entries;
  for (int j = 0; j < a.cols(); ++j) {
    ColumnOf<X> axis(a.cols());
    axis.coeffRef(j) = 1;
    const ColumnOf<X> column = a * axis;
    for (int i = 0; i < a.rows(); ++i) {
      if (!IsConstantZero(column.coeff(i)))
        entries.emplace_back(i, j, column.coeff(i));
    }
  }
  return entries;
}

// Whether one is a copy of the other, with the same derivatives.
template <class X>
bool AreCopies(const X& a, const X& b) {
  if constexpr (kIsComplex<X>) {
    return AreCopies(a.real(), b.real()) && AreCopies(a.imag(), b.imag());
  } else if constexpr (Forward<X>) {
    for (int i = 0; i < Layer<X>::kDirections; ++i) {
      if (!AreCopies(Layer<X>::Tangent(a, i), Layer<X>::Tangent(b, i)))
        return false;
    }
    return Layer<X>::OriginOf(a) == Layer<X>::OriginOf(b) &&
           AreCopies(a.value(), b.value());
  } else if constexpr (Backward<X>) {
    if constexpr (std::is_same_v<X, Real>) {
      if (!AreCopies(LinkOf(a).scale, LinkOf(b).scale)) return false;
    }
    return LinkOf(a).id == LinkOf(b).id && AreCopies(a.value(), b.value());
  } else {
    return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b);
  }
}

// Stands in for the inverse when the values did not converge. Tangents are NaN
// and no error, since the program may yet see info() and solve again.
inline std::vector<double> InverseOfUnsolved(std::vector<double> parts,
                                             bool is_transposed) {
  if (is_transposed) {
    throw Error(ErrorCode::kFailedPrecondition,
                "an iterative solver: its result did not converge, and has no "
                "derivative. Check info(), and raise setMaxIterations or "
                "setTolerance");
  }
  std::fill(parts.begin(), parts.end(),
            std::numeric_limits<double>::quiet_NaN());
  return parts;
}

enum class SystemForm : uint8_t {
  kSquare,
  kMirrored,  // Self-adjoint, and given by one triangle.
  kLeastSquares,
};

// The values and the derivatives of a matrix, which its solves share.
template <class X>
class IterativeSystem {
  using V = PlainCoefficient<X>;

 public:
  IterativeSystem(Triplets<X> entries, Eigen::Index rows, Eigen::Index cols,
                  SystemForm form)
      : entries_(std::move(entries)),
        form_(form),
        values_(Values(rows, cols)),
        derivatives_(Derivatives(rows)),
        place_(derivatives_.Place()) {}

  const Triplets<X>& entries() const { return entries_; }
  const std::shared_ptr<IterationMatrix<V>>& values() const { return values_; }

  // Whether it can serve again for `a`, which a solver only refers to, and
  // which may so have changed.
  template <int kTriangle, class Matrix>
  bool Is(const Matrix& a) const {
    bool is_same = place_.IsKept() && a.rows() == values_->a.rows() &&
                   a.cols() == values_->a.cols();
    size_t count = 0;
    ForEachEntryRead<kTriangle>(a, [&](int i, int j, const X& x) {
      is_same = is_same && count < entries_.size() &&
                entries_[count].row() == i && entries_[count].col() == j &&
                AreCopies(entries_[count].value(), x);
      ++count;
    });
    return is_same && count == entries_.size();
  }

  // The solution for `b`, whose values a solver found to be `x`.
  ColumnOf<X> Solution(const SparseInverse& inverse, const ColumnOf<X>& b,
                       const ColumnOf<V>& x) const {
    if (form_ != SystemForm::kLeastSquares)
      return derivatives_.Solution(inverse, b, x);
    const ColumnOf<V> residual = ValuesAs<V>(b) - values_->a * x;
    const ColumnOf<X> both =
        derivatives_.Solution(inverse, ColumnWindow(b, 0, b.size() + x.size()),
                              JoinedColumns(residual, x));
    return ColumnWindow(both, b.size(), x.size());
  }

  const LinearSystem<X>& derivatives() const { return derivatives_; }

 private:
  // The entries, with the mirror images of a triangle.
  template <class Visit>
  void ForEach(Visit visit) const {
    for (const Eigen::Triplet<X>& entry : entries_) {
      visit(entry.row(), entry.col(), entry.value());
      if (form_ == SystemForm::kMirrored && entry.row() != entry.col())
        visit(entry.col(), entry.row(), Eigen::numext::conj(entry.value()));
    }
  }

  auto Values(Eigen::Index rows, Eigen::Index cols) const {
    auto values = std::make_shared<IterationMatrix<V>>();
    std::vector<int> counts(static_cast<size_t>(rows));
    ForEach([&](int i, int /*j*/, const X& /*x*/) { ++counts[i]; });
    values->a.resize(rows, cols);
    if (entries_.empty()) return values;
    values->a.reserve(counts);
    ForEach([&](int i, int j, const X& x) {
      values->a.insert(i, j) = PlainValue(x);
    });
    values->a.makeCompressed();
    return values;
  }

  SystemEntries<X> Derivatives(Eigen::Index rows) const {
    const bool is_augmented = form_ == SystemForm::kLeastSquares;
    SystemEntries<X> all(is_augmented, values_->a.nonZeros());
    ForEach([&](int i, int j, const X& x) {
      all.Add(i, is_augmented ? rows + j : j, x);
    });
    return all;
  }

  Triplets<X> entries_;
  SystemForm form_;
  std::shared_ptr<IterationMatrix<V>> values_;
  LinearSystem<X> derivatives_;
  TapePlace<typename Eigen::NumTraits<X>::Real> place_;
};

// Of the solutions of a wide system, conjugate gradients find guess + s² aᴴ y.
// The diagonal s is 1, or the reciprocal of each column's length. With w = s aᴴ
// and x = s u, that is the augmented system u - w y = guess / s, wᴴ u = b.
template <class X>
class NearestSolution {
  using A = typename Eigen::NumTraits<X>::Real;
  using V = PlainCoefficient<X>;

 public:
  NearestSolution(const Triplets<X>& a, Eigen::Index rows, Eigen::Index cols,
                  bool scales_columns)
      : s_(Scales(a, cols, scales_columns)),
        w_(ScaledAdjoint(a), cols, rows, SystemForm::kLeastSquares) {
    ValuePreconditioner<Eigen::LeastSquareDiagonalPreconditioner<V>, V> jacobi;
    preconditioner_ = jacobi.compute(w_.values()->a).Share();
  }

  ColumnOf<X> operator()(const ColumnOf<X>& b, ColumnOf<X> guess,
                         const ColumnOf<V>& values,
                         const IterationLimits& limits) const {
    const DerivativeSolver<V> solver(w_.values(), nullptr, preconditioner_,
                                     limits);
    for (Eigen::Index j = 0; j < guess.size(); ++j) guess.coeffRef(j) /= s_[j];
    const ColumnOf<X> right = JoinedColumns(guess, b);
    const ColumnOf<X> u = w_.derivatives().Solution(
        InverseBy<V>(solver), right,
        solver(ValuesAs<V>(right), /*is_adjoint=*/false));
    ColumnOf<X> x = ValuesAs<X>(values);
    for (Eigen::Index j = 0; j < x.size(); ++j) {
      const X moving = s_[j] * u.coeff(j);
      x.coeffRef(j) += moving - PlainValue(moving);
    }
    return x;
  }

 private:
  static std::vector<A> Scales(const Triplets<X>& a, Eigen::Index cols,
                               bool scales_columns) {
    std::vector<A> s(static_cast<size_t>(cols));
    for (const Eigen::Triplet<X>& entry : a)
      s[entry.col()] += Eigen::numext::abs2(entry.value());
    for (A& scale : s) {
      scale =
          scales_columns && !IsStructuralZero(scale) ? 1 / sqrt(scale) : A(1);
    }
    return s;
  }

  Triplets<X> ScaledAdjoint(const Triplets<X>& a) const {
    Triplets<X> w;
    for (const Eigen::Triplet<X>& entry : a) {
      w.emplace_back(entry.col(), entry.row(),
                     s_[entry.col()] * Eigen::numext::conj(entry.value()));
    }
    return w;
  }

  std::vector<A> s_;
  IterativeSystem<X> w_;
  AnyPreconditioner<V> preconditioner_;
};

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_ITERATIVE_SYSTEM_H_
