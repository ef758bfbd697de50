// The functions of the C++ API that are more than one op on their arguments.
// Their attributes have the names and defaults of the C++ parameters.

#include <cstdint>
#include <optional>

#include "src/c/signature.h"
#include "src/core/fail.h"
#include "tapeflow/core/tensor_tree.h"
#include "tapeflow/ops/activation.h"
#include "tapeflow/ops/attention.h"
#include "tapeflow/ops/convolution.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/cumulative.h"
#include "tapeflow/ops/einsum.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/indexing.h"
#include "tapeflow/ops/linalg.h"
#include "tapeflow/ops/loss.h"
#include "tapeflow/ops/matmul.h"
#include "tapeflow/ops/normalization.h"
#include "tapeflow/ops/pooling.h"
#include "tapeflow/ops/random.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/softmax.h"
#include "tapeflow/ops/sort.h"
#include "tapeflow/ops/statistics.h"

namespace tapeflow::internal::c {
namespace {

using Parameters = decltype(PublicFunction::parameters);

constexpr Parameter Int(const char* name) {
  return {name, TAPEFLOW_ATTRIBUTE_INT};
}
constexpr Parameter Int(const char* name, double fallback) {
  return {name, TAPEFLOW_ATTRIBUTE_INT, false, fallback};
}
constexpr Parameter OptionalInt(const char* name) {
  return {name, TAPEFLOW_ATTRIBUTE_INT, false};
}
constexpr Parameter Bool(const char* name, bool fallback = false) {
  return {name, TAPEFLOW_ATTRIBUTE_BOOL, false, fallback ? 1.0 : 0.0};
}
constexpr Parameter Double(const char* name, double fallback) {
  return {name, TAPEFLOW_ATTRIBUTE_DOUBLE, false, fallback};
}
constexpr Parameter Ints(const char* name) {
  return {name, TAPEFLOW_ATTRIBUTE_INTS};
}
constexpr Parameter OptionalInts(const char* name) {
  return {name, TAPEFLOW_ATTRIBUTE_INTS, false};
}

constexpr Parameter kDType = {"dtype", TAPEFLOW_ATTRIBUTE_DTYPE, false,
                              double{TAPEFLOW_FLOAT32}};
constexpr Parameter kAxes = OptionalInts("axes");
constexpr Parameter kFirstAxis = Int("axis", 0);
constexpr Parameter kLastAxis = Int("axis", -1);
constexpr Parameter kKeepDims = Bool("keep_dims");
constexpr Parameter kEpsilon =
    Double("epsilon", NormalizationOptions().epsilon);
constexpr Parameters kReduce = {kAxes, kKeepDims};
constexpr Parameters kVariance = {kAxes, kKeepDims, Int("ddof", 0)};
constexpr Parameters kProduct = {Bool("transpose_a"), Bool("transpose_b")};
constexpr Parameters kConv = {OptionalInts("stride"), OptionalInts("padding"),
                              OptionalInts("dilation"), Int("groups", 1)};
constexpr Parameters kPool = {Ints("window"), OptionalInts("stride"),
                              OptionalInts("padding")};

absl::Span<const int64_t> Axes(const Call& c) {
  return c.Ints("axes", kAllAxes);
}

std::optional<int64_t> IntIfSet(const Call& c, const char* name) {
  return c.Find(name) != nullptr ? std::optional(c.Int(name)) : std::nullopt;
}

PerAxis PerAxisOf(const Call& c, const char* name, PerAxis if_unset = {}) {
  if (c.Find(name) == nullptr) return if_unset;
  const absl::Span<const int64_t> values = c.Ints(name);
  if (values.size() == 1) return values[0];
  if (values.size() == 2) return {values[0], values[1]};
  Fail(c.signature.name, "attribute '", name, "' needs 1 or 2 values, got ",
       Listed{values});
}

Padding PaddingOf(const Call& c) {
  const PerAxis each_side = PerAxisOf(c, "padding", 0);
  return Padding::Uneven(each_side, each_side);
}

template <Tensor (*kF)(const Tensor&)>
Tensor Unary(const Call& c) {
  return kF(c.x[0]);
}

template <auto kF>
Tensor Binary(const Call& c) {
  return kF(c.x[0], c.x[1]);
}

template <auto kF>
Tensor AlongAxis(const Call& c) {
  return kF(c.x[0], c.Int("axis"));
}

template <auto kF>
Tensor OverAxes(const Call& c) {
  return kF(c.x[0], Axes(c));
}

template <auto kF>
Tensor Reduce(const Call& c) {
  return kF(c.x[0], Axes(c), {c.Bool("keep_dims")});
}

template <auto kF>
Tensor Spread(const Call& c) {
  return kF(c.x[0], Axes(c), {c.Bool("keep_dims"), c.Int("ddof")});
}

// For a function whose options are one flag, the parameter after the axis.
template <auto kF>
Tensor AlongAxisWithFlag(const Call& c) {
  return kF(c.x[0], c.Int("axis"), {c.Bool(c.signature.parameters[1].name)});
}

template <auto kF>
Tensor Product(const Call& c) {
  return kF(c.x[0], c.x[1], {c.Bool("transpose_a"), c.Bool("transpose_b")});
}

template <auto kF>
Tensor Convolve(const Call& c) {
  return kF(c.x[0], c.x[1],
            {PerAxisOf(c, "stride", 1), PaddingOf(c),
             PerAxisOf(c, "dilation", 1), c.Int("groups")});
}

template <auto kF>
Tensor Pool(const Call& c) {
  return kF(c.x[0], PerAxisOf(c, "window"),
            {PerAxisOf(c, "stride"), PaddingOf(c)});
}

Tensor PadWithZeros(const Call& c) {
  const absl::Span<const int64_t> flat = c.Ints("widths");
  if (flat.size() % 2 != 0)
    Fail("Pad",
         "attribute 'widths' needs a width before and after each axis, got ",
         Listed{flat});
  std::vector<PadWidth> widths;
  for (size_t i = 0; i < flat.size(); i += 2)
    widths.push_back({flat[i], flat[i + 1]});
  return Pad(c.x[0], widths);
}

constexpr PublicFunction kFunctions[] = {
    // Creation.
    {"Zeros",
     0,
     {Ints("shape"), kDType},
     [](const Call& c) { return Zeros(c.Ints("shape"), c.Type("dtype")); }},
    {"Ones",
     0,
     {Ints("shape"), kDType},
     [](const Call& c) { return Ones(c.Ints("shape"), c.Type("dtype")); }},
    {"Eye",
     0,
     {Int("n"), kDType},
     [](const Call& c) { return Eye(c.Int("n"), c.Type("dtype")); }},
    {"ZerosLike", 1, {}, Unary<ZerosLike>},
    {"OnesLike", 1, {}, Unary<OnesLike>},
    {"RandomUniform",
     0,
     {Ints("shape"), kDType},
     [](const Call& c) {
       return RandomUniform(c.Ints("shape"), {c.Type("dtype")});
     }},
    {"RandomNormal",
     0,
     {Ints("shape"), kDType},
     [](const Call& c) {
       return RandomNormal(c.Ints("shape"), {c.Type("dtype")});
     }},
    {"RandomInteger",
     0,
     {Int("low"), Int("high"), Ints("shape")},
     [](const Call& c) {
       return RandomInteger(c.Int("low"), c.Int("high"), c.Ints("shape"));
     }},
    {"Dropout",
     1,
     {Parameter{"rate", TAPEFLOW_ATTRIBUTE_DOUBLE}},
     [](const Call& c) { return Dropout(c.x[0], c.Double("rate")); }},

    // Elementwise.
    {"Greater", 2, {}, Binary<Greater>},
    {"GreaterEqual", 2, {}, Binary<GreaterEqual>},
    {"FloorDiv", 2, {}, Binary<FloorDiv>},
    {"Mod", 2, {}, Binary<Mod>},
    {"StopGradient", 1, {}, Unary<StopGradient>},
    {"LogSigmoid", 1, {}, Unary<LogSigmoid>},
    {"Cast",
     1,
     {Parameter{"dtype", TAPEFLOW_ATTRIBUTE_DTYPE}},
     [](const Call& c) { return Cast(c.x[0], c.Type("dtype")); }},
    {"LeakyRelu",
     1,
     {Double("slope", 0.01)},
     [](const Call& c) { return LeakyRelu(c.x[0], c.Double("slope")); }},
    {"Gelu",
     1,
     {Bool("approximate")},
     [](const Call& c) { return Gelu(c.x[0], {c.Bool("approximate")}); }},

    // Along axes.
    {"Sum", 1, kReduce, Reduce<Sum>},
    {"Prod", 1, kReduce, Reduce<Prod>},
    {"Mean", 1, kReduce, Reduce<Mean>},
    {"Max", 1, kReduce, Reduce<Max>},
    {"Min", 1, kReduce, Reduce<Min>},
    {"Any", 1, kReduce, Reduce<Any>},
    {"All", 1, kReduce, Reduce<All>},
    {"LogSumExp", 1, kReduce, Reduce<LogSumExp>},
    {"SquaredNorm", 1, kReduce, Reduce<SquaredNorm>},
    {"Variance", 1, kVariance, Spread<Variance>},
    {"StdDev", 1, kVariance, Spread<StdDev>},
    {"Norm",
     1,
     {kAxes, kKeepDims, Double("order", 2)},
     [](const Call& c) {
       return Norm(c.x[0], Axes(c), {c.Bool("keep_dims"), c.Double("order")});
     }},
    {"ArgMax", 1, {kLastAxis, kKeepDims}, AlongAxisWithFlag<ArgMax>},
    {"ArgMin", 1, {kLastAxis, kKeepDims}, AlongAxisWithFlag<ArgMin>},
    {"CumSum", 1, {kLastAxis, Bool("reverse")}, AlongAxisWithFlag<CumSum>},
    {"CumProd", 1, {kLastAxis, Bool("reverse")}, AlongAxisWithFlag<CumProd>},
    {"Sort", 1, {kLastAxis, Bool("descending")}, AlongAxisWithFlag<Sort>},
    {"ArgSort", 1, {kLastAxis, Bool("descending")}, AlongAxisWithFlag<ArgSort>},
    {"TopK",
     1,
     {Int("k"), kLastAxis},
     nullptr,
     [](const Call& c) {
       const TopKResult top = TopK(c.x[0], c.Int("k"), c.Int("axis"));
       return Tensors{top.values, top.indices};
     }},
    {"Softmax", 1, {kLastAxis}, AlongAxis<Softmax>},
    {"LogSoftmax", 1, {kLastAxis}, AlongAxis<LogSoftmax>},

    // Shapes and indices.
    {"Reshape",
     1,
     {Ints("shape")},
     [](const Call& c) { return Reshape(c.x[0], c.Ints("shape")); }},
    {"BroadcastTo",
     1,
     {Ints("shape")},
     [](const Call& c) { return BroadcastTo(c.x[0], c.Ints("shape")); }},
    {"Transpose",
     1,
     {OptionalInts("permutation")},
     [](const Call& c) {
       return c.Find("permutation") == nullptr
                  ? Transpose(c.x[0])
                  : Transpose(c.x[0], c.Ints("permutation"));
     }},
    {"Slice",
     1,
     {Int("axis"), Int("start"), Int("stop"), Int("step", 1)},
     [](const Call& c) {
       return Slice(c.x[0], c.Int("axis"), c.Int("start"), c.Int("stop"),
                    c.Int("step"));
     }},
    {"Squeeze", 1, {kAxes}, OverAxes<Squeeze>},
    {"Flip", 1, {kAxes}, OverAxes<Flip>},
    {"ExpandDims", 1, {Int("axis")}, AlongAxis<ExpandDims>},
    {"Tile",
     1,
     {Ints("repeats")},
     [](const Call& c) { return Tile(c.x[0], c.Ints("repeats")); }},
    {"Roll",
     1,
     {Int("shift"), Int("axis")},
     [](const Call& c) { return Roll(c.x[0], c.Int("shift"), c.Int("axis")); }},
    {"Pad", 1, {Ints("widths")}, PadWithZeros},
    {"Concat",
     kVariadic,
     {kFirstAxis},
     [](const Call& c) { return Concat(c.x, c.Int("axis")); }},
    {"Stack",
     kVariadic,
     {kFirstAxis},
     [](const Call& c) { return Stack(c.x, c.Int("axis")); }},
    {"Unstack",
     1,
     {kFirstAxis},
     nullptr,
     [](const Call& c) { return Unstack(c.x[0], c.Int("axis")); }},
    {"Split",
     1,
     {Ints("sizes"), kFirstAxis},
     nullptr,
     [](const Call& c) {
       return Split(c.x[0], c.Ints("sizes"), c.Int("axis"));
     }},
    {"Gather",
     2,
     {kFirstAxis},
     [](const Call& c) { return Gather(c.x[0], c.x[1], c.Int("axis")); }},
    {"Embedding", 2, {}, Binary<Embedding>},
    {"TakeAlongAxis",
     2,
     {Int("axis")},
     [](const Call& c) {
       return TakeAlongAxis(c.x[0], c.x[1], c.Int("axis"));
     }},
    {"Scatter",
     3,
     {kFirstAxis},
     [](const Call& c) {
       return Scatter(c.x[0], c.x[1], c.x[2], c.Int("axis"));
     }},
    {"ScatterAdd",
     3,
     {kFirstAxis},
     [](const Call& c) {
       return ScatterAdd(c.x[0], c.x[1], c.x[2], c.Int("axis"));
     }},
    {"OneHot",
     1,
     {Int("depth"), kDType},
     [](const Call& c) {
       return OneHot(c.x[0], c.Int("depth"), c.Type("dtype"));
     }},

    // Matrices.
    {"MatMul", 2, kProduct, Product<MatMul>},
    {"ChainMatMul", 2, kProduct, Product<ChainMatMul>},
    {"Dot", 2, {}, Binary<Dot>},
    {"Outer", 2, {}, Binary<Outer>},
    {"MatrixTrace", 1, {}, Unary<MatrixTrace>},
    {"Einsum",
     kVariadic,
     {Parameter{"equation", TAPEFLOW_ATTRIBUTE_STRING}},
     [](const Call& c) { return Einsum(c.String("equation"), c.x); }},
    {"Solve", 2, {}, Binary<Solve>},
    {"LeastSquares", 2, {}, Binary<LeastSquares>},
    {"TriangularSolve",
     2,
     {Bool("lower", true), Bool("transpose"), Bool("unit_diagonal")},
     [](const Call& c) {
       return TriangularSolve(
           c.x[0], c.x[1],
           {c.Bool("lower"), c.Bool("transpose"), c.Bool("unit_diagonal")});
     }},
    {"Inverse", 1, {}, Unary<Inverse>},
    {"Det", 1, {}, Unary<Det>},
    {"Cholesky", 1, {}, Unary<Cholesky>},
    {"MatrixExp", 1, {}, Unary<MatrixExp>},
    {"LogDet",
     1,
     {},
     nullptr,
     [](const Call& c) { return Flatten(LogDet(c.x[0])); }},
    {"Qr", 1, {}, nullptr, [](const Call& c) { return Flatten(Qr(c.x[0])); }},
    {"Eigh",
     1,
     {},
     nullptr,
     [](const Call& c) { return Flatten(Eigh(c.x[0])); }},
    {"Svd", 1, {}, nullptr, [](const Call& c) { return Flatten(Svd(c.x[0])); }},

    // Networks.
    {"Conv1D", 2, kConv, Convolve<Conv1D>},
    {"Conv2D", 2, kConv, Convolve<Conv2D>},
    {"ConvTranspose1D", 2, kConv, Convolve<ConvTranspose1D>},
    {"ConvTranspose2D", 2, kConv, Convolve<ConvTranspose2D>},
    {"MaxPool1D", 1, kPool, Pool<MaxPool1D>},
    {"MaxPool2D", 1, kPool, Pool<MaxPool2D>},
    {"AveragePool1D", 1, kPool, Pool<AveragePool1D>},
    {"AveragePool2D", 1, kPool, Pool<AveragePool2D>},
    {"LayerNorm",
     3,
     {kEpsilon},
     [](const Call& c) {
       return LayerNorm(c.x[0], c.x[1], c.x[2], {c.Double("epsilon")});
     }},
    {"RmsNorm",
     2,
     {kEpsilon},
     [](const Call& c) {
       return RmsNorm(c.x[0], c.x[1], {c.Double("epsilon")});
     }},
    {"BatchNorm",
     5,
     {kEpsilon},
     [](const Call& c) {
       return BatchNorm(c.x[0], c.x[1], c.x[2], c.x[3], c.x[4],
                        {c.Double("epsilon")});
     }},
    {"Attention",
     3,
     {Bool("causal"), Parameter{"scale", TAPEFLOW_ATTRIBUTE_DOUBLE, false},
      OptionalInt("query_offset")},
     [](const Call& c) {
       AttentionOptions options = {c.Bool("causal")};
       options.query_offset = IntIfSet(c, "query_offset");
       if (c.Find("scale") != nullptr) options.scale = c.Double("scale");
       return Attention(c.x[0], c.x[1], c.x[2], options);
     }},
    {"SoftmaxCrossEntropy",
     2,
     {OptionalInt("ignore_label")},
     [](const Call& c) {
       return SoftmaxCrossEntropy(c.x[0], c.x[1],
                                  {IntIfSet(c, "ignore_label")});
     }},
    {"SigmoidCrossEntropy", 2, {}, Binary<SigmoidCrossEntropy>},
    {"Huber",
     2,
     {Double("delta", 1)},
     [](const Call& c) { return Huber(c.x[0], c.x[1], c.Double("delta")); }},
};

}  // namespace

absl::Span<const PublicFunction> PublicFunctions() { return kFunctions; }

}  // namespace tapeflow::internal::c
