#include "tapeflow/ops/attention.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/composite.h"
#include "src/ops/nn/attention.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/shape.h"

namespace tapeflow {
namespace internal {
namespace {

constexpr const char* kName = "Attention";

void CheckQueryKeyValue(const AttentionOperands& x) {
  CheckFloating(kName, x.query);
  CheckSameDType(kName, x.query, x.key);
  CheckSameDType(kName, x.query, x.value);
  const auto require = [&](bool holds, const char* what) {
    if (holds) return;
    Fail(kName, "needs ", what, "; got query ", x.query.shape(), ", key ",
         x.key.shape(), " and value ", x.value.shape());
  };
  require(std::min({x.query.rank(), x.key.rank(), x.value.rank()}) >= 3,
          "shapes [..., length, heads, depth]");
  require(MayEqual(x.query.shape()[-1], x.key.shape()[-1]),
          "a query and a key of one depth, on the last axis");
  require(MayEqual(x.key.shape()[-3], x.value.shape()[-3]),
          "a key and a value of one length, on axis -3");
}

// Whether the key and the value may have one number of heads that divides the
// query's, which is not 1.
bool MayBeGrouped(const AttentionOperands& x) {
  const int64_t heads = x.query.shape()[-2];
  const int64_t of_key = x.key.shape()[-2];
  const int64_t of_value = x.value.shape()[-2];
  const int64_t shared = of_key == kUnknownDim ? of_value : of_key;
  return heads != 1 && shared != 0 && MayEqual(of_key, of_value) &&
         (heads == kUnknownDim || shared == kUnknownDim || heads % shared == 0);
}

// [..., heads, query_length, key_length].
Dims ScoreDims(const AttentionOperands& x) {
  Dims dims(std::max({x.query.rank(), x.key.rank(), x.value.rank()}) - 1, 1);
  for (const Tensor* operand : {&x.query, &x.key, &x.value}) {
    Dims heads = DimsOf(operand->shape());
    heads.pop_back();
    heads.erase(heads.end() - 2);
    if (MayBeGrouped(x)) heads.back() = x.query.shape()[-2];
    int64_t* dim = dims.data() + (dims.size() - 1 - heads.size());
    for (const int64_t size : heads) {
      if (size != 1 && *dim != 1 && !MayEqual(size, *dim)) {
        Fail(kName,
             "the leading axes and the heads must be equal or 1, or the key "
             "and the value must have one number of heads that divides the "
             "query's; got query ",
             x.query.shape(), ", key ", x.key.shape(), " and value ",
             x.value.shape());
      }
      if (*dim == 1 || (*dim == kUnknownDim && size != 1)) *dim = size;
      ++dim;
    }
  }
  dims.back() = x.query.shape()[-3];
  dims.push_back(x.key.shape()[-3]);
  return dims;
}

void CheckFitsScores(const char* what, const Tensor& x, const Dims& scores) {
  bool fits = x.rank() <= std::ssize(scores);
  for (int64_t axis = -1; fits && axis >= -x.rank(); --axis)
    fits =
        x.shape()[axis] == 1 || MayEqual(x.shape()[axis], scores.end()[axis]);
  if (!fits) {
    Fail(kName, "the ", what,
         " must broadcast to [..., heads, query_length, key_length], which is ",
         Listed{scores}, "; got ", x.shape());
  }
}

// Checks the inputs from `first` on, and gives the type of the result.
TensorType ResultType(const OpCall& call, size_t first) {
  if (const double scale = AttributesOf<AttentionAttributes>(call).scale;
      !std::isfinite(scale))
    Fail(kName, "the scale must be finite, got ", scale);
  if (call.inputs.size() < first + 3)
    Fail(kName, "needs a query, a key and a value");
  const AttentionOperands x(call.inputs.subspan(first), call.attributes);
  CheckQueryKeyValue(x);
  Dims dims = ScoreDims(x);
  if (x.bias.defined()) {
    CheckSameDType(kName, x.query, x.bias);
    CheckFitsScores("bias", x.bias, dims);
  }
  if (x.mask.defined()) CheckFitsScores("mask", x.mask, dims);
  std::swap(dims.end()[-3], dims.end()[-2]);
  dims.back() = x.value.shape()[-1];
  return {x.query.dtype(), Shape(dims, kName)};
}

TensorType InferGradient(const OpCall& call, int output) {
  const TensorType result = ResultType(call, 1);
  const Tensor& g = call.input(0);
  if (g.dtype() != result.dtype || !MayEqual(g.shape(), result.shape))
    Fail(call.op.name, "needs a gradient of type ", result, ", got ", g.type());
  const bool for_bias =
      AttributesOf<AttentionGradientAttributes>(call).bias_gradient;
  if (call.outputs.size() != (for_bias ? 4U : 3U) ||
      (for_bias &&
       (call.inputs.size() < 5 || call.input(4).dtype() == DType::kBool)))
    Fail(call.op.name, "needs three outputs, or a bias and four");

  const TensorType& operand = call.input(output + 1).type();
  if (output == 3) return operand;
  Dims dims = DimsOf(result.shape);
  dims.end()[-3] = operand.shape[-3];
  dims.back() = operand.shape[-1];
  if (output > 0 && operand.shape[-2] != 1 &&
      MayBeGrouped({call.inputs.subspan(1), call.attributes}))
    dims.end()[-2] = operand.shape[-2];
  return {result.dtype, Shape(dims, call.op.name)};
}

// Input i, aligned to examples of `rank` and repeated along the batch axis.
Tensor ForEachExample(const BatchedCall& batch, size_t i, int64_t rank) {
  Dims dims = Prepend(batch.size, batch.call.input(i).shape());
  dims.insert(dims.begin() + 1, rank - batch.call.input(i).rank(), 1);
  return BroadcastTo(batch.Aligned(i, rank), dims);
}

// The examples become the first of the leading axes. The query takes that axis
// to the result, and the inputs after it may broadcast along it.
TensorList ExamplesFirst(const BatchedCall& batch, size_t query, int64_t rank) {
  TensorList inputs;
  for (size_t i = 0; i < batch.values.size(); ++i)
    inputs.push_back(i <= query ? ForEachExample(batch, i, rank)
                                : batch.Aligned(i, rank));
  return inputs;
}

void BatchAttention(const BatchedCall& batch) {
  const int64_t rank = std::ssize(ResultType(batch.call, 0).shape);
  Apply(batch.call.With(Borrow(ExamplesFirst(batch, 0, rank))));
}

void BatchGradient(const BatchedCall& batch) {
  constexpr size_t kBias = 4;
  const OpCall& call = batch.call;
  const int64_t rank = call.input(0).rank();
  const bool for_bias =
      AttributesOf<AttentionGradientAttributes>(call).bias_gradient;
  TensorList inputs = ExamplesFirst(batch, 1, rank);
  if (for_bias) inputs[kBias] = ForEachExample(batch, kBias, rank);
  Apply(call.With(Borrow(inputs)));
  if (for_bias) {
    call.outputs[3] = Reshape(call.outputs[3],
                              Prepend(batch.size, call.input(kBias).shape()));
  }
}

// The place of the first query among the keys. With fewer queries than keys,
// some libraries put them first and others last, so the caller must say.
int64_t QueryOffset(const Tensor& query, const Tensor& key,
                    const AttentionOptions& options) {
  if (options.query_offset) {
    if (!options.causal) Fail(kName, "query_offset needs the option causal");
    if (*options.query_offset < 0)
      Fail(kName, "query_offset must be 0 or more, got ",
           *options.query_offset);
    return *options.query_offset;
  }
  // The shape rule refuses a lower rank.
  if (!options.causal || query.rank() < 3 || key.rank() < 3) return 0;
  const int64_t queries = query.shape()[-3];
  const int64_t keys = key.shape()[-3];
  if (queries > 0 && queries < keys) {
    Fail(kName, "causal attention of ", queries, " queries to ", keys,
         " keys needs the option query_offset: ", keys - queries,
         " if the queries come last, after cached keys, or 0 if they come "
         "first");
  }
  return 0;
}

// `given` are the inputs of kAttention, with any bias and mask of `options`.
Tensor Attend(Inputs given, const AttentionOptions& options) {
  const Tensor& query = *given[0];
  const Tensor& key = *given[1];
  const int64_t depth =
      query.defined() && query.rank() > 0 ? query.shape()[-1] : 1;
  const double scale =
      options.scale.value_or(1 / std::sqrt(std::max<int64_t>(depth, 1)));
  const int64_t offset = QueryOffset(query, key, options);
  if (offset == 0) return Apply(kAttention, given, {options.causal, scale});

  // The kernel's causal queries start at the first key, so these take a mask.
  ResultType({kAttention, given, ToList(AttentionAttributes{true, scale}), {}},
             0);
  const int64_t keys = key.shape()[-3];
  Tensor mask = Arange(keys) - std::min(offset, keys) <=
                ExpandDims(Arange(query.shape()[-3]), 1);
  InputList inputs(given.begin(), given.end());
  if (options.mask.defined()) {
    mask = mask && *inputs.back();
    inputs.pop_back();
  }
  inputs.push_back(&mask);
  return Apply(kAttention, inputs, {.causal = false, .scale = scale});
}

}  // namespace

AttentionOperands::AttentionOperands(Inputs inputs, Attributes attributes)
    : query(*inputs[0]),
      key(*inputs[1]),
      value(*inputs[2]),
      causal(FromList<AttentionAttributes>(attributes).causal),
      scale(FromList<AttentionAttributes>(attributes).scale) {
  inputs.remove_prefix(3);
  if (!inputs.empty() && inputs.back()->dtype() == DType::kBool) {
    mask = *inputs.back();
    inputs.remove_suffix(1);
  }
  if (inputs.size() > 1)
    Fail(kName, "takes at most one bias, and then one mask");
  if (!inputs.empty()) bias = *inputs[0];
}

int64_t AttentionOperands::group() const {
  const int64_t shared = key.shape()[-2];
  return shared > 1 && query.shape()[-2] > shared ? query.shape()[-2] / shared
                                                  : 1;
}

constinit const Schema<AttentionAttributes> kAttention({
    .name = kName,
    .num_inputs = kVariadic,
    .infer = [](const OpCall& call,
                int /*output*/) { return ResultType(call, 0); },
    .batch = BatchAttention,
    .run =
        [](const OpCall& call) {
          call.outputs[0] = UnfusedAttention({call.inputs, call.attributes});
        },
});

constinit const Schema<AttentionGradientAttributes> kAttentionGradient({
    .name = "AttentionGradient",
    .num_inputs = kVariadic,
    .num_outputs = kVariadic,
    .infer = InferGradient,
    .batch = BatchGradient,
    .run =
        [](const OpCall& call) {
          std::ranges::move(
              UnfusedAttentionGradient(call.inputs, call.attributes),
              call.outputs.begin());
        },
    .linearity = Linearity::kInFirst,
});

void AddAttentionOps(OpRegistry& ops) {
  ops.Add({&kAttention, &kAttentionGradient});
  ops.AddFunction("Attention", Attention);
}

}  // namespace internal

Tensor Attention(const Tensor& query, const Tensor& key, const Tensor& value,
                 const AttentionOptions& options) {
  using internal::kName;
  internal::InputList inputs = {&query, &key, &value};
  if (options.bias.defined()) {
    if (!internal::IsFloating(options.bias.dtype())) {
      internal::Fail(kName, "the bias must be floating, got ",
                     options.bias.type(), "; pass a bool tensor as the mask");
    }
    inputs.push_back(&options.bias);
  }
  if (options.mask.defined()) {
    if (options.mask.dtype() != DType::kBool) {
      internal::Fail(kName, "the mask must be bool, got ", options.mask.type(),
                     "; pass numbers to add as the bias");
    }
    inputs.push_back(&options.mask);
  }
  return internal::Composite(inputs, [&](internal::Inputs own) {
    return internal::Attend(own, options);
  });
}

}  // namespace tapeflow
