// The solvers on trees of tensors. The templates only walk the trees.

#ifndef TAPEFLOW_OPTIM_TENSOR_SOLVERS_H_
#define TAPEFLOW_OPTIM_TENSOR_SOLVERS_H_

#include <type_traits>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/nn/frozen.h"
#include "tapeflow/optim/solver_verbs.h"
#include "tapeflow/transforms/tensor_differentiator.h"

namespace tapeflow::internal {

using SolverBody =
    absl::FunctionRef<std::vector<Tensor>(absl::Span<const Tensor>)>;

// A side of the bounds is empty, or has a number for each element of `x0`.
optim::Solution<std::vector<Tensor>> TensorLbfgs(
    SolverBody f, absl::Span<const Tensor> x0, std::vector<double> lower,
    std::vector<double> upper, const optim::LbfgsOptions& options);
optim::Solution<std::vector<Tensor>> TensorLevenbergMarquardt(
    SolverBody f, absl::Span<const Tensor> x0,
    const optim::LevenbergMarquardtOptions& options);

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

  template <class F, class Tree>
  static auto LevenbergMarquardt(
      F& f, const Tree& x0, const optim::LevenbergMarquardtOptions& options) {
    const auto body = [&](absl::Span<const Tensor> leaves) {
      const Tree x = WithUnknowns(x0, leaves);
      static_assert(
          TensorTree<decltype(f(x))>,
          "tapeflow: the residuals must be a Tensor or a tree of them.");
      return Flatten(f(x));
    };
    return AsTree(x0, TensorLevenbergMarquardt(
                          body, Start("LevenbergMarquardt", x0), options));
  }

 private:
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
    return {solution, WithUnknowns(x0, solution.x), solution.stop};
  }
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_OPTIM_TENSOR_SOLVERS_H_
