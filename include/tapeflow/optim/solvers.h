// Lbfgs and LevenbergMarquardt on doubles, trees of them and, beside
// <tapeflow/eigen.h>, Eigen types. It needs no library and no other package.
// On tensors they come with <tapeflow/tapeflow.h>.

#ifndef TAPEFLOW_OPTIM_SOLVERS_H_
#define TAPEFLOW_OPTIM_SOLVERS_H_

#include <string>
#include <type_traits>
#include <utility>

// IWYU pragma: begin_exports
#include "tapeflow/optim/solver_options.h"
#include "tapeflow/optim/solver_verbs.h"
#include "tapeflow/scalar.h"
// IWYU pragma: end_exports

#include "tapeflow/optim/flat/lbfgs.h"
#include "tapeflow/optim/flat/levenberg_marquardt.h"

namespace tapeflow::internal {

template <>
struct MinimizerImpl<double> {
  template <class F, class Tree, class Bounds>
  static auto Lbfgs(F& f, const Tree& x0, const Bounds& bounds,
                    const optim::LbfgsOptions& options) {
    const auto like = Start(x0);
    const auto evaluate = [&](const flat::Vector& x, flat::Vector& gradient) {
      const auto [y, dx] = Differentiator<double>::ValueAndGrad(
          f, scalar::UnflattenScalars(like, x.data()), {});
      gradient = scalar::FlattenScalars<double>(dx);
      return scalar::TargetIn<double>(y);
    };
    flat::Box box;
    box.lower = Side("Lbfgs, the lower bound", like, bounds.lower);
    box.upper = Side("Lbfgs, the upper bound", like, bounds.upper);
    return Solve("Lbfgs", flat::Lbfgs(evaluate, {}, std::move(box), options),
                 like);
  }

  template <class F, class Tree>
  static auto LevenbergMarquardt(
      F& f, const Tree& x0, const optim::LevenbergMarquardtOptions& options) {
    using Named = typename scalar::NamedScalar<std::decay_t<F>>::Type;
    const auto like = Start(x0);
    const auto in_order = [&]<class Point>(const Point& x) {
      using A = scalar::LeafOf<Point>;
      return scalar::FlattenScalars<A>(scalar::CallActive<A>(f, x));
    };
    // On active constants, since `f` need not compile for `double`.
    const auto residuals = [&](const flat::Vector& x) {
      using A = std::conditional_t<std::is_void_v<Named>, Real, Named>;
      return scalar::ValuesOf(
          in_order(scalar::Lift<A>(scalar::UnflattenScalars(like, x.data()))));
    };
    const auto jacobian = [&](const flat::Vector& x) {
      return scalar::FlattenScalars<double>(scalar::JacobianOf<Named>(
          in_order, scalar::UnflattenScalars(like, x.data()),
          JacobianMode::kAuto));
    };
    return Solve("LevenbergMarquardt",
                 flat::LevenbergMarquardt(residuals, jacobian, {}, options),
                 like);
  }

 private:
  template <class Tree>
  static auto Start(const Tree& x0) {
    static_assert(scalar::ScalarTree<Tree> &&
                      std::is_same_v<scalar::LeafOf<Tree>, double>,
                  "tapeflow: a solver starts from a double, a Tensor or a tree "
                  "of either. Write 2.0, not 2 or 2.0f. A struct needs "
                  "TAPEFLOW_FIELDS. A solver cannot be differentiated.");
    return scalar::Evaluated(x0);
  }

  template <class Tree, class Bound>
  static flat::Vector Side([[maybe_unused]] const char* who, const Tree& like,
                           const Bound& bound) {
    flat::Vector side;
    if constexpr (std::is_arithmetic_v<Bound>) {
      side.assign(scalar::CountScalars(like), static_cast<double>(bound));
    } else if constexpr (!std::is_same_v<Bound, optim::Unbounded>) {
      scalar::VisitScalars(
          who, [&](double /*x*/, double limit) { side.push_back(limit); }, like,
          bound);
    }
    return side;
  }

  template <class Solver, class Tree>
  static optim::Solution<Tree> Solve(const char* who, Solver&& solver,
                                     const Tree& start) {
    try {
      const flat::Solution solution = std::forward<Solver>(solver).Solve(
          scalar::FlattenScalars<double>(start));
      return {solution, scalar::UnflattenScalars(start, solution.x.data()),
              solution.stop};
    } catch (const scalar::MixingError& error) {
      // Its advice, to lift the point, suits only a transform within `f`.
      if (scalar::cursor<double>.tape == nullptr &&
          !scalar::ForwardPass<Dual<double>>::IsRunning())
        throw;
      throw Error(
          error.code(),
          std::string(who) +
              ": a solver cannot be differentiated, but it meets the "
              "scalars of an outer transform. Capture ToDouble of them, "
              "or differentiate FindRoot of the gradient");
    }
  }
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_OPTIM_SOLVERS_H_
