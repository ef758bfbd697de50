// Trains the classifier on several ranks, each with its share of every batch:
//   fashion-mnist-parallel --devices 2
//   mpirun -n 2 fashion-mnist-parallel
// With --checkpoint it saves after each epoch, and resumes from what it finds.

#include <tapeflow/device/mpi.h>
#include <tapeflow/device/parallel.h>
#include <tapeflow/tapeflow.h>

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <stdexcept>
#include <string>

#include "examples/common/flags.h"
#include "examples/fashion_mnist/images.h"
#include "examples/fashion_mnist/model.h"

namespace fashion_mnist {
namespace {

using tapeflow::Group;

struct Options {
  std::string data = kDefaultDirectory;
  std::string checkpoint;
  int64_t devices = 1;
  int64_t batch = 120;  // Over all ranks, whose number must divide it.
  int64_t epochs = 6;
};

// All that a run needs to go on as if it had never stopped.
struct Progress {
  Network network;
  tapeflow::optim::State optimizer;
  tapeflow::Generator shuffler;
  Tensor epochs;
  TAPEFLOW_FIELDS(network, optimizer, shuffler, epochs);
};

Group ChooseGroup(const Options& options) {
  Group processes = tapeflow::MpiGroup();
  if (options.devices == 1) return processes;
  if (processes.size() > 1 || options.devices > 1024)
    throw std::invalid_argument("--devices takes up to 1024, and no mpirun");
  const tapeflow::Context context(
      {.cpu_devices = static_cast<int>(options.devices)});
  return Group(tapeflow::ParallelDevice(context.devices()));
}

bool Run(const Options& options) {
  const Group group = ChooseGroup(options);
  const Examples train = LoadExamples(options.data, "train");
  const Examples test = LoadExamples(options.data, "t10k");

  const Network network =
      tapeflow::Variable(Broadcast(RandomNetwork(DType::kFloat32), group));
  const tapeflow::optim::Adam adam(network);
  const Progress progress = {network, adam.state(), tapeflow::Generator(1),
                             Variable(tapeflow::Scalar(int64_t{0}))};
  // Only the leader needs to see the file.
  if (group.is_leader() && std::filesystem::exists(options.checkpoint))
    tapeflow::LoadInto(options.checkpoint, progress);
  tapeflow::Assign(progress, Broadcast(progress, group));

  const auto step = tapeflow::Trace([&](const Examples& batch) {
    const auto [loss, gradients] =
        AllReduce(tapeflow::ValueAndGrad(Loss)(network, batch), group,
                  tapeflow::ReduceOp::kMean);
    adam.Step(gradients, loss);
    return loss;
  });

  for (auto epoch = progress.epochs.item<int64_t>(); epoch < options.epochs;) {
    const nn::Batches batches(
        train, options.batch,
        {.generator = &progress.shuffler, .group = group});
    double total = 0;
    for (const Examples& batch : batches) total += step(batch).item<float>();
    Assign(progress.epochs, ++epoch);
    if (!group.is_leader()) continue;
    if (!options.checkpoint.empty())
      tapeflow::SaveAll(options.checkpoint, progress);
    const double accuracy = Accuracy(
        [&](const Tensor& images) { return Logits(network, images); }, test);
    std::printf("epoch %d on %d ranks: loss %.4f, test accuracy %.1f%%\n",
                static_cast<int>(epoch), group.size(),
                total / static_cast<double>(batches.size()), 100 * accuracy);
    std::fflush(stdout);
  }
  return true;
}

}  // namespace
}  // namespace fashion_mnist

int main(int argc, char** argv) {
  fashion_mnist::Options options;
  examples::Flags flags("fashion-mnist-parallel");
  flags.AddText("--data", "DIR", options.data);
  flags.AddText("--checkpoint", "FILE", options.checkpoint);
  flags.AddInteger("--devices", 1, options.devices);
  flags.AddInteger("--batch", 1, options.batch);
  flags.AddInteger("--epochs", 1, options.epochs);
  return flags.Run(argc, argv, [&] { return fashion_mnist::Run(options); });
}
