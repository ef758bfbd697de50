// Grad, Vjp and Jvp on trees of tensors. The templates only walk the trees.

#ifndef TAPEFLOW_TRANSFORMS_TENSOR_DIFFERENTIATOR_H_
#define TAPEFLOW_TRANSFORMS_TENSOR_DIFFERENTIATOR_H_

#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tapeflow/base/float_class.h"
#include "tapeflow/base/verbs.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/transforms/tensor_mistakes.h"

namespace tapeflow::internal {

struct BodyReach;

// One run of a function on a tape of its own. `who` is named in errors.
class ReversePass {
 public:
  ReversePass(const char* who, const GradOptions& options);
  ~ReversePass();

  template <class Tree>
  void WatchAll(Tree& tree) {
    VisitTensors(
        "", [this](const TreePath* path, Tensor& leaf) { Watch(path, leaf); },
        tree);
  }
  // Takes the function's result off the tape, and stops recording.
  template <class Tree>
  void Finish(Tree& result) {
    VisitTensors(
        "", [this](const TreePath*, Tensor& leaf) { TakeOutput(leaf); },
        result);
    Close();
  }

  // The gradient of the first output, which frees the tape.
  std::vector<Tensor> Gradient();
  // With a cotangent for each output. Several threads may call it at once.
  std::vector<Tensor> Pull(absl::Span<const Tensor> cotangents,
                           BodyReach* body = nullptr) const;

 private:
  struct State;

  void Watch(const TreePath* path, Tensor& leaf);
  void TakeOutput(Tensor& output);
  void Close();

  std::unique_ptr<State> state_;
};

class ForwardLevel;

// One run of a function on values that carry tangents.
class ForwardPass {
 public:
  // `may_be_singular` says that the seeds may have come through a singular
  // point.
  explicit ForwardPass(const GradOptions& options,
                       bool may_be_singular = false);
  ~ForwardPass();

  void Seed(const TreePath* path, Tensor& leaf, const Tensor& tangent);
  // Replaces `output` with its primal value, and gives its tangent.
  Tensor Split(Tensor& output);

 private:
  std::unique_ptr<ForwardLevel> level_;
  bool strict_;
  bool may_be_singular_;
};

// For each output, a block for each input.
std::vector<std::vector<Tensor>> FlatJacobian(
    absl::FunctionRef<std::vector<Tensor>(absl::Span<const Tensor>)> f,
    absl::Span<const Tensor> arguments, const JacobianOptions& options);

template <>
struct Differentiator<Tensor> {
  using ReturnsTree = ReturnsTensors;
  using ReturnsTarget = ReturnsTensorFirst;
  template <Derivative, class F, class Tree>
  using Input = Tree;

  template <class Tree>
  static constexpr Mistake MistakeInPoint() {
    return Mistake::kNone;
  }
  template <class Rule, class F, class... Args>
  static constexpr Mistake MistakeInUse() {
    return MistakeInCall<Rule, F, Args...>();
  }

  template <class F, class Tree>
  static auto ValueAndGrad(F&& f, Tree x, const GradOptions& options) {
    ReversePass pass("Grad", options);
    pass.WatchAll(x);
    auto y = CallOnConst(f, x);
    pass.Finish(y);
    std::vector<Tensor> gradients = pass.Gradient();
    Refill(x, std::make_move_iterator(gradients.begin()));
    return std::pair(std::move(y), AsDerivative(std::move(x)));
  }

  template <class F, class Tree>
  static auto Vjp(F&& f, Tree x, const GradOptions& options) {
    auto pass = std::make_shared<ReversePass>("Vjp", options);
    pass->WatchAll(x);
    auto y = CallOnConst(f, x);
    pass->Finish(y);
    auto pullback = [pass, like_x = AsDerivative(Skeleton(std::move(x))),
                     like_y = Skeleton(y)](const decltype(y)& dy) {
      return Unflatten(like_x, pass->Pull(FlattenLike("Vjp", like_y, dy)));
    };
    return std::pair(std::move(y), std::move(pullback));
  }

  template <class F, class Tree, class Direction>
  static auto Jvp(F&& f, Tree x, const Direction& direction,
                  const GradOptions& options) {
    CheckNoNumberMoves(x, direction);
    ForwardPass pass(options);
    VisitTensors(
        "Jvp",
        [&](const TreePath* path, Tensor& leaf, const Tensor& tangent) {
          pass.Seed(path, leaf, tangent);
        },
        x, direction);
    auto y = CallOnConst(f, x);
    auto dy = AsDerivative(y);
    VisitTensors(
        "Jvp",
        [&](const TreePath*, Tensor& value, Tensor& tangent) {
          tangent = pass.Split(value);
        },
        y, dy);
    return std::pair(std::move(y), std::move(dy));
  }

  template <class Original, class F, class Tree>
  static auto Jacobian(F&& f, const Tree& x, const JacobianOptions& options) {
    std::vector<decltype(CallOnConst(f, x))> results;
    const auto flat = [&](absl::Span<const Tensor> leaves) {
      return Flatten(
          results.emplace_back(CallOnConst(f, Unflatten(x, leaves))));
    };
    const auto blocks = FlatJacobian(flat, Flatten(x), options);
    std::vector<Tree> by_output;
    by_output.reserve(blocks.size());
    for (const auto& row : blocks)
      by_output.push_back(AsDerivative(Unflatten(x, row)));
    if constexpr (std::is_same_v<decltype(CallOnConst(f, x)), Tensor>) {
      // This throws if the function returned an undefined tensor.
      results[0].type();
      return by_output[0];
    } else if constexpr (std::is_same_v<Tree, Tensor>) {
      return AsDerivative(Unflatten(results[0], by_output));
    } else {
      return by_output;
    }
  }

 private:
  // Throws if the direction would move a plain number, whose derivative would
  // be left out. It may hold 0, NaN, or the point's own number, as MapTree
  // gives.
  template <class Tree, class Direction>
  static void CheckNoNumberMoves(Tree& x, const Direction& direction) {
    VisitReals(
        "Jvp",
        [](const TreePath* path, auto number, auto tangent) {
          if (ieee::IsNan(static_cast<double>(tangent)) || tangent == 0 ||
              tangent == number)
            return;
          throw Error(ErrorCode::kInvalidArgument,
                      "Jvp: the direction moves '" + ToString(path) +
                          "', but only tensors are differentiated; make it a "
                          "Tensor, with Scalar");
        },
        x, direction);
  }

  // `f` cannot change the structure of `x`, which the gradient is to have.
  template <class F, class Tree>
  static auto CallOnConst(F& f, const Tree& x) {
    return OwningCopy(f(x));
  }
};

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_TRANSFORMS_TENSOR_DIFFERENTIATOR_H_
