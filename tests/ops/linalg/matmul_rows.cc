#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"

namespace tapeflow::testing::matmul_rows {
namespace {

constexpr double kProductTolerance = 256;

Array SwapLastAxes(const Array& x) {
  Sizes permutation(x.shape.size());
  std::iota(permutation.begin(), permutation.end(), 0);
  if (x.shape.size() > 1) std::swap(permutation.back(), permutation.end()[-2]);
  return Permuted(x, permutation);
}

Array Product(Array a, Array b) {
  const bool row = a.shape.size() == 1;
  const bool column = b.shape.size() == 1;
  if (row) a.shape.insert(a.shape.begin(), 1);
  if (column) b.shape.push_back(1);
  const int64_t m = a.shape.end()[-2];
  const int64_t k = a.shape.back();
  const int64_t n = b.shape.back();
  const Sizes batch = BroadcastSizes(Sizes(a.shape.begin(), a.shape.end() - 2),
                                     Sizes(b.shape.begin(), b.shape.end() - 2));
  const auto batch_of = [&](int64_t rows, int64_t columns) {
    Sizes shape = batch;
    shape.push_back(rows);
    shape.push_back(columns);
    return shape;
  };
  a = Expanded(a, batch_of(m, k));
  b = Expanded(b, batch_of(k, n));
  Array c = {a.dtype, batch, Numbers(Count(batch) * m * n)};
  for (int64_t i = 0; i < std::ssize(c.values); ++i) {
    const double* left = a.values.data() + i / n * k;
    const double* right = b.values.data() + i / (m * n) * k * n;
    double sum = 0;
    for (int64_t p = 0; p < k; ++p) sum += left[p] * right[p * n + i % n];
    c.values[i] = sum;
  }
  if (!row) c.shape.push_back(m);
  if (!column) c.shape.push_back(n);
  return c;
}

OpCase ProductRow(const std::string& name,
                  Tensor (*op)(const Tensor&, const Tensor&, MatMulOptions),
                  MatMulOptions options, DTypes dtypes) {
  // As they are multiplied, after any transposing.
  std::vector<Shapes> shapes = {{{3, 5}, {5, 2}},
                                {{7, 19}, {19, 17}},
                                {{5}, {5}},
                                {{3, 5}, {5}},
                                {{5}, {5, 3}},
                                {{2, 3, 5}, {5, 4}},
                                {{3, 5}, {2, 5, 4}},
                                {{2, 1, 5}, {5, 4}},
                                {{2, 3, 5}, {5}},
                                {{5}, {2, 5, 3}},
                                {{3, 5}, {2, 5, 1}},
                                {{2, 1, 3, 5}, {3, 5, 2}},
                                {{2, 0}, {0, 3}},
                                {{0, 2}, {2, 3}},
                                {{0, 2, 3}, {3, 2}},
                                {{131, 127}, {127, 137}},
                                {{67, 31, 33}, {67, 33, 29}}};
  for (Shapes& pair : shapes) {
    for (const size_t i : {0, 1}) {
      if (pair[i].size() > 1 &&
          (i == 0 ? options.transpose_a : options.transpose_b)) {
        std::swap(pair[i].back(), pair[i].end()[-2]);
      }
    }
  }
  return {name + (options.transpose_a ? " transpose_a" : "") +
              (options.transpose_b ? " transpose_b" : ""),
          [=](Tensors& x) { return op(x[0], x[1], options); },
          [=](const Arrays& x) {
            return Product(options.transpose_a ? SwapLastAxes(x[0]) : x[0],
                           options.transpose_b ? SwapLastAxes(x[1]) : x[1]);
          },
          shapes,
          dtypes,
          {{-2, 2}},
          kProductTolerance};
}

// For a batch of matrices.
Array Traces(const Arrays& x) {
  const Sizes& shape = x[0].shape;
  const Array diagonals =
      Strided(x[0], {shape[0], std::min(shape[1], shape[2])},
              {shape[1] * shape[2], shape[2] + 1});
  return ReduceAxes(Widened(diagonals), {1}, false, SumOf);
}

OpCases Rows() {
  OpCases rows = {{"MatrixTrace",
                   [](Tensors& x) { return MatrixTrace(x[0]); },
                   Traces,
                   {{{2, 3, 3}}, {{1, 2, 5}}, {{1, 5, 2}}, {{2, 0, 3}}},
                   DTypes::kAll}};
  for (const bool a : {false, true}) {
    for (const bool b : {false, true}) {
      rows.push_back(ProductRow("MatMul", MatMul, {a, b}, DTypes::kNumeric));
      rows.push_back(
          ProductRow("ChainMatMul", ChainMatMul, {a, b}, DTypes::kFloating));
    }
  }
  return rows;
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::matmul_rows
