// Plain arrays and loops that say what an op should give. They use no op.

#ifndef TAPEFLOW_TESTS_OPS_REFERENCE_H_
#define TAPEFLOW_TESTS_OPS_REFERENCE_H_

#include <cstdint>
#include <vector>

#include "tapeflow/core/dtype.h"
#include "tests/support/callable.h"

namespace tapeflow::testing {

using Sizes = std::vector<int64_t>;
using Numbers = std::vector<double>;

// Row-major values, held as doubles whatever the dtype.
struct Array {
  DType dtype = DType::kFloat64;
  Sizes shape;
  Numbers values;
};
using Arrays = std::vector<Array>;

int64_t Count(const Sizes& shape);
Sizes RowMajorStrides(const Sizes& shape);
Sizes BroadcastSizes(Sizes a, Sizes b);

Array WithDType(Array x, DType dtype);
Array WithShape(Array x, Sizes shape);
// Bool and narrow integers become int64.
Array Widened(Array x);

// Element i of the result is x.values[start + i · strides].
Array Strided(const Array& x, const Sizes& shape, const Sizes& strides,
              int64_t start = 0);
Array Expanded(const Array& x, const Sizes& shape);
Array Permuted(const Array& x, const Sizes& permutation);

// Calls `f` with one element of each input, after broadcasting. The result has
// the dtype of the last input.
Array MapElements(const Arrays& x, const Callable<double(const double*)>& f);

// Replaces each lane along `axis` by `f` of it, which has `length` elements.
Array MapLanes(const Array& x, int64_t axis, int64_t length,
               const Callable<Numbers(Numbers)>& f);

// Calls `f` on each group of elements that differ only along `axes`.
Array ReduceAxes(const Array& x, const Sizes& axes, bool keep_dims,
                 const Callable<double(const Numbers&)>& f);

double SumOf(const Numbers& x);
double LogSumExpOf(const Numbers& x);

}  // namespace tapeflow::testing

#endif  // TAPEFLOW_TESTS_OPS_REFERENCE_H_
