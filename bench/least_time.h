// The processor time of a short call, for benchmarks that a peer's script runs.

#ifndef TAPEFLOW_BENCH_LEAST_TIME_H_
#define TAPEFLOW_BENCH_LEAST_TIME_H_

#include <algorithm>
#include <ctime>

namespace tapeflow::bench {

// The least of several rounds, each of which repeats `call` for 2 ms or more.
template <class Call>
double LeastMicroseconds(const Call& call) {
  const auto time = [&](int calls) {
    const std::clock_t start = std::clock();
    for (int i = 0; i < calls; ++i) call();
    return 1e6 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  };
  int calls = 1;
  time(calls);
  double least = time(calls);
  while (least < 2000) least = time(calls *= 2);
  for (int round = least < 20000 ? 8 : 1; round > 0; --round)
    least = std::min(least, time(calls));
  return least / calls;
}

}  // namespace tapeflow::bench

#endif  // TAPEFLOW_BENCH_LEAST_TIME_H_
