#ifndef TAPEFLOW_NN_FROZEN_H_
#define TAPEFLOW_NN_FROZEN_H_

#include <memory>
#include <utility>
#include <vector>

#include "tapeflow/base/tree.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/core/tensor_tree.h"

namespace tapeflow {
namespace internal {

class FreezingLevel;

// While it lives, an assignment on this thread to one of the variables among
// `tensors` has no effect.
class FrozenScope {
 public:
  explicit FrozenScope(std::vector<Tensor> tensors);
  FrozenScope(const FrozenScope&) = delete;
  FrozenScope& operator=(const FrozenScope&) = delete;
  ~FrozenScope();

 private:
  std::unique_ptr<FreezingLevel> level_;
};

}  // namespace internal

namespace nn {

// A part of a model that neither optimizers nor its own calls change. It is
// still in the tree, so it is saved and traced with the rest, and gradients
// pass through it.
template <class Tree>
struct Frozen {
  Tree value;
  TAPEFLOW_FIELDS(value);

  // Calls the layer within. A BatchNorm there uses its running statistics in
  // either phase, and what a layer assigns to its own variables is discarded.
  template <class... Args>
  auto operator()(const Args&... args) const {
    std::vector<Tensor> tensors;
    if constexpr (internal::TensorTree<Tree>)
      tensors = internal::Flatten(value);
    const internal::FrozenScope scope(std::move(tensors));
    return value(args...);
  }
};

template <class Tree>
Frozen(Tree) -> Frozen<Tree>;

}  // namespace nn

namespace internal {

// Makes a walk over a tree stop at each Frozen.
struct AnyFrozen {};
template <class Tree>
inline constexpr bool kIsLeaf<AnyFrozen, nn::Frozen<Tree>> = true;

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_NN_FROZEN_H_
