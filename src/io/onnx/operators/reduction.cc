// Operators that combine, accumulate or rank the elements along axes.

#include "tapeflow/ops/reduction.h"

#include <limits>

#include "src/io/onnx/operator.h"
#include "src/io/onnx/operators/arithmetic.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/cumulative.h"
#include "tapeflow/ops/einsum.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/linalg.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/sort.h"
#include "tapeflow/ops/statistics.h"

namespace tapeflow::internal::onnx {
namespace {

// The operands of a reduction.
struct ReducedAxes {
  explicit ReducedAxes(const Node& node)
      : x(node.Input(0)), options{.keep_dims = node.Flag("keepdims", true)} {
    const Dims listed = node.IntsOrKnownInts("axes", 1);
    const bool is_all = listed.empty() && !node.Flag("noop_with_empty_axes");
    axes =
        is_all ? AllAxes(x.rank()) : NormalizeAxes("axes", listed, x.shape());
    for (const int64_t axis : axes) count *= x.shape()[axis];
  }

  // For a formula that needs real numbers, whose result Give truncates again.
  Tensor Floating() const {
    return IsInteger(x.dtype()) ? Cast(x, DType::kFloat64) : InComputedDType(x);
  }

  // Outputs `y` in the type of the input. A sum of integers wraps.
  void Give(Node& node, const Tensor& y) const {
    const ElementType type = node.InputType(0);
    node.Output({IsInteger(x.dtype()) ? WrapTo(Cast(y, DType::kInt64), type)
                                      : Cast(y, x.dtype()),
                 type});
  }

  Tensor SumOf(const Tensor& terms) const { return Sum(terms, axes, options); }

  const Tensor& x;
  ReduceOptions options;
  Dims axes;
  int64_t count = 1;
};

void RunReduceSum(Node& node) {
  const ReducedAxes reduced(node);
  reduced.Give(node, reduced.SumOf(reduced.x));
}

void RunReduceProd(Node& node) {
  const ReducedAxes reduced(node);
  reduced.Give(node, Prod(reduced.x, reduced.axes, reduced.options));
}

void RunReduceMean(Node& node) {
  const ReducedAxes reduced(node);
  reduced.Give(
      node, IsInteger(reduced.x.dtype())
                ? TruncatedDiv(reduced.SumOf(reduced.x), Scalar(reduced.count))
                : Mean(reduced.x, reduced.axes, reduced.options));
}

void RunReduceL1(Node& node) {
  const ReducedAxes reduced(node);
  reduced.Give(node, reduced.SumOf(Abs(reduced.x)));
}

void RunReduceL2(Node& node) {
  const ReducedAxes reduced(node);
  reduced.Give(node, Norm(reduced.Floating(), reduced.axes,
                          {.keep_dims = reduced.options.keep_dims}));
}

void RunReduceSumSquare(Node& node) {
  const ReducedAxes reduced(node);
  reduced.Give(node, reduced.SumOf(Square(InComputedDType(reduced.x))));
}

void RunReduceLogSum(Node& node) {
  const ReducedAxes reduced(node);
  reduced.Give(node, Log(reduced.SumOf(reduced.Floating())));
}

void RunReduceLogSumExp(Node& node) {
  const ReducedAxes reduced(node);
  reduced.Give(node,
               LogSumExp(reduced.Floating(), reduced.axes, reduced.options));
}

// The maximum of nothing is the lowest value of the type, and the minimum the
// highest.
void RunReduceExtremum(Node& node) {
  const bool is_max = node.op_type() == "ReduceMax";
  const ReducedAxes reduced(node);
  const Tensor& x = reduced.x;
  if (x.dtype() == DType::kBool)
    return node.Output((is_max ? Any : All)(x, reduced.axes, reduced.options));
  if (reduced.count > 0) {
    return reduced.Give(node, is_max ? Max(x, reduced.axes, reduced.options)
                                     : Min(x, reduced.axes, reduced.options));
  }
  const Shape shape = reduced.SumOf(x).shape();
  if (!IsInteger(x.dtype())) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    return node.Output(Full(shape, is_max ? -kInfinity : kInfinity, x.dtype()));
  }
  if (!is_max && node.InputType(0) == ElementType::kUInt64)
    node.Refuse("the minimum of no uint64");
  const auto [lowest, highest] = RangeOf(node.InputType(0));
  reduced.Give(node, Full(shape, is_max ? lowest : highest));
}

void RunArgExtremum(Node& node) {
  const auto find = node.op_type() == "ArgMax" ? ArgMax : ArgMin;
  const Tensor& x = node.Input(0);
  const int64_t axis = NormalizeAxis("axis", node.Int("axis", 0), x.shape());
  const ReduceOptions options = {.keep_dims = node.Flag("keepdims", true)};
  node.Output(node.Flag("select_last_index")
                  ? x.shape()[axis] - 1 - find(Flip(x, {axis}), axis, options)
                  : find(x, axis, options));
}

void RunCumulative(Node& node) {
  const bool is_sum = node.op_type() == "CumSum";
  const bool reverse = node.Flag("reverse");
  Tensor x = node.Input(0);
  const int64_t axis = NormalizeAxis("axis", node.KnownInt(1), x.shape());
  if (node.Flag("exclusive")) x = Shift(x, axis, reverse, is_sum ? 0 : 1);
  const Tensor y = (is_sum ? CumSum : CumProd)(x, axis, {.reverse = reverse});
  const ElementType type = node.InputType(0);
  node.Output({IsInteger(x.dtype()) ? WrapTo(y, type) : y, type});
}

// The results are always sorted, which `sorted=0` allows too.
void RunTopK(Node& node) {
  const Tensor& x = node.Input(0);
  const int64_t axis = NormalizeAxis("axis", node.Int("axis", -1), x.shape());
  const int64_t k = node.opset() < 10 ? node.Int("k") : node.KnownInt(1);
  if (k < 0 || k > x.shape()[axis])
    node.Reject("axis ", axis, " of shape ", x.shape(), " has no ", k,
                " elements");
  TopKResult top;
  if (node.Flag("largest", true)) {
    top = TopK(x, k, axis);
  } else {
    top.indices = Slice(ArgSort(x, axis), axis, 0, k);
    top.values = TakeAlongAxis(x, top.indices, axis);
  }
  node.Output(top.values);
  node.Output(top.indices);
}

void RunEinsum(Node& node) {
  const Tensor y = Einsum(node.String("equation"), node.AllInputs());
  node.Output(IsInteger(y.dtype()) ? WrapTo(y, node.InputType(0)) : y);
}

void RunDet(Node& node) { node.Output(Det(node.Input(0))); }

constexpr Operator ReduceByAttribute(std::string_view name,
                                     void (*run)(Node&)) {
  return {name, 1, run, "data", "axes keepdims", kOwnTypes};
}

constexpr Operator ReduceByInput(std::string_view name, void (*run)(Node&),
                                 int64_t since = 18) {
  return {name,     since, run, "data !axes", "keepdims noop_with_empty_axes",
          kOwnTypes};
}

constexpr Operator kReductionOperators[] = {
    ReduceByAttribute("ReduceSum", RunReduceSum),
    ReduceByInput("ReduceSum", RunReduceSum, 13),
    ReduceByAttribute("ReduceProd", RunReduceProd),
    ReduceByInput("ReduceProd", RunReduceProd),
    ReduceByAttribute("ReduceMean", RunReduceMean),
    ReduceByInput("ReduceMean", RunReduceMean),
    ReduceByAttribute("ReduceL1", RunReduceL1),
    ReduceByInput("ReduceL1", RunReduceL1),
    ReduceByAttribute("ReduceL2", RunReduceL2),
    ReduceByInput("ReduceL2", RunReduceL2),
    ReduceByAttribute("ReduceSumSquare", RunReduceSumSquare),
    ReduceByInput("ReduceSumSquare", RunReduceSumSquare),
    ReduceByAttribute("ReduceLogSum", RunReduceLogSum),
    ReduceByInput("ReduceLogSum", RunReduceLogSum),
    ReduceByAttribute("ReduceLogSumExp", RunReduceLogSumExp),
    ReduceByInput("ReduceLogSumExp", RunReduceLogSumExp),
    ReduceByAttribute("ReduceMax", RunReduceExtremum),
    ReduceByInput("ReduceMax", RunReduceExtremum),
    ReduceByAttribute("ReduceMin", RunReduceExtremum),
    ReduceByInput("ReduceMin", RunReduceExtremum),
    {"ArgMax", 1, RunArgExtremum, "?data", "axis keepdims select_last_index",
     kOwnTypes},
    {"ArgMin", 1, RunArgExtremum, "?data", "axis keepdims select_last_index",
     kOwnTypes},
    {"CumSum", 11, RunCumulative, "x !axis", "exclusive reverse", kOwnTypes},
    {"CumProd", 26, RunCumulative, "x !axis", "exclusive reverse", kOwnTypes},
    {"TopK", 1, RunTopK, "X", "axis k"},
    {"TopK", 10, RunTopK, "X !K", "axis largest sorted", kKeepsType},
    {"Einsum", 12, RunEinsum, "Inputs...", "equation", kWrapsType},
    {"Det", 11, RunDet, "X"},
};

}  // namespace

Operators ReductionOperators() { return kReductionOperators; }

}  // namespace tapeflow::internal::onnx
