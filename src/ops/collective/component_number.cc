#include "src/ops/collective/component_number.h"

#include <atomic>
#include <cstdint>
#include <variant>

#include "src/core/ragged.h"
#include "src/ops/batching.h"
#include "tapeflow/ops/reduction.h"

namespace tapeflow::internal {
namespace {

constinit std::atomic<int> process_rank = 0;

constexpr const char* kComponentAttributes[] = {"start", "count"};

}  // namespace

constinit const OpDef kComponentNumber = {
    .name = "ComponentNumber",
    .attribute_names = kComponentAttributes,
    .infer =
        [](const OpCall& call, int) {
          call.attribute<int64_t>(0);
          call.attribute<int64_t>(1);
          return TensorType{DType::kInt64, {}};
        },
    .batch =
        [](const BatchedCall& batch) {
          batch.call.outputs[0] = RepeatAlongBatch(
              Apply(batch.call.op, batch.values, batch.call.attributes),
              batch.size);
        },
};

Tensor ComponentNumber(const Tensor& x) {
  // A transform would take a ragged tensor off its device, a component at a
  // time.
  const Tensor whole = IsRagged(x) ? Sum(x) : x;
  return Apply(kComponentNumber, {&whole}, {int64_t{0}, int64_t{1}});
}

int64_t ComponentNumberHere(Attributes attributes) {
  // Unsigned, since a loaded file may hold any attributes.
  const auto start = static_cast<uint64_t>(std::get<int64_t>(attributes[0]));
  const auto count = static_cast<uint64_t>(std::get<int64_t>(attributes[1]));
  return static_cast<int64_t>(
      start + count * process_rank.load(std::memory_order_relaxed));
}

void SetProcessRank(int rank) {
  process_rank.store(rank, std::memory_order_relaxed);
}

}  // namespace tapeflow::internal
