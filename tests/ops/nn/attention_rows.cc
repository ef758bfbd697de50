#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tapeflow/tapeflow.h"
#include "tests/ops/op_case.h"
#include "tests/ops/reference.h"

namespace tapeflow::testing::attention_rows {
namespace {

// Which options a row sets. A bias and then a mask follow the value.
struct Variant {
  bool causal = false;
  bool bias = false;
  bool mask = false;
  std::optional<double> scale = std::nullopt;
  std::optional<int64_t> offset = std::nullopt;
};

// Swaps the length and the heads, in either direction.
Array ByHead(const Array& x) {
  Sizes order(x.shape.size());
  for (size_t i = 0; i < order.size(); ++i) order[i] = static_cast<int64_t>(i);
  std::swap(order.end()[-3], order.end()[-2]);
  return Permuted(x, order);
}

// Repeats each head of a grouped key or value, to make `heads` of them.
Array Ungrouped(Array x, int64_t heads) {
  const int64_t own = x.shape.end()[-2];
  if (own < 2 || own >= heads) return x;
  Sizes shape = x.shape;
  x.shape.insert(x.shape.end() - 1, 1);
  Sizes repeated = x.shape;
  repeated.end()[-2] = heads / own;
  shape.end()[-2] = heads;
  return WithShape(Expanded(x, repeated), shape);
}

Array Reference(const Variant& variant, Arrays x) {
  for (const size_t i : {1, 2}) x[i] = Ungrouped(x[i], x[0].shape.end()[-2]);
  Sizes heads;
  for (const size_t i : {0, 1, 2}) {
    const Sizes shape = ByHead(x[i]).shape;
    heads = BroadcastSizes(heads, {shape.begin(), shape.end() - 2});
  }
  const auto matrices = [&](int64_t rows, int64_t columns) {
    Sizes shape = heads;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  const int64_t queries = x[0].shape.end()[-3];
  const int64_t keys = x[1].shape.end()[-3];
  const int64_t depth = x[0].shape.back();
  const int64_t width = x[2].shape.back();
  const Numbers q = Expanded(ByHead(x[0]), matrices(queries, depth)).values;
  const Numbers k = Expanded(ByHead(x[1]), matrices(keys, depth)).values;
  const Numbers v = Expanded(ByHead(x[2]), matrices(keys, width)).values;
  const Sizes scores = matrices(queries, keys);
  const Numbers bias =
      variant.bias ? Expanded(x[3], scores).values : Numbers(Count(scores), 0);
  const Numbers mask = variant.mask ? Expanded(x.back(), scores).values
                                    : Numbers(Count(scores), 1);
  const double scale = variant.scale.value_or(1 / std::sqrt(depth));

  Array y = {x[0].dtype, matrices(queries, width), {}};
  y.values.resize(Count(y.shape));
  for (int64_t row = 0; row < Count(heads) * queries; ++row) {
    const int64_t first_key = row / queries * keys;
    Numbers weights(keys);
    for (int64_t j = 0; j < keys; ++j) {
      if (mask[row * keys + j] == 0 ||
          (variant.causal && j > row % queries + variant.offset.value_or(0)))
        continue;
      double score = bias[row * keys + j];
      for (int64_t d = 0; d < depth; ++d)
        score += scale * q[row * depth + d] * k[(first_key + j) * depth + d];
      weights[j] = std::exp(score);
    }
    const double total = SumOf(weights);
    for (int64_t j = 0; total > 0 && j < keys; ++j) {
      for (int64_t d = 0; d < width; ++d)
        y.values[row * width + d] +=
            weights[j] / total * v[(first_key + j) * width + d];
    }
  }
  return ByHead(y);
}

Tensor Attend(const Variant& variant, const Tensors& x) {
  return Attention(x[0], x[1], x[2],
                   {.causal = variant.causal,
                    .mask = variant.mask ? x.back() : Tensor(),
                    .bias = variant.bias ? x[3] : Tensor(),
                    .scale = variant.scale,
                    .query_offset = variant.offset});
}

OpCase Row(std::string name, const Variant& variant,
           std::vector<Shapes> shapes) {
  std::vector<Input> inputs(variant.bias ? 4 : 3, {-1, 1});
  if (variant.mask) inputs.push_back({-1, 2, DType::kBool});
  return {std::move(name),
          [=](Tensors& x) { return Attend(variant, x); },
          [=](const Arrays& x) { return Reference(variant, x); },
          std::move(shapes),
          DTypes::kFloating,
          std::move(inputs)};
}

// The result is linear in the value. With the identity for a value it is the
// weights, and the gradient of its sum is their sum over the queries.
OpCase GradientRow() {
  return {"Attention's gradient by the value",
          [](Tensors& x) {
            const auto sum = [&](const Tensor& value) {
              return Sum(Attention(x[0], x[1], value));
            };
            return Grad(sum)(Ones({4, 1, 1}, x[0].dtype()));
          },
          [](const Arrays& x) {
            Array identity = {x[0].dtype, {4, 1, 4}, Numbers(16)};
            for (const size_t i : {0, 5, 10, 15}) identity.values[i] = 1;
            const Array weights = Reference({}, {x[0], x[1], identity});
            return WithShape(ReduceAxes(weights, {0, 1}, false, SumOf),
                             {4, 1, 1});
          },
          {{{3, 2, 5}, {4, 2, 5}}},
          DTypes::kFloating,
          {{-1, 1}}};
}

OpCases Rows() {
  const std::vector<Shapes> plain = {
      {{5, 2, 3}, {7, 2, 3}, {7, 2, 4}},
      {{2, 7, 1, 3}, {2, 4, 1, 3}, {2, 4, 1, 2}},
      {{2, 3, 2, 3}, {5, 1, 3}, {1, 5, 2, 2}},
      {{3, 1, 2}, {2, 3, 2, 2}, {3, 1, 2}},
      {{2, 1, 6, 3}, {5, 2, 3}, {2, 5, 2, 2}},
      {{7, 4, 2}, {7, 2, 2}, {7, 2, 3}},
      {{19, 1, 17}, {21, 1, 17}, {21, 1, 9}},
      {{0, 2, 3}, {4, 2, 3}, {4, 2, 3}},
      {{4, 2, 3}, {0, 2, 3}, {0, 2, 3}},
      {{3, 2, 0}, {4, 2, 0}, {4, 2, 3}},
      {{3, 2, 2}, {4, 2, 2}, {4, 2, 0}},
      {{2, 70, 3, 33}, {2, 131, 3, 33}, {2, 131, 3, 20}},
      {{300, 1, 16}, {290, 1, 16}, {290, 1, 48}}};
  const auto with = [](const std::vector<Shapes>& extras) {
    std::vector<Shapes> all;
    for (const Shapes& extra : extras) {
      all.push_back({{2, 5, 3, 2}, {2, 4, 3, 2}, {2, 4, 3, 3}});
      all.back().insert(all.back().end(), extra.begin(), extra.end());
    }
    return all;
  };
  return {Row("Attention", {}, plain),
          Row("Attention causal", {.causal = true, .scale = 0.3, .offset = 0},
              plain),
          Row("Attention with a mask", {.mask = true},
              with({{{5, 4}}, {{2, 1, 1, 4}}, {{5, 1}}})),
          Row("Attention with a bias", {.bias = true},
              with({{{2, 3, 5, 4}}, {{3, 1, 4}}, {{5, 1}}, {Sizes{}}})),
          Row("Attention with all three",
              {.causal = true, .bias = true, .mask = true},
              with({{{5, 4}, {2, 1, 1, 4}}})),
          Row("Attention after cached keys",
              {.causal = true, .bias = true, .mask = true, .offset = 2},
              with({{{5, 4}, {2, 1, 1, 4}}})),
          Row("Attention with grouped heads", {.bias = true, .mask = true},
              {{{1, 4, 2}, {9, 2, 2}, {9, 2, 3}, {4, 1, 9}, {9}},
               {{7, 4, 2}, {3, 2, 2}, {3, 2, 1}, {7, 3}, {4, 7, 3}}}),
          GradientRow()};
}

const OpFamily kFamily(Rows);

}  // namespace
}  // namespace tapeflow::testing::attention_rows
