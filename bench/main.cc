// tapeflow-bench: times workloads and prints a line of JSON for each.

#include <absl/strings/numbers.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "bench/step_timer.h"
#include "bench/stress.h"
#include "bench/workloads/workloads.h"

namespace tapeflow::bench {
namespace {

struct Options {
  std::vector<Workload> workloads;
  std::string mode = "eager";
  int threads = 1;
  double seconds = 1;
  Scale scale;
  bool stress = false;
};

std::string Usage() {
  std::string usage =
      "usage: tapeflow-bench [WORKLOAD...] [--mode eager|traced] [--threads N] "
      "[--seconds S] [--size PERCENT] [--stress]\n"
      "--stress shows how time and memory grow, in both modes\nworkloads:";
  for (const Workload& workload : kWorkloads) {
    usage.append(" ").append(workload.name);
  }
  return usage;
}

[[noreturn]] void Refuse(const std::string& problem) {
  throw std::runtime_error(problem + "\n" + Usage());
}

Workload FindWorkload(const std::string& name) {
  for (const Workload& workload : kWorkloads) {
    if (name == workload.name) return workload;
  }
  Refuse("no workload is named '" + name + "'");
}

void SetOption(const std::string& flag, const std::string& value,
               Options& options) {
  bool is_valid = false;
  if (flag == "--mode") {
    options.mode = value;
    is_valid = value == "eager" || value == "traced";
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

void Run(const Options& options) {
  SetNumThreads(options.threads);
  if (options.stress)
    return Stress(options.workloads, options.scale, options.seconds);
  const Mode mode = options.mode == "traced" ? Mode::kTraced : Mode::kEager;
  for (const Workload& workload : options.workloads) {
    SetSeed(0);
    PrintJsonLine(
        workload.name, options.mode, options.threads,
        TimeStep(workload.make_step(mode, options.scale), options.seconds));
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
