// The system that an iterative solver was given, and the derivatives of its
// solution.

#ifndef TAPEFLOW_EIGEN_ITERATIVE_RULES_H_
#define TAPEFLOW_EIGEN_ITERATIVE_RULES_H_

#include <Eigen/Core>
#include <Eigen/IterativeLinearSolvers>
#include <Eigen/SparseCore>
#include <algorithm>
#include <limits>
#include <memory>
#include <vector>

#include "tapeflow/base/error.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/implicit_solution.h"
#include "tapeflow/eigen/iterative_values.h"

namespace tapeflow::internal::scalar {

// The entries of the matrix that a solver multiplies by. One for self-adjoint
// matrices reads `kTriangle`, which is 0 for any other.
template <int kTriangle, class Matrix>
auto EntriesRead(const Matrix& a) {
  using X = typename Matrix::Scalar;
  constexpr bool kIsMirrored =
      kTriangle == Eigen::Lower || kTriangle == Eigen::Upper;
  // Given both triangles by columns, Eigen multiplies by the transpose.
  constexpr bool kIsTransposed = kTriangle == (Eigen::Lower | Eigen::Upper) &&
                                 !Matrix::IsRowMajor && !kIsComplex<X>;
  Triplets<X> entries;
  for (Eigen::Index outer = 0; outer < a.outerSize(); ++outer) {
    for (Eigen::InnerIterator<Matrix> entry(a, outer); entry; ++entry) {
      const auto i =
          static_cast<int>(kIsTransposed ? entry.col() : entry.row());
      const auto j =
          static_cast<int>(kIsTransposed ? entry.row() : entry.col());
      const X value = entry.value();
      if (IsConstantZero(value) ||
          (kIsMirrored && (kTriangle == Eigen::Lower ? i < j : i > j)))
        continue;
      entries.emplace_back(i, j, value);
      if (kIsMirrored && i != j)
        entries.emplace_back(j, i, Eigen::numext::conj(value));
    }
  }
  return entries;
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

template <class X>
auto ValuesOfEntries(const Triplets<X>& entries, Eigen::Index rows,
                     Eigen::Index cols) {
  std::vector<Eigen::Triplet<PlainCoefficient<X>>> values;
  values.reserve(entries.size());
  for (const Eigen::Triplet<X>& entry : entries)
    values.emplace_back(entry.row(), entry.col(), PlainValue(entry.value()));
  SparseValues<PlainCoefficient<X>> a(rows, cols);
  a.setFromTriplets(values.begin(), values.end());
  return a;
}

template <class To, class X>
ColumnOf<To> ValuesAs(const ColumnOf<X>& x) {
  ColumnOf<To> values(x.size());
  for (Eigen::Index i = 0; i < x.size(); ++i)
    values.coeffRef(i) = PlainValue(x.coeff(i));
  return values;
}

template <class V>
LinearMap InverseOf(const std::shared_ptr<DerivativeSystem<V>>& system) {
  return [system](const std::vector<double>& parts, bool is_transposed) {
    const ColumnOf<V> r = FromParts<V>(parts);
    return PartsOf(is_transposed ? system->Adjoint(r) : system->Tangent(r));
  };
}

// Stands in for InverseOf when the values did not converge. Tangents are NaN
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

// Gives its derivatives to `x`, which holds the values that a solver found.
template <class X, class V>
void DifferentiateSolution(const Triplets<X>& a, const ColumnOf<X>& b,
                           const std::shared_ptr<DerivativeSystem<V>>& system,
                           bool is_solved, ColumnOf<X>& x) {
  DifferentiateRoot(
      [&](const ColumnOf<X>& at) {
        ColumnOf<X> r = Residual(a, at, b);
        if (!system->is_least_squares()) return r;
        return PlusAdjointTimes(a, r, ColumnOf<X>(at.size()));
      },
      is_solved ? InverseOf(system) : InverseOfUnsolved, x);
}

// The same for a wide `a`, of whose solutions conjugate gradients find
// guess + s² aᴴ y. The diagonal s is 1, or the reciprocal of each column's
// length. With w = s aᴴ, that y solves wᴴ w y = b - a guess.
template <class X>
void DifferentiateNearest(const Triplets<X>& a, const ColumnOf<X>& b,
                          const ColumnOf<X>& guess, bool scales_columns,
                          const IterationLimits& limits, ColumnOf<X>& x) {
  using A = typename Eigen::NumTraits<X>::Real;
  using V = PlainCoefficient<X>;
  std::vector<A> s(x.size());
  for (const Eigen::Triplet<X>& entry : a)
    s[entry.col()] += Eigen::numext::abs2(entry.value());
  for (A& scale : s)
    scale = scales_columns && !IsStructuralZero(scale) ? 1 / sqrt(scale) : A(1);
  Triplets<X> w;
  for (const Eigen::Triplet<X>& entry : a) {
    w.emplace_back(entry.col(), entry.row(),
                   s[entry.col()] * Eigen::numext::conj(entry.value()));
  }
  auto values = ValuesOfEntries(w, x.size(), b.size());
  const auto system = std::make_shared<DerivativeSystem<V>>(
      values,
      typename DerivativeSystem<V>::Method{
          nullptr,
          MakePreconditioner<Eigen::LeastSquareDiagonalPreconditioner<V>, V>},
      limits);

  const ColumnOf<X> right = Residual(a, guess, b);
  const auto minus_w_times = [&](const ColumnOf<X>& y) {
    return Residual(w, y, ColumnOf<X>(x.size()));
  };
  ColumnOf<X> y = ValuesAs<X>(system->Tangent(ValuesAs<V>(right)));
  DifferentiateRoot(
      [&](const ColumnOf<X>& at) {
        return PlusAdjointTimes(w, minus_w_times(at), right);
      },
      InverseOf(system), y);
  const ColumnOf<X> shift = minus_w_times(y);
  for (Eigen::Index j = 0; j < x.size(); ++j) {
    const X moving = guess.coeff(j) - s[j] * shift.coeff(j);
    x.coeffRef(j) += moving - PlainValue(moving);
  }
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_ITERATIVE_RULES_H_
