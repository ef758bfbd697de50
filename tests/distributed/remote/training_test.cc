// The `mlp` workload on a parallel device that spans two worker processes.

#include <csignal>
#include <future>
#include <optional>

#include "tests/device/mlp_training.h"
#include "tests/distributed/remote/remote_testing.h"
#include "tests/distributed/remote/worker_process.h"

namespace tapeflow::testing::training_test {
namespace {

using mlp::Network;

constexpr int64_t kExamplesInBatch = 128;
constexpr int kTrainingSteps = 8;

// The last batches are held out.
struct Problem {
  Problem() {
    SetSeed(8);
    initial = mlp::RandomMlp();
    std::tie(x, labels) =
        mlp::RandomExamples((kTrainingSteps + 4) * kExamplesInBatch);
  }

  double Accuracy(const Network& network) const {
    const auto held_out = [](const Tensor& all) {
      return Slice(all, 0, kTrainingSteps * kExamplesInBatch, all.shape()[0]);
    };
    const Tensor guesses =
        ArgMax(mlp::Logits(CopyTo(network, Device()), held_out(x)));
    return Mean(Cast(guesses == held_out(labels), DType::kFloat64))
        .item<double>();
  }

  Network initial;
  Tensor x;
  Tensor labels;
};

// Each rank of `device` takes its share of each batch.
class Training {
 public:
  Training(const Problem& problem, const Device& device, bool traced)
      : problem_(problem),
        group_(device),
        network_(Variable(CopyTo(problem.initial, device))),
        adam_(network_),
        step_(mlp::TrainingStep(network_, adam_, group_)) {
    if (traced) step_ = Trace(step_);
  }

  // Gives the gradients.
  Network Step(int step) const {
    return step_({Share(problem_.x, step), Share(problem_.labels, step)});
  }
  void Steps(int first, int end) const {
    for (int step = first; step < end; ++step) Step(step);
  }

  const Network& network() const { return network_; }
  auto state() const { return std::tuple(network_, adam_.state()); }

 private:
  Tensor Share(const Tensor& all, int step) const {
    const int64_t size = kExamplesInBatch / group_.size();
    std::vector<Tensor> shares;
    for (int rank = 0; rank < group_.size(); ++rank) {
      const int64_t start = step * kExamplesInBatch + rank * size;
      shares.push_back(Slice(all, 0, start, start + size));
    }
    return shares.size() == 1 ? shares[0] : Pack(shares, group_.device());
  }

  const Problem& problem_;
  Group group_;
  Network network_;
  optim::Adam adam_;
  std::function<Network(const mlp::Examples&)> step_;
};

ParallelDevice BothWorkers(const Context& context) {
  return ParallelDevice({context.device("/job:worker/task:0"),
                         context.device("/job:worker/task:1")});
}

double LargestDifference(const Network& a, const Network& b) {
  const std::vector<Tensor> left = internal::Flatten(CopyTo(a, Device()));
  const std::vector<Tensor> right = internal::Flatten(CopyTo(b, Device()));
  std::vector<Tensor> differences;
  differences.reserve(left.size());
  for (size_t i = 0; i < left.size(); ++i)
    differences.push_back(Reshape(Abs(left[i] - right[i]), {-1}));
  return Max(Concat(differences, 0)).item<float>();
}

// Of one component, once the others are seen to be the same.
Network Replica(const Network& network, const Device& device) {
  const auto component = [&](int rank) {
    return MapTree([&](const Tensor& x) { return Unpack(x, device)[rank]; },
                   network);
  };
  CHECK(LargestDifference(component(0), component(1)) == 0);
  return component(0);
}

TEST_CASE("Two workers train as one device does") {
  const bool traced = GENERATE(false, true);
  const Problem problem;
  const WorkerProcess first;
  const WorkerProcess second;
  const ParallelDevice both = BothWorkers(
      Context({.cluster = {{"worker", {first.address(), second.address()}}}}));
  const Training alone(problem, Device(), traced);
  const Training together(problem, both, traced);

  const Network expected = alone.Step(0);
  CHECK(Max(Abs(expected[0].weights)).item<float>() > 1e-2);
  CHECK(LargestDifference(Replica(together.Step(0), both), expected) < 1e-6);
  alone.Steps(1, kTrainingSteps);
  together.Steps(1, kTrainingSteps);
  const double accuracy = problem.Accuracy(alone.network());
  CHECK(problem.Accuracy(problem.initial) < 0.2);
  CHECK(accuracy > 0.4);
  // Rounding may tip one example of the 512.
  CHECK(problem.Accuracy(Replica(together.network(), both)) ==
        Catch::Approx(accuracy).margin(0.002));
}

TEST_CASE("Training resumes after a worker is killed in mid-step") {
  const bool traced = GENERATE(false, true);
  const Problem problem;
  const Scratch scratch;
  const WorkerProcess first;
  std::optional<WorkerProcess> second(std::in_place);
  Context context(
      {.cluster = {{"worker", {first.address(), second->address()}}}});
  const ParallelDevice both = BothWorkers(context);
  const Training whole(problem, both, traced);
  whole.Steps(0, 2);
  SaveAll(scratch.file(), whole.state());
  whole.Steps(2, 4);
  const Network uninterrupted =
      CopyTo(Replica(whole.network(), both), Device());

  // It steps without a pause, so the signal finds it within a step.
  std::atomic<bool> is_stepping = false;
  auto stepping = std::async(std::launch::async, [&] {
    return ErrorOf([&] {
      for (;; is_stepping = true) whole.Step(4);
    });
  });
  CHECK(Eventually([&] { return is_stepping.load(); }));
  const std::string address = second->address();
  second->End(SIGKILL);
  CHECK_THAT(stepping.get(),
             IsError(ErrorCode::kUnavailable, {"/job:worker/task:1", address}));
  CHECK(context.IsAlive("/job:worker/task:0", 30));
  CHECK_FALSE(context.IsAlive("/job:worker/task:1", 0.1));

  // One run comes back at its old address, and the other at a new one.
  second.emplace(
      std::vector<std::string>{"--address", traced ? address : "127.0.0.1:0"});
  context.UpdateCluster({{"worker", {first.address(), second->address()}}});
  CHECK(context.IsAlive("/job:worker/task:1", 30));
  CHECK_THAT(
      ErrorOf([&] { whole.Step(4); }),
      IsError(ErrorCode::kDataLoss, {"/job:worker/task:1", "restarted"}));
  const Training resumed(problem, both, traced);
  LoadInto(scratch.file(), resumed.state());
  resumed.Steps(2, 4);
  CHECK(LargestDifference(Replica(resumed.network(), both), uninterrupted) ==
        0);
}

}  // namespace
}  // namespace tapeflow::testing::training_test
