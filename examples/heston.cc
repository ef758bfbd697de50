// The Greeks of a call in Heston's model, by Monte Carlo. The payoff of one
// path is ordinary C++. Trace compiles its gradient, and Vmap gives each path a
// SIMD lane on one of two threads. Heston's formula, differentiated, is the
// check.

#include <tapeflow/tapeflow.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdio>
#include <numbers>
#include <random>
#include <utility>
#include <vector>

namespace {

using std::exp, std::log, std::max, std::sqrt;

constexpr double kStrike = 105;
constexpr double kYears = 1;
constexpr size_t kSteps = 100;
constexpr size_t kPaths = 50'000;

constexpr std::array kNames = {"price",      "spot",       "rate",
                               "variance",   "reversion",  "long run",
                               "vol of vol", "correlation"};
template <class T>
using Market = std::array<T, kNames.size() - 1>;
using Results = std::array<double, kNames.size()>;

// Euler's steps on two normals each, with the variance cut off at zero.
constexpr auto kPayoff = [](const auto& market, const auto& normals) {
  const auto& [spot, rate, start, reversion, long_run, vol, rho] = market;
  constexpr double kStep = kYears / kSteps;
  auto log_spot = log(spot);
  auto variance = start;
  for (size_t i = 0; i < 2 * kSteps; i += 2) {
    const auto v = max(variance, 0.0);
    const auto spread = sqrt(v * kStep);
    log_spot +=
        (rate - v / 2) * kStep +
        spread * (rho * normals[i] + sqrt(1 - rho * rho) * normals[i + 1]);
    variance += reversion * (long_run - v) * kStep + vol * spread * normals[i];
  }
  return exp(-rate * kYears) * max(exp(log_spot) - kStrike, 0.0);
};

// Lewis's integral of the characteristic function along Im u = -1/2.
constexpr auto kFormula = []<class T>(const Market<T>& market) {
  using Complex = std::complex<T>;
  const auto& [spot, rate, start, reversion, long_run, vol, rho] = market;
  constexpr double kWidth = 0.05;
  const T moneyness = log(spot / kStrike) + rate * kYears;
  T integral = 0;
  for (int k = 0; k < 4000; ++k) {
    const double u = (k + 0.5) * kWidth;
    const double square = u * u + 0.25;
    const Complex b = reversion - rho * vol * Complex(0.5, u);
    const Complex d = sqrt(b * b + vol * vol * square);
    const Complex g = (b - d) / (b + d);
    const Complex decay = exp(-d * kYears);
    const Complex exponent =
        (reversion * long_run *
             ((b - d) * kYears - 2.0 * log((1.0 - g * decay) / (1.0 - g))) +
         start * (b - d) * (1.0 - decay) / (1.0 - g * decay)) /
        (vol * vol);
    integral +=
        exp(exponent + Complex(0, u * moneyness)).real() / square * kWidth;
  }
  return spot - sqrt(spot * kStrike) * exp(-rate * kYears / 2) * integral /
                    std::numbers::pi;
};

Results Joined(const std::pair<double, Market<double>>& price_and_greeks) {
  Results all = {price_and_greeks.first};
  std::ranges::copy(price_and_greeks.second, all.begin() + 1);
  return all;
}

double MillisecondsOf(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(
             std::chrono::steady_clock::now() - start)
      .count();
}

// Prints the table, and says whether its columns agree.
bool Compare(const Market<double>& market) {
  std::mt19937_64 random(1);
  std::normal_distribution<double> normal;
  std::vector<std::array<double, 2 * kSteps>> paths(kPaths);
  for (auto& path : paths) {
    for (double& z : path) z = normal(random);
  }

  const auto price =
      tapeflow::Vmap(kPayoff, {.in_axes = {tapeflow::kUnmapped, 0}});
  const auto greeks = tapeflow::Trace(tapeflow::Vmap(
      tapeflow::ValueAndGrad(kPayoff), {.in_axes = {tapeflow::kUnmapped, 0}}));
  greeks.Compile(market, paths);
  std::vector<double> payoffs;
  std::vector<std::pair<double, Market<double>>> by_path;
  const double plain = MillisecondsOf([&] { payoffs = price(market, paths); });
  const double traced =
      MillisecondsOf([&] { by_path = greeks(market, paths); });

  Results means = {};
  Results squares = {};
  for (const auto& path : by_path) {
    const Results results = Joined(path);
    for (size_t i = 0; i < results.size(); ++i) {
      means[i] += results[i] / kPaths;
      squares[i] += results[i] * results[i] / kPaths;
    }
  }
  const Results exact = Joined(tapeflow::ValueAndGrad(kFormula)(market));
  std::printf("%-12s %12s %15s %10s\n", "", "Monte Carlo", "standard error",
              "formula");
  bool all_agree = std::fabs(payoffs.back() - by_path.back().first) < 1e-9;
  for (size_t i = 0; i < exact.size(); ++i) {
    const double error = sqrt((squares[i] - means[i] * means[i]) / kPaths);
    const bool agrees = std::fabs(means[i] - exact[i]) <= 4 * error;
    std::printf("%-12s %12.4f %15.4f %10.4f%s\n", kNames[i], means[i], error,
                exact[i], agrees ? "" : "  more than 4 errors apart");
    all_agree = all_agree && agrees;
  }
  std::printf(
      "the price alone took %.0f ms as plain C++, and all of this %.0f ms\n",
      plain, traced);
  return all_agree;
}

}  // namespace

int main() {
  try {
    tapeflow::SetNumThreads(2);
    return Compare({100, 0.03, 0.05, 2, 0.04, 0.25, -0.6}) ? 0 : 1;
  } catch (const tapeflow::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
