// Linear systems of active scalars, and the triangular solves that all Eigen's
// factorisations end in. Eigen's own skip an unknown whose value is zero, and
// with it its derivative.

#ifndef TAPEFLOW_EIGEN_SOLVES_H_
#define TAPEFLOW_EIGEN_SOLVES_H_

#include <Eigen/Core>
#include <utility>

#include "tapeflow/eigen/blocks.h"
#include "tapeflow/eigen/coefficients.h"
#include "tapeflow/eigen/matrix_step.h"
#include "tapeflow/eigen/products.h"

namespace tapeflow::internal::scalar {

// From this order on, a solve or a factorisation is cheaper as one step.
inline constexpr Eigen::Index kLargeOrder = 16;

template <class Block>
inline constexpr bool kMayBeLarge =
    int{Block::MaxRowsAtCompileTime} == Eigen::Dynamic ||
    int{Block::MaxRowsAtCompileTime} >= kLargeOrder;

// A triangle of a matrix, and the method of solving by it.
struct Triangle {
  bool lower = true;
  // The diagonal is 1, and is not read.
  bool unit = false;

  Triangle Transposed() const { return {.lower = !lower, .unit = unit}; }

  // `a` with zero for what is not read.
  template <class X>
  Dense<X> Mask(Dense<X> a) const {
    for (Eigen::Index j = 0; j < a.cols(); ++j) {
      X* column = a.data() + j * a.rows();
      const Eigen::Index end = lower ? j : a.rows();
      for (Eigen::Index i = lower ? 0 : j + 1; i < end; ++i) column[i] = 0;
      if (unit) column[j] = 0;
    }
    return a;
  }

  // Replaces `x` by a⁻¹ x, one operation at a time.
  template <class Square, class Unknowns>
  void Substitute(const Square& a, Unknowns& x, Arithmetic arithmetic) const {
    const Eigen::Index n = a.rows();
    for (Eigen::Index j = 0; j < x.cols(); ++j) {
      for (Eigen::Index done = 0; done < n; ++done) {
        const Eigen::Index k = lower ? done : n - 1 - done;
        auto known = x.coeff(k, j);
        if (!unit)
          x.coeffRef(k, j) = known = Over(arithmetic, known, a.coeff(k, k));
        for (Eigen::Index i = lower ? k + 1 : 0; i < (lower ? n : k); ++i)
          x.coeffRef(i, j) -= Times(arithmetic, a.coeff(i, k), known);
      }
    }
  }

  template <class Double>
  Dense<Double> Solve(const Dense<Double>& a, const Dense<Double>& b,
                      Arithmetic arithmetic) const {
    Dense<Double> x = b;
    if (x.cols() == 1) {
      Substitute(a, x, arithmetic);
      return x;
    }
    Dense<Double> with_ones;
    if (unit) (with_ones = a).diagonal().setOnes();
    const Dense<Double>& read = unit ? with_ones : a;
    if (lower) {
      read.template triangularView<Eigen::Lower>().solveInPlace(x);
    } else {
      read.template triangularView<Eigen::Upper>().solveInPlace(x);
    }
    if (arithmetic == Arithmetic::kChainRule && !IsFinite(x))
      Substitute(a, x = b, arithmetic);
    return x;
  }
};

inline constexpr Triangle kUnitLower = {.lower = true, .unit = true};
inline constexpr Triangle kLower = {.lower = true};
inline constexpr Triangle kUpper = {.lower = false};

// a⁻¹ b. The method is a Triangle, or has its Transposed, Mask and Solve.
template <class Method, class X, class Y>
Dense<Deepest<X, Y>> SolveBy(const Method& method, const Dense<X>& a,
                             const Dense<Y>& b,
                             Arithmetic arithmetic = Arithmetic::kChainRule);

// a dx = db - da x.
template <class Method, class X, class T>
struct SolveRule {
  Dense<T> Push(const Dense<T>& da, const Dense<T>& db) const {
    if (da.size() == 0) return SolveBy(method, a, db);
    const Dense<T> shift = Negated(Multiply(method.Mask(da), x));
    return SolveBy(method, a, db.size() == 0 ? shift : Added(shift, db));
  }
  void Pull(const Dense<T>& dx, Dense<T>* da, Dense<T>* db) const {
    Dense<T> adjoint = SolveBy(method.Transposed(), Transposed(a), dx);
    if (da != nullptr)
      *da = method.Mask(Multiply(Negated(adjoint), Transposed(x)));
    if (db != nullptr) *db = std::move(adjoint);
  }
  // Columns do not mix, and the zeros of a constant matrix are masks.
  void Reach(const Dense<double>& read, Dense<double>* in_a,
             Dense<double>* in_b) const {
    const Dense<double> ones = Filled(1.0, a.rows(), a.rows());
    if (in_a != nullptr) *in_a = method.Mask(ones);
    if (in_b == nullptr) return;
    *in_b = in_a != nullptr
                ? Multiply(ones, read)
                : SolveBy(method.Transposed(), Transposed(Doubles(a)), read);
  }

  Method method;
  Dense<X> a;
  Dense<T> x;
};

template <class Method, class X, class Y>
Dense<Deepest<X, Y>> SolveBy(const Method& method, const Dense<X>& a,
                             const Dense<Y>& b, Arithmetic arithmetic) {
  using A = Deepest<X, Y>;
  if constexpr (Active<A>) {
    using T = typename A::Value;
    auto values = MatrixBeneath<A>(a);
    const Dense<T> x = SolveBy(method, values, MatrixBeneath<A>(b), arithmetic);
    return ChainMatrices<A>(
        x,
        SolveRule<Method, typename decltype(values)::Scalar, T>{
            method, std::move(values), x},
        a, b);
  } else {
    return method.Solve(a, b, arithmetic);
  }
}

// What Eigen asks of a triangular solver.
template <class Lhs, class Rhs, int kSide, int kMode>
struct ActiveTriangularSolver {
  static void run(const Lhs& lhs, Rhs& rhs) {
    constexpr Triangle kTriangle = {.lower = (kMode & Eigen::Lower) != 0,
                                    .unit = (kMode & Eigen::UnitDiag) != 0};
    const auto& a = InMemory(lhs);
    if constexpr (kSide == Eigen::OnTheLeft) {
      OnTheLeft(kTriangle, a, rhs);
    } else {
      Eigen::Transpose<Rhs> x(rhs);
      OnTheLeft(kTriangle.Transposed(), a.transpose(), x);
    }
  }

  template <class Square, class Unknowns>
  static void OnTheLeft(Triangle triangle, const Square& a, Unknowns& x) {
    using A = typename Rhs::Scalar;
    if constexpr (kMayBeLarge<Lhs> && Active<A> && !Symbolic<A>) {
      // A few columns do not repay splitting a matrix into its directions.
      if (a.rows() >= kLargeOrder && (Backward<A> || x.cols() >= kLargeOrder)) {
        const auto read = triangle.Mask(Dense<typename Lhs::Scalar>(a));
        if (!IsTainted<A>(read)) {
          CopyInto(x,
                   SolveBy(triangle, read, Dense<A>(x), Arithmetic::kValues));
          return;
        }
      }
    }
    triangle.Substitute(a, x, Arithmetic::kValues);
  }
};

}  // namespace tapeflow::internal::scalar

namespace Eigen::internal {

template <class Lhs, class Rhs, int kSide, int kMode>
  requires tf::ActiveCoefficient<typename Rhs::Scalar>
struct triangular_solver_selector<Lhs, Rhs, kSide, kMode, NoUnrolling, 1>
    : tf::ActiveTriangularSolver<Lhs, Rhs, kSide, kMode> {};

template <class Lhs, class Rhs, int kSide, int kMode>
  requires tf::ActiveCoefficient<typename Rhs::Scalar>
struct triangular_solver_selector<Lhs, Rhs, kSide, kMode, NoUnrolling, Dynamic>
    : tf::ActiveTriangularSolver<Lhs, Rhs, kSide, kMode> {};

}  // namespace Eigen::internal

#endif  // TAPEFLOW_EIGEN_SOLVES_H_
