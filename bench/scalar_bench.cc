// The time and memory of long scalar tapes. Each length runs in a process of
// its own, on fresh memory.

#include <sys/resource.h>
#include <sys/wait.h>
#include <tapeflow/scalar.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {

double PeakBytes() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return 1024.0 * static_cast<double>(usage.ru_maxrss);
}

// Products of two active values are the operations that take the most room.
void Measure(int64_t operations) {
  const auto power = [&](const auto& x) {
    auto y = x[0];
    for (int64_t i = 0; i < operations; ++i) y *= x[1];
    return y;
  };
  const auto count = static_cast<double>(operations);
  const auto nanoseconds = [&] {
    const auto start = std::chrono::steady_clock::now();
    if (tapeflow::Grad(power)(std::array{1.0, 1.0})[1] != count) std::exit(1);
    return std::chrono::duration<double, std::nano>(
               std::chrono::steady_clock::now() - start)
        .count();
  };
  const double before = PeakBytes();
  const double first = nanoseconds();
  const double bytes = PeakBytes() - before;
  std::printf("%11.0f %10.1f %10.1f %7.1f\n", count, first / count,
              nanoseconds() / count, bytes / count);
}

}  // namespace

int main() try {
  std::printf(" operations  ns, first  ns, again   bytes\n");
  for (const int64_t operations : {1'000'000, 10'000'000, 100'000'000}) {
    std::fflush(stdout);
    if (fork() == 0) {
      Measure(operations);
      return 0;
    }
    int status = 1;
    wait(&status);
    if (status != 0) return 1;
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
