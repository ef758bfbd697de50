// Which of a fused region's ChainMuls may be tried as plain products.
//
// The zero rule changes only products that are NaN, and arithmetic hands a NaN
// on. So one test at the end of a path stands for the tests of all the products
// along it. If it finds a NaN, the region runs again with the rule.

#ifndef TAPEFLOW_SRC_COMPILER_PASSES_PLAIN_PRODUCTS_H_
#define TAPEFLOW_SRC_COMPILER_PASSES_PLAIN_PRODUCTS_H_

#include <optional>
#include <vector>

#include "src/graph/graph_index.h"

namespace tapeflow::internal {

// Both lists have an entry for each value of the region.
struct PlainProducts {
  // A NaN here would reach a total or a watched value.
  std::vector<bool> is_covered;
  // It leaves the region, and must be tested for a NaN as it does.
  std::vector<bool> is_watched;
};

// Only ops of `dtype` count. `totals` are the values whose sums are tested.
// Absent if there is too little to gain.
std::optional<PlainProducts> FindPlainProducts(
    const GraphIndex& region, DType dtype, const std::vector<ValueId>& totals);

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_COMPILER_PASSES_PLAIN_PRODUCTS_H_
