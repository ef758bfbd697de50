#include <tapeflow/tapeflow.h>

#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "tests/random_programs/patterns.h"

namespace tapeflow::testing {
namespace {

using Value = Draft::Value;

std::string List(const Dims& dims) {
  std::string text;
  for (const int64_t dim : dims) text += Text(text.empty() ? "" : ", ", dim);
  return "{" + text + "}";
}

Dims DimsOf(const Draft& d, Value a) {
  const Shape shape = d.shape(a);
  return Dims(shape.begin(), shape.end());
}

// Counted from either end.
int64_t AnyAxis(Draft& d, Value a) {
  return d.dice().Between(-d.rank(a), d.rank(a) - 1);
}

// Whether `a` would fit if that axis had this size.
bool FitsWith(const Draft& d, Value a, int64_t axis, int64_t size) {
  return d.Fits(d.shape(a).num_elements() / d.shape(a)[axis] * size);
}

Value AddSlice(Draft& d, Value a, int64_t axis, int64_t start, int64_t stop,
               int64_t step = 1) {
  return TAPEFLOW_STEP(
      d, Text("Slice($, ", axis, ", ", start, ", ", stop, ", ", step, ")"),
      Slice(x[0], axis, start, stop, step), a);
}

Value AddProduct(Draft& d, Value a, Value b, MatMulOptions options = {}) {
  return TAPEFLOW_STEP(d,
                       Text("MatMul($, $, {", options.transpose_a, ", ",
                            options.transpose_b, "})"),
                       MatMul(x[0], x[1], options), a, b);
}

// a w + b, with `width` columns.
Value AddAffine(Draft& d, Value a, int64_t width) {
  const Value w = d.ValueOf(d.dtype(a), {d.shape(a)[-1], width});
  const Value b = d.ValueOf(d.dtype(a), {width});
  const Value product = AddProduct(d, a, w);
  return TAPEFLOW_STEP(d, "$ + $", x[0] + x[1], product, b);
}

void Reduce(Draft& d) {
  struct Reduction {
    const char* name;
    Tensor (*op)(const Tensor&, absl::Span<const int64_t>, ReduceOptions);
    bool branches = false;
  };
  constexpr Reduction kOps[] = {{"Sum", Sum},       {"Sum", Sum},
                                {"Mean", Mean},     {"LogSumExp", LogSumExp},
                                {"Max", Max, true}, {"Min", Min, true}};
  const Reduction f = d.dice().Among(kOps);
  const Value a = d.AnyValueOfRank(1);
  Dims axes;
  for (int64_t axis = 0; axis < d.rank(a); ++axis) {
    if (d.dice().OneIn(2)) axes.push_back(axis);
  }
  const bool keep = d.dice().OneIn(2);
  if (f.branches && !d.builder().HasSafeExtremes(a, axes)) return;
  TAPEFLOW_STEP(d, Text(f.name, "($, ", List(axes), ", {", keep, "})"),
                f.op(x[0], axes, {.keep_dims = keep}), a);
}

void SumOverRows(Draft& d) {
  const Value a = d.AnyValueOfRank(2);
  TAPEFLOW_STEP(d, "Sum($, {0})", Sum(x[0], {0}), a);
}

void AlongAxis(Draft& d) {
  const Value a = d.AnyValueOfRank(1);
  const int64_t axis = AnyAxis(d, a);
  if (d.dice().OneIn(3)) {
    TAPEFLOW_STEP(d, Text("Softmax($, ", axis, ")"), Softmax(x[0], axis), a);
  } else if (d.dice().OneIn(2)) {
    TAPEFLOW_STEP(d, Text("LogSoftmax($, ", axis, ")"), LogSoftmax(x[0], axis),
                  a);
  } else {
    const bool reverse = d.dice().OneIn(2);
    TAPEFLOW_STEP(d, Text("CumSum($, ", axis, ", {", reverse, "})"),
                  CumSum(x[0], axis, {.reverse = reverse}), a);
  }
}

void Permute(Draft& d) {
  const Value a = d.AnyValueOfRank(2);
  Dims order(d.rank(a));
  std::iota(order.rbegin(), order.rend(), 0);
  for (int64_t i = 2; i < d.rank(a); ++i) {
    std::swap(order[i], order[d.dice().Between(0, i)]);
  }
  TAPEFLOW_STEP(d, Text("Transpose($, ", List(order), ")"),
                Transpose(x[0], order), a);
}

void StridedSlice(Draft& d) {
  const Value a = d.AnyValueOfRank(1);
  const int64_t axis = AnyAxis(d, a);
  const int64_t n = d.shape(a)[axis];
  const int64_t first = d.dice().Between(0, n / 2);
  const int64_t last = d.dice().Between(n / 2, n - 1);
  const int64_t step = d.dice().Between(1, 3);
  if (d.dice().OneIn(4)) {
    AddSlice(d, a, axis, last, first - 1 - n, -step);
  } else {
    AddSlice(d, a, axis, first, last + 1, step);
  }
}

// Merges an axis with the next, or splits a factor off it.
void Regroup(Draft& d) {
  const Value a = d.AnyValueOfRank(1);
  Dims dims = DimsOf(d, a);
  const int64_t axis = d.dice().Between(0, d.rank(a) - 1);
  if (axis + 1 < d.rank(a) && d.dice().OneIn(2)) {
    dims[axis] *= dims[axis + 1];
    dims.erase(dims.begin() + axis + 1);
  } else if (d.rank(a) < 4) {
    const int64_t factor = std::gcd(dims[axis], d.AnySize());
    dims[axis] /= factor;
    dims.insert(dims.begin() + axis + d.dice().Between(0, 1), factor);
  }
  TAPEFLOW_STEP(d, Text("Reshape($, ", List(dims), ")"), Reshape(x[0], dims),
                a);
}

void Repeat(Draft& d) {
  const Value a = d.AnyValue();
  Dims dims = DimsOf(d, a);
  if (d.rank(a) < 3) dims.insert(dims.begin(), 1);
  for (int64_t& size : dims) {
    if (size == 1) size = d.AnySize();
  }
  if (!d.Fits(Shape(dims).num_elements())) return;
  TAPEFLOW_STEP(d, Text("BroadcastTo($, ", List(dims), ")"),
                BroadcastTo(x[0], dims), a);
}

void Join(Draft& d) {
  const Value a = d.AnyValueOfRank(1);
  const int64_t axis = d.dice().Between(0, d.rank(a) - 1);
  Dims dims = DimsOf(d, a);
  if (d.dice().OneIn(2)) dims[axis] = d.AnySize();
  if (!FitsWith(d, a, axis, 2 * d.shape(a)[axis] + dims[axis])) return;
  const Value b = d.ValueOf(d.dtype(a), dims);
  if (d.dice().OneIn(3)) {
    TAPEFLOW_STEP(d, Text("Concat({$, $, $}, ", axis, ")"), Concat(x, axis), a,
                  b, a);
  } else {
    TAPEFLOW_STEP(d, Text("Concat({$, $}, ", axis, ")"), Concat(x, axis), a, b);
  }
}

// The indices come from a new leaf, whose elements are in [-1, 1].
void Take(Draft& d) {
  const Value a = d.AnyValueOfRank(1);
  const int64_t axis = AnyAxis(d, a);
  const int64_t n = d.shape(a)[axis];
  const int64_t count = d.dice().OneIn(2) ? n : d.AnySize();
  if (!FitsWith(d, a, axis, count)) return;
  const TensorType type = {d.dtype(a), {count}};
  const Value source = d.NewLeaf(type);
  const Value indices =
      TAPEFLOW_STEP(d, Text("Cast($ * ", n - 1, ", int64)"),
                    Cast(x[0] * (n - 1), DType::kInt64), source);
  TAPEFLOW_STEP(d, Text("Gather($, $, ", axis, ")"), Gather(x[0], x[1], axis),
                a, indices);
}

void Product(Draft& d) {
  const Value a = d.AnyValueOfRank(2);
  const bool transpose_a = d.dice().OneIn(3);
  const bool transpose_b = d.dice().OneIn(3);
  const int64_t inner_axis = transpose_a ? -2 : -1;
  const int64_t inner = d.shape(a)[inner_axis];
  const int64_t outer = d.shape(a)[transpose_a ? -1 : -2];
  if (d.dice().OneIn(5) && FitsWith(d, a, inner_axis, outer)) {
    AddProduct(d, a, a, {transpose_a, !transpose_a});
    return;
  }
  const int64_t width = d.AnySize();
  if (!FitsWith(d, a, inner_axis, width) || !d.Fits(inner * width)) return;
  Dims dims = transpose_b ? Dims{width, inner} : Dims{inner, width};
  if (!transpose_b && d.dice().OneIn(6)) dims.pop_back();
  AddProduct(d, a, d.ValueOf(d.dtype(a), dims), {transpose_a, transpose_b});
}

// Two products with one operand in common, which could run as one.
void SiblingProducts(Draft& d) {
  const Value a = d.AnyValueOfRank(2);
  const Dims dims = {d.shape(a)[-1], d.AnySize()};
  if (!FitsWith(d, a, -1, dims[1]) || !d.Fits(dims[0] * dims[1])) return;
  const Value w = d.ValueOf(d.dtype(a), dims);
  const Value first = AddProduct(d, a, w);
  const Value second =
      d.dice().OneIn(2) ? AddProduct(d, a, d.ValueOf(d.dtype(a), dims))
                        : AddProduct(d, d.ValueOf(d.dtype(a), DimsOf(d, a)), w);
  TAPEFLOW_STEP(d, "$ + $", x[0] + x[1], first, second);
}

void DenseLayer(Draft& d) {
  const Value a = d.AnyValueOfRank(2);
  const int64_t width = d.AnySize();
  if (!FitsWith(d, a, -1, width) || !d.Fits(d.shape(a)[-1] * width)) return;
  const Value z = AddAffine(d, a, width);
  if (d.dice().OneIn(2) && d.builder().ComparesSafely(z, 0.0)) {
    TAPEFLOW_STEP(d, "Relu($)", Relu(x[0]), z);
  } else {
    TAPEFLOW_STEP(d, "Tanh($)", Tanh(x[0]), z);
  }
}

// An LSTM cell. The gradient of its gates is a sum of padded slices, which
// sometimes overlap or leave a gap and are then no concatenation.
void Gates(Draft& d) {
  const Value a = d.AnyValueOfRank(2);
  const int64_t n = d.AnySize();
  if (!FitsWith(d, a, -1, 4 * n) || !d.Fits(d.shape(a)[-1] * 4 * n)) return;
  const Value z = AddAffine(d, a, 4 * n);
  std::vector<Value> gates;
  for (int64_t i = 0; i < 4; ++i) {
    const int64_t start =
        d.dice().OneIn(12) ? d.dice().Between(0, 3 * n) : i * n;
    gates.push_back(AddSlice(d, z, -1, start, start + n));
  }
  const Value old = d.ValueOf(d.dtype(a), DimsOf(d, gates[0]));
  const Value cell =
      TAPEFLOW_STEP(d, "Sigmoid($) * $ + Sigmoid($) * Tanh($)",
                    Sigmoid(x[0]) * x[1] + Sigmoid(x[2]) * Tanh(x[3]), gates[1],
                    old, gates[0], gates[2]);
  TAPEFLOW_STEP(d, "Sigmoid($) * Tanh($)", Sigmoid(x[0]) * Tanh(x[1]), gates[3],
                cell);
}

// Each element needs its whole row or column first.
void Center(Draft& d) {
  const Value a = d.AnyValueOfRank(2);
  const int64_t axis = AnyAxis(d, a);
  TAPEFLOW_STEP(d, Text("$ - Mean($, {", axis, "}, {1})"),
                x[0] - Mean(x[1], {axis}, {.keep_dims = true}), a, a);
}

}  // namespace

std::vector<Pattern> ArrayPatterns() {
  return {{Reduce, 3},
          {SumOverRows, 1},
          {AlongAxis, 3},
          {Permute, 2},
          {StridedSlice, 2},
          {Regroup, 2},
          {Repeat, 1},
          {Join, 2},
          {Take, 1},
          {Product, 3},
          {SiblingProducts, 1},
          {DenseLayer, 2},
          {Gates, 1},
          {Center, 1}};
}

}  // namespace tapeflow::testing
