// Operators that make constant, counting and random tensors.

#include "tapeflow/ops/creation.h"

#include <cstdint>

#include "src/core/read.h"
#include "src/io/onnx/operator.h"
#include "src/io/onnx/operators/arithmetic.h"
#include "src/ops/checks.h"
#include "src/ops/state/require.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/random.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow::internal::onnx {
namespace {

void RunConstant(Node& node) {
  if (node.Has("value_int")) return node.Output(Scalar(node.Int("value_int")));
  if (node.Has("value_ints"))
    return node.Output(Constant(node.Ints("value_ints")));
  if (node.Has("value_float"))
    return node.Output(Scalar(static_cast<float>(node.Float("value_float"))));
  if (node.Has("value_floats"))
    return node.Output(
        Cast(Constant(node.Floats("value_floats")), DType::kFloat32));
  node.Output(node.TensorAttribute("value"));
}

void RunConstantOfShape(Node& node) {
  const Value value =
      node.Has("value") ? node.TensorAttribute("value") : Scalar(0.0F);
  const Shape shape = RequestedShape("shape", node.KnownInts(0));
  node.Output({BroadcastTo(Reshape(value.tensor, {}), shape), value.type});
}

void RunEyeLike(Node& node) {
  const Shape& shape = node.Input(0).shape();
  if (shape.size() != 2) node.Reject("needs a matrix, got shape ", shape);
  const ElementType type = node.Type("dtype", node.InputType(0));
  const Tensor diagonal = Arange(shape[1]) - ExpandDims(Arange(shape[0]), 1);
  node.Output({Cast(diagonal == node.Int("k", 0), DTypeOf(type)), type});
}

// ⌈(limit - start) / delta⌉, or 0 if delta leads away from the limit. A
// difference that wraps around gives the quotient the wrong sign.
Tensor StepsOfIntegers(const Tensor& start, const Tensor& limit,
                       const Tensor& delta) {
  const Tensor is_empty = Where(delta > 0, limit <= start, limit >= start);
  const Tensor steps = Where(is_empty, 0, -FloorDiv(start - limit, delta));
  return Require("Range", steps, is_empty || steps > 0,
                 "a start and a limit that differ by less than 2^63");
}

// Only the length is read, so one trace serves every start. Floats are counted
// in float64, which is at least as exact as any `stash_type`.
void RunRange(Node& node) {
  const DType dtype = node.Input(0).dtype();
  const DType wide = IsInteger(dtype) ? DType::kInt64 : DType::kFloat64;
  const auto operand = [&](size_t i) {
    CheckSameDType("Range", node.Input(0), node.Input(i));
    return Cast(Reshape(node.Input(i), {}), wide);
  };
  const Tensor start = operand(0), limit = operand(1), delta = operand(2);
  const Tensor steps = IsInteger(dtype) ? StepsOfIntegers(start, limit, delta)
                                        : Ceil((limit - start) / delta);
  const auto length =
      KnownValue(Maximum(Cast(steps, DType::kInt64), 0), "Range")
          .item<int64_t>();
  node.Output(Cast(start + Cast(Arange(length), wide) * delta, dtype));
}

// An index outside [-depth, depth) gives a row that is all "off".
void RunOneHot(Node& node) {
  const double given_depth = node.KnownFloat(1);
  if (!(given_depth >= 1 && given_depth < 0x1p53))
    node.Reject("needs a positive depth, got ", given_depth);
  const auto depth = static_cast<int64_t>(given_depth);
  Tensor indices = Cast(node.Input(0), DType::kInt64);
  if (node.opset() >= 11)
    indices = Where(indices < 0, indices + depth, indices);
  const Tensor is_on = MoveAxis(ExpandDims(indices, -1) == Arange(depth), -1,
                                node.Int("axis", -1));
  const std::vector<Tensor> values = Unstack(Reshape(node.Input(2), {2}));
  node.Output({Where(is_on, values[1], values[0]), node.InputType(2)});
}

// RandomUniform, RandomNormal, and their forms that end in "Like".
void RunRandom(Node& node) {
  const bool is_like = node.op_type().ends_with("Like");
  const Dims shape =
      is_like ? DimsOf(node.Input(0).shape()) : node.Ints("shape");
  const ElementType type =
      node.Type("dtype", is_like ? node.InputType(0) : ElementType::kFloat32);
  const DType dtype = DTypeOf(type);
  if (!IsFloating(dtype))
    node.Reject("needs a floating type, got ", NameOf(type));
  const RandomOptions options = {ComputedDTypeOf(dtype), &node.generator()};
  const double low = node.Float("low", 0);
  node.Output(Cast(
      node.op_type().starts_with("RandomUniform")
          ? RandomUniform(shape, options) * (node.Float("high", 1) - low) + low
          : RandomNormal(shape, options) * node.Float("scale", 1) +
                node.Float("mean", 0),
      dtype));
}

void RunBernoulli(Node& node) {
  const ElementType type = node.Type("dtype", node.InputType(0));
  const Tensor draws =
      RandomBernoulli(InComputedDType(node.Input(0)), {&node.generator()});
  node.Output({Cast(draws, DTypeOf(type)), type});
}

void RunMultinomial(Node& node) {
  const Tensor logits = InComputedDType(node.Input(0));
  if (logits.rank() != 2)
    node.Reject("needs a matrix, got shape ", logits.shape());
  const Shape shape = RequestedShape(
      "sample_size",
      {logits.shape()[0], node.Int("sample_size", 1), logits.shape()[1]});
  const Tensor classes = RandomCategorical(
      BroadcastTo(ExpandDims(logits, 1), shape), {&node.generator()});
  node.Output(Cast(classes, DTypeOf(node.Type("dtype", ElementType::kInt32))));
}

constexpr Operator kCreationOperators[] = {
    {"Constant", 1, RunConstant, "",
     "value value_int value_ints value_float value_floats"},
    {"ConstantOfShape", 9, RunConstantOfShape, "!input", "value"},
    {"EyeLike", 9, RunEyeLike, "input", "dtype k", kOwnTypes | kReadsShapes},
    {"Range", 11, RunRange, "!start !limit !delta", "stash_type=1|11",
     kKeepsType},
    {"OneHot", 9, RunOneHot, "?indices !depth !values", "axis", kOwnTypes},
    {"RandomUniform", 1, RunRandom, "", "shape dtype low high seed", kDraws},
    {"RandomNormal", 1, RunRandom, "", "shape dtype mean scale seed", kDraws},
    {"RandomUniformLike", 1, RunRandom, "?input", "dtype low high seed",
     kDraws | kOwnTypes},
    {"RandomNormalLike", 1, RunRandom, "?input", "dtype mean scale seed",
     kDraws | kOwnTypes},
    {"Bernoulli", 15, RunBernoulli, "?input", "dtype seed", kDraws},
    {"Multinomial", 7, RunMultinomial, "?input", "dtype=6|7 sample_size seed",
     kDraws},
};

}  // namespace

Operators CreationOperators() { return kCreationOperators; }

}  // namespace tapeflow::internal::onnx
