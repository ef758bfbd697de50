#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "src/core/schema.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"

namespace tapeflow::testing::reduction_rows {
namespace {

using enum DTypes;
using Reducer = Tensor (*)(const Tensor&, absl::Span<const int64_t>,
                           ReduceOptions);

// Rounding errors add up over a lane.
constexpr double kSumTolerance = 256;

struct Reduction {
  const char* name;
  Reducer op;
  double (*reference)(const Numbers&);
  DTypes dtypes = kFloating;
  Input input = {};
  bool widens = false;
  bool takes_empty = false;
};

double MeanOf(const Numbers& x) {
  return SumOf(x) / static_cast<double>(x.size());
}
double ProdOf(const Numbers& x) {
  return std::accumulate(x.begin(), x.end(), 1.0, std::multiplies<>());
}
double ArgMaxOf(const Numbers& x) {
  return static_cast<double>(std::max_element(x.begin(), x.end()) - x.begin());
}
double ArgMinOf(const Numbers& x) {
  return static_cast<double>(std::min_element(x.begin(), x.end()) - x.begin());
}
double MaxOf(const Numbers& x) { return *std::max_element(x.begin(), x.end()); }
double MinOf(const Numbers& x) { return *std::min_element(x.begin(), x.end()); }

void AddReduction(OpCases& rows, const Reduction& reduction) {
  const auto add = [&](const char* over, const Sizes& axes, bool keep_dims,
                       std::vector<Shapes> shapes) {
    rows.push_back(
        {std::string(reduction.name) + " over " + over,
         [=](Tensors& x) { return reduction.op(x[0], axes, {keep_dims}); },
         [=](const Arrays& x) {
           return ReduceAxes(reduction.widens ? Widened(x[0]) : x[0], axes,
                             keep_dims, reduction.reference);
         },
         std::move(shapes),
         reduction.dtypes,
         {reduction.input},
         kSumTolerance});
  };
  add("no axes", {}, false, {{{}}, {{3}}});
  add("the first axis", {0}, false,
      {{{67}}, {{3, 19}}, {{2, 0}}, {{17, 4001}}});
  add("the second axis", {1}, true,
      {{{3, 19}}, {{2, 5, 3}}, {{0, 2}}, {{1001, 67}}});
  add("the outer axes", {0, 2}, false, {{{2, 3, 5}}});
  add("all axes", {0, 1}, false, {{{3, 5}}});
  if (reduction.takes_empty) add("an empty axis", {1}, false, {{{3, 0}}});
}

OpCase Position(const char* name,
                Tensor (*op)(const Tensor&, int64_t, ReduceOptions),
                double (*f)(const Numbers&)) {
  return {name,
          [op](Tensors& x) { return op(x[0], 1, {}); },
          [f](const Arrays& x) {
            return WithDType(ReduceAxes(x[0], {1}, false, f), DType::kInt64);
          },
          {{{3, 67}}, {{2, 5, 3}}, {{0, 2}}, {{1001, 67}}},
          kAll};
}

// An op that maps each lane along axis 1 to a lane of the same length.
OpCase AlongLanes(const char* name, Tensor (*op)(const Tensor&),
                  Numbers (*f)(Numbers), DTypes dtypes = kFloating,
                  const Input& input = {}) {
  return {name,
          [op](Tensors& x) { return op(x[0]); },
          [f](const Arrays& x) {
            return MapLanes(Widened(x[0]), 1, x[0].shape[1], f);
          },
          {{{3, 19}}, {{2, 5, 3}}, {{2, 1}}, {{0, 2}}, {{2, 0}}, {{1001, 67}}},
          dtypes,
          {input},
          kSumTolerance};
}

template <class Combine, bool kReverse>
Numbers Scan(Numbers x) {
  if constexpr (kReverse) {
    std::partial_sum(x.rbegin(), x.rend(), x.rbegin(), Combine());
  } else {
    std::partial_sum(x.begin(), x.end(), x.begin(), Combine());
  }
  return x;
}

Numbers LogSoftmaxOf(Numbers x) {
  const double log_sum = LogSumExpOf(x);
  for (double& value : x) value -= log_sum;
  return x;
}

Numbers SoftmaxOf(Numbers x) {
  x = LogSoftmaxOf(std::move(x));
  for (double& value : x) value = std::exp(value);
  return x;
}

Numbers SharesOfMax(Numbers x) {
  const double largest = MaxOf(x);
  const auto ties = static_cast<double>(std::ranges::count(x, largest));
  for (double& value : x) value = value == largest ? 1 / ties : 0;
  return x;
}

// Along the first axis of matrices.
OpCase Recurrence(const char* name, bool reverse) {
  return {name,
          [=](Tensors& x) {
            return Apply(internal::kLinearRecurrence, {x.data(), &x[1]},
                         {0, reverse});
          },
          [=](const Arrays& x) {
            Array y = x[0];
            const int64_t size = std::ssize(y.values);
            const int64_t width = y.shape[1];
            for (int64_t k = width; k < size; ++k) {
              const int64_t i = reverse ? size - 1 - k : k;
              y.values[i] +=
                  x[1].values[i] * y.values[reverse ? i + width : i - width];
            }
            return y;
          },
          {{{7, 1}, {7, 1}},
           {{5, 3}, {5, 3}},
           {{0, 2}, {0, 2}},
           {{17, 4001}, {17, 4001}}},
          kFloating,
          {{-1, 1}}};
}

Array CrossEntropyOfWeights(const Arrays& x) {
  const Array log_p = MapLanes(x[0], 1, x[0].shape[1], LogSoftmaxOf);
  return ReduceAxes(
      MapElements({log_p, x[1]}, [](const double* p) { return -p[0] * p[1]; }),
      {1}, false, SumOf);
}

Array CrossEntropyOfLabels(const Arrays& x) {
  const int64_t classes = x[0].shape[1];
  Array one_hot = {x[0].dtype, x[0].shape, Numbers(x[0].values.size())};
  for (int64_t i = 0; i < x[0].shape[0]; ++i) {
    const auto label = static_cast<int64_t>(x[1].values[i]);
    one_hot.values[i * classes + label] = 1;
  }
  return CrossEntropyOfWeights({x[0], one_hot});
}

OpCases Rows() {
  using T = const Tensor&;
  // Long products of these stay in range, and of integers are not all 0.
  const Input factors = {.low = 0.45, .high = 1.6};
  const auto cross_entropy = [](Tensors& x) {
    return SoftmaxCrossEntropy(x[0], x[1]);
  };
  OpCases rows = {
      Position("ArgMax", ArgMax, ArgMaxOf),
      Position("ArgMin", ArgMin, ArgMinOf),
      AlongLanes(
          "CumSum", [](T x) { return CumSum(x, 1); }, Scan<std::plus<>, false>,
          kAll),
      AlongLanes(
          "CumSum reversed", [](T x) { return CumSum(x, 1, {true}); },
          Scan<std::plus<>, true>, kAll),
      AlongLanes(
          "CumProd", [](T x) { return CumProd(x, 1); },
          Scan<std::multiplies<>, false>, kAll, factors),
      AlongLanes(
          "CumProd reversed", [](T x) { return CumProd(x, 1, {true}); },
          Scan<std::multiplies<>, true>, kAll, factors),
      AlongLanes(
          "Softmax", [](T x) { return Softmax(x, 1); }, SoftmaxOf),
      AlongLanes(
          "LogSoftmax", [](T x) { return LogSoftmax(x, 1); }, LogSoftmaxOf),
      Recurrence("LinearRecurrence", false),
      Recurrence("LinearRecurrence reversed", true),
      {"Sum of everything",
       [](Tensors& x) { return Sum(x[0]); },
       [](const Arrays& x) {
         return Widened({x[0].dtype, {}, {SumOf(x[0].values)}});
       },
       {{{}}, {{2, 3, 5}}, {{0}}, {{257, 521}}},
       kAll,
       {{.low = -1}}},
      {.name = "ShareAmongTies",
       .op =
           [](Tensors& x) {
             const Tensor largest = Max(x[1], {1}, {.keep_dims = true});
             return internal::ShareAmongTies(x[0], x[1], largest, {1},
                                             /*is_max=*/true);
           },
       .reference =
           [](const Arrays& x) {
             return MapElements(
                 {x[0], MapLanes(x[1], 1, x[1].shape[1], SharesOfMax)},
                 [](const double* p) { return p[0] * p[1]; });
           },
       .shapes = {{{3, 1}, {3, 19}},
                  {{0, 1}, {0, 2}},
                  {{1001, 1}, {1001, 67}},
                  {{17, 1}, {17, 4001}}}},
      {"SumTo",
       [](Tensors& x) { return internal::SumTo(x[0], {3, 1}); },
       [](const Arrays& x) {
         return WithShape(ReduceAxes(x[0], {0, 2}, false, SumOf), {3, 1});
       },
       {{{2, 3, 5}}, {{1, 3, 1}}, {{2, 3, 0}}}},
      {"SoftmaxCrossEntropy of weights",
       cross_entropy,
       CrossEntropyOfWeights,
       {{{3, 19}, {3, 19}}, {{0, 5}, {0, 5}}},
       kFloating,
       {{}, {0, 1}}},
      {"SoftmaxCrossEntropy of labels",
       cross_entropy,
       CrossEntropyOfLabels,
       {{{7, 5}, {7}}, {{0, 5}, {0}}, {{1001, 67}, {1001}}},
       kFloating,
       {{}, {0, 4, DType::kInt32}}},
      {.name = "SoftmaxCrossEntropy of many classes",
       .op = cross_entropy,
       .reference = CrossEntropyOfLabels,
       .shapes = {{{2, 257}, {2}}, {{0, 256}, {0}}, {{33, 2051}, {33}}},
       .inputs = {{}, {0, 255, DType::kInt64}},
       .untraced_ops = {"LogSoftmaxAtGradient"}},
  };
  AddReduction(rows, {"Sum", Sum, SumOf, kAll, {}, true, true});
  AddReduction(rows, {"Prod", Prod, ProdOf, kAll, factors, true, true});
  AddReduction(rows, {"Mean", Mean, MeanOf});
  AddReduction(rows, {"Max", Max, MaxOf, kAll});
  AddReduction(rows, {"Min", Min, MinOf, kAll});
  AddReduction(rows, {"LogSumExp", LogSumExp, LogSumExpOf});
  return rows;
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::reduction_rows
