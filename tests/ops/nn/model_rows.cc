// Rows for sampling, group norms, 3-D and adaptive windows, rotary embeddings,
// reducing scatters, masks and subscripts. tests/pytorch has all their modes.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"
#include "tests/support/callable.h"

namespace tapeflow::testing::model_rows {
namespace {

using enum DTypes;
using X = const Arrays&;

double Real(int64_t n) { return static_cast<double>(n); }
double MaxOf(const Numbers& x) { return *std::ranges::max_element(x); }
double MeanOf(const Numbers& x) { return SumOf(x) / Real(std::ssize(x)); }

// The element at `index`, or 0 outside the array.
double At(const Array& x, const Sizes& index) {
  int64_t position = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    if (index[axis] < 0 || index[axis] >= x.shape[axis]) return 0;
    position = position * x.shape[axis] + index[axis];
  }
  return x.values[position];
}

void ForEachIndex(const Sizes& shape,
                  const Callable<void(const Sizes&)>& visit) {
  Sizes index(shape.size());
  for (int64_t left = Count(shape); left > 0; --left) {
    visit(index);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

Array Tabulated(DType dtype, const Sizes& shape,
                const Callable<double(const Sizes&)>& f) {
  Array y = {dtype, shape, {}};
  ForEachIndex(shape,
               [&](const Sizes& index) { y.values.push_back(f(index)); });
  return y;
}

// Makes each spatial axis in turn 3 long, by `f` of a lane and the new place.
Array EachAxisToThree(Array x, double (*f)(const Numbers&, int64_t)) {
  for (int64_t axis = 1; axis + 1 < std::ssize(x.shape); ++axis) {
    x = MapLanes(x, axis, 3, [&](const Numbers& lane) {
      return Numbers{f(lane, 0), f(lane, 1), f(lane, 2)};
    });
  }
  return x;
}

double LinearAt(const Numbers& lane, int64_t i) {
  const double last = Real(std::ssize(lane) - 1);
  const double at =
      std::clamp((Real(i) + 0.5) * (last + 1) / 3 - 0.5, 0.0, last);
  return std::lerp(lane[static_cast<size_t>(at)],
                   lane[static_cast<size_t>(std::ceil(at))],
                   at - std::floor(at));
}

Numbers AdaptiveWindow(const Numbers& lane, int64_t i) {
  const int64_t size = std::ssize(lane);
  return {lane.begin() + i * size / 3, lane.begin() + ((i + 1) * size + 2) / 3};
}

Array SampledInPlane(X x) {
  const Sizes& image = x[0].shape;
  return Tabulated(
      x[0].dtype, {image[0], x[1].shape[1], image[3]}, [&](const Sizes& i) {
        const double row =
            ((At(x[1], {i[0], i[1], 1}) + 1) * Real(image[1]) - 1) / 2;
        const double column =
            ((At(x[1], {i[0], i[1], 0}) + 1) * Real(image[2]) - 1) / 2;
        double sum = 0;
        for (const double r : {std::floor(row), std::floor(row) + 1}) {
          for (const double c : {std::floor(column), std::floor(column) + 1}) {
            sum += (1 - std::abs(r - row)) * (1 - std::abs(c - column)) *
                   At(x[0], {i[0], std::lround(r), std::lround(c), i[2]});
          }
        }
        return sum;
      });
}

Array NormalizedInGroups(X x, int64_t groups) {
  const Sizes& shape = x[0].shape;
  const Array split =
      WithShape(x[0], {shape[0], shape[1], groups, shape[2] / groups});
  const Array centered =
      MapElements({split, ReduceAxes(split, {1, 3}, true, MeanOf)},
                  [](const double* v) { return v[0] - v[1]; });
  const Array squares =
      MapElements({centered}, [](const double* v) { return v[0] * v[0]; });
  const Array unit = MapElements(
      {centered, ReduceAxes(squares, {1, 3}, true, MeanOf)},
      [](const double* v) { return v[0] / std::sqrt(v[1] + 0.125); });
  return MapElements({WithShape(unit, shape), x[1], x[2]},
                     [](const double* v) { return v[0] * v[1] + v[2]; });
}

// With a stride of 2 and a padding of 1 along the depth, and windows of one
// place on the other axes.
Array ConvolvedInDepth(X x, bool transposed) {
  Sizes shape = x[0].shape;
  const Sizes& kernel = x[1].shape;
  shape[1] = transposed ? 2 * shape[1] + kernel[0] - 4
                        : (shape[1] + 2 - kernel[0]) / 2 + 1;
  shape[4] = kernel[4];
  return Tabulated(x[0].dtype, shape, [&](const Sizes& i) {
    double sum = 0;
    ForEachIndex({kernel[0], kernel[3]}, [&](const Sizes& k) {
      const int64_t twice = i[1] + 1 - k[0];
      if (transposed && twice % 2 != 0) return;
      const int64_t depth = transposed ? twice / 2 : 2 * i[1] + k[0] - 1;
      sum += At(x[0], {i[0], depth, i[2], i[3], k[1]}) *
             At(x[1], {k[0], 0, 0, k[1], i[4]});
    });
    return sum;
  });
}

Array PooledInCubes(const Array& x, double (*f)(const Numbers&)) {
  const Sizes& s = x.shape;
  return ReduceAxes(
      WithShape(x, {s[0], s[1] / 2, 2, s[2] / 2, 2, s[3] / 2, 2, s[4]}),
      {2, 4, 6}, false, f);
}

// The first four features turn.
Array Rotated(X x, bool interleaved) {
  return Tabulated(x[0].dtype, x[0].shape, [&](const Sizes& i) {
    if (i[2] >= 4) return At(x[0], i);
    const int64_t pair = interleaved ? i[2] / 2 : i[2] % 2;
    const int64_t other = i[2] ^ (interleaved ? 1 : 2);
    const double angle = At(x[1], {i[0]}) / (pair == 0 ? 1 : 100);
    return At(x[0], i) * std::cos(angle) +
           At(x[0], {i[0], i[1], other}) *
               std::sin(other > i[2] ? -angle : angle);
  });
}

Array ScatteredBy(X x, bool include_self, double (*f)(const Numbers&)) {
  return Tabulated(x[0].dtype, x[0].shape, [&](const Sizes& i) {
    Numbers entries;
    for (int64_t j = 0; j < x[1].shape[0]; ++j) {
      if ((std::lround(x[1].values[j]) + 5) % 5 == i[1])
        entries.push_back(At(x[2], {i[0], j, i[2]}));
    }
    if (include_self || entries.empty()) entries.push_back(At(x[0], i));
    return f(entries);
  });
}

Array SelectedOrOne(X x) {
  Array y = {x[0].dtype, {7}, {}};
  for (size_t i = 0; i < x[0].values.size(); ++i) {
    if (x[1].values[i] != 0) y.values.push_back(x[0].values[i]);
  }
  y.values.resize(7, 1);
  return y;
}

void AddSamplingRows(OpCases& rows) {
  rows.push_back(
      {.name = "Resize",
       .op = [](Tensors& x) { return Resize(x[0], {3, 3}); },
       .reference = [](X x) { return EachAxisToThree(x[0], LinearAt); },
       .shapes = {{{2, 2, 5, 47}}, {{0, 4, 1, 2}}, {{40, 5, 2, 200}}}});
  rows.push_back({.name = "GridSample",
                  .op = [](Tensors& x) { return GridSample(x[0], x[1]); },
                  .reference = SampledInPlane,
                  .shapes = {{{2, 3, 4, 7}, {2, 5, 2}},
                             {{1, 2, 2, 1}, {1, 0, 2}},
                             {{2, 3, 4, 45}, {2, 400, 2}}},
                  .inputs = {{}, {-1.3, 1.3}},
                  .tolerance = 64,
                  .untraced_ops = {"SpreadTaps", "TapProducts"}});
  rows.push_back(
      {"Adaptive pooling",
       [](Tensors& x) {
         return Tensors{AdaptiveMaxPool2D(x[0], 3),
                        AdaptiveAveragePool2D(x[0], 3)};
       },
       [](X x) {
         return Arrays{
             EachAxisToThree(x[0],
                             [](const Numbers& lane, int64_t i) {
                               return MaxOf(AdaptiveWindow(lane, i));
                             }),
             EachAxisToThree(x[0], [](const Numbers& lane, int64_t i) {
               return MeanOf(AdaptiveWindow(lane, i));
             })};
       },
       {{{2, 6, 5, 2}}, {{1, 2, 7, 3}}}});
}

void AddLayerRows(OpCases& rows) {
  rows.push_back({.name = "GroupNorm and InstanceNorm",
                  .op =
                      [](Tensors& x) {
                        return Tensors{GroupNorm(x[0], 2, x[1], x[2], {0.125}),
                                       InstanceNorm(x[0], x[1], x[2], {0.125})};
                      },
                  .reference =
                      [](X x) {
                        return Arrays{NormalizedInGroups(x, 2),
                                      NormalizedInGroups(x, x[0].shape[2])};
                      },
                  .shapes = {{{2, 29, 6}, {6}, {6}},
                             {{0, 3, 2}, {2}, {2}},
                             {{1, 3700, 36}, {36}, {36}}},
                  .tolerance = 64,
                  .untraced_ops = {"NormalizeGroupsGradient"}});
  rows.push_back({"Conv3D and ConvTranspose3D",
                  [](Tensors& x) {
                    const ConvOptions options = {.stride = {2, 1, 1},
                                                 .padding = {1, 0, 0}};
                    return Tensors{Conv3D(x[0], x[1], options),
                                   ConvTranspose3D(x[0], x[1], options)};
                  },
                  [](X x) {
                    return Arrays{ConvolvedInDepth(x, false),
                                  ConvolvedInDepth(x, true)};
                  },
                  {{{2, 16, 1, 2, 2}, {3, 1, 1, 2, 3}},
                   {{1, 2, 2, 1, 1}, {4, 1, 1, 1, 5}}},
                  kFloating,
                  {{-1, 1}}});
  rows.push_back({"Pooling in 3-D",
                  [](Tensors& x) {
                    return Tensors{MaxPool3D(x[0], 2), AveragePool3D(x[0], 2)};
                  },
                  [](X x) {
                    return Arrays{PooledInCubes(x[0], MaxOf),
                                  PooledInCubes(x[0], MeanOf)};
                  },
                  {{{2, 4, 2, 4, 3}}}});
  rows.push_back(
      {"RotaryEmbedding",
       [](Tensors& x) {
         return Tensors{
             RotaryEmbedding(x[0], x[1], {.width = 4}),
             RotaryEmbedding(x[0], x[1], {.interleaved = true, .width = 4})};
       },
       [](X x) { return Arrays{Rotated(x, false), Rotated(x, true)}; },
       {{{3, 2, 4}, {3}}, {{2, 1, 7}, {2}}},
       kFloating,
       {{}, {0, 20, DType::kInt32}}});
}

void AddIndexRows(OpCases& rows) {
  const std::vector<Shapes> writes = {{{2, 5, 3}, {7}, {2, 7, 3}},
                                      {{2, 5, 1}, {0}, {2, 0, 1}}};
  rows.push_back({"ScatterMax and ScatterMin",
                  [](Tensors& x) {
                    return Tensors{ScatterMax(x[0], x[1], x[2], 1),
                                   ScatterMin(x[0], x[1], x[2], 1, {false})};
                  },
                  [](X x) {
                    return Arrays{
                        ScatteredBy(x, true, MaxOf),
                        ScatteredBy(x, false, [](const Numbers& entries) {
                          return *std::ranges::min_element(entries);
                        })};
                  },
                  writes,
                  kNumeric,
                  {{}, Indices(5), {}}});
  rows.push_back(
      {"ScatterMean",
       [](Tensors& x) { return ScatterMean(x[0], x[1], x[2], 1, {false}); },
       [](X x) { return ScatteredBy(x, false, MeanOf); },
       writes,
       kFloating,
       {{}, Indices(5), {}}});
  rows.push_back({"MaskedSelect",
                  [](Tensors& x) {
                    return MaskedSelect(x[0], x[1], {.size = 7, .fill = 1});
                  },
                  SelectedOrOne,
                  {{{2, 3}, {2, 3}}, {{0}, {0}}},
                  kAll,
                  {{}, {0, 1, DType::kBool}}});
  rows.push_back(
      {"Subscripts",
       [](Tensors& x) {
         return SetAt(x[0], {0, AxisSlice(1, {})},
                      1)[{x[1], AxisSlice({}, {}, -2)}];
       },
       [](X x) {
         return Tabulated(x[0].dtype, {4, 2}, [&](const Sizes& i) {
           const int64_t row = (std::lround(x[1].values[i[0]]) + 2) % 2;
           return row == 0 && i[1] == 0 ? 1 : At(x[0], {row, 2 - 2 * i[1]});
         });
       },
       {{{2, 3}, {4}}},
       kAll,
       {{}, Indices(2)}});
}

OpCases Rows() {
  OpCases rows;
  AddSamplingRows(rows);
  AddLayerRows(rows);
  AddIndexRows(rows);
  return rows;
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::model_rows
