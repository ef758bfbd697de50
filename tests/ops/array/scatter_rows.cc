#include <cstdint>
#include <vector>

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
