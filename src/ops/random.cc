#include "tapeflow/ops/random.h"

#include "src/core/variable_handle.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/random_key.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow {
namespace internal {
namespace {

Tensor InitialState(uint64_t seed) {
  return Constant<int64_t>({static_cast<int64_t>(seed), 0});
}

const Tensor& DefaultState() {
  // Not by Variable, because the first draw may come inside a trace.
  static const auto* const state =
      new Tensor(new VariableHandle(InitialState(0)));
  return *state;
}

TensorType InferNextKey(const OpCall& call, int /*output*/) {
  CheckVariable(call, 0);
  if (call.input(0).type() != TensorType{DType::kInt64, {2}}) {
    Fail("Generator", "the state must be int64[2], got ", call.input(0).type());
  }
  Dims dims = call.attribute<Dims>(0);
  dims.push_back(2);
  return {DType::kInt64, RequestedShape(call.op.name, dims)};
}

// Keys of shape [S..., 2] give draws of shape [S..., shape...].
TensorType InferDraw(const OpCall& call, int /*output*/) {
  const Tensor& key = call.input(0);
  if (key.dtype() != DType::kInt64 || key.rank() == 0 || key.shape()[-1] != 2) {
    Fail(call.op.name, "keys must be pairs of int64, got ", key.type());
  }
  const DType dtype = call.attribute<DType>(1);
  if (dtype != DType::kFloat32 && dtype != DType::kFloat64) {
    Fail(call.op.name, "draws float32 or float64, not ", dtype);
  }
  Dims dims = call.attribute<Dims>(0);
  RequestedShape(call.op.name, dims);
  dims.insert(dims.begin(), key.shape().begin(), key.shape().end() - 1);
  return {dtype, Shape(dims, call.op.name)};
}

constexpr const char* kKeyAttributes[] = {"shape"};
constexpr const char* kDrawAttributes[] = {"shape", "dtype"};

constexpr OpDef DrawOp(const char* name) {
  return {.name = name,
          .attribute_names = kDrawAttributes,
          .infer = InferDraw,
          .batch = BatchLeadingAxes};
}

constinit const OpDef kRandomUniform = DrawOp("RandomUniform");
constinit const OpDef kRandomNormal = DrawOp("RandomNormal");

Tensor Draw(const OpDef& op, absl::Span<const int64_t> shape,
            RandomOptions options) {
  const Attribute attributes[] = {DimsOf(shape), options.dtype};
  // The state has the type of a key. A refused call must not use one up.
  InferDraw({op, {&DefaultState()}, attributes, {}}, 0);
  const Tensor key = NextKey(options.generator);
  return Apply(op, {&key}, attributes);
}

}  // namespace

constinit const OpDef kNextKey = {
    .name = "NextKey",
    .attribute_names = kKeyAttributes,
    .infer = InferNextKey,
    .batch =
        [](const BatchedCall& batch) {
          Apply({kNextKey,
                 batch.values,
                 {Prepend(batch.size, batch.call.attribute<Dims>(0))},
                 batch.call.outputs});
        },
    .num_variables = 1,
    .differs_by_example = true,
};

OpDefs RandomOps() { return {&kNextKey, &kRandomUniform, &kRandomNormal}; }

Tensor NextKey(const Generator* generator) {
  const Attribute one_key(std::in_place_type<Dims>);
  return Apply(kNextKey,
               {generator != nullptr ? &generator->state : &DefaultState()},
               {&one_key, 1});
}

}  // namespace internal

Generator::Generator(uint64_t seed)
    : state(Variable(internal::InitialState(seed))) {}

void SetSeed(uint64_t seed) {
  Assign(internal::DefaultState(), internal::InitialState(seed));
}

Tensor RandomUniform(absl::Span<const int64_t> shape, RandomOptions options) {
  return internal::Draw(internal::kRandomUniform, shape, options);
}

Tensor RandomNormal(absl::Span<const int64_t> shape, RandomOptions options) {
  return internal::Draw(internal::kRandomNormal, shape, options);
}

}  // namespace tapeflow
