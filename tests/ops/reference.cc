#include "tests/ops/reference.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <utility>

#include "tests/support/callable.h"

namespace tapeflow::testing {

int64_t Count(const Sizes& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1},
                         std::multiplies<>());
}

Sizes RowMajorStrides(const Sizes& shape) {
  Sizes strides(shape.size(), 1);
  for (size_t i = shape.size(); i > 1; --i) {
    strides[i - 2] = strides[i - 1] * shape[i - 1];
  }
  return strides;
}

Sizes BroadcastSizes(Sizes a, Sizes b) {
  if (a.size() < b.size()) std::swap(a, b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == 1) a[i] = b[i];
  }
  return a;
}

Array WithDType(Array x, DType dtype) {
  x.dtype = dtype;
  return x;
}

Array WithShape(Array x, Sizes shape) {
  x.shape = std::move(shape);
  return x;
}

Array Widened(Array x) {
  if (!internal::IsFloating(x.dtype)) x.dtype = DType::kInt64;
  return x;
}

Array Strided(const Array& x, const Sizes& shape, const Sizes& strides,
              int64_t start) {
  Array y = {x.dtype, shape, Numbers(Count(shape))};
  Sizes index(shape.size());
  int64_t offset = start;
  for (double& value : y.values) {
    value = x.values[offset];
    for (size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= std::exchange(index[axis], 0) * strides[axis];
    }
  }
  return y;
}

Array Expanded(const Array& x, const Sizes& shape) {
  if (x.shape == shape) return x;
  Sizes strides = RowMajorStrides(x.shape);
  for (size_t i = 0; i < strides.size(); ++i) {
    if (x.shape[i] == 1) strides[i] = 0;
  }
  strides.insert(strides.begin(), shape.size() - strides.size(), 0);
  return Strided(x, shape, strides);
}

Array Permuted(const Array& x, const Sizes& permutation) {
  if (std::is_sorted(permutation.begin(), permutation.end())) return x;
  const Sizes dense = RowMajorStrides(x.shape);
  Sizes shape;
  Sizes strides;
  for (const int64_t axis : permutation) {
    shape.push_back(x.shape[axis]);
    strides.push_back(dense[axis]);
  }
  return Strided(x, shape, strides);
}

Array MapElements(const Arrays& x, const Callable<double(const double*)>& f) {
  Sizes shape;
  for (const Array& each : x) shape = BroadcastSizes(shape, each.shape);
  Arrays expanded;
  for (const Array& each : x) expanded.push_back(Expanded(each, shape));
  Array y = expanded.back();
  Numbers point(x.size());
  for (size_t i = 0; i < y.values.size(); ++i) {
    for (size_t j = 0; j < x.size(); ++j) point[j] = expanded[j].values[i];
    y.values[i] = f(point.data());
  }
  return y;
}

Array MapLanes(const Array& x, int64_t axis, int64_t length,
               const Callable<Numbers(Numbers)>& f) {
  const int64_t size = x.shape[axis];
  const int64_t inner = RowMajorStrides(x.shape)[axis];
  Array y = {x.dtype, x.shape, {}};
  y.shape[axis] = length;
  y.values.resize(Count(y.shape));
  for (int64_t lane = 0; lane * length < std::ssize(y.values); ++lane) {
    const int64_t outer = lane / inner;
    Numbers values(size);
    for (int64_t i = 0; i < size; ++i) {
      values[i] = x.values[(outer * size + i) * inner + lane % inner];
    }
    values = f(std::move(values));
    for (int64_t i = 0; i < length; ++i) {
      y.values[(outer * length + i) * inner + lane % inner] = values[i];
    }
  }
  return y;
}

Array ReduceAxes(const Array& x, const Sizes& axes, bool keep_dims,
                 const Callable<double(const Numbers&)>& f) {
  Sizes permutation;
  Sizes shape;
  int64_t group = 1;
  for (int64_t axis = 0; axis < std::ssize(x.shape); ++axis) {
    if (std::count(axes.begin(), axes.end(), axis) == 0) {
      permutation.push_back(axis);
      shape.push_back(x.shape[axis]);
    } else {
      group *= x.shape[axis];
      if (keep_dims) shape.push_back(1);
    }
  }
  permutation.insert(permutation.end(), axes.begin(), axes.end());
  const Array rows = WithShape(Permuted(x, permutation), {Count(shape), group});
  return WithShape(
      MapLanes(rows, 1, 1, [&](const Numbers& row) { return Numbers{f(row)}; }),
      shape);
}

double SumOf(const Numbers& x) {
  return static_cast<double>(std::accumulate(x.begin(), x.end(), 0.0L));
}

double LogSumExpOf(const Numbers& x) {
  long double sum = 0;
  for (const double value : x) sum += std::exp(value);
  return static_cast<double>(std::log(sum));
}

}  // namespace tapeflow::testing
