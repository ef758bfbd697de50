// tapeflow-bench: times workloads and prints a line of JSON for each.

#include <absl/strings/numbers.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "bench/models/models.h"
#include "bench/step_timer.h"
#include "bench/stress.h"
#include "bench/workloads/workloads.h"

namespace tapeflow::bench {
namespace {

struct Options {
  std::vector<Workload> workloads;
  std::string mode = "eager";
  std::string clock = "wall";
  std::string save_folder;
  int threads = 1;
  double seconds = 1;
  Scale scale;
  bool stress = false;
};

std::string Usage() {
  std::string usage =
      "usage: tapeflow-bench [WORKLOAD...] [--mode eager|traced] [--threads N] "
      "[--seconds S] [--size PERCENT] [--clock wall|cpu] [--stress] [--save "
      "FOLDER]\n"
      "--stress shows how time and memory grow, in both modes\n"
      "--save writes the inputs and results of a step, and times nothing\n"
      "workloads:";
  for (const Workload& workload : kWorkloads) {
    usage.append(" ").append(workload.name);
  }
  usage += "\nmodels, which run only when named:";
  for (const Workload& model : Models()) usage.append(" ").append(model.name);
  return usage;
}

[[noreturn]] void Refuse(const std::string& problem) {
  throw std::runtime_error(problem + "\n" + Usage());
}

Workload FindWorkload(const std::string& name) {
  for (const Workload& workload : kWorkloads) {
    if (name == workload.name) return workload;
  }
  for (const Workload& model : Models()) {
    if (name == model.name) return model;
  }
  Refuse("no workload is named '" + name + "'");
}

void SetOption(const std::string& flag, const std::string& value,
               Options& options) {
  bool is_valid = false;
  if (flag == "--mode") {
    options.mode = value;
    is_valid = value == "eager" || value == "traced";
  } else if (flag == "--clock") {
    options.clock = value;
    is_valid = value == "wall" || value == "cpu";
  } else if (flag == "--save") {
    options.save_folder = value;
    is_valid = !value.empty();
  } else if (flag == "--threads") {
    is_valid = absl::SimpleAtoi(value, &options.threads) && options.threads > 0;
  } else if (flag == "--seconds") {
    is_valid = absl::SimpleAtod(value, &options.seconds) &&
               std::isfinite(options.seconds) && options.seconds > 0;
  } else if (flag == "--size") {
    is_valid = absl::SimpleAtoi(value, &options.scale.percent) &&
               options.scale.percent > 0;
  } else {
    Refuse("unknown option '" + flag + "'");
  }
  if (!is_valid) Refuse(flag + " cannot be '" + value + "'");
}

Options ParseOptions(const std::vector<std::string>& arguments) {
  Options options;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& argument = arguments[i];
    if (argument == "--stress") {
      options.stress = true;
    } else if (argument.starts_with('-')) {
      SetOption(argument, ++i < arguments.size() ? arguments[i] : "", options);
    } else {
      options.workloads.push_back(FindWorkload(argument));
    }
  }
  if (options.workloads.empty()) {
    options.workloads.assign(std::begin(kWorkloads), std::end(kWorkloads));
  }
  return options;
}

// The first step comes before, so that a traced function is checked when it
// runs on memory that it has already used.
void SaveForCheck(const Task& task, const std::string& prefix) {
  task.step();
  SaveAll(prefix + ".inputs.npz", task.inputs);
  SaveAll(prefix + ".results.npz", task.results());
}

void Run(const Options& options) {
  SetNumThreads(options.threads);
  if (options.stress)
    return Stress(options.workloads, options.scale, options.seconds);
  const Mode mode = options.mode == "traced" ? Mode::kTraced : Mode::kEager;
  for (const Workload& workload : options.workloads) {
    SetSeed(0);
    const Task task = workload.make(mode, options.scale);
    if (options.save_folder.empty()) {
      PrintJsonLine(
          workload.name, options.mode, options.threads,
          TimeStep(task.step, options.seconds,
                   options.clock == "cpu" ? CpuSecondsOf : SecondsOf));
    } else {
      SaveForCheck(
          task, options.save_folder + "/" + workload.name + "." + options.mode);
    }
  }
}

}  // namespace
}  // namespace tapeflow::bench

int main(int argc, char** argv) {
  try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    if (std::ranges::count(arguments, "--help") > 0) {
      std::cout << tapeflow::bench::Usage() << '\n';
    } else {
      tapeflow::bench::Run(tapeflow::bench::ParseOptions(arguments));
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "tapeflow-bench: " << error.what() << '\n';
    return 1;
  }
}
