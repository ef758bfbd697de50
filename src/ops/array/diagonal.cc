// In a flattened matrix of n columns, a diagonal is every (n + 1)th element.

#include "tapeflow/ops/diagonal.h"

#include <algorithm>
#include <cstdlib>

#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace {

// Places in a flattened matrix cannot be counted without its sizes.
int64_t KnownSize(const char* op, const Tensor& x, int64_t axis) {
  if (x.shape()[axis] == kUnknownDim)
    internal::Fail(op, "needs the size of axis ", axis, " of ", x.type());
  return x.shape()[axis];
}

// All diagonals that miss the matrices are alike, so the nearest will do.
int64_t NearestOffset(const char* op, const Tensor& x, int64_t offset) {
  if (x.rank() < 2) internal::Fail(op, "needs rank 2 or more, got ", x.type());
  return std::clamp(offset, -KnownSize(op, x, -2), KnownSize(op, x, -1));
}

int64_t DiagonalStart(int64_t offset, int64_t columns) {
  return offset >= 0 ? offset : -offset * columns;
}

// The column in which each row meets a diagonal, with shape [rows, 1].
Tensor DiagonalColumns(const char* op, const Tensor& x, int64_t offset) {
  offset = NearestOffset(op, x, offset);
  const int64_t rows = x.shape()[-2];
  return Reshape(Arange(offset, offset + rows), {rows, 1});
}

}  // namespace

Tensor Diagonal(const Tensor& x, int64_t offset) {
  return internal::Composite(x, [&](const Tensor& x) {
    const int64_t k = NearestOffset("Diagonal", x, offset);
    const int64_t rows = x.shape()[-2];
    const int64_t columns = x.shape()[-1];
    const int64_t count =
        k >= 0 ? std::min(rows, columns - k) : std::min(rows + k, columns);
    const int64_t axis = x.rank() - 2;
    return internal::SliceCount(internal::MergeAxes(x, {axis, axis + 1}), axis,
                                DiagonalStart(k, columns), columns + 1, count);
  });
}

Tensor Diag(const Tensor& v, int64_t offset) {
  return internal::Composite(v, [&](const Tensor& v) {
    if (v.rank() == 0) {
      internal::Fail("Diag", "needs rank 1 or more, got ", v.type());
    }
    constexpr int64_t kMaxOffset = int64_t{1} << 30;
    if (offset < -kMaxOffset || offset > kMaxOffset) {
      internal::FailWith(ErrorCode::kResourceExhausted, "Diag", "offset ",
                         offset,
                         " needs too large a matrix; the limit is 2^30");
    }
    const int64_t n = KnownSize("Diag", v, -1) + std::abs(offset);
    Dims dims = internal::DimsOf(v.shape());
    dims.back() = n;
    dims.push_back(n);
    const Shape shape(dims, "Diag");
    return Reshape(internal::Unslice(v, v.rank() - 1, DiagonalStart(offset, n),
                                     n + 1, n * n),
                   shape);
  });
}

Tensor Tril(const Tensor& x, int64_t offset) {
  return internal::Composite(x, [&](const Tensor& x) {
    const Tensor last = DiagonalColumns("Tril", x, offset);
    return Where(Arange(x.shape()[-1]) <= last, x, 0);
  });
}

Tensor Triu(const Tensor& x, int64_t offset) {
  return internal::Composite(x, [&](const Tensor& x) {
    const Tensor first = DiagonalColumns("Triu", x, offset);
    return Where(first <= Arange(x.shape()[-1]), x, 0);
  });
}

}  // namespace tapeflow
