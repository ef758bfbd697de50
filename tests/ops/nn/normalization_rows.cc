// Rows for normalisation, embedding and dropout.

#include <cmath>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"

namespace tapeflow::testing::normalization_rows {
namespace {

using enum DTypes;
using X = const Arrays&;

constexpr double kEpsilon = 0.125;
constexpr NormalizationOptions kOptions = {.epsilon = kEpsilon};

double MeanOf(const Numbers& x) {
  return SumOf(x) / static_cast<double>(x.size());
}

double MeanSquare(Numbers x) {
  for (double& value : x) value *= value;
  return MeanOf(x);
}

double VarianceOf(Numbers x) {
  const double mean = MeanOf(x);
  for (double& value : x) value -= mean;
  return MeanSquare(x);
}

// From x, the scale, the offset, the mean and the variance.
Array Standardized(X x) {
  return MapElements(x, [](const double* v) {
    return (v[0] - v[3]) / std::sqrt(v[4] + kEpsilon) * v[1] + v[2];
  });
}

Array OfEachRow(const Array& x, double (*f)(Numbers)) {
  return ReduceAxes(x, {std::ssize(x.shape) - 1}, true, f);
}

Array Number(double value) { return {.shape = {}, .values = {value}}; }

Array LayerNormOf(const Array& x, const Array& scale, const Array& offset) {
  return Standardized({x, scale, offset,
                       ReduceAxes(x, {std::ssize(x.shape) - 1}, true, MeanOf),
                       OfEachRow(x, VarianceOf)});
}

// Each shape of x, with `count` vectors along its last axis.
std::vector<Shapes> WithVectors(const Shapes& of_x, int count) {
  std::vector<Shapes> all;
  for (const Sizes& shape : of_x) {
    all.emplace_back(count + 1, Sizes{shape.back()});
    all.back()[0] = shape;
  }
  return all;
}

OpCases Rows() {
  const Shapes rows = {{5},    {3, 1}, {2, 9, 19}, {2, 600},
                       {0, 4}, {3, 0}, {1100, 67}};
  return {
      {.name = "LayerNorm",
       .op = [](Tensors& x) { return LayerNorm(x[0], x[1], x[2], kOptions); },
       .reference = [](X x) { return LayerNormOf(x[0], x[1], x[2]); },
       .shapes = WithVectors(rows, 2),
       .untraced_ops = {"NormalizeRowsGradient"}},
      {"LayerNorm with parts left out",
       [](Tensors& x) {
         return Tensors{LayerNorm(x[0], {}, x[1], kOptions),
                        LayerNorm(x[0], {}, {}, kOptions)};
       },
       [](X x) {
         return Arrays{LayerNormOf(x[0], Number(1), x[1]),
                       LayerNormOf(x[0], Number(1), Number(0))};
       },
       WithVectors({{3, 5}}, 1)},
      {"RmsNorm", [](Tensors& x) { return RmsNorm(x[0], x[1], kOptions); },
       [](X x) {
         return Standardized(
             {x[0], x[1], Number(0), Number(0), OfEachRow(x[0], MeanSquare)});
       },
       WithVectors(rows, 1)},
      {"BatchNorm",
       [](Tensors& x) {
         const BatchNormResult y = BatchNorm(x[0], x[1], x[2], kOptions);
         return Tensors{y.output, y.mean, y.variance};
       },
       [](X x) {
         const Array mean = ReduceAxes(x[0], {0, 1}, false, MeanOf);
         const Array variance = ReduceAxes(x[0], {0, 1}, false, VarianceOf);
         return Arrays{Standardized({x[0], x[1], x[2], mean, variance}), mean,
                       variance};
       },
       WithVectors({{2, 3, 5}, {1, 1, 2}, {2, 2, 0}, {30, 40, 67}}, 2)},
      {"BatchNorm with given moments",
       [](Tensors& x) {
         return BatchNorm(x[0], x[1], x[2], x[3], x[4], kOptions);
       },
       Standardized,
       WithVectors({{3, 5}, {0, 2}}, 4),
       kFloating,
       {{}, {}, {}, {}, {0.5, 2}}},
      {"Embedding",
       [](Tensors& x) { return Embedding(x[0], x[1]); },
       [](X x) {
         Array y = {x[0].dtype, x[1].shape, {}};
         const int64_t width = x[0].shape[1];
         y.shape.push_back(width);
         for (const double index : x[1].values) {
           const auto row = x[0].values.begin() +
                            (static_cast<int64_t>(index) + 4) % 4 * width;
           y.values.insert(y.values.end(), row, row + width);
         }
         return y;
       },
       {{{4, 3}, {2, 5}}, {{4, 3}, {}}, {{4, 3}, {0}}},
       kFloating,
       {{}, Indices(4, DType::kInt32)}},
      // The draws at other rates are tested in normalization_test.cc.
      {"Dropout of nothing",
       [](Tensors& x) { return Dropout(x[0], 0); },
       [](X x) { return x[0]; },
       {{{2, 3}}, {{0}}}},
  };
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::normalization_rows
