// Times the traced `cnn` step on single-threaded ranks, and the parts of its
// cost, as a line of JSON. bench/ranks.py runs it:
//   [mpirun -n N] tapeflow-ranks-bench DEVICES BATCH_PER_RANK CALLS

#include <absl/strings/numbers.h>
#include <tapeflow/device/mpi.h>
#include <tapeflow/device/parallel.h>

#include <iostream>
#include <sstream>
#include <utility>
#include <vector>

#include "bench/step_timer.h"
#include "bench/workloads/cnn.h"

namespace tapeflow::bench {
namespace {

// The usual step, in which every rank updates every parameter.
Step ReplicatedStep(const Group& group, const Cnn& initial, const Tensor& x,
                    const Tensor& labels, bool communicates) {
  const Cnn cnn = Variable(initial);
  const optim::Adam adam(cnn);
  const auto train = [=](const Tensor& x, const Tensor& labels) {
    const Cnn own = Grad(CnnLoss)(cnn, x, labels);
    adam.Step(communicates ? AllReduce(own, group, ReduceOp::kMean) : own);
  };
  return Bind(Mode::kTraced, train, x, labels);
}

// Each rank keeps and updates only its rows of the largest matrix.
Step ShardedStep(const Group& group, Cnn initial, const Tensor& x,
                 const Tensor& labels) {
  const auto largest = [](Cnn& cnn) -> Tensor& {
    return cnn.classifier[0].weights;
  };
  largest(initial) = ReduceScatter(largest(initial), group, 0, ReduceOp::kMean);
  const Cnn cnn = Variable(initial);
  const optim::Adam adam(cnn);
  const auto train = [=](const Tensor& x, const Tensor& labels) {
    Cnn whole = cnn;
    largest(whole) = AllGather(largest(whole), group);
    Cnn gradients = Grad(CnnLoss)(whole, x, labels);
    const Tensor rows = ReduceScatter(std::exchange(largest(gradients), {}),
                                      group, 0, ReduceOp::kMean);
    gradients = AllReduce(gradients, group, ReduceOp::kMean);
    largest(gradients) = rows;
    adam.Step(gradients);
  };
  return Bind(Mode::kTraced, train, x, labels);
}

void Run(int devices, int64_t batch, int calls) {
  SetNumThreads(1);
  const Group group =
      devices == 1
          ? MpiGroup()
          : Group(ParallelDevice(Context({.cpu_devices = devices}).devices()));
  const Cnn cnn = Broadcast(RandomCnn({}), group);
  const int64_t rows = batch * group.size();
  const auto [x, labels] =
      nn::Batches(std::pair(RandomNormal({rows, 28, 28, 1}),
                            ArgMax(RandomUniform({rows, 10}))),
                  rows, {.group = group})[0];

  std::ostringstream json;
  const auto time = [&](const char* name, const Step& step) {
    // The ranks start together, even where the step does not make them meet.
    // They must make the same number of calls, so there is no budget of time.
    AllReduce(group.ranks(), group);
    json << '"' << name << "_us\": " << MedianMicroseconds(step, calls) << ", ";
  };
  time("compute", ReplicatedStep(group, cnn, x, labels, false));
  if (group.size() > 1) {
    time("step", ReplicatedStep(group, cnn, x, labels, true));
    time("sharded_step", ShardedStep(group, cnn, x, labels));
    time("all_reduce", [&] { AllReduce(cnn, group, ReduceOp::kMean); });
    time("latency", [&] { AllReduce(cnn.features[0].bias, group); });
  }
  // In a large group every gradient is copied to a bucket, and a rank adds as
  // many numbers as there are parameters.
  std::vector<Tensor> leaves;
  ForEachLeaf([&](const Tensor& w) { leaves.push_back(Reshape(w, {-1})); },
              cnn);
  const Tensor bucket = Concat(leaves);
  const Tensor other = -bucket;
  time("copy", [&] { Concat(leaves); });
  time("add", [&] { Add(bucket, other); });
  if (group.is_leader()) {
    std::cout << '{' << json.str() << "\"ranks\": " << group.size()
              << ", \"bytes\": " << bucket.size() * sizeof(float) << "}\n";
  }
}

}  // namespace
}  // namespace tapeflow::bench

int main(int argc, char** argv) {
  int numbers[3] = {};
  bool is_valid = argc == 4;
  for (int i = 0; is_valid && i < 3; ++i)
    is_valid = absl::SimpleAtoi(argv[i + 1], &numbers[i]) && numbers[i] > 0;
  if (!is_valid) {
    std::cerr << "usage: tapeflow-ranks-bench DEVICES BATCH_PER_RANK CALLS\n";
    return 1;
  }
  try {
    tapeflow::bench::Run(numbers[0], numbers[1], numbers[2]);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "tapeflow-ranks-bench: " << error.what() << '\n';
    return 1;
  }
}
