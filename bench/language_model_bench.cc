// Runs the steps of examples/lora for language_model.py, which takes turns with
// PyTorch. It answers each line of its input with a line of numbers:
//
//   train traced|eager BATCH LENGTH   makes a step; no numbers
//   decode traced|eager CAPACITY      the same, with a prompt of 32 tokens
//   threads COUNT                     no numbers
//   run COUNT                         a step's seconds, and its CPU seconds
//   peak                              the most bytes that were ever resident
//   profile COUNT                     prints the ops of that many steps

#include <tapeflow/tapeflow.h>

#include <chrono>
#include <cstdint>
#include <ctime>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <string>

#include "examples/common/flags.h"
#include "examples/lora/steps.h"

namespace lora {
namespace {

constexpr int64_t kRank = 8;
constexpr int64_t kPrompt = 32;

template <class T>
T Next() {
  T value = {};
  if (!(std::cin >> value)) throw std::runtime_error("a command is cut short");
  return value;
}

// Unlike getrusage, this does not count what the parent had before it forked.
int64_t PeakBytes() {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("VmHWM:")) return 1024 * std::stoll(line.substr(6));
  }
  throw std::runtime_error("this system does not tell the peak memory");
}

class Session {
 public:
  explicit Session(const LanguageModel& model) : model_(model) {}

  void Obey(const std::string& command) {
    if (command == "train" || command == "decode") {
      MakeStep(command == "train");
    } else if (command == "threads") {
      tapeflow::SetNumThreads(Next<int>());
    } else if (command == "run") {
      Time(Next<int>());
    } else if (command == "peak") {
      std::cout << PeakBytes();
    } else if (command == "profile") {
      const tapeflow::Profiler profiler;
      Time(Next<int>());
      std::cerr << profiler;
    } else {
      throw std::runtime_error("unknown command '" + command + "'");
    }
    std::cout << '\n' << std::flush;
  }

 private:
  void MakeStep(bool trains) {
    const bool is_traced = Next<std::string>() == "traced";
    const Adapter adapter = model_.NewAdapter(kRank);
    const auto random_tokens = [&](int64_t batch, int64_t length) {
      return tapeflow::RandomInteger(0, model_.config().vocabulary,
                                     {batch, length});
    };
    if (trains) {
      const auto batch = Next<int64_t>();
      tokens_ = random_tokens(batch, Next<int64_t>() + 1);
      step_ = TrainingStep(model_, adapter, 1e-4);
    } else {
      tokens_ = random_tokens(1, 1);
      step_ = DecodingStep(model_, adapter, Next<int64_t>());
      step_(random_tokens(1, kPrompt));
    }
    if (is_traced) step_ = tapeflow::Trace(step_);
  }

  void Time(int count) const {
    const auto start = std::chrono::steady_clock::now();
    const std::clock_t cpu_start = std::clock();
    for (int i = 0; i < count; ++i) Max(step_(tokens_)).item<float>();
    const std::chrono::duration<double> seconds =
        std::chrono::steady_clock::now() - start;
    std::cout << seconds.count() / count << ' '
              << static_cast<double>(std::clock() - cpu_start) /
                     CLOCKS_PER_SEC / count;
  }

  const LanguageModel& model_;
  Step step_;
  Tensor tokens_;
};

}  // namespace
}  // namespace lora

int main(int argc, char** argv) {
  std::string folder;
  std::string dtype = "float32";
  examples::Flags flags("tapeflow-language-model-bench");
  flags.AddOperand("FOLDER", folder);
  flags.AddText("--dtype", "DTYPE", dtype);
  return flags.Run(argc, argv, [&] {
    lora::Config config = lora::ReadConfig(folder + "/config.json");
    config.dtype = lora::DTypeNamed(dtype);
    const auto model = lora::LoadModel(config, folder);
    lora::Session session(*model);
    for (std::string command; std::cin >> command;) session.Obey(command);
    return true;
  });
}
