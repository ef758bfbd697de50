// Sparse Jacobians and Hessians of scalar code.

#ifndef TAPEFLOW_EIGEN_SPARSE_H_
#define TAPEFLOW_EIGEN_SPARSE_H_

#include <Eigen/SparseCore>
#include <type_traits>
#include <utility>
#include <vector>

#include "tapeflow/eigen/blocks.h"
#include "tapeflow/eigen/sparse_plan.h"
#include "tapeflow/eigen/sparse_symbolic.h"
#include "tapeflow/scalar.h"
#include "tapeflow/scalar/sparse/colouring.h"
#include "tapeflow/scalar/sparse/pass.h"
#include "tapeflow/scalar/sparse/pattern.h"
#include "tapeflow/scalar/sparse/structure.h"

namespace tapeflow {
namespace internal::scalar {

template <class Named, class F, class Tree, class Value>
void SparseJacobianInto(Eigen::SparseMatrix<Value>& matrix, const F& f,
                        const Tree& x, JacobianMode mode,
                        const KeptPlan& kept) {
  constexpr bool kIsTemplate = std::is_void_v<Named>;
  static_assert(kIsTemplate || std::is_same_v<Named, Real>,
                "tapeflow: SparseJacobian needs a function that is a template, "
                "or takes Real in place of double.");
  SparsePass pass(f, x);
  const bool has_forward = kIsTemplate || !HasSteps(pass.run().tape);
  if (!has_forward && mode == JacobianMode::kForward) {
    throw Error(ErrorCode::kInvalidArgument,
                "SparseJacobian: a function of Real has no forward mode if it "
                "has a step such as a CustomGradient or a Checkpoint; make it "
                "a template, or leave the mode to be chosen");
  }
  const SparseRequest request = {
      .may_reverse = mode != JacobianMode::kForward,
      .may_forward = has_forward && mode != JacobianMode::kReverse};
  kept.Fill(matrix, pass.run(), request, [&](const SparseLayout& layout) {
    const Pattern& pattern = layout.pattern();
    const std::vector<double> values =
        ValuesByColours<Named>(pass, f, x, pattern, layout.colours());
    Value* const result = layout.Reset(matrix);
    layout.ForEachPlace(pattern, [&](int k, int /*i*/, int /*j*/, int place) {
      result[place] = values[k];
    });
  });
}

// The tape holds the gradient's own sweep, so its Jacobian is the Hessian.
template <class F, class Tree, class Value>
void SparseHessianInto(Eigen::SparseMatrix<Value>& matrix, const F& gradient,
                       const Tree& x, const KeptPlan& kept) {
  SparsePass pass(gradient, x);
  const SparseRequest request = {.is_symmetric = true};
  kept.Fill(matrix, pass.run(), request, [&](const SparseLayout& layout) {
    const Pattern& pattern = layout.pattern();
    const Colouring& colours = layout.colours().rows;
    const std::vector<double> sums = pass.SweepRows(pattern, colours);
    // An entry stands alone in the sum for the lower of its two colours. Its
    // place by columns is its mirror image's place by rows.
    Value* const result = layout.Reset(matrix);
    layout.ForEachPlace(pattern, [&](int k, int i, int j, int place) {
      result[place] = sums[colours.of[i] <= colours.of[j] ? k : place];
    });
  });
}

// The matrix for a point of the type Tree. It is double, in a form that makes
// only the callers instantiate Eigen's class.
template <class Tree>
using SparseResult =
    Eigen::SparseMatrix<std::conditional_t<true, double, Tree>>;

// With kIsHessian, `f` is a gradient, whose Jacobian is symmetric.
template <class F, bool kIsHessian = false>
struct SparseJacobianFunction {
  using Differentiated = F;

  template <class Tree, class... Rest>
  auto operator()(const Tree& x, Rest&&... rest) const {
    if constexpr (Symbolic<LeafOf<Tree>>) {
      const auto g = [&](const auto& at) { return f(at, rest...); };
      return SymbolicSparseJacobian(g, x, /*is_symmetric=*/kIsHessian);
    } else {
      SparseResult<Tree> matrix;
      Into(matrix, x, rest...);
      return matrix;
    }
  }

  // Sets `matrix`, whatever it held, and reuses its storage.
  template <class Tree, class... Rest>
  void Into(Eigen::SparseMatrix<double>& matrix, const Tree& x,
            Rest&&... rest) const {
    const auto g = [&](const auto& at) { return f(at, rest...); };
    if constexpr (kIsHessian) {
      SparseHessianInto(matrix, g, x, kept);
    } else {
      SparseJacobianInto<typename NamedScalar<F>::Type>(matrix, g, x, mode,
                                                        kept);
    }
  }

  mutable F f;
  JacobianMode mode = JacobianMode::kAuto;
  KeptPlan kept = {};
};

}  // namespace internal::scalar

// The function that gives the Jacobian of `f` by its first argument, as an
// Eigen::SparseMatrix<double>. It has a row for each scalar of the result and a
// column for each of the argument, in the order of their trees; a matrix is
// taken column by column. An entry that only happens to be zero is stored. `f`
// is a template or takes Real.
//
// The function keeps its pattern for as long as `f` runs the same operations,
// and its Into(matrix, x, rest...) fills a matrix of the caller's. Several
// threads may call it at once, if they may call `f`.
template <class F>
auto SparseJacobian(F f, JacobianOptions options = {}) {
  return internal::scalar::SparseJacobianFunction<F>{std::move(f),
                                                     options.mode};
}

// The same for the Hessian of a template that returns a number. Both triangles
// are stored, and are exactly equal.
template <class F>
auto SparseHessian(F f) {
  static_assert(std::is_void_v<typename internal::scalar::NamedScalar<F>::Type>,
                "tapeflow: SparseHessian needs a function that is a template "
                "on the scalar type.");
  auto gradient = Grad(std::move(f));
  return internal::scalar::SparseJacobianFunction<decltype(gradient),
                                                  /*kIsHessian=*/true>{
      std::move(gradient)};
}

}  // namespace tapeflow

#endif  // TAPEFLOW_EIGEN_SPARSE_H_
