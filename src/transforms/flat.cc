#include "src/transforms/flat.h"

#include <algorithm>
#include <utility>

#include "src/core/fail.h"
#include "src/core/placement.h"
#include "src/core/read.h"
#include "src/core/variable_handle.h"
#include "src/graph/subgraph.h"
#include "src/tape/rule.h"
#include "tapeflow/ops/elementwise.h"
#include "tapeflow/ops/shape.h"
#include "tapeflow/transforms/tensor_differentiator.h"

namespace tapeflow::internal {
namespace {

// `values` where `mask` is defined, and undefined elsewhere.
Tensors Masked(Leaves values, Leaves mask) {
  Tensors masked(values.size());
  for (size_t i = 0; i < masked.size(); ++i) {
    if (mask[i].defined()) masked[i] = values[i];
  }
  return masked;
}

// `chosen` with its gaps filled from `all`.
Tensors Filling(Tensors chosen, Leaves all) {
  for (size_t i = 0; i < chosen.size(); ++i) {
    if (!chosen[i].defined()) chosen[i] = all[i];
  }
  return chosen;
}

}  // namespace

Tensors Join(std::initializer_list<Leaves> parts) {
  Tensors all;
  for (const Leaves part : parts)
    all.insert(all.end(), part.begin(), part.end());
  return all;
}

Tensors Copy(Inputs inputs) {
  Tensors all;
  for (const Tensor* input : inputs) all.push_back(*input);
  return all;
}

Tensors Snapshots(Leaves leaves) { return MapTree(Snapshot, leaves); }

std::vector<TensorType> TypesOf(Leaves leaves) {
  std::vector<TensorType> types;
  for (const Tensor& leaf : leaves) types.push_back(leaf.type());
  return types;
}

void SetOutputs(const OpCall& call, Tensors outputs) {
  std::move(outputs.begin(), outputs.end(), call.outputs.begin());
}

TensorType InferFromBody(const OpCall& call, int output) {
  return BodyOf(call.attributes).output_type(output);
}

void ReplayBody(const OpCall& call) {
  SetOutputs(call, BodyOf(call.attributes)(Copy(call.inputs)));
}

Tensors FillFloating(Leaves derivatives, Leaves values) {
  Tensors filled(values.size());
  for (size_t i = 0; i < filled.size(); ++i) {
    if (IsDifferentiable(values[i].dtype()))
      filled[i] = OrZeros(derivatives[i], values[i].type());
  }
  return filled;
}

Tensors PullBack(FlatBody f, Leaves x, Leaves wanted, Leaves dy,
                 const GradOptions& options, BodyReach* reach) {
  ReversePass pass("Vjp", options);
  Tensors chosen = Masked(x, wanted);
  pass.WatchAll(chosen);
  Tensors y = Masked(f(Filling(chosen, x)), dy);
  pass.Finish(y);
  return Unflatten(chosen, pass.Pull(Flatten(Copy(dy)), reach));
}

std::pair<Tensors, Tensors> PushForward(FlatBody f, Leaves x, Leaves dx,
                                        const GradOptions& options,
                                        bool may_be_singular) {
  ForwardPass pass(options, may_be_singular);
  Tensors inputs = Copy(x);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (dx[i].defined()) pass.Seed(nullptr, inputs[i], dx[i]);
  }
  Tensors y = f(inputs);
  Tensors dy(y.size());
  for (size_t i = 0; i < y.size(); ++i) {
    if (y[i].defined()) dy[i] = pass.Split(y[i]);
  }
  Tensors floating = FillFloating(dy, y);
  return {std::move(y), std::move(floating)};
}

Tensors SelectExamples(const Tensor& predicates, Leaves if_true,
                       Leaves if_false) {
  Tensors selected;
  for (size_t i = 0; i < if_true.size(); ++i) {
    Dims dims(if_true[i].shape().size(), 1);
    dims[0] = predicates.size();
    selected.push_back(
        Where(Reshape(predicates, dims), if_true[i], if_false[i]));
  }
  return selected;
}

Tensor CheckedPredicate(const char* op, const Tensor& predicate) {
  if (predicate.dtype() != DType::kBool || predicate.size() != 1) {
    Fail(op, "the condition must be one bool, got ", predicate.type(),
         "; reduce it with Any or All, or choose by element with Where");
  }
  return Reshape(predicate, {});
}

std::optional<bool> Decision(const Tensor& predicate) {
  if (!HasValues(predicate)) return std::nullopt;
  if (!DevicesInUse()) return predicate.item<bool>();
  std::optional<bool> decision;
  for (const Tensor& part : HostValues(predicate, "item")) {
    const bool holds = part.item<bool>();
    if (decision.value_or(holds) != holds) return std::nullopt;
    decision = holds;
  }
  return decision;
}

void CheckCarry(const char* op, Leaves carry, Leaves next) {
  for (size_t i = 0; i < carry.size(); ++i) {
    if (next[i].type() != carry[i].type()) {
      Fail(op, "tensor ", i, " of the carry goes in as ", carry[i].type(),
           " and comes out as ", next[i].type(),
           "; it must keep its shape and dtype");
    }
  }
}

}  // namespace tapeflow::internal
