// Each op takes any number of tensors of one dtype, so that a whole tree of
// gradients cuts a graph once and travels in buckets.

#include "src/ops/collective/collective.h"

#include <algorithm>
#include <map>
#include <utility>

#include "src/core/built_ins.h"
#include "src/core/device.h"
#include "src/core/host.h"
#include "src/core/placement.h"
#include "src/ops/batching.h"
#include "src/ops/checks.h"
#include "src/ops/collective/component_number.h"
#include "src/ops/registry.h"
#include "tapeflow/ops/placement.h"

namespace tapeflow {
namespace internal {
namespace {

bool IsAlongAxis(const Collective& collective) {
  return collective.kind == Collective::Kind::kAllGather ||
         collective.kind == Collective::Kind::kReduceScatter;
}

void CheckSummable(const char* name, const Collective& collective,
                   const Tensor& x) {
  if (collective.mean && !IsDifferentiable(x.dtype()))
    Fail(name,
         "a mean needs a floating dtype, such as float32 or float64, got ",
         x.type());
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

constexpr Schema<CollectiveAttributes> CollectiveOp(const char* name,
                                                    bool adds) {
  return Schema<CollectiveAttributes>({.name = name,
                                       .num_inputs = kVariadic,
                                       .num_outputs = kVariadic,
                                       .infer = InferCollective,
                                       .batch = BatchCollective,
                                       .run = RunCollective,
                                       .linearity = Linearity::kLinear,
                                       .crosses_devices = true,
                                       .takes_narrow = !adds});
}

const OpDef& OpOf(const Collective& collective) {
  return kCollectives[static_cast<int>(collective.kind)];
}

}  // namespace

constinit const std::array<Schema<CollectiveAttributes>, 4> kCollectives = {
    CollectiveOp("AllReduce", /*adds=*/true),
    CollectiveOp("Broadcast", /*adds=*/false),
    CollectiveOp("AllGather", /*adds=*/false),
    CollectiveOp("ReduceScatter", /*adds=*/true)};

void AddCollectiveOps(OpRegistry& ops) {
  for (const OpDef& op : kCollectives) ops.Add({&op});
}

Communicator::Communicator(int size, int first_rank, Device device)
    : size_(size), first_rank_(first_rank), device_(std::move(device)) {
  if (first_rank > 0) SetProcessRank(first_rank);
  // This calls no op, since a trace that is running would record it.
  const WithoutDeviceScope no_scope;
  AbstractDevice& target = *device_.shared();
  std::vector<Tensor> numbers(std::max(1, target.num_components()));
  int64_t rank = first_rank;
  for (Tensor& number : numbers) {
    number = FromMemory("Group", {DType::kInt64, {}}, &rank);
    ++rank;
  }
  ranks_ = target.num_components() > 0 ? target.Pack(Borrow(numbers))
                                       : Transfer("Group", numbers[0], target);
}

Tensor Communicator::ForEachRank(absl::FunctionRef<Tensor(int)> make) const {
  std::vector<Tensor> values(device_.shared()->num_components());
  if (values.empty()) return make(first_rank_);
  for (int rank = first_rank_; Tensor & value : values) value = make(rank++);
  return Pack(values, device_);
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

}  // namespace internal

Group::Group(const Device& device)
    : communicator_(internal::kBuiltIns.make_device_communicator(device)) {}

int Group::size() const { return communicator_->size(); }
const Tensor& Group::ranks() const { return communicator_->ranks(); }
const Device& Group::device() const { return communicator_->device(); }
bool Group::is_leader() const { return communicator_->first_rank() == 0; }

}  // namespace tapeflow
