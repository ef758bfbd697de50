// Ordering along an axis, for any dtype. Equal elements keep their order, and
// each element's gradient follows it to its place.

#ifndef TAPEFLOW_OPS_SORT_H_
#define TAPEFLOW_OPS_SORT_H_

#include <cstdint>

#include "tapeflow/base/tree.h"
#include "tapeflow/core/tensor.h"
#include "tapeflow/ops/operand.h"

namespace tapeflow {

// For example Sort(x, 0, {.descending = true}).
struct SortOptions {
  bool descending = false;
};

// The elements in order, ascending by default. NaN goes last in either
// direction.
Tensor Sort(const Tensor& x, int64_t axis = -1, SortOptions options = {});
// The int64 indices from which Sort takes its elements.
Tensor ArgSort(const Tensor& x, int64_t axis = -1, SortOptions options = {});

// Both have size k along the axis. The indices are int64.
struct TopKResult {
  Tensor values;
  Tensor indices;
  TAPEFLOW_FIELDS(values, indices);
};

// The `k` largest elements, the largest first. As for Max, NaN is not dropped:
// it ranks above ∞.
TopKResult TopK(const Tensor& x, int64_t k, int64_t axis = -1);

struct SearchOptions {
  bool right = false;  // A value goes after its equals, and not before them.
};

// The int64 place at which each of `values` would keep `sorted` in order, from
// 0 to its size. A vector serves values of any shape. Otherwise [..., n] and
// [..., m] give [..., m], and the leading axes broadcast. Throws unless each
// row ascends, with any NaN last, as Sort leaves it.
Tensor SearchSorted(const Tensor& sorted, const Operand& values,
                    SearchOptions options = {});

namespace internal {

// The first `count` indices of the order along the last axis.
struct ArgSortAttributes {
  int64_t count;
  bool descending = false;
  bool nan_first = false;
};
extern const Schema<ArgSortAttributes> kArgSort;

extern const Schema<SearchOptions> kSearchSorted;

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_SORT_H_
