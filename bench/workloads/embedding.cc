// A training step on a large table, of which it reads and writes a few rows.

#include <cstdint>

#include "bench/workloads/workloads.h"

namespace tapeflow::bench {
namespace {

constexpr double kTableRate = 0.1;

// `rows` is [bags, rows of a bag, width].
Tensor BagLoss(const Tensor& rows, const Tensor& weights,
               const Tensor& labels) {
  return Mean(SigmoidCrossEntropy(MatMul(Sum(rows, {1}), weights), labels));
}

}  // namespace

Task EmbeddingTask(Mode mode, Scale scale) {
  const int64_t size = scale(200'000);
  const int64_t width = scale(64);
  const int64_t bags = scale.Work(512);
  const Tensor table = Variable(0.05 * RandomNormal({size, width}));
  const auto train = [=](const Tensor& ids, const Tensor& weights,
                         const Tensor& labels) {
    const Tensor g = Grad(BagLoss)(Embedding(table, ids), weights, labels);
    Assign(table, ScatterAdd(table, ids, -kTableRate * g));
  };
  const Tensor ids = RandomInteger(0, size, {bags, 8});
  const Tensor weights = RandomNormal({width});
  const Tensor labels = Cast(RandomInteger(0, 2, {bags}), DType::kFloat32);
  const Step step = Bind(mode, train, ids, weights, labels);
  // The gradient by the whole table is read off from what a step does to it.
  const auto gradient = [=]() -> Tensors {
    const Tensor before = 1 * table;
    step();
    return {(before - table) / kTableRate};
  };
  return {.step = step,
          .inputs = {table, ids, weights, labels},
          .results = gradient};
}

}  // namespace tapeflow::bench
