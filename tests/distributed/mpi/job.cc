// A job for failures.sh, which trains with checkpoints and meets a fault:
//   job CHECKPOINT [kill|throw|return]
// The fault strikes rank 1 between two checkpoints.

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <stdexcept>
#include <string>
#include <utility>

#include "tapeflow/device/mpi.h"
#include "tests/device/mlp_training.h"

int main(int argc, char** argv) {
  using namespace tapeflow;  // NOLINT(google-build-using-namespace)
  namespace mlp = testing::mlp;
  if (argc < 2) return 2;
  const std::string path = argv[1];
  const std::string fault = argc > 2 ? argv[2] : "";

  const Group group = MpiGroup();
  SetSeed(1);
  const mlp::Examples data = mlp::RandomExamples(288);
  const mlp::Network network = Variable(Broadcast(mlp::RandomMlp(), group));
  const optim::Adam adam(network);
  const auto checkpoint = std::pair(network, adam.state());
  if (group.is_leader() && std::filesystem::exists(path))
    LoadInto(path, checkpoint);
  Assign(checkpoint, Broadcast(checkpoint, group));

  const auto train = Trace(mlp::TrainingStep(network, adam, group));
  const auto first = adam.state().step.item<int64_t>();
  if (group.is_leader())
    std::cout << group.size() << " ranks from step " << first << '\n'
              << std::flush;
  const nn::Batches batches(data, 24, {.group = group});
  for (int64_t step = first; step < batches.size(); ++step) {
    if (step == 6 && group.ranks().item<int64_t>() == 1) {
      if (fault == "kill") std::raise(SIGKILL);
      if (fault == "throw") throw std::runtime_error("a fault on rank 1");
      if (fault == "return") return 0;
    }
    train(batches[step]);
    if (step % 4 == 3 && group.is_leader()) SaveAll(path, checkpoint);
  }
}
