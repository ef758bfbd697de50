// Times a traced ONNX model. peers/onnx_peer.py runs it beside onnxruntime.
//
//   tapeflow-onnx-bench MODEL THREADS [--profile]
//
// Each line of the standard input is "CALLS INPUTS OUTPUTS", with two .npz
// files. The answer is the least time of a call in seconds: processor time on
// one thread, and elapsed time on more.

#include <tapeflow/onnx.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <exception>
#include <iostream>
#include <limits>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace tapeflow::onnx_bench {
namespace {

using Named = std::map<std::string, Tensor>;

double Seconds() {
  if (NumThreads() == 1)
    return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
  const auto now = std::chrono::steady_clock::now();
  return std::chrono::duration<double>(now.time_since_epoch()).count();
}

void Serve(const std::vector<std::string>& words) {
  const bool profiles = words.size() == 3 && words[2] == "--profile";
  if (words.size() != 2 && !profiles)
    throw std::runtime_error("expected MODEL THREADS [--profile]");
  SetNumThreads(std::stoi(words[1]));
  const OnnxModel model = LoadOnnx(words[0]);
  const auto traced = Trace([&](const Named& inputs) { return model(inputs); });
  int calls = 0;
  for (std::string from, to; std::cin >> calls >> from >> to;) {
    const Named inputs = LoadAll(from);
    SaveAll(to, traced(inputs));
    double least = std::numeric_limits<double>::infinity();
    for (int i = 0; i < calls; ++i) {
      const double start = Seconds();
      traced(inputs);
      least = std::min(least, Seconds() - start);
    }
    if (profiles) {
      Profiler profiler;
      traced(inputs);
      profiler.Stop();
      std::cerr << profiler;
    }
    std::cout << least << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace tapeflow::onnx_bench

int main(int argc, char** argv) try {
  tapeflow::onnx_bench::Serve({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tapeflow-onnx-bench: %s\n", error.what());
  return 1;
}
