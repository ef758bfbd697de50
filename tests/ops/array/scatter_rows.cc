#include <cstdint>
#include <vector>

#include "src/core/schema.h"
#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"

namespace tapeflow::testing::scatter_rows {
namespace {

using enum DTypes;
using X = const Arrays&;

// The indexed axis is always axis 1, and has this size.
constexpr int64_t kSize = 5;

int64_t Place(double index) {
  return (static_cast<int64_t>(index) + kSize) % kSize;
}

// For tables of rank 3.
Array Written(X x, bool add) {
  Array y = x[0];
  const int64_t inner = y.shape[2];
  Sizes picked = x[1].shape;
  picked.insert(picked.begin(), y.shape[0]);
  picked.push_back(inner);
  const Array updates = Expanded(x[2], picked);
  const int64_t count = Count(x[1].shape);
  for (int64_t i = 0; i < Count(picked); ++i) {
    const int64_t row =
        i / inner / count * kSize + Place(x[1].values[i / inner % count]);
    double& entry = y.values[row * inner + i % inner];
    entry = updates.values[i] + (add ? entry : 0);
  }
  return y;
}

// The indices of a window of `count` that starts at `start`.
Array Window(const Array& start, int64_t count) {
  Array indices = {DType::kInt64, {count}, {}};
  for (int64_t i = 0; i < count; ++i)
    indices.values.push_back(static_cast<double>(Place(start.values[0]) + i));
  return indices;
}

Array TakenAlongAxis(X x) {
  const int64_t outer = BroadcastSizes({x[0].shape[0]}, {x[1].shape[0]})[0];
  const int64_t inner = BroadcastSizes({x[0].shape[2]}, {x[1].shape[2]})[0];
  const int64_t count = x[1].shape[1];
  const Array table = Expanded(x[0], {outer, kSize, inner});
  Array y = WithDType(Expanded(x[1], {outer, count, inner}), table.dtype);
  for (int64_t i = 0; i < Count(y.shape); ++i) {
    const int64_t row = i / inner / count * kSize + Place(y.values[i]);
    y.values[i] = table.values[row * inner + i % inner];
  }
  return y;
}

OpCases Rows() {
  const std::vector<Shapes> writes = {{{2, 5, 3}, {7}, {2, 7, 3}},
                                      {{2, 5, 1}, {2, 2}, {2, 1}},
                                      {{1, 5, 2}, {}, {}},
                                      {{2, 5, 3}, {0}, {2, 0, 3}},
                                      {{101, 5, 103}, {7}, {101, 7, 103}}};
  return {
      {"ScatterAdd",
       [](Tensors& x) { return ScatterAdd(x[0], x[1], x[2], 1); },
       [](X x) { return Written(x, true); },
       writes,
       kNumeric,
       {{}, Indices(kSize), {}}},
      {"Scatter",
       [](Tensors& x) { return Scatter(x[0], x[1], x[2], -2); },
       [](X x) { return Written(x, false); },
       writes,
       kAll,
       {{}, Indices(kSize, DType::kInt32), {}}},
      {"TakeAlongAxis",
       [](Tensors& x) { return TakeAlongAxis(x[0], x[1], 1); },
       TakenAlongAxis,
       {{{2, 5, 3}, {2, 7, 3}},
        {{1, 5, 3}, {2, 2, 1}},
        {{2, 5, 3}, {2, 0, 3}},
        {{101, 5, 103}, {101, 7, 103}}},
       kAll,
       {{}, Indices(kSize)}},
      {"DynamicSlice",
       [](Tensors& x) { return DynamicSlice(x[0], x[1], 2, 1); },
       [](X x) {
         Array indices = Window(x[1], 2);
         indices.shape = {1, 2, 1};
         return TakenAlongAxis({x[0], indices});
       },
       {{{2, 5, 3}, {}}, {{0, 5, 3}, {}}, {{201, 5, 103}, {}}},
       kAll,
       {{}, {-kSize, -2, DType::kInt32}}},
      {"DynamicUpdateSlice",
       [](Tensors& x) { return DynamicUpdateSlice(x[0], x[1], x[2], -2); },
       [](X x) {
         return Written({x[0], Window(x[2], x[1].shape[1]), x[1]}, false);
       },
       {{{2, 5, 3}, {2, 2, 3}, {}},
        {{2, 5, 1}, {2, 0, 1}, {}},
        {{201, 5, 103}, {201, 2, 103}, {}}},
       kAll,
       {{}, {}, {0, kSize - 2, DType::kInt64}}},
      {.name = "LastOccurrence",
       .op =
           [](Tensors& x) {
             return internal::Apply(internal::kLastOccurrence, {x.data()},
                                    {kSize});
           },
       .reference =
           [](X x) {
             Array y = x[0];
             const int64_t count = y.shape.back();
             for (int64_t i = 0; i < Count(y.shape); ++i) {
               for (int64_t j = 0; j < count; ++j) {
                 if (Place(x[0].values[i / count * count + j]) ==
                     Place(x[0].values[i]))
                   y.values[i] = static_cast<double>(j);
               }
             }
             return y;
           },
       .shapes = {{{7}}, {{3, 9}}, {{2, 0}}},
       .dtypes = kBool,
       .inputs = {Indices(kSize)},
       .untraced_ops = {"ScatterSources"}},
      {"OneHot",
       [](Tensors& x) { return OneHot(x[0], kSize, x[1].dtype()); },
       [](X x) {
         Array y = {x[1].dtype, x[0].shape, {}};
         y.shape.push_back(kSize);
         for (int64_t i = 0; i < Count(y.shape); ++i) {
           y.values.push_back(Place(x[0].values[i / kSize]) == i % kSize ? 1
                                                                         : 0);
         }
         return y;
       },
       {{{}, {}}, {{3, 7}, {}}, {{0}, {}}},
       kAll,
       {{0, kSize - 1, DType::kInt64}, {}}},
  };
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::scatter_rows
