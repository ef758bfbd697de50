// A quantised number q stands for (q - zero_point) scale. Sums of products of
// integers run on the floating kernels, in a dtype that holds them exactly.

#include <cstddef>

#include "src/io/onnx/operator.h"
#include "src/io/onnx/operators/layers.h"
#include "src/ops/checks.h"
#include "src/ops/primitives.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal::onnx {
namespace {

// Input i has one number, or one for each place along `axis` of `shape`. The
// result broadcasts to that shape.
Tensor ParameterAlong(const Node& node, size_t i, const Shape& shape,
                      int64_t axis) {
  if (node.Input(i).size() == 1) return Reshape(node.Input(i), {});
  axis = NormalizeAxis("axis", axis, shape);
  Dims dims(shape.size() - axis, 1);
  dims[0] = shape[axis];
  return Reshape(InputOfShape(node, i, {shape[axis]}), dims);
}

// The scale or the zero point of each element of input 0.
Tensor ParameterByElement(const Node& node, size_t i) {
  const Shape& shape = node.Input(0).shape();
  const int64_t block = node.Int("block_size", 0);
  if (block < 0) node.Reject("block_size must be 0 or more, got ", block);
  if (block == 0) return ParameterAlong(node, i, shape, node.Int("axis", 1));
  const int64_t axis = NormalizeAxis("axis", node.Int("axis", 1), shape);
  Dims blocks = DimsOf(shape);
  blocks[axis] = shape[axis] / block + (shape[axis] % block != 0 ? 1 : 0);
  return Gather(InputOfShape(node, i, blocks),
                FloorDiv(Arange(shape[axis]), block), axis);
}

void CheckQuantizedType(const Node& node, ElementType type,
                        int64_t most_bytes) {
  const DType dtype = DTypeOf(type);
  if (IsDifferentiable(dtype) || dtype == DType::kBool ||
      StoredSize(type) > most_bytes)
    node.Refuse("the quantised type ", NameOf(type));
}

// Rounds `x`, which is in units of the scale, and saturates.
Value Quantized(const Node& node, const Tensor& x, const Tensor& zero_point,
                ElementType type) {
  CheckQuantizedType(node, type, 2);
  Tensor y = Round(Computed(x));
  if (zero_point.defined()) y += Cast(zero_point, y.dtype());
  const IntegerRange range = RangeOf(type);
  return {Cast(Clamp(y, range.lowest, range.highest), DTypeOf(type)), type};
}

// The attribute of this name if it names a type, as 0 does not.
ElementType TypeOrElse(const Node& node, const char* name,
                       ElementType otherwise) {
  return node.Int(name, 0) == 0 ? otherwise : node.Type(name);
}

void RunQuantizeLinear(Node& node) {
  const bool has_zero = node.HasInput(2);
  const ElementType given = has_zero ? node.InputType(2) : ElementType::kUInt8;
  const ElementType type = TypeOrElse(node, "output_dtype", given);
  if (has_zero && type != given)
    node.Reject("output_dtype must be the type of y_zero_point");
  DType precision = DTypeOf(TypeOrElse(node, "precision", node.InputType(1)));
  if (!IsFloating(precision)) precision = DType::kFloat64;
  node.Output(Quantized(node,
                        Cast(node.Input(0), precision) /
                            Cast(ParameterByElement(node, 1), precision),
                        has_zero ? ParameterByElement(node, 2) : Tensor(),
                        type));
}

void RunDequantizeLinear(Node& node) {
  CheckQuantizedType(node, node.InputType(0), 4);
  const Tensor scale = Computed(ParameterByElement(node, 1));
  CheckFloating("x_scale", scale);
  Tensor x = Cast(node.Input(0), scale.dtype());
  if (node.HasInput(2)) x -= Cast(ParameterByElement(node, 2), scale.dtype());
  node.Output(Cast(
      x * scale, DTypeOf(TypeOrElse(node, "output_dtype", node.InputType(1)))));
}

// The bytes cover the range of the input, with 0 among them.
void RunDynamicQuantizeLinear(Node& node) {
  const Tensor& x = node.Input(0);
  const Tensor low = Minimum(Min(x), 0);
  const Tensor range = Maximum(Max(x), 0) - low;
  const Tensor scale = Where(range == 0, 1, range / 255);
  const Value zero_point =
      Quantized(node, -low / scale, {}, ElementType::kUInt8);
  node.Output(
      Quantized(node, x / scale, zero_point.tensor, ElementType::kUInt8));
  node.Output(scale);
  node.Output(zero_point);
}

// The dtype that holds any sum of so many products of differences of bytes.
DType DTypeForSums(int64_t terms) {
  return terms <= (1 << 24) / (255 * 255) ? DType::kFloat32 : DType::kFloat64;
}

// The places among a node's inputs of some bytes and of their zero point.
struct QuantizedInput {
  size_t values;
  size_t zero_point;
};

Tensor CenteredBytes(const Node& node, size_t i, const Tensor& zero_point,
                     DType dtype) {
  CheckQuantizedType(node, node.InputType(i), 1);
  const Tensor x = Cast(node.Input(i), dtype);
  return zero_point.defined() ? x - Cast(zero_point, dtype) : x;
}

// As int32 arithmetic would give it.
Tensor AsInt32(const Tensor& sums) {
  return UncheckedCast(sums.dtype() == DType::kFloat64
                           ? UncheckedCast(sums, DType::kInt64)
                           : sums,
                       DType::kInt32);
}

// A scale or a zero point of a product's operand, which may have one for each
// row on the left (axis -2) or for each column on the right (axis -1).
Tensor ParameterOfFactor(const Node& node, size_t i, const Tensor& factor,
                         int64_t axis) {
  if (!node.HasInput(i)) return {};
  if (node.Input(i).rank() < 2)
    return ParameterAlong(node, i, factor.shape(), axis);
  const int64_t summed =
      NormalizeAxis("the product", -3 - axis, factor.shape());
  return InputOfShape(node, i, KeptDims(factor.shape(), {summed}));
}

Tensor IntegerProduct(const Node& node, QuantizedInput a, QuantizedInput b) {
  const Tensor& left = node.Input(a.values);
  const DType dtype = DTypeForSums(left.rank() == 0 ? 0 : left.shape()[-1]);
  const auto centered = [&](QuantizedInput x, int64_t axis) {
    return CenteredBytes(
        node, x.values,
        ParameterOfFactor(node, x.zero_point, node.Input(x.values), axis),
        dtype);
  };
  return AsInt32(MatMul(centered(a, -2), centered(b, -1)));
}

// It has the channels last.
Tensor IntegerConvolution(const Node& node, QuantizedInput x,
                          QuantizedInput w) {
  const Shape& filters = node.Input(w.values).shape();
  const DType dtype = DTypeForSums(filters.empty() || filters[0] == 0
                                       ? 0
                                       : filters.num_elements() / filters[0]);
  const Tensor x_zero = node.HasInput(x.zero_point)
                            ? Reshape(node.Input(x.zero_point), {})
                            : Tensor();
  const Tensor w_zero = node.HasInput(w.zero_point)
                            ? ParameterAlong(node, w.zero_point, filters, 0)
                            : Tensor();
  return AsInt32(ConvolveAs(node, CenteredBytes(node, x.values, x_zero, dtype),
                            CenteredBytes(node, w.values, w_zero, dtype)));
}

// Quantises int32 `sums`, whose scale is `scale`, as inputs 6 and 7 say.
Value Requantized(const Node& node, const Tensor& sums, const Tensor& scale) {
  const Tensor ratio = Computed(scale / Reshape(node.Input(6), {}));
  return Quantized(node, Cast(sums, ratio.dtype()) * ratio,
                   Reshape(node.Input(7), {}), node.InputType(7));
}

void RunMatMulInteger(Node& node) {
  node.Output(IntegerProduct(node, {0, 2}, {1, 3}));
}

void RunQLinearMatMul(Node& node) {
  if (!node.HasInput(1) || !node.HasInput(4))
    node.Reject("needs a_scale and b_scale");
  const Tensor scale = ParameterOfFactor(node, 1, node.Input(0), -2) *
                       ParameterOfFactor(node, 4, node.Input(3), -1);
  if (scale.rank() > 0 &&
      (node.Input(0).rank() < 2 || node.Input(3).rank() < 2))
    node.Refuse("a vector with more than one scale");
  node.Output(Requantized(node, IntegerProduct(node, {0, 2}, {3, 5}), scale));
}

void RunConvInteger(Node& node) {
  node.Output(MoveAxis(IntegerConvolution(node, {0, 2}, {1, 3}), -1, 1));
}

void RunQLinearConv(Node& node) {
  Tensor sums = IntegerConvolution(node, {0, 2}, {3, 5});
  if (node.HasInput(8)) sums += InputOfShape(node, 8, {sums.shape()[-1]});
  const Value y = Requantized(
      node, sums,
      Reshape(node.Input(1), {}) * ParameterAlong(node, 4, sums.shape(), -1));
  node.Output({MoveAxis(y.tensor, -1, 1), y.type});
}

constexpr Operator kQuantizationOperators[] = {
    {"ConvInteger", 10, RunConvInteger, "x w x_zero_point w_zero_point",
     "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape "
     "pads strides",
     kOwnTypes},
    {"DequantizeLinear", 10, RunDequantizeLinear, "x ~x_scale x_zero_point",
     "axis block_size output_dtype", kOwnTypes},
    {"DynamicQuantizeLinear", 11, RunDynamicQuantizeLinear, "x"},
    {"MatMulInteger", 10, RunMatMulInteger, "A B a_zero_point b_zero_point", "",
     kOwnTypes},
    {"QLinearConv", 10, RunQLinearConv,
     "x ~x_scale x_zero_point w ~w_scale w_zero_point ~y_scale y_zero_point B",
     "auto_pad=NOTSET|VALID|SAME_UPPER|SAME_LOWER dilations group kernel_shape "
     "pads strides",
     kOwnTypes},
    {"QLinearMatMul", 10, RunQLinearMatMul,
     "a ~a_scale a_zero_point b ~b_scale b_zero_point ~y_scale y_zero_point",
     "", kOwnTypes},
    {"QuantizeLinear", 10, RunQuantizeLinear, "x ~y_scale y_zero_point",
     "axis block_size output_dtype precision saturate", kOwnTypes},
};

}  // namespace

Operators QuantizationOperators() { return kQuantizationOperators; }

}  // namespace tapeflow::internal::onnx
