// Rows for the measures of size and spread, truth, order, and the elementwise
// losses.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"

namespace tapeflow::testing::statistics_rows {
namespace {

using enum DTypes;
using X = const Arrays&;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double SumOfPowers(Numbers x, double order) {
  for (double& value : x) value = std::pow(std::abs(value), order);
  return SumOf(x);
}

double VarianceOf(Numbers x, double ddof) {
  const auto count = static_cast<double>(x.size());
  const double mean = SumOf(x) / count;
  for (double& value : x) value -= mean;
  return SumOfPowers(x, 2) / (count - ddof);
}

double NormOf(const Numbers& x, double order) {
  if (order == 0) return std::ssize(x) - std::count(x.begin(), x.end(), 0);
  if (std::isfinite(order)) return std::pow(SumOfPowers(x, order), 1 / order);
  double extreme = order > 0 ? 0 : kInfinity;
  for (const double value : x) {
    extreme = order > 0 ? std::max(extreme, std::abs(value))
                        : std::min(extreme, std::abs(value));
  }
  return extreme;
}

// Keeps the elements away from the kink of |x|.
Array AwayFromZero(Array x) {
  for (double& value : x.values) value += std::copysign(0.5, value);
  return x;
}

OpCase NormRow(double order) {
  return {"Norm of order " + std::to_string(order),
          [=](Tensors& x) { return Norm(x[0], {0, -1}, {.order = order}); },
          [=](X x) {
            return ReduceAxes(x[0], {0, 2}, false, [=](const Numbers& group) {
              return NormOf(group, order);
            });
          },
          {{{2, 3, 5}}, {{1, 2, 1}}, {{2, 0, 3}}},
          kFloating,
          {{.prepare = AwayFromZero}}};
}

// The first `count` values and indices of each lane of axis 1, in order.
Arrays Ordered(const Array& x, int64_t count, bool descending) {
  const auto pick = [&](bool indices) {
    return MapLanes(x, 1, count, [&](const Numbers& lane) {
      std::vector<std::pair<double, int64_t>> pairs;
      pairs.reserve(lane.size());
      for (const double value : lane) {
        pairs.emplace_back(descending ? -value : value, std::ssize(pairs));
      }
      std::sort(pairs.begin(), pairs.end());
      Numbers picked(count);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t index = pairs[i].second;
        picked[i] = indices ? static_cast<double>(index) : lane[index];
      }
      return picked;
    });
  };
  return {pick(false), WithDType(pick(true), DType::kInt64)};
}

OpCase SortRow(bool descending) {
  return {descending ? "Sort and ArgSort, descending" : "Sort and ArgSort",
          [=](Tensors& x) {
            return Tensors{Sort(x[0], 1, {descending}),
                           ArgSort(x[0], 1, {descending})};
          },
          [=](X x) { return Ordered(x[0], x[0].shape[1], descending); },
          {{{2, 19}}, {{2, 3, 5}}, {{2, 0}}, {{0, 2}}, {{41, 257}}},
          kAll};
}

// The place is the number of entries that go before the value.
OpCase SearchSortedRow(bool right) {
  const auto ascending = [](const Array& x) {
    return MapLanes(x, std::ssize(x.shape) - 1, x.shape.back(),
                    [](Numbers lane) {
                      std::ranges::sort(lane);
                      return lane;
                    });
  };
  const auto count = [=](X x) {
    const int64_t size = x[0].shape.back();
    Sizes rows = x[0].shape;
    rows.back() = 1;
    if (rows.size() == 1) rows.clear();
    Array starts = {DType::kInt64, rows, Numbers(Count(rows))};
    for (int64_t i = 0; i < Count(rows); ++i)
      starts.values[i] = static_cast<double>(i * size);
    const auto place = [&](const double* at) {
      const double* row = x[0].values.data() + static_cast<int64_t>(at[1]);
      return static_cast<double>(
          std::count_if(row, row + size, [&](double entry) {
            return right ? entry <= at[0] : entry < at[0];
          }));
    };
    return MapElements({x[1], starts}, place);
  };
  return {right ? "SearchSorted, right" : "SearchSorted",
          [=](Tensors& x) { return SearchSorted(x[0], x[1], {right}); },
          count,
          {{{7}, {2, 5}},
           {{4}, {}},
           {{1}, {3}},
           {{2, 1, 6}, {3, 4}},
           {{3, 5}, {2, 1, 4}},
           {{0}, {3}},
           {{2, 3}, {2, 0}},
           {{3, 33}, {3, 4099}}},
          kAll,
          {{.prepare = ascending}, Input{}}};
}

OpCases Rows() {
  const std::vector<Shapes> cubes = {{{2, 3, 5}}, {{2, 0, 3}}, {{41, 43, 47}}};
  const std::vector<Shapes> pairs = {
      {{}, {}}, {{3, 7}, {7}}, {{0}, {0}}, {{257, 259}, {257, 259}}};
  return {
      {"Variance",
       [](Tensors& x) { return Variance(x[0], {-1}, {.keep_dims = true}); },
       [](X x) {
         return ReduceAxes(x[0], {2}, true,
                           [](const Numbers& v) { return VarianceOf(v, 0); });
       },
       cubes},
      {"StdDev", [](Tensors& x) { return StdDev(x[0], {0, 2}, {.ddof = 1}); },
       [](X x) {
         return ReduceAxes(x[0], {0, 2}, false, [](const Numbers& v) {
           return std::sqrt(VarianceOf(v, 1));
         });
       },
       cubes},
      {"SquaredNorm", [](Tensors& x) { return SquaredNorm(x[0], {1}); },
       [](X x) {
         return ReduceAxes(x[0], {1}, false,
                           [](const Numbers& v) { return SumOfPowers(v, 2); });
       },
       cubes},
      NormRow(2),
      NormRow(0),
      NormRow(0.5),
      NormRow(1),
      NormRow(3),
      NormRow(-2),
      NormRow(kInfinity),
      NormRow(-kInfinity),
      {"Any and All",
       [](Tensors& x) { return Tensors{Any(x[0], {1}), All(x[0], {1})}; },
       [](X x) {
         const Array like = WithDType(x[0], DType::kBool);
         return Arrays{
             ReduceAxes(like, {1}, false,
                        [](const Numbers& v) { return NormOf(v, 0) > 0; }),
             ReduceAxes(like, {1}, false, [](const Numbers& v) {
               return std::count(v.begin(), v.end(), 0) == 0;
             })};
       },
       {{{7, 2, 5}}, {{2, 0, 3}}, {{41, 43, 47}}},
       kAll,
       {{-1, 1}}},
      SortRow(false),
      SortRow(true),
      SearchSortedRow(false),
      SearchSortedRow(true),
      {"TopK, ArgMax and ArgMin",
       [](Tensors& x) {
         const auto [values, indices] = TopK(x[0], 2, 1);
         return Tensors{values, indices, ArgMax(x[0], 1, {.keep_dims = true}),
                        ArgMin(x[0], 1, {.keep_dims = true})};
       },
       [](X x) {
         Arrays y = Ordered(x[0], 2, true);
         y.push_back(Ordered(x[0], 1, true)[1]);
         y.push_back(Ordered(x[0], 1, false)[1]);
         return y;
       },
       {{{3, 2}}, {{2, 7, 3}}, {{1, 150}}, {{0, 3}}, {{9, 5003}}},
       kAll,
       {{-100, 100}}},
      {"SigmoidCrossEntropy",
       [](Tensors& x) { return SigmoidCrossEntropy(x[0], x[1]); },
       [](X x) {
         return MapElements(x, [](const double* v) {
           const double p = 1 / (1 + std::exp(-v[0]));
           return -v[1] * std::log(p) - (1 - v[1]) * std::log1p(-p);
         });
       },
       pairs,
       kFloating,
       {{}, {0, 1}}},
      {"Huber", [](Tensors& x) { return Huber(x[0], x[1], 1.5); },
       [](X x) {
         return MapElements(x, [](const double* v) {
           const double d = std::abs(v[0] - v[1]);
           return d <= 1.5 ? d * d / 2 : 1.5 * (d - 0.75);
         });
       },
       pairs},
  };
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::statistics_rows
