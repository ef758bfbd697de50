#ifndef TAPEFLOW_NN_FROZEN_H_
#define TAPEFLOW_NN_FROZEN_H_

#include "tapeflow/base/tree.h"

namespace tapeflow {
namespace nn {

// A part of a model that optimizers leave alone. It is still in the tree, so it
// is saved and traced with the rest, and gradients pass through it.
template <class Tree>
struct Frozen {
  Tree value;
  TAPEFLOW_FIELDS(value);

  // Calls the layer within.
  template <class... Args>
  auto operator()(const Args&... args) const {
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
