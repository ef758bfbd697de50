#include "tapeflow/ops/random.h"

#include <cmath>
#include <limits>
#include <type_traits>
#include <vector>

#include "src/core/fork.h"
#include "src/core/variable_handle.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/collective/component_number.h"
#include "src/ops/composite.h"
#include "src/ops/math/narrow.h"
#include "src/ops/primitives.h"
#include "src/ops/registry.h"
#include "src/ops/state/require.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/cumulative.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/rearrange.h"
#include "tapeflow/ops/reduction.h"
#include "tapeflow/ops/rounding.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/softmax.h"
#include "tapeflow/ops/sort.h"
#include "tapeflow/ops/variable.h"
#include "tapeflow/scalar/gamma_variate.h"

namespace tapeflow {
namespace internal {
namespace {

Tensor InitialState(uint64_t seed) {
  return Constant<int64_t>({static_cast<int64_t>(seed), 0});
}

const Tensor& DefaultState() {
  // Not by Variable, because the first draw may come inside a trace.
  return Singleton([] {
    const WithoutDeviceScope on_host;
    return Tensor(new VariableHandle(InitialState(0)));
  });
}

TensorType InferNextKey(const OpCall& call, int /*output*/) {
  CheckVariable(call, 0);
  if (call.input(0).type() != TensorType{DType::kInt64, {2}}) {
    Fail("Generator", "the state must be int64[2], got ", call.input(0).type());
  }
  Dims dims = DimsOf(AttributesOf<KeyAttributes>(call).shape);
  dims.push_back(2);
  return {DType::kInt64, RequestedShape(call.op.name, dims)};
}

void BatchKeys(const BatchedCall& batch) {
  const OpCall& call = batch.call;
  const Dims shape =
      Prepend(batch.size, AttributesOf<KeyAttributes>(call).shape);
  Apply({call.op, batch.values, ToList(KeyAttributes{shape}), call.outputs});
}

// 2^64 over the golden ratio. Its small multiples lie far apart modulo 2^64, so
// the examples' counters never run into each other.
constexpr int64_t kExampleStride = static_cast<int64_t>(0x9E3779B97F4A7C15);

// Keys whose counters are `stride` apart, in the shape that `call` asks for.
Tensor KeysAtStride(const OpCall& call, int64_t stride) {
  const TensorType type = InferNextKey(call, 0);
  const Tensor steps = Reshape(Arange(type.shape.num_elements() / 2),
                               {type.shape.num_elements() / 2, 1});
  return Reshape(call.input(0) + steps * Constant<int64_t>({0, stride}),
                 type.shape);
}

void ExpandNextKey(const OpCall& call) {
  call.outputs[0] = KeysAtStride(call, 1);
  Assign(call.input(0),
         call.input(0) + Constant<int64_t>({0, call.outputs[0].size() / 2}));
}

Shape DrawnShape(const OpCall& call, absl::Span<const int64_t> shape) {
  const Tensor& key = call.input(0);
  if (key.dtype() != DType::kInt64 || key.rank() == 0 || key.shape()[-1] != 2) {
    Fail(call.op.name, "keys must be pairs of int64, got ", key.type());
  }
  Dims dims = DimsOf(shape);
  RequestedShape(call.op.name, dims);
  dims.insert(dims.begin(), key.shape().begin(), key.shape().end() - 1);
  return Shape(dims, call.op.name);
}

TensorType InferDraw(const OpCall& call, int /*output*/) {
  const auto [shape, dtype] = AttributesOf<DrawAttributes>(call);
  if (dtype != DType::kFloat32 && dtype != DType::kFloat64) {
    // The functions that draw narrow numbers round those of float32.
    Fail(call.op.name,
         "needs a floating dtype, and computes in float32 or float64, not ",
         dtype);
  }
  return {dtype, DrawnShape(call, shape)};
}

TensorType InferInteger(const OpCall& call, int /*output*/) {
  const auto [shape, low, high] = AttributesOf<RandomIntegerAttributes>(call);
  if (low >= high) {
    Fail(call.op.name, "low must be less than high, got ", low, " and ", high);
  }
  return {DType::kInt64, DrawnShape(call, shape)};
}

constexpr OpDef DrawOp(const char* name) {
  return {.name = name, .infer = InferDraw, .batch = BatchLeadingAxes};
}

Tensor Draw(const OpDef& op, Attributes attributes,
            const Generator* generator) {
  // The state has the type of a key. A refused call must not use one up.
  op.infer({op, {&DefaultState()}, attributes, {}}, 0);
  const Tensor key = NextKey(generator);
  return Apply(op, {&key}, attributes);
}

Tensor UniformLike(const Tensor& x, const Tensor& key, DType dtype) {
  return Composite(x, key, [&](const Tensor& x, const Tensor& key) {
    RequestedShape(kRandomUniform.name, x.shape());
    return Apply(kRandomUniform, {&key}, {x.shape(), dtype});
  });
}

// Draws in float32 would make no event rarer than 2⁻²³.
Tensor FineUniformLike(const Tensor& x, DiscreteOptions options) {
  return UniformLike(x, NextKey(options.generator), DType::kFloat64);
}

TensorType InferGammaQuantile(const OpCall& call, int /*output*/) {
  const Tensor& a = call.input(0);
  const Tensor& u = call.input(1);
  if (a.dtype() != DType::kFloat64 || u.dtype() != DType::kFloat64 ||
      !MayEqual(a.shape(), u.shape())) {
    Fail(call.op.name, "needs float64 tensors of one shape, got ", a.type(),
         " and ", u.type());
  }
  return a.type();
}

// In float64, with its derivatives, which Require alone would not pass on.
Tensor CheckedConcentration(const char* who, const Tensor& concentration) {
  CheckFloating(who, concentration);
  const Tensor a = Cast(concentration, DType::kFloat64);
  const Tensor checked =
      Require(who, a, a >= gamma_variate::kLeastConcentration && IsFinite(a),
              gamma_variate::kRequirement);
  return Where(checked > 0, a, 1);
}

Tensor LogGammaDraws(const Tensor& a, DiscreteOptions options) {
  return gamma_variate::LogVariate(
      a, FineUniformLike(a, options) + gamma_variate::kHalfStep,
      []<class Op>(Op, const auto&... operands) {
        if constexpr (std::is_same_v<Op, gamma_variate::Quantile>) {
          return Apply(kGammaQuantile, {&operands...});
        } else {
          return Map<Op>(operands...);
        }
      });
}

// The next key, with a seed of its own for each component that `x` is on. The
// seeds are far apart, so that nearby seeds of the user's share no stream.
Tensor NextKeyOfComponent(const Tensor& x, const Generator* generator) {
  constexpr auto kSeedStride = static_cast<int64_t>(0xD1B54A32D192ED03);
  const Tensor number = ComponentNumber(x);
  const Tensor shift = [&] {
    const WithoutDeviceScope no_scope;
    return number * Constant<int64_t>({kSeedStride, 0});
  }();
  return NextKey(generator) + shift;
}

}  // namespace

constinit const Schema<DrawAttributes> kRandomUniform(DrawOp("RandomUniform"));
constinit const Schema<DrawAttributes> kRandomNormal(DrawOp("RandomNormal"));
constinit const Schema<RandomIntegerAttributes> kRandomInteger(
    {.name = "RandomInteger",
     .infer = InferInteger,
     .batch = BatchLeadingAxes});

constinit const OpDef kGammaQuantile = {.name = "GammaQuantile",
                                        .num_inputs = 2,
                                        .infer = InferGammaQuantile,
                                        .batch = BatchLeadingAxes,
                                        .may_fail = false};

constinit const Schema<KeyAttributes> kNextKey({
    .name = "NextKey",
    .infer = InferNextKey,
    .batch = BatchKeys,
    .expand = ExpandNextKey,
    .num_variables = 1,
    .differs_by_example = true,
});

// A saved function may hold BeginDraws and EndDraws, which lend a generator's
// state to a loop or a branch as a plain value. Outside Vmap these two are a
// read and an assignment.
constinit const Schema<KeyAttributes> kBeginDraws({
    .name = "BeginDraws",
    .infer = InferNextKey,
    .batch = BatchKeys,
    .expand =
        [](const OpCall& call) {
          call.outputs[0] = KeysAtStride(call, kExampleStride);
        },
    .num_variables = 1,
    .differs_by_example = true,
});

constinit const OpDef kEndDraws = {
    .name = "EndDraws",
    .num_inputs = 2,
    .num_outputs = 0,
    .infer =
        [](const OpCall& call, int) {
          CheckVariable(call, 0);
          return call.input(0).type();
        },
    // The generator goes on from where the last example stopped.
    .batch =
        [](const BatchedCall& batch) {
          if (batch.size > 0)
            EndDraws(*batch.values[0],
                     Reshape(Slice(*batch.values[1], 0, -1, batch.size), {2}));
        },
    .expand = [](const OpCall& call) { Assign(call.input(0), call.input(1)); },
    .num_variables = 1,
};

void AddRandomOps(OpRegistry& ops) {
  ops.Add({&kNextKey, &kBeginDraws, &kEndDraws, &kRandomUniform, &kRandomNormal,
           &kRandomInteger, &kGammaQuantile, &kComponentNumber});
  ops.AddFunction("RandomUniform", RandomUniform, {"shape"});
  ops.AddFunction("RandomNormal", RandomNormal, {"shape"});
  ops.AddFunction("RandomInteger", RandomInteger, {"low", "high", "shape"});
  ops.AddFunction("RandomGamma", RandomGamma);
  ops.AddFunction("RandomLogGamma", RandomLogGamma);
  ops.AddFunction("RandomBeta", RandomBeta);
  ops.AddFunction("RandomDirichlet", RandomDirichlet);
  ops.AddFunction("Dropout", Dropout, {"rate"});
}

Tensor NextKey(const Generator* generator) {
  return Apply(kNextKey,
               {generator != nullptr ? &generator->state : &DefaultState()},
               KeyAttributes());
}

Tensor BeginDraws(const Tensor& state) {
  return Apply(kBeginDraws, {&state}, KeyAttributes());
}

void EndDraws(const Tensor& state, const Tensor& value) {
  Apply({kEndDraws, {&state, &value}, {}, {}});
}

}  // namespace internal

Generator::Generator(uint64_t seed)
    : state(Variable(internal::InitialState(seed))) {}

Generator DefaultGenerator() {
  Generator generator(0);
  generator.state = internal::DefaultState();
  return generator;
}

void SetSeed(uint64_t seed) {
  Assign(internal::DefaultState(), internal::InitialState(seed));
}

Tensor RandomUniform(absl::Span<const int64_t> shape, RandomOptions options) {
  if (const RandomOptions wide = internal::ComputedOptions(options);
      wide.dtype != options.dtype) {
    // The nearest narrow number might be 1.
    const double below_one = 1 - internal::EpsilonOf(options.dtype) / 2;
    return Cast(Minimum(RandomUniform(shape, wide), below_one), options.dtype);
  }
  return internal::Draw(internal::kRandomUniform,
                        ToList(internal::DrawAttributes{shape, options.dtype}),
                        options.generator);
}

Tensor RandomNormal(absl::Span<const int64_t> shape, RandomOptions options) {
  if (const RandomOptions wide = internal::ComputedOptions(options);
      wide.dtype != options.dtype)
    return Cast(RandomNormal(shape, wide), options.dtype);
  return internal::Draw(internal::kRandomNormal,
                        ToList(internal::DrawAttributes{shape, options.dtype}),
                        options.generator);
}

Tensor RandomInteger(int64_t low, int64_t high, absl::Span<const int64_t> shape,
                     DiscreteOptions options) {
  return internal::Draw(
      internal::kRandomInteger,
      ToList(internal::RandomIntegerAttributes{shape, low, high}),
      options.generator);
}

Tensor RandomBernoulli(const Tensor& p, DiscreteOptions options) {
  internal::CheckFloating("RandomBernoulli", p);
  const Tensor chance = Cast(StopGradient(p), DType::kFloat64);
  const Tensor checked =
      internal::Require("RandomBernoulli", chance, !IsNan(chance),
                        "probabilities that are not NaN");
  return internal::FineUniformLike(p, options) < checked;
}

// Inverts the distribution function. A class of weight 0 adds no step to it.
Tensor RandomCategorical(const Tensor& logits, DiscreteOptions options) {
  internal::CheckFloating("RandomCategorical", logits);
  if (logits.rank() == 0 || logits.shape().size_or_unknown(-1) == 0) {
    internal::Fail("RandomCategorical",
                   "needs a last axis of one class or more, got ",
                   logits.type());
  }
  const Tensor cumulative =
      CumSum(Softmax(Cast(StopGradient(logits), DType::kFloat64)));
  const Tensor sum =
      Slice(cumulative, -1, -1, std::numeric_limits<int64_t>::max());
  const Tensor total =
      internal::Require("RandomCategorical", sum, sum > 0,
                        "rows with no NaN and a logit above -inf, whose "
                        "probabilities add up to 1");
  const Tensor point = total * internal::FineUniformLike(total, options);
  return Sum(!(point < cumulative), {-1});
}

Tensor RandomPermutation(int64_t n, DiscreteOptions options) {
  return ArgSort(
      RandomUniform(internal::RequestedShape("RandomPermutation", {n}),
                    {DType::kFloat64, options.generator}));
}

Tensor RandomGamma(const Tensor& concentration, DiscreteOptions options) {
  const Tensor a = internal::CheckedConcentration("RandomGamma", concentration);
  return Cast(Exp(internal::LogGammaDraws(a, options)), concentration.dtype());
}

Tensor RandomLogGamma(const Tensor& concentration, DiscreteOptions options) {
  const Tensor a =
      internal::CheckedConcentration("RandomLogGamma", concentration);
  return Cast(internal::LogGammaDraws(a, options), concentration.dtype());
}

// A beta or Dirichlet draw is the share of each gamma draw in their sum. That
// is found from their logarithms, since all of them may underflow.
Tensor RandomBeta(const Operand& a, const Operand& b, DiscreteOptions options) {
  constexpr const char* kName = "RandomBeta";
  const Tensor* given = a.tensor() != nullptr ? a.tensor() : b.tensor();
  const DType dtype = given != nullptr ? given->dtype() : DType::kFloat64;
  if (given != nullptr) internal::CheckFloating(kName, *given);
  if (internal::IsNarrow(dtype)) {
    const internal::Widening wide(kName, *given);
    return wide.Round(
        RandomBeta(wide.OfOperand(a), wide.OfOperand(b), options));
  }
  const Tensor first = internal::TensorOf(kName, a, dtype);
  const Tensor second = internal::TensorOf(kName, b, dtype);
  internal::CheckSameDType(kName, first, second);
  const Tensor pairs =
      internal::Composite(first, second, [&](const Tensor& p, const Tensor& q) {
        const Shape shape =
            internal::BroadcastShapes(kName, p.shape(), q.shape());
        return Stack({BroadcastTo(p, shape), BroadcastTo(q, shape)});
      });
  const std::vector<Tensor> logs = Unstack(internal::LogGammaDraws(
      internal::CheckedConcentration(kName, pairs), options));
  return Cast(Sigmoid(logs[0] - logs[1]), dtype);
}

Tensor RandomDirichlet(const Tensor& concentrations, DiscreteOptions options) {
  if (concentrations.rank() == 0 ||
      concentrations.shape().size_or_unknown(-1) == 0) {
    internal::Fail("RandomDirichlet",
                   "needs a last axis of one entry or more, got ",
                   concentrations.type());
  }
  const Tensor a =
      internal::CheckedConcentration("RandomDirichlet", concentrations);
  return Cast(Softmax(internal::LogGammaDraws(a, options)),
              concentrations.dtype());
}

Tensor Dropout(const Tensor& x, double rate, DiscreteOptions options) {
  internal::CheckFloating("Dropout", x);
  if (std::isnan(rate) || rate < 0 || rate > 1)
    internal::Fail("Dropout", "the rate must be from 0 to 1, got ", rate);
  if (rate == 0) return internal::Snapshot(x);
  const Tensor kept = internal::UniformLike(
                          x, internal::NextKeyOfComponent(x, options.generator),
                          DType::kFloat32) >= rate;
  return Where(kept, x * (rate < 1 ? 1 / (1 - rate) : 1), 0);
}

}  // namespace tapeflow
