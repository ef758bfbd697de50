// Branches and loops that a trace keeps, and that every transform sees through.
// Eagerly they are an ordinary `if` and `for`. The functions may capture any
// tensor, assign variables and draw random numbers.

#ifndef TAPEFLOW_TRANSFORMS_CONTROL_FLOW_H_
#define TAPEFLOW_TRANSFORMS_CONTROL_FLOW_H_

#include <cstdint>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/transforms/tensor_mistakes.h"
#include "tapeflow/transforms/trace.h"

namespace tapeflow {

// The last argument of Scan.
struct ScanOptions {
  // Runs from the last slice to the first. Outputs stay in the inputs' order.
  bool reverse = false;
};

// The last argument of While.
struct WhileOptions {
  // It is an error if the condition still holds after this many steps. Reverse
  // mode inside a trace or a Vmap needs the limit, and takes time and memory in
  // proportion to it.
  std::optional<int64_t> max_iterations = {};
};

namespace internal {

using FlatBody =
    absl::FunctionRef<std::vector<Tensor>(absl::Span<const Tensor>)>;

std::vector<Tensor> FlatCond(const Tensor& predicate, FlatBody if_true,
                             FlatBody if_false);
// `body` maps (carry..., x...) to (carry..., y...), and so does the whole.
std::vector<Tensor> FlatScan(FlatBody body, absl::Span<const Tensor> carry,
                             absl::Span<const Tensor> xs, ScanOptions options);
std::vector<Tensor> FlatWhile(FlatBody condition, FlatBody body,
                              absl::Span<const Tensor> carry,
                              WhileOptions options);
// 0, 1, ... for `length` steps, which must not be negative.
Tensor StepNumbers(int64_t length);

// The structure of the trees that a function returns, which must not change,
// since a graph has only the tensors.
template <class Tree>
class FixedStructure {
 public:
  // `what` starts the message if it changes.
  explicit FixedStructure(const char* what) : what_(what) {}

  std::vector<Tensor> Flatten(const Tree& tree) {
    Tree skeleton = Skeleton(tree);
    if (!skeleton_) {
      skeleton_.emplace(std::move(skeleton));
      return internal::Flatten(tree);
    }
    // A number in a gradient is NaN, and stands for the model's.
    FillNanNumbers(what_, skeleton, *skeleton_);
    FillNanNumbers(what_, *skeleton_, skeleton);
    if (!HaveOneKey(skeleton, *skeleton_)) {
      throw Error(ErrorCode::kInvalidArgument,
                  std::string(what_) +
                      " must have one structure, and differ only in tensors");
    }
    return internal::Flatten(tree);
  }

  Tree Unflatten(absl::Span<const Tensor> leaves) const {
    return internal::Unflatten(*skeleton_, leaves);
  }

 private:
  static bool HaveOneKey(Tree& a, Tree& b) {
    TraceCall first = {TraceKey(nullptr)};
    TraceCall second = {TraceKey(nullptr)};
    TreeWalker<Tensor, TraceCall>(first).Walk(nullptr, a);
    TreeWalker<Tensor, TraceCall>(second).Walk(nullptr, b);
    return first.key == second.key;
  }

  const char* what_;
  std::optional<Tree> skeleton_;
};

}  // namespace internal

// if_true(operands...) or if_false(operands...), by a bool tensor of one
// element. Both return trees of the same types, or nothing. If Vmap gives
// examples different predicates, each gets only its own branch.
template <class IfTrue, class IfFalse, class... Operands>
auto Cond(const Tensor& predicate, IfTrue&& if_true, IfFalse&& if_false,
          const Operands&... operands) {
  constexpr auto kMistake =
      internal::MistakeInCond<std::remove_reference_t<IfTrue>,
                              std::remove_reference_t<IfFalse>, Operands...>();
  if constexpr (kMistake != internal::Mistake::kNone) {
    return internal::Refuse<kMistake, std::pair<IfTrue, IfFalse>>();
  } else if constexpr (std::is_void_v<decltype(if_true(operands...))>) {
    const auto returning = [&](auto& branch) {
      return [&] { return branch(operands...), std::tuple(); };
    };
    Cond(predicate, returning(if_true), returning(if_false));
  } else {
    internal::FixedStructure<decltype(internal::OwningCopy(
        if_true(operands...)))>
        result("Cond: the results of the branches");
    const auto flat = [&](auto& branch) {
      return [&](absl::Span<const Tensor>) {
        return result.Flatten(internal::OwningCopy(branch(operands...)));
      };
    };
    return result.Unflatten(
        internal::FlatCond(predicate, flat(if_true), flat(if_false)));
  }
}

// A loop over axis 0 of the tensors in `xs`. `body(carry, x)` returns a pair of
// the next carry, of the same types, and an output y. The result is the pair of
// the last carry and the outputs, stacked. For no output, return std::tuple().
template <class Body, class Carry, class Xs>
  requires(!std::is_convertible_v<Xs, int64_t>)
auto Scan(Body&& body, const Carry& initial, const Xs& xs,
          ScanOptions options = {}) {
  constexpr auto kMistake =
      internal::MistakeInScan<std::remove_reference_t<Body>, Carry, Xs>();
  if constexpr (kMistake != internal::Mistake::kNone) {
    return internal::Refuse<kMistake, Body>();
  } else {
    const auto like_x = internal::OwningCopy(xs);
    using Y =
        std::decay_t<std::tuple_element_t<1, decltype(body(initial, like_x))>>;
    internal::FixedStructure<Carry> carry("Scan: the carries");
    internal::FixedStructure<Y> output("Scan: the outputs");
    const std::vector<Tensor> first = carry.Flatten(initial);
    const auto flat = [&](absl::Span<const Tensor> leaves) {
      const auto [next, y] =
          body(carry.Unflatten(leaves),
               internal::Unflatten(like_x, leaves.subspan(first.size())));
      std::vector<Tensor> results = carry.Flatten(next);
      for (Tensor& leaf : output.Flatten(y)) results.push_back(std::move(leaf));
      return results;
    };
    const std::vector<Tensor> results =
        internal::FlatScan(flat, first, internal::Flatten(like_x), options);
    return std::pair(
        carry.Unflatten(results),
        output.Unflatten(absl::MakeConstSpan(results).subspan(first.size())));
  }
}

// The same for `length` steps, in which x is the int64 number of the step.
template <class Body, class Carry>
auto Scan(Body&& body, const Carry& initial, int64_t length,
          ScanOptions options = {}) {
  return Scan(body, initial, internal::StepNumbers(length), options);
}

// while (condition(carry)) carry = body(carry). The condition gives a bool
// tensor of one element and has no effects, and the carry keeps its types.
template <class Condition, class Body, class Carry>
auto While(Condition&& condition, Body&& body, const Carry& initial,
           WhileOptions options = {}) {
  constexpr auto kMistake =
      internal::MistakeInWhile<std::remove_reference_t<Condition>,
                               std::remove_reference_t<Body>, Carry>();
  if constexpr (kMistake != internal::Mistake::kNone) {
    return internal::Refuse<kMistake, Body>();
  } else {
    internal::FixedStructure<Carry> carry("While: the carries");
    const auto test = [&](absl::Span<const Tensor> leaves) {
      return std::vector<Tensor>{condition(carry.Unflatten(leaves))};
    };
    const auto step = [&](absl::Span<const Tensor> leaves) {
      return carry.Flatten(body(carry.Unflatten(leaves)));
    };
    const std::vector<Tensor> first = carry.Flatten(initial);
    return carry.Unflatten(internal::FlatWhile(test, step, first, options));
  }
}

}  // namespace tapeflow

#endif  // TAPEFLOW_TRANSFORMS_CONTROL_FLOW_H_
