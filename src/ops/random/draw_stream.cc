// Taking keys as reads and assignments. A saved function may hold BeginDraws
// and EndDraws, which lend a generator's state to a loop or a branch as a plain
// value. Outside Vmap these two are a read and an assignment.

#include "src/core/variable_handle.h"
#include "src/ops/batching.h"
#include "src/ops/random/random_key.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/creation.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/ops/variable.h"

namespace tapeflow::internal {
namespace {

// 2^64 over the golden ratio. Its small multiples lie far apart modulo 2^64, so
// the examples' counters never run into each other.
constexpr int64_t kExampleStride = static_cast<int64_t>(0x9E3779B97F4A7C15);

// Keys whose counters are `stride` apart, in the shape that `call` asks for.
Tensor SpreadKeys(const OpCall& call, int64_t stride) {
  const TensorType type = kNextKey.infer(call, 0);
  const Tensor steps = Reshape(Arange(type.shape.num_elements() / 2),
                               {type.shape.num_elements() / 2, 1});
  return Reshape(call.input(0) + steps * Constant<int64_t>({0, stride}),
                 type.shape);
}

constinit const Schema<KeyAttributes> kBeginDraws({
    .name = "BeginDraws",
    .infer = [](const OpCall& call,
                int output) { return kNextKey.infer(call, output); },
    .batch = [](const BatchedCall& batch) { kNextKey.batch(batch); },
    .expand =
        [](const OpCall& call) {
          call.outputs[0] = SpreadKeys(call, kExampleStride);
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

}  // namespace

void AddDrawStreamOps(OpRegistry& ops) { ops.Add({&kBeginDraws, &kEndDraws}); }

void ExpandNextKey(const OpCall& call) {
  call.outputs[0] = SpreadKeys(call, 1);
  Assign(call.input(0),
         call.input(0) + Constant<int64_t>({0, call.outputs[0].size() / 2}));
}

Tensor BeginDraws(const Tensor& state) {
  return Apply(kBeginDraws, {&state}, KeyAttributes());
}

void EndDraws(const Tensor& state, const Tensor& value) {
  Apply({kEndDraws, {&state, &value}, {}, {}});
}

}  // namespace tapeflow::internal
