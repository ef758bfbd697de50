// The gradient of Max and Min.

#ifndef TAPEFLOW_SRC_OPS_REDUCE_SHARE_AMONG_TIES_H_
#define TAPEFLOW_SRC_OPS_REDUCE_SHARE_AMONG_TIES_H_

#include "src/core/schema.h"

namespace tapeflow::internal {

// The entries of `x` that attain its extremum `y` along the sorted `axes` share
// `g` equally, and the others get 0. A NaN attains it. `g` and `y` keep those
// axes with size 1, or have rank 0 if there are no others.
Tensor ShareAmongTies(const Tensor& g, const Tensor& x, const Tensor& y,
                      absl::Span<const int64_t> axes, bool is_max);

// The same as one composite op, for the last axes of `x`. A fourth input, of
// the type of `x`, is added to the result, which costs little more than a copy.
struct TieAttributes {
  absl::Span<const int64_t> axes;
  bool is_max;
};
extern const Schema<TieAttributes> kShareAmongTies;

}  // namespace tapeflow::internal

#endif  // TAPEFLOW_SRC_OPS_REDUCE_SHARE_AMONG_TIES_H_
