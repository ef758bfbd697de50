#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"

namespace tapeflow::testing::sparse_rows {
namespace {

struct Places {
  Sizes rows;
  Sizes columns;
};

// Scattered, and repeated if there are many.
Places Scattered(int64_t count, int64_t rows, int64_t columns) {
  Places places;
  for (int64_t k = 0; k < count; ++k) {
    places.rows.push_back((k * k + 2) % rows);
    places.columns.push_back((7 * k + k / 4) % columns);
  }
  return places;
}

// The values are its first input. The matrix has two more rows than columns.
SparseTensor Tall(const Tensor& values, int64_t columns) {
  const Places places = Scattered(values.size(), columns + 2, columns);
  return SparseFromTriplets({columns + 2, columns}, places.rows, places.columns,
                            values);
}

int64_t WidthOf(const Array& x) { return x.shape.size() == 2 ? x.shape[1] : 1; }

Array Product(const Array& values, const Array& x, bool transpose) {
  const int64_t columns = x.shape[0] - (transpose ? 2 : 0);
  Places places = Scattered(Count(values.shape), columns + 2, columns);
  if (transpose) std::swap(places.rows, places.columns);
  Array y = {x.dtype, x.shape, {}};
  y.shape[0] += transpose ? -2 : 2;
  y.values.resize(Count(y.shape));
  const int64_t width = WidthOf(x);
  for (size_t k = 0; k < values.values.size(); ++k) {
    for (int64_t c = 0; c < width; ++c) {
      y.values[places.rows[k] * width + c] +=
          values.values[k] * x.values[places.columns[k] * width + c];
    }
  }
  return y;
}

// The n x n matrix with `diagonal` on its diagonal, plus each value above it
// and `below` times that value beneath it.
struct Tridiagonal {
  Tensor Solve(const Tensor& values, const Tensor& b) const {
    const int64_t n = b.shape()[0];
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
    const int64_t n = x.shape[0];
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

  double diagonal;
  double below;
};

OpCase SolveRow(const std::string& name, Tridiagonal a) {
  return {.name = name,
          .op = [=](Tensors& x) { return a.Solve(x[0], x[1]); },
          .reference = [=](const Arrays& x) { return a.Reference(x[0], x[1]); },
          .shapes = {{{4}, {5}},
                     {{2}, {3, 2}},
                     {{0}, {0}},
                     {{2}, {3, 0}},
                     {{2499}, {2500, 3}}}};
}

OpCases Rows() {
  return {
      {.name = "SparseMatMul",
       .op =
           [](Tensors& x) {
             return SparseMatMul(Tall(x[0], x[1].shape()[0]), x[1]);
           },
       .reference = [](const Arrays& x) { return Product(x[0], x[1], false); },
       .shapes = {{{11}, {3}},
                  {{7}, {5, 9}},
                  {{0}, {0, 2}},
                  {{4}, {3, 0}},
                  {{20000}, {9001, 3}}},
       .tolerance = 64},
      {.name = "SparseTranspose",
       .op =
           [](Tensors& x) {
             return SparseMatMul(
                 SparseTranspose(Tall(x[0], x[1].shape()[0] - 2)), x[1]);
           },
       .reference = [](const Arrays& x) { return Product(x[0], x[1], true); },
       .shapes = {{{11}, {5, 2}}},
       .tolerance = 64},
      {.name = "ToDense",
       .op = [](Tensors& x) { return ToDense(Tall(x[0], 2)); },
       .reference =
           [](const Arrays& x) {
             return Product(x[0], {x[0].dtype, {2, 2}, {1, 0, 0, 1}}, false);
           },
       .shapes = {{{9}}, {{0}}}},
      // The gradient of uᵀ a v by the values of a.
      {.name = "SampledProduct",
       .op =
           [](Tensors& x) {
             const auto form = [&](const Tensor& values) {
               return Sum(x[0] * SparseMatMul(Tall(values, 3), x[1]));
             };
             return Grad(form)(Ones({6}, x[0].dtype()));
           },
       .reference =
           [](const Arrays& x) {
             const Places places = Scattered(6, 5, 3);
             Array y = {x[0].dtype, {6}, Numbers(6)};
             for (int64_t at = 0; at < 12; ++at) {
               y.values[at / 2] +=
                   x[0].values[2 * places.rows[at / 2] + at % 2] *
                   x[1].values[2 * places.columns[at / 2] + at % 2];
             }
             return y;
           },
       .shapes = {{{5, 2}, {3, 2}}}},
      SolveRow("SparseSolve by Cholesky", {.diagonal = 8, .below = 1}),
      SolveRow("SparseSolve by LU", {.diagonal = 8, .below = -0.5}),
  };
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::sparse_rows
