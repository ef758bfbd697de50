#include "src/compiler/passes/plain_products.h"

#include <algorithm>
#include <cstdint>
#include <ranges>

#include "src/compiler/node_kinds.h"

namespace tapeflow::internal {
namespace {

// A region that may run again cannot write over its inputs, which has a cost.
constexpr int64_t kMinPlainProducts = 8;
// Watching a value costs about as much as testing two products.
constexpr int64_t kMinProductsPerWatch = 3;

bool HandsOnNan(const Node& node) {
  return Is<formula::ChainMul>(node) || Is<formula::Mul>(node) ||
         Is<formula::Add>(node) || Is<formula::Sub>(node) ||
         Is<formula::Div>(node) || Is<formula::Neg>(node);
}

}  // namespace

std::optional<PlainProducts> FindPlainProducts(
    const GraphIndex& region, DType dtype, const std::vector<ValueId>& totals) {
  const std::vector<Node>& nodes = region.graph().nodes;
  if (std::ranges::count_if(nodes, Is<formula::ChainMul>) < kMinPlainProducts)
    return std::nullopt;
  const size_t count = region.graph().values.size();
  PlainProducts found = {std::vector<bool>(count), std::vector<bool>(count)};
  std::vector<bool> is_seen(count);
  int64_t all_products = 0;

  // Covers what leads to `end` and is not yet seen, if it has enough products.
  const auto cover = [&](ValueId end, int64_t min_products) {
    std::vector<ValueId> reached;
    const auto reach = [&](ValueId value) {
      const Node* source = region.producer(value);
      if (is_seen[value] || source == nullptr || !HandsOnNan(*source)) return;
      is_seen[value] = true;
      reached.push_back(value);
    };
    if (region.type(end).dtype == dtype) reach(end);
    int64_t products = 0;
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows as it is read.
    for (size_t i = 0; i < reached.size(); ++i) {
      const Node& source = *region.producer(reached[i]);
      products += Is<formula::ChainMul>(source) ? 1 : 0;
      std::ranges::for_each(source.inputs, reach);
    }
    if (products < min_products) return false;
    for (const ValueId value : reached) found.is_covered[value] = true;
    all_products += products;
    return true;
  };

  for (const ValueId total : totals) cover(total, 0);
  for (const Node& node : std::views::reverse(nodes)) {
    const ValueId end = IsMap(node) ? node.outputs[0] : node.inputs[0];
    if (region.is_output(node.outputs[0]) && cover(end, kMinProductsPerWatch))
      found.is_watched[end] = true;
  }
  if (all_products < kMinPlainProducts) return std::nullopt;
  return found;
}

}  // namespace tapeflow::internal
