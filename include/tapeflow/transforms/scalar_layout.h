// The arrays that the graph of a function of scalars takes and gives.

#ifndef TAPEFLOW_TRANSFORMS_SCALAR_LAYOUT_H_
#define TAPEFLOW_TRANSFORMS_SCALAR_LAYOUT_H_

#include <cstdint>
#include <tuple>
#include <vector>

#include "tapeflow/base/tree.h"
#include "tapeflow/transforms/scalar_cache.h"
#include "tapeflow/transforms/scalar_key.h"

namespace tapeflow::internal {

// In the trees below, each double is its own position among them all.

// A matrix has two axes, and a range one more than its elements if those agree.
// Anything else is flat.
template <class Tree>
ArrayLayout LayoutOf(const Tree& tree) {
  ArrayLayout layout;
  const auto add = [&](double position) {
    layout.positions.push_back(static_cast<int64_t>(position));
  };
  if constexpr (scalar::BlockNode<Tree>) {
    layout.shape = {tree.rows(), tree.cols()};
    if (Tree::IsVectorAtCompileTime) layout.shape = {tree.size()};
    for (int64_t i = 0; i < tree.rows(); ++i) {
      for (int64_t j = 0; j < tree.cols(); ++j) add(tree(i, j));
    }
  } else if constexpr (ExampleRange<Tree>) {
    bool is_regular = true;
    for (const auto& element : tree) {
      const ArrayLayout part = LayoutOf(element);
      if (&element == tree.data()) layout.shape = part.shape;
      is_regular = is_regular && part.shape == layout.shape;
      layout.positions.insert(layout.positions.end(), part.positions.begin(),
                              part.positions.end());
    }
    layout.shape.insert(layout.shape.begin(), std::ssize(tree));
    if (!is_regular) layout.shape = {std::ssize(layout.positions)};
  } else {
    VisitNumbers(add, tree);
    if (!scalar::ScalarType<Tree>)
      layout.shape = {std::ssize(layout.positions)};
  }
  return layout;
}

// A tuple or a struct has an array for each member that holds doubles.
template <class Tree>
void AppendLayouts(const Tree& tree, std::vector<ArrayLayout>& all) {
  if constexpr (FieldsNode<Tree>) {
    AppendLayouts(tree.tapeflow_fields(), all);
  } else if constexpr (TupleNode<Tree>) {
    std::apply([&](const auto&... parts) { (AppendLayouts(parts, all), ...); },
               tree);
  } else if constexpr (Holds<AnyNumbers, Tree>()) {
    all.push_back(LayoutOf(tree));
  }
}

// It takes any tree of doubles, and numbers them.
template <class Tree>
std::vector<ArrayLayout> LayoutsOf(Tree tree) {
  double position = 0;
  VisitNumbers([&](double& x) { x = position++; }, tree);
  std::vector<ArrayLayout> all;
  AppendLayouts(tree, all);
  return all;
}

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_TRANSFORMS_SCALAR_LAYOUT_H_
