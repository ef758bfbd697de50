// Brings the systems of Eigen's sparse solvers to the one form that
// sparse_step.h differentiates, which is square and real.
//
// A complex number is two unknowns, and a complex entry a block of 2 x 2. The
// transpose of that matrix stands for the adjoint. A least-squares problem is
// the augmented system, whose unknowns are the residual r and then x:
//
//   r + a x = b
//   aᴴ r    = 0

#ifndef TAPEFLOW_EIGEN_SPARSE_SYSTEM_H_
#define TAPEFLOW_EIGEN_SPARSE_SYSTEM_H_

#include <Eigen/Core>
#include <Eigen/SparseCore>
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/base/error.h"
#include "tapeflow/base/throw_error.h"
#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/sparse_step.h"
#include "tapeflow/scalar/digest.h"

namespace tapeflow::internal::scalar {

// A sparse matrix of X that is laid out as Matrix is.
template <class Matrix, class X>
using SparseLike =
    Eigen::SparseMatrix<X,
                        Matrix::IsRowMajor ? Eigen::RowMajor : Eigen::ColMajor,
                        typename Matrix::StorageIndex>;

// Calls `visit(row, column, value)` for each stored entry.
template <class Matrix, class Visit>
void ForEachStoredEntry(const Matrix& a, Visit visit) {
  for (Eigen::Index outer = 0; outer < a.outerSize(); ++outer) {
    for (Eigen::InnerIterator<Matrix> entry(a, outer); entry; ++entry)
      visit(entry.row(), entry.col(), entry.value());
  }
}

// `convert` of each stored entry, as a compressed matrix of the same order.
template <class Sparse, class Matrix, class Convert>
Sparse MapStoredEntries(const Matrix& a, Convert convert) {
  Sparse result(a.rows(), a.cols());
  if constexpr (std::is_same_v<typename Matrix::StorageKind, Eigen::Sparse>)
    result.reserve(a.nonZeros());
  for (Eigen::Index outer = 0; outer < a.outerSize(); ++outer) {
    result.startVec(outer);
    for (Eigen::InnerIterator<Matrix> entry(a, outer); entry; ++entry) {
      result.insertBackByOuterInnerUnordered(outer, entry.index()) =
          convert(entry.value());
    }
  }
  result.finalize();
  return result;
}

template <class Matrix>
auto ValuesOfEntries(const Matrix& a) {
  using X = typename Matrix::Scalar;
  return MapStoredEntries<SparseLike<Matrix, PlainCoefficient<X>>>(
      a, PlainValue<X>);
}

// Whether a solver that reads `kTriangle` passes over this entry.
template <int kTriangle>
constexpr bool IsOutsideTriangle(Eigen::Index i, Eigen::Index j) {
  return (kTriangle == Eigen::Lower && i < j) ||
         (kTriangle == Eigen::Upper && i > j);
}

template <class To, class X>
ColumnOf<To> ValuesAs(const ColumnOf<X>& x) {
  ColumnOf<To> values(x.size());
  for (Eigen::Index i = 0; i < x.size(); ++i)
    values.coeffRef(i) = PlainValue(x.coeff(i));
  return values;
}

template <class X>
auto PartsOf(const ColumnOf<X>& x) {
  std::vector<typename Eigen::NumTraits<X>::Real> parts;
  if constexpr (kIsComplex<X>) {
    for (Eigen::Index i = 0; i < x.size(); ++i)
      parts.insert(parts.end(), {x.coeff(i).real(), x.coeff(i).imag()});
  } else {
    parts.assign(x.data(), x.data() + x.size());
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

// `count` entries of `x` from `first` on, with zeros where it has none.
template <class X>
ColumnOf<X> ColumnWindow(const ColumnOf<X>& x, Eigen::Index first,
                         Eigen::Index count) {
  ColumnOf<X> part(count);
  for (Eigen::Index i = 0; i < count; ++i) {
    const bool is_inside = first + i >= 0 && first + i < x.size();
    part.coeffRef(i) = is_inside ? x.coeff(first + i) : X(0);
  }
  return part;
}

template <class X>
ColumnOf<X> JoinedColumns(const ColumnOf<X>& top, const ColumnOf<X>& bottom) {
  ColumnOf<X> both = ColumnWindow(top, 0, top.size() + bottom.size());
  std::copy_n(bottom.data(), bottom.size(), both.data() + top.size());
  return both;
}

// `solve(column, is_adjoint)` works on columns of V.
template <class V, class Solve>
SparseInverse InverseBy(Solve solve) {
  return [solve = std::move(solve)](const std::vector<double>& parts,
                                    bool is_transposed) {
    return PartsOf<V>(solve(FromParts<V>(parts), is_transposed));
  };
}

// Collects the entries of a LinearSystem. Those at one place add up, and those
// that have no derivative may be left out.
template <class X>
class SystemEntries {
 public:
  using Part = typename Eigen::NumTraits<X>::Real;

  // Of a self-adjoint matrix, give one entry of each pair. Its diagonal then
  // counts as real.
  SystemEntries(bool is_self_adjoint, Eigen::Index expected_count) {
    places_.is_symmetric = is_self_adjoint;
    places_.places.reserve(static_cast<size_t>(expected_count));
    parts_.reserve(static_cast<size_t>(expected_count));
  }

  void Add(Eigen::Index i, Eigen::Index j, const X& x) {
    if constexpr (kIsComplex<X>) {
      AddPart(2 * i, 2 * j, x.real());
      AddPart(2 * i + 1, 2 * j + 1, x.real());
      AddPart(2 * i + 1, 2 * j, x.imag());
      AddPart(2 * i, 2 * j + 1, -x.imag());
    } else {
      AddPart(i, j, x);
    }
  }

 private:
  template <class>
  friend class LinearSystem;

  void AddPart(Eigen::Index i, Eigen::Index j, const Part& x) {
    digest_.Mix(ToDouble(x));
    if (!HasDerivative(x)) return;
    places_.places.push_back(
        {static_cast<uint32_t>(i), static_cast<uint32_t>(j)});
    parts_.push_back(x);
  }

  EntryPlaces places_;
  std::vector<Part> parts_;
  Digest digest_;
};

// The derivatives of a square matrix of the coefficients X.
template <class X>
class LinearSystem {
  using Part = typename SystemEntries<X>::Part;

 public:
  explicit LinearSystem(SystemEntries<X> entries)
      : varies_(!entries.parts_.empty()),
        system_(Share(entries), std::move(entries.parts_)) {}

  // Where the tapes stand, for what was just computed from this matrix.
  TapePlace<Part> Place() const {
    return varies_ ? TapePlace<Part>::Here() : TapePlace<Part>();
  }

  // The solution for `b`, of which a solver has found the `values`.
  ColumnOf<X> Solution(const SparseInverse& inverse, const ColumnOf<X>& b,
                       const ColumnOf<PlainCoefficient<X>>& values,
                       bool is_adjoint = false) const {
    const std::vector<double> parts = PartsOf(values);
    return FromParts<X>(system_.Solve(inverse, PartsOf(b), is_adjoint, &parts));
  }

 private:
  static std::shared_ptr<const EntryPlaces> Share(SystemEntries<X>& entries) {
    entries.places_.digest = entries.digest_.value();
    return std::make_shared<const EntryPlaces>(std::move(entries.places_));
  }

  bool varies_;
  SparseSystem<Part> system_;
};

// Sets `x`, dense or sparse, to `solve(column, j)` for each column j of `b`.
template <class Solver, class Rhs, class Target, class Solve>
void SolveEachColumn(const char* who, const Solver& solver, const Rhs& b,
                     Target& x, Solve solve) {
  using X = typename Rhs::Scalar;
  using Columns = Eigen::Matrix<X, Eigen::Dynamic, Eigen::Dynamic>;
  if (b.rows() != solver.rows()) {
    ThrowError(ErrorCode::kInvalidArgument, who, "the matrix has ",
               solver.rows(), " rows and the right side ", b.rows());
  }
  const Eigen::Index num_unknowns = solver.cols();
  const Columns& right = b;
  Columns solution(num_unknowns, right.cols());
  ColumnOf<X> column(right.rows());
  for (Eigen::Index j = 0; j < right.cols(); ++j) {
    std::copy_n(right.data() + j * right.rows(), right.rows(), column.data());
    const ColumnOf<X> unknowns = solve(column, j);
    std::copy_n(unknowns.data(), num_unknowns,
                solution.data() + j * num_unknowns);
  }
  if constexpr (std::is_same_v<typename Target::StorageKind, Eigen::Sparse>) {
    x = solution.sparseView();
  } else {
    x = solution;
  }
}

}  // namespace tapeflow::internal::scalar

#endif  // TAPEFLOW_EIGEN_SPARSE_SYSTEM_H_
