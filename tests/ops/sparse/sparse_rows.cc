#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "src/core/op.h"
#include "src/ops/sparse/sparse_ops.h"
#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"

namespace tapeflow::testing::sparse_rows {
namespace {

struct Places {
  Sizes rows;
  Sizes columns;
};

int64_t WidthOf(const Array& x) { return x.shape.size() == 2 ? x.shape[1] : 1; }

// A matrix of `count` triplets, some of them at the same place.
struct Scattered {
  Places Triplets() const {
    Places places;
    for (int64_t k = 0; k < count; ++k) {
      places.rows.push_back((k * k + 2) % rows);
      places.columns.push_back((7 * k + k / 4) % columns);
    }
    return places;
  }

  SparseTensor Of(const Tensor& values) const {
    const Places places = Triplets();
    return SparseFromTriplets({rows, columns}, places.rows, places.columns,
                              values);
  }

  Array Product(const Array& values, const Array& x,
                bool transpose = false) const {
    Places places = Triplets();
    if (transpose) std::swap(places.rows, places.columns);
    Array y = {x.dtype, x.shape, {}};
    y.shape[0] = transpose ? columns : rows;
    y.values.resize(Count(y.shape));
    const int64_t width = WidthOf(x);
    for (int64_t k = 0; k < count; ++k) {
      for (int64_t c = 0; c < width; ++c) {
        y.values[places.rows[k] * width + c] +=
            values.values[k] * x.values[places.columns[k] * width + c];
      }
    }
    return y;
  }

  int64_t rows;
  int64_t columns;
  int64_t count;
};

OpCase ProductRow(const std::string& name, Scattered a) {
  return {.name = name,
          .op = [=](Tensors& x) { return SparseMatMul(a.Of(x[0]), x[1]); },
          .reference = [=](const Arrays& x) { return a.Product(x[0], x[1]); },
          .shapes = {{{a.count}, {a.columns}},
                     {{a.count}, {a.columns, 9}},
                     {{a.count}, {a.columns, 0}}},
          .tolerance = 64};
}

// The n x n matrix with `diagonal` on its diagonal, plus each value above it
// and `below` times that value beneath it.
struct Tridiagonal {
  Tensor Solve(const Tensor& values, const Tensor& b) const {
    Places places;
    for (const auto& [down, right] :
         {std::pair(0, 0), std::pair(0, 1), std::pair(1, 0)}) {
      for (int64_t i = 0; i + down + right < n; ++i) {
        places.rows.push_back(i + down);
        places.columns.push_back(i + right);
      }
    }
    const Tensor all = Concat(
        {Ones({n}, values.dtype()) * diagonal, values, below * values}, 0);
    return SparseSolve(
        SparseFromTriplets({n, n}, places.rows, places.columns, all), b);
  }

  // Thomas's algorithm.
  Array Reference(const Array& values, Array x) const {
    const int64_t width = WidthOf(x);
    Numbers pivots(n, diagonal);
    for (int64_t i = 1; i < n; ++i) {
      const double factor = below * values.values[i - 1] / pivots[i - 1];
      pivots[i] -= factor * values.values[i - 1];
      for (int64_t at = i * width; at < (i + 1) * width; ++at)
        x.values[at] -= factor * x.values[at - width];
    }
    for (int64_t at = n * width - 1; at >= 0; --at) {
      const int64_t i = at / width;
      if (i + 1 < n) x.values[at] -= values.values[i] * x.values[at + width];
      x.values[at] /= pivots[i];
    }
    return x;
  }

  int64_t n;
  double diagonal;
  double below;
};

OpCase SolveRow(const std::string& name, Tridiagonal a) {
  const Sizes values = {std::max<int64_t>(a.n - 1, 0)};
  return {.name = name,
          .op = [=](Tensors& x) { return a.Solve(x[0], x[1]); },
          .reference = [=](const Arrays& x) { return a.Reference(x[0], x[1]); },
          .shapes = {{values, {a.n}}, {values, {a.n, 2}}, {values, {a.n, 0}}}};
}

OpCases Rows() {
  static constexpr Scattered kSmall = {.rows = 5, .columns = 3, .count = 11};
  return {
      ProductRow("SparseMatMul", kSmall),
      ProductRow("SparseMatMul, empty", {2, 0, 0}),
      ProductRow("SparseMatMul, large", {9003, 9001, 20000}),
      {.name = "SparseTranspose",
       .op =
           [](Tensors& x) {
             return SparseMatMul(SparseTranspose(kSmall.Of(x[0])), x[1]);
           },
       .reference =
           [](const Arrays& x) { return kSmall.Product(x[0], x[1], true); },
       .shapes = {{{11}, {5, 2}}},
       .tolerance = 64},
      {.name = "ToDense",
       .op = [](Tensors& x) { return ToDense(kSmall.Of(x[0])); },
       .reference =
           [](const Arrays& x) {
             return kSmall.Product(
                 x[0], {x[0].dtype, {3, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 1}});
           },
       .shapes = {{{11}}}},
      {.name = "SampledProduct",
       .op =
           [](Tensors& x) {
             const Tensor starts = Constant<int32_t>({0, 2, 2, 3});
             const Tensor columns = Constant<int32_t>({0, 3, 1});
             return Apply(internal::kSampledProduct,
                          {x.data(), &x[1], &starts, &columns});
           },
       .reference =
           [](const Arrays& x) {
             const auto dot = [&](size_t i, size_t j) {
               return x[0].values[2 * i] * x[1].values[2 * j] +
                      x[0].values[2 * i + 1] * x[1].values[2 * j + 1];
             };
             return Array{x[0].dtype, {3}, {dot(0, 0), dot(0, 3), dot(2, 1)}};
           },
       .shapes = {{{3, 2}, {4, 2}}}},
      SolveRow("SparseSolve by Cholesky", {.n = 5, .diagonal = 8, .below = 1}),
      SolveRow("SparseSolve by LU", {.n = 4, .diagonal = 8, .below = -0.5}),
      SolveRow("SparseSolve, empty", {.n = 0, .diagonal = 8, .below = 1}),
      SolveRow("SparseSolve, large", {.n = 2500, .diagonal = 8, .below = -1}),
  };
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::sparse_rows
