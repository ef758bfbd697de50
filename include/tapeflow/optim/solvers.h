// Lbfgs, LevenbergMarquardt and Covariance on doubles, trees of them and,
// beside <tapeflow/eigen.h>, Eigen types. It needs no library and no other
// package. On tensors they come with <tapeflow/tapeflow.h>.

#ifndef TAPEFLOW_OPTIM_SOLVERS_H_
#define TAPEFLOW_OPTIM_SOLVERS_H_

#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

// IWYU pragma: begin_exports
#include "tapeflow/optim/solver_options.h"
#include "tapeflow/optim/solver_verbs.h"
#include "tapeflow/scalar.h"
// IWYU pragma: end_exports

#include "tapeflow/optim/flat/covariance.h"
#include "tapeflow/optim/flat/lbfgs.h"
#include "tapeflow/optim/flat/levenberg_marquardt.h"
#include "tapeflow/optim/scalar_least_squares.h"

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
    return Solve(
        "Lbfgs",
        flat::Lbfgs(evaluate, {}, BoxOf("Lbfgs", like, bounds), options), like);
  }

  template <class F, class Tree, class Bounds>
  static auto LevenbergMarquardt(
      F& f, const Tree& x0, const Bounds& bounds,
      const optim::LevenbergMarquardtOptions& options) {
    constexpr const char* kWho = flat::LevenbergMarquardt::kName;
    const auto like = Start(x0);
    scalar::ScalarLeastSquares function(f, like);
    return Solve(
        kWho,
        flat::LevenbergMarquardt(
            function.Problem(kWho, BoxOf(kWho, like, bounds)), {}, options),
        like);
  }

  template <class F, class Tree, class Bounds>
  static auto Covariance(F& f, const Tree& x, const Bounds& bounds) {
    constexpr const char* kWho = flat::Covariance::kName;
    const auto like = Start(x);
    scalar::ScalarLeastSquares function(f, like);
    return std::make_shared<const flat::Covariance>(
        function.Problem(kWho, BoxOf(kWho, like, bounds)), flat::Precision(),
        scalar::FlattenScalars<double>(like));
  }

  static std::vector<flat::Vector> AsMatrix(const flat::Vector& values,
                                            int64_t rows, int64_t columns) {
    std::vector<flat::Vector> matrix(static_cast<size_t>(rows));
    for (int64_t i = 0; i < rows; ++i) {
      matrix[i].assign(values.begin() + i * columns,
                       values.begin() + (i + 1) * columns);
    }
    return matrix;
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

  template <class Tree, class Bounds>
  static flat::Box BoxOf(const std::string& who, const Tree& like,
                         const Bounds& bounds) {
    return {Side((who + ", the lower bound").c_str(), like, bounds.lower),
            Side((who + ", the upper bound").c_str(), like, bounds.upper)};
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
              solution.stop, solution.last_error};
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
