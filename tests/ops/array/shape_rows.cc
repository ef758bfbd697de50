#include <cstdint>
#include <vector>

#include "src/ops/primitives.h"
#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"

namespace tapeflow::testing::shape_rows {
namespace {

using enum DTypes;

// Along axis 1, where the bounds select `count` elements from `first` on.
OpCase SliceRow(const char* name, int64_t start, int64_t stop, int64_t step,
                int64_t first, int64_t count) {
  return {name,
          [=](Tensors& x) { return Slice(x[0], 1, start, stop, step); },
          [=](const Arrays& x) {
            return Strided(x[0], {x[0].shape[0], count}, {7, step}, first);
          },
          {{{3, 7}}, {{0, 7}}},
          kAll};
}

Array JoinedAlongSecondAxis(const Arrays& x) {
  Array y = {x[0].dtype, x[0].shape, {}};
  y.shape[1] = 0;
  for (const Array& part : x) y.shape[1] += part.shape[1];
  for (int64_t i = 0; i < y.shape[0]; ++i) {
    for (const Array& part : x) {
      const int64_t width = Count(part.shape) / y.shape[0];
      const auto row = part.values.begin() + i * width;
      y.values.insert(y.values.end(), row, row + width);
    }
  }
  return y;
}

// The indexed axis is always axis 1, and has this size.
constexpr int64_t kTableSize = 5;

int64_t Place(double index) {
  return (static_cast<int64_t>(index) + kTableSize) % kTableSize;
}

Array Gathered(const Arrays& x) {
  Sizes shape = x[0].shape;
  shape.insert(shape.erase(shape.begin() + 1), x[1].shape.begin(),
               x[1].shape.end());
  return WithShape(MapLanes(x[0], 1, Count(x[1].shape),
                            [&](const Numbers& lane) {
                              Numbers picked;
                              for (const double index : x[1].values)
                                picked.push_back(lane[Place(index)]);
                              return picked;
                            }),
                   shape);
}

// For matrices, each row of which has its own indices.
Array GatheredByRow(const Arrays& x) {
  Array y = WithDType(x[1], x[0].dtype);
  for (int64_t i = 0; i < Count(y.shape); ++i) {
    y.values[i] =
        x[0].values[i / y.shape[1] * kTableSize + Place(x[1].values[i])];
  }
  return y;
}

Array ScatteredByRow(const Arrays& x) {
  Array y = {x[0].dtype,
             {x[0].shape[0], kTableSize},
             Numbers(x[0].shape[0] * kTableSize)};
  for (int64_t i = 0; i < Count(x[0].shape); ++i) {
    y.values[i / x[0].shape[1] * kTableSize + Place(x[1].values[i])] +=
        x[0].values[i];
  }
  return y;
}

Array Scattered(const Arrays& x) {
  return MapLanes(x[0], 1, kTableSize, [&](const Numbers& lane) {
    Numbers sums(kTableSize);
    for (int64_t i = 0; i < std::ssize(lane); ++i)
      sums[Place(x[1].values[i])] += lane[i];
    return sums;
  });
}

OpCases Rows() {
  using X = const Arrays&;
  const std::vector<Shapes> cubes = {
      {{2, 3, 5}}, {{1, 19, 1}}, {{2, 0, 3}}, {{41, 43, 47}}};
  return {
      {"Reshape",
       [](Tensors& x) { return Reshape(x[0], {-1, 3}); },
       [](X x) { return WithShape(x[0], {Count(x[0].shape) / 3, 3}); },
       {{{3, 5}}, {{2, 3, 2}}, {{0}}},
       kAll},
      {"Transpose", [](Tensors& x) { return Transpose(x[0]); },
       [](X x) { return Permuted(x[0], {2, 1, 0}); }, cubes, kAll},
      {"Transpose by a permutation",
       [](Tensors& x) { return Transpose(x[0], {1, -1, 0}); },
       [](X x) { return Permuted(x[0], {1, 2, 0}); }, cubes, kAll},
      {"MoveAxis", [](Tensors& x) { return MoveAxis(x[0], -1, 0); },
       [](X x) { return Permuted(x[0], {2, 0, 1}); }, cubes, kAll},
      {"BroadcastTo",
       [](Tensors& x) { return BroadcastTo(x[0], {2, 3, 5}); },
       [](X x) { return Expanded(x[0], {2, 3, 5}); },
       {{{}}, {{5}}, {{3, 1}}, {{2, 1, 5}}},
       kAll},
      SliceRow("Slice", 1, -2, 1, 1, 4),
      SliceRow("Slice stepped and clipped", -100, 100, 3, 0, 3),
      SliceRow("Slice backward", -2, -100, -2, 5, 3),
      SliceRow("Slice of nothing", 4, 2, 1, 0, 0),
      {"SliceCount",
       [](Tensors& x) { return internal::SliceCount(x[0], 0, 5, -2, 3); },
       [](X x) { return Strided(x[0], {3}, {-2}, 5); },
       {{{7}}},
       kAll},
      {"Unslice",
       [](Tensors& x) { return internal::Unslice(x[0], 1, 3, -2, 5); },
       [](X x) {
         return MapLanes(x[0], 1, 5, [](const Numbers& v) {
           return Numbers{0, v[1], 0, v[0], 0};
         });
       },
       {{{3, 2}}, {{2, 2, 3}}, {{0, 2}}, {{17, 2, 2001}}},
       kAll},
      {"Concat",
       [](Tensors& x) { return Concat(x, 1); },
       JoinedAlongSecondAxis,
       {{{3, 2}},
        {{3, 2}, {3, 0}, {3, 19}},
        {{2, 1, 3}, {2, 4, 3}},
        {{0, 2}, {0, 1}},
        {{257, 259}, {257, 3}}},
       kAll},
      {"MergeAxes",
       [](Tensors& x) { return internal::MergeAxes(x[0], {0, 2}); },
       [](X x) {
         return WithShape(Permuted(x[0], {1, 0, 2}),
                          {x[0].shape[1], x[0].shape[0] * x[0].shape[2]});
       },
       cubes, kAll},
      {"UnmergeAxes",
       [](Tensors& x) {
         return internal::UnmergeAxes(x[0], {0, 2}, {2, 3, 5});
       },
       [](X x) { return Permuted(WithShape(x[0], {3, 2, 5}), {1, 0, 2}); },
       {{{3, 10}}},
       kAll},
      {"Gather",
       [](Tensors& x) { return Gather(x[0], x[1], 1); },
       Gathered,
       {{{3, 5}, {7}},
        {{2, 5, 3}, {2, 4}},
        {{2, 5}, {}},
        {{2, 5}, {0}},
        {{0, 5}, {3}},
        {{37, 5, 259}, {7}}},
       kAll,
       {{}, Indices(kTableSize)}},
      {"BatchGather",
       [](Tensors& x) { return internal::BatchGather(x[0], x[1], 1, 1); },
       GatheredByRow,
       {{{3, 5}, {3, 7}}, {{0, 5}, {0, 2}}, {{4001, 5}, {4001, 17}}},
       kAll,
       {{}, Indices(kTableSize, DType::kInt32)}},
      {"ScatterAdd",
       [](Tensors& x) {
         return internal::BatchScatterAdd(x[0], x[1], 1, 0, kTableSize);
       },
       Scattered,
       {{{3, 7}, {7}}, {{2, 7, 3}, {7}}, {{2, 0}, {0}}, {{37, 7, 259}, {7}}},
       kNumeric,
       {{}, Indices(kTableSize)}},
      {"BatchScatterAdd",
       [](Tensors& x) {
         return internal::BatchScatterAdd(x[0], x[1], 1, 1, kTableSize);
       },
       ScatteredByRow,
       {{{3, 7}, {3, 7}}, {{0, 2}, {0, 2}}, {{4001, 17}, {4001, 17}}},
       kNumeric,
       {{}, Indices(kTableSize)}},
  };
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::shape_rows
