#include "src/ops/collective/component_number.h"

#include <atomic>
#include <cstdint>

#include "src/core/ragged.h"
#include "src/core/schema.h"
#include "src/ops/batching.h"
#include "tapeflow/ops/reduction.h"

namespace tapeflow::internal {
namespace {

constinit std::atomic<int> process_rank = 0;

}  // namespace

constinit const Schema<ComponentAttributes> kComponentNumber({
    .name = "ComponentNumber",
    .infer = [](const OpCall&, int) { return TensorType{DType::kInt64, {}}; },
    .batch =
        [](const BatchedCall& batch) {
          batch.call.outputs[0] = RepeatAlongBatch(
              Apply(batch.call.op, batch.values, batch.call.attributes),
              batch.size);
        },
    .takes_narrow = true,
});

Tensor ComponentNumber(const Tensor& x) {
  // A transform would take a ragged tensor off its device, a component at a
  // time.
  const Tensor whole = IsRagged(x) ? Sum(x) : x;
  return Apply(kComponentNumber, {&whole}, ComponentAttributes());
}

int64_t ComponentNumberHere(Attributes attributes) {
  // Unsigned, since a loaded file may hold any attributes.
  const auto given = FromList<ComponentAttributes>(attributes);
  const auto start = static_cast<uint64_t>(given.start);
  const auto count = static_cast<uint64_t>(given.count);
  return static_cast<int64_t>(
      start + count * process_rank.load(std::memory_order_relaxed));
}

void SetProcessRank(int rank) {
  process_rank.store(rank, std::memory_order_relaxed);
}

}  // namespace tapeflow::internal
