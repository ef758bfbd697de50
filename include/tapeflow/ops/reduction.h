// Ops that combine the elements along some axes. `{}` means no axes.

#ifndef TAPEFLOW_OPS_REDUCTION_H_
#define TAPEFLOW_OPS_REDUCTION_H_

#include <cstdint>
#include <limits>

#include "absl/types/span.h"
#include "tapeflow/core/tensor.h"

namespace tapeflow {
namespace internal {
inline constexpr int64_t kAllAxesMarker[] = {
    std::numeric_limits<int64_t>::min()};
}  // namespace internal

// Every axis, for a call that also gives options: Sum(x, kAllAxes, options).
inline constexpr absl::Span<const int64_t> kAllAxes = internal::kAllAxesMarker;

// For example Sum(x, {0}, {.keep_dims = true}).
struct ReduceOptions {
  // Keeps each reduced axis with size 1.
  bool keep_dims = false;
};

// Summed in blocks, so float32 stays accurate along any axis. As in NumPy, bool
// and narrow integers give int64.
Tensor Sum(const Tensor& x, absl::Span<const int64_t> axes = kAllAxes,
           ReduceOptions options = {});
// The product. Its derivatives never divide, so they are right at zeros.
Tensor Prod(const Tensor& x, absl::Span<const int64_t> axes = kAllAxes,
            ReduceOptions options = {});
// For floating dtypes. The mean of nothing is NaN.
Tensor Mean(const Tensor& x, absl::Span<const int64_t> axes = kAllAxes,
            ReduceOptions options = {});

// Tied entries share the gradient equally, NaN is passed on, and an empty axis
// is an error.
Tensor Max(const Tensor& x, absl::Span<const int64_t> axes = kAllAxes,
           ReduceOptions options = {});
Tensor Min(const Tensor& x, absl::Span<const int64_t> axes = kAllAxes,
           ReduceOptions options = {});

// The int64 index of the first extreme entry, or the first NaN, along `axis`.
Tensor ArgMax(const Tensor& x, int64_t axis = -1, ReduceOptions options = {});
Tensor ArgMin(const Tensor& x, int64_t axis = -1, ReduceOptions options = {});

// Whether any element is not zero, or all are not, as bool. NaN is not zero.
Tensor Any(const Tensor& x, absl::Span<const int64_t> axes = kAllAxes,
           ReduceOptions options = {});
Tensor All(const Tensor& x, absl::Span<const int64_t> axes = kAllAxes,
           ReduceOptions options = {});

// log Σ eˣ without overflow. If all entries are -∞ it is -∞, with gradient 0.
Tensor LogSumExp(const Tensor& x, absl::Span<const int64_t> axes = kAllAxes,
                 ReduceOptions options = {});

namespace internal {

// The axes count from the front, and increase.
struct ReduceAttributes {
  absl::Span<const int64_t> axes;
  bool keep_dims = false;
};
extern const Schema<ReduceAttributes> kSum, kProd, kMax, kMin, kArgMax, kArgMin;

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

}  // namespace internal
}  // namespace tapeflow

#endif  // TAPEFLOW_OPS_REDUCTION_H_
