// Three classic stiff problems, on scalars and on tensors of rank 0 alike. The
// tests use them too.

#ifndef TAPEFLOW_BENCH_ODE_PROBLEMS_H_
#define TAPEFLOW_BENCH_ODE_PROBLEMS_H_

#include <array>

namespace tapeflow::bench {

// Three reactions whose rates lie nine orders apart.
struct Robertson {
  static constexpr const char* kName = "Robertson";
  static constexpr std::array<double, 3> kStart = {1, 0, 0};
  static constexpr std::array<double, 3> kParameters = {0.04, 1e4, 3e7};
  static constexpr std::array<double, 5> kTimes = {0, 1, 1e4, 1e8, 1e11};

  template <class Time, class State, class Parameters>
  State operator()(const Time& /*t*/, const State& y,
                   const Parameters& k) const {
    const auto slow = k[0] * y[0] - k[1] * y[1] * y[2];
    const auto fast = k[2] * y[1] * y[1];
    return {-slow, slow - fast, fast};
  }
};

// The response of a plant to light, in eight species with ten rates.
struct Hires {
  static constexpr const char* kName = "HIRES";
  static constexpr std::array<double, 8> kStart = {1, 0, 0, 0, 0, 0, 0, 0.0057};
  static constexpr std::array<double, 10> kParameters = {
      1.71, 0.43, 8.32, 0.69, 0.035, 8.32, 280, 0.69, 0.69, 0.0007};
  static constexpr std::array<double, 4> kTimes = {0, 5, 100, 321.8122};

  template <class Time, class State, class Parameters>
  State operator()(const Time& /*t*/, const State& y,
                   const Parameters& k) const {
    const auto binding = k[6] * y[5] * y[7];
    const auto release = (k[1] + k[7] + k[8]) * y[6];
    return {-k[0] * y[0] + k[1] * y[1] + k[5] * y[2] + k[9],
            k[0] * y[0] - (k[1] + k[2]) * y[1],
            -(k[5] + k[0]) * y[2] + k[1] * y[3] + k[4] * y[4],
            k[2] * y[1] + k[0] * y[2] - (k[1] + k[3]) * y[3],
            -(k[4] + k[0]) * y[4] + k[1] * (y[5] + y[6]),
            -binding + k[3] * y[3] + k[0] * y[4] - k[1] * y[5] + k[7] * y[6],
            binding - release,
            release - binding};
  }
};

// An oscillator that creeps and snaps, three times here.
struct VanDerPol {
  static constexpr const char* kName = "van der Pol";
  static constexpr std::array<double, 2> kStart = {2, 0};
  static constexpr std::array<double, 1> kParameters = {1000};
  static constexpr std::array<double, 4> kTimes = {0, 1000, 2000, 3000};

  template <class Time, class State, class Parameters>
  State operator()(const Time& /*t*/, const State& y,
                   const Parameters& mu) const {
    return {y[1], mu[0] * (1 - y[0] * y[0]) * y[1] - y[0]};
  }
};

}  // namespace tapeflow::bench

#endif  // TAPEFLOW_BENCH_ODE_PROBLEMS_H_
