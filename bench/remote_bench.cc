// What a request to a worker costs: tapeflow-remote-bench HOST:PORT.

#include <cstdio>
#include <exception>

#include "bench/step_timer.h"
#include "tapeflow/tapeflow.h"

namespace tapeflow {
namespace {

void PrintMedian(const char* name, int runs, const bench::Step& run) {
  std::printf("%-24s %10.0f us\n", name, bench::MedianMicroseconds(run, runs));
}

void MeasureWorker(const char* address) {
  const Context context({.target = address});
  const Device device = context.device("CPU:0");
  const Tensor x = CopyTo(Ones({16}), device);
  const auto chain = Trace([](Tensor y) {
    for (int i = 0; i < 100; ++i) y = Tanh(y);
    return y;
  });
  const Tensor large = Tanh(Ones({1 << 22}));
  const Tensor large_there = CopyTo(large, device);
  PrintMedian("an empty request", 2001,
              [&] { context.IsAlive("/job:worker"); });
  PrintMedian("one op", 2001, [&] { Tanh(x); });
  PrintMedian("100 ops, traced", 2001, [&] { chain(x); });
  PrintMedian("sending 16 MiB", 21, [&] { CopyTo(large, device); });
  PrintMedian("reading 16 MiB", 21, [&] { CopyTo(large_there, Device()); });
}

}  // namespace
}  // namespace tapeflow

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::fputs("Usage: tapeflow-remote-bench HOST:PORT\n", stderr);
    return 2;
  }
  tapeflow::MeasureWorker(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
