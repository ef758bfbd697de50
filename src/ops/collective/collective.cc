// Each op takes any number of tensors of one dtype, so that a whole tree of
// gradients cuts a graph once and travels in buckets.

#include "src/ops/collective/collective.h"

#include <algorithm>
#include <map>
#include <utility>

#include "src/core/placement.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/registry.h"

namespace tapeflow::internal {
namespace {

bool IsAlongAxis(const Collective& collective) {
  return collective.kind == Collective::Kind::kAllGather ||
         collective.kind == Collective::Kind::kReduceScatter;
}

void CheckSummable(const char* name, const Collective& collective,
                   const Tensor& x) {
  if (collective.mean && !IsFloating(x.dtype()))
    Fail(name, "a mean needs float32 or float64, got ", x.type());
  if (x.dtype() == DType::kBool)
    Fail(name, "cannot add ", x.type(), "; Cast it to an integer dtype");
}

TensorType InferCollective(const OpCall& call, int output) {
  return ResultTypeOf(CollectiveOf(call.op, call.attributes),
                      call.input(output), GroupOf(call.attributes).size());
}

void BatchCollective(const BatchedCall& batch) {
  const Collective collective =
      CollectiveOf(batch.call.op, batch.call.attributes);
  // An axis that counts from the end stays as it is.
  IsAlongAxis(collective) && collective.axis >= 0 ? BatchAlongAxes(batch)
                                                  : BatchLeadingAxes(batch);
}

void RunCollective(const OpCall& call) {
  const WithoutDeviceScope no_scope;
  GroupOf(call.attributes)
      .shared()
      ->Run(CollectiveOf(call.op, call.attributes), call.inputs, call.outputs);
}

constexpr Schema<CollectiveAttributes> CollectiveOp(const char* name) {
  return Schema<CollectiveAttributes>({.name = name,
                                       .num_inputs = kVariadic,
                                       .num_outputs = kVariadic,
                                       .infer = InferCollective,
                                       .batch = BatchCollective,
                                       .run = RunCollective,
                                       .linearity = Linearity::kLinear,
                                       .crosses_devices = true});
}

const OpDef& OpOf(const Collective& collective) {
  return kCollectives[static_cast<int>(collective.kind)];
}

}  // namespace

constinit const std::array<Schema<CollectiveAttributes>, 4> kCollectives = {
    CollectiveOp("AllReduce"), CollectiveOp("Broadcast"),
    CollectiveOp("AllGather"), CollectiveOp("ReduceScatter")};

void AddCollectiveOps(OpRegistry& ops) {
  for (const OpDef& op : kCollectives) ops.Add({&op});
}

const char* NameOf(const Collective& collective) {
  return OpOf(collective).name;
}

TensorType ResultTypeOf(const Collective& collective, const Tensor& x,
                        int ranks) {
  const char* name = NameOf(collective);
  Dims dims = DimsOf(x.shape());
  switch (collective.kind) {
    case Collective::Kind::kAllReduce:
      CheckSummable(name, collective, x);
      break;
    case Collective::Kind::kBroadcast:
      if (collective.root < 0 || collective.root >= ranks) {
        Fail(name, "the root must be a rank from 0 to ", ranks - 1, ", got ",
             collective.root);
      }
      break;
    case Collective::Kind::kAllGather: {
      int64_t& size = dims[NormalizeAxis(name, collective.axis, x.shape())];
      if (size != kUnknownDim && __builtin_mul_overflow(size, ranks, &size))
        Fail(name, ranks, " tensors of ", x.type(), " are too many to join");
      break;
    }
    case Collective::Kind::kReduceScatter: {
      CheckSummable(name, collective, x);
      int64_t& size = dims[NormalizeAxis(name, collective.axis, x.shape())];
      if (size == kUnknownDim) break;
      if (size % ranks != 0) {
        Fail(name, "axis ", collective.axis, " of ", x.type(),
             " must be a multiple of the number of ranks, ", ranks);
      }
      size /= ranks;
    }
  }
  return {x.dtype(), Shape(dims, name)};
}

Collective CollectiveOf(const OpDef& op, Attributes attributes) {
  const auto given = FromList<CollectiveAttributes>(attributes);
  const auto& schema = static_cast<const Schema<CollectiveAttributes>&>(op);
  return {.kind = static_cast<Collective::Kind>(&schema - kCollectives.data()),
          .axis = given.axis,
          .root = given.root,
          .mean = given.mean,
          .order = given.order};
}

Group GroupOf(Attributes attributes) {
  return Group(std::static_pointer_cast<const Communicator>(
      FromList<CollectiveAttributes>(attributes).group->shared_from_this()));
}

std::vector<Tensor> ApplyCollective(const Collective& collective,
                                    const Group& group,
                                    std::vector<Tensor> tensors) {
  const auto attributes = ToList(
      CollectiveAttributes{collective.axis, collective.root, collective.mean,
                           collective.order, group.shared().get()});
  std::map<DType, std::vector<Tensor*>> by_dtype;
  for (Tensor& tensor : tensors) by_dtype[tensor.dtype()].push_back(&tensor);
  for (const auto& [dtype, places] : by_dtype) {
    const InputList inputs(places.begin(), places.end());
    TensorList outputs(inputs.size());
    Apply({OpOf(collective), inputs, attributes, absl::MakeSpan(outputs)});
    for (size_t i = 0; i < places.size(); ++i)
      *places[i] = std::move(outputs[i]);
  }
  return tensors;
}

}  // namespace tapeflow::internal
