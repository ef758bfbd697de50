// The solvers on trees of tensors. The templates only walk the trees.

#ifndef TAPEFLOW_OPTIM_TENSOR_SOLVERS_H_
#define TAPEFLOW_OPTIM_TENSOR_SOLVERS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/nn/frozen.h"
#include "tapeflow/optim/solver_verbs.h"
#include "tapeflow/transforms/tensor_differentiator.h"

namespace tapeflow {
namespace optim {

// Rotations as unknowns of LevenbergMarquardt. Each is as a UnitQuaternion.
struct UnitQuaternions {
  Tensor values;  // The last axis has w, x, y and z.
  TAPEFLOW_FIELDS(values);

  int64_t tangent_size() const;
  UnitQuaternions Plus(const Tensor& step) const;
};

}  // namespace optim

namespace internal {

using SolverBody =
    absl::FunctionRef<std::vector<Tensor>(absl::Span<const Tensor>)>;

// A side of the bounds is empty, or has a number for each element of `x0`.
optim::Solution<std::vector<Tensor>> TensorLbfgs(
    SolverBody f, absl::Span<const Tensor> x0, std::vector<double> lower,
    std::vector<double> upper, const optim::LbfgsOptions& options);

// A least-squares problem on the unknowns' leaves.
struct TensorLeastSquares {
  using Leaves = absl::Span<const Tensor>;

  // The leaves from `first` up to `last` are a point of a manifold.
  struct Manifold {
    size_t first, last;
    int64_t tangent_size;
  };

  absl::FunctionRef<std::vector<Tensor>(Leaves, std::vector<LossRange>&)>
      residuals;
  // Takes the leaves, and a step for each manifold.
  absl::FunctionRef<std::vector<Tensor>(Leaves, Leaves)> plus;
  absl::Span<const Manifold> manifolds;
  Leaves x;
  std::vector<double> lower, upper;
};

optim::Solution<std::vector<Tensor>> TensorLevenbergMarquardt(
    const TensorLeastSquares& problem,
    const optim::LevenbergMarquardtOptions& options);
std::shared_ptr<const CovarianceSource> TensorCovariance(
    const TensorLeastSquares& problem);

void CheckUnknown(const char* who, const TreePath* path, const Tensor& leaf);
// Adds to `side` the bound of each element of `leaf`.
void AppendBound(const char* who, const TreePath* path, const Tensor& leaf,
                 const Tensor& bound, std::vector<double>& side);

// Makes a walk over a tree stop at each tensor and at each Frozen.
struct TensorOrFrozen {};
template <class T>
inline constexpr bool kIsLeaf<TensorOrFrozen, T> =
    kIsLeaf<Tensor, T> || kIsLeaf<AnyFrozen, T>;

// As VisitTensors, without those that are frozen.
template <class Visit, class Tree, class... Others>
void VisitUnknowns(const char* who, Visit visit, Tree& tree,
                   Others&... others) {
  VisitLeaves<TensorOrFrozen>(
      who,
      [&]<class Leaf>([[maybe_unused]] const TreePath* path,
                      [[maybe_unused]] Leaf& leaf,
                      [[maybe_unused]] auto&... other_leaves) {
        if constexpr (std::is_same_v<std::remove_const_t<Leaf>, Tensor>) {
          if (leaf.defined()) visit(path, leaf, other_leaves...);
        }
      },
      tree, others...);
}

template <>
struct MinimizerImpl<Tensor> {
  template <class F, class Tree, class Bounds>
  static auto Lbfgs(F& f, const Tree& x0, const Bounds& bounds,
                    const optim::LbfgsOptions& options) {
    const auto body = [&](absl::Span<const Tensor> leaves) {
      const Tree x = WithUnknowns(x0, leaves);
      const auto y = OwningCopy(f(x));
      static_assert(StartsWithTensor<std::remove_const_t<decltype(y)>>(),
                    "tapeflow: Lbfgs needs a function that returns a Tensor, "
                    "or a pair or tuple that starts with one.");
      if constexpr (std::is_same_v<decltype(y), const Tensor>) {
        return std::vector<Tensor>{y};
      } else {
        return std::vector<Tensor>{std::get<0>(y)};
      }
    };
    const std::vector<Tensor> start = Start("Lbfgs", x0);
    return AsTree(
        x0, TensorLbfgs(
                body, start, Side("Lbfgs, the lower bound", x0, bounds.lower),
                Side("Lbfgs, the upper bound", x0, bounds.upper), options));
  }

  template <class F, class Tree, class Bounds>
  static auto LevenbergMarquardt(
      F& f, const Tree& x0, const Bounds& bounds,
      const optim::LevenbergMarquardtOptions& options) {
    return AsTree(x0, WithProblem("LevenbergMarquardt", f, x0, bounds,
                                  [&](const TensorLeastSquares& problem) {
                                    return TensorLevenbergMarquardt(problem,
                                                                    options);
                                  }));
  }

  template <class F, class Tree, class Bounds>
  static auto Covariance(F& f, const Tree& x, const Bounds& bounds) {
    return WithProblem("Covariance", f, x, bounds, TensorCovariance);
  }

  static Tensor AsMatrix(const std::vector<double>& values, int64_t rows,
                         int64_t columns);

 private:
  template <class F, class Tree, class Bounds, class Use>
  static auto WithProblem(const char* who, F& f, const Tree& x0,
                          const Bounds& bounds, Use use) {
    using Leaves = absl::Span<const Tensor>;
    const auto residuals = [&](Leaves leaves, auto& losses) {
      const Tree x = WithUnknowns(x0, leaves);
      static_assert(
          TensorTree<decltype(f(x))>,
          "tapeflow: the residuals must be a Tensor or a tree of them.");
      const auto& r = f(x);
      losses = LossesIn<Tensor>(r, [](const auto& part) {
        size_t count = 0;
        for (const Tensor& leaf : Flatten(part)) count += leaf.size();
        return count;
      });
      return Flatten(r);
    };
    const auto plus = [&](Leaves leaves, Leaves steps) {
      Tree x = WithUnknowns(x0, leaves);
      const Tensor* step = steps.data();
      ForEachPart(x, [&]<class Part>(Part& part) {
        if constexpr (ManifoldNode<Part>) part = part.Plus(*step++);
      });
      return Start(who, x);
    };
    // The type depends on Tree, so that only callers instantiate it.
    std::vector<std::conditional_t<true, TensorLeastSquares::Manifold, Tree>>
        manifolds;
    size_t next = 0;
    ForEachPart(x0, [&]<class Part>(const Part& part) {
      const size_t first = next;
      next += Start(who, part).size();
      if constexpr (ManifoldNode<Part>)
        manifolds.push_back(
            {first, next, static_cast<int64_t>(part.tangent_size())});
    });
    const std::string name = who;
    return use({residuals, plus, manifolds, Start(who, x0),
                Side((name + ", the lower bound").c_str(), x0, bounds.lower),
                Side((name + ", the upper bound").c_str(), x0, bounds.upper)});
  }

  // Calls `visit(part)` for each manifold, and for each leaf outside those.
  template <class Tree, class Visit>
  static void ForEachPart([[maybe_unused]] Tree& tree,
                          [[maybe_unused]] Visit visit) {
    if constexpr (HoldsManifold<Tree>) {
      VisitLeaves<ManifoldOr<TensorOrFrozen>>(
          "", [&](const TreePath*, auto& part) { visit(part); }, tree);
    }
  }

  template <class Tree>
  static std::vector<Tensor> Start(const char* who, const Tree& x0) {
    std::vector<Tensor> start;
    VisitUnknowns(
        who,
        [&](const TreePath* path, const Tensor& leaf) {
          CheckUnknown(who, path, leaf);
          start.push_back(leaf);
        },
        x0);
    return start;
  }

  template <class Tree>
  static Tree WithUnknowns(Tree tree, absl::Span<const Tensor> unknowns) {
    const Tensor* next = unknowns.data();
    VisitUnknowns(
        "", [&](const TreePath*, Tensor& leaf) { leaf = *next++; }, tree);
    return tree;
  }

  template <class Tree, class Bound>
  static std::vector<double> Side([[maybe_unused]] const char* who,
                                  const Tree& x0, const Bound& bound) {
    std::vector<double> side;
    if constexpr (std::is_arithmetic_v<Bound>) {
      for (const Tensor& leaf : Start(who, x0))
        side.insert(side.end(), leaf.size(), static_cast<double>(bound));
    } else if constexpr (!std::is_same_v<Bound, optim::Unbounded>) {
      VisitUnknowns(
          who,
          [&](const TreePath* path, const Tensor& leaf, const Tensor& limit) {
            if (!limit.defined())
              ThrowTreesDiffer(who, path, "only one of the tensors is defined");
            AppendBound(who, path, leaf, limit, side);
          },
          x0, bound);
    }
    return side;
  }

  template <class Tree>
  static optim::Solution<Tree> AsTree(
      const Tree& x0, const optim::Solution<std::vector<Tensor>>& solution) {
    return {solution, WithUnknowns(x0, solution.x), solution.stop,
            solution.last_error};
  }
};

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_OPTIM_TENSOR_SOLVERS_H_
