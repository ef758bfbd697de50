// A portfolio of swaptions in the LIBOR market model, as in Giles and
// Glasserman's "Smoking adjoints: fast Monte Carlo Greeks".

#ifndef TAPEFLOW_BENCH_SCALAR_LIBOR_H_
#define TAPEFLOW_BENCH_SCALAR_LIBOR_H_

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "bench/scalar/draws.h"

namespace tapeflow::bench::libor {

inline constexpr int kRates = 80;
inline constexpr int kSteps = 40;  // Until the swaptions expire.
inline constexpr int kPaths = 200;
inline constexpr double kPeriod = 0.25;  // In years.

template <class U>
using Path = std::array<U, kSteps>;

struct Swaption {
  int periods;
  double strike;
};

inline constexpr std::array<Swaption, 15> kSwaptions = {{
    {4, 0.045},
    {4, 0.05},
    {4, 0.055},
    {8, 0.045},
    {8, 0.05},
    {8, 0.055},
    {20, 0.045},
    {20, 0.05},
    {20, 0.055},
    {28, 0.045},
    {28, 0.05},
    {28, 0.055},
    {40, 0.045},
    {40, 0.05},
    {40, 0.055},
}};

// The discounted payoff on one path of normals. `market` holds the forward
// rates, and then their volatilities by the time that is left to maturity.
template <class T, class U>
T Payoff(const std::vector<T>& market, const Path<U>& path) {
  using std::exp, std::min;
  std::array<T, kRates> rates;
  std::copy_n(market.begin(), kRates, rates.begin());
  const T* volatilities = market.data() + kRates;

  // Euler steps on the logarithms of the rates, under the spot measure.
  for (int n = 0; n < kSteps; ++n) {
    const U shock = std::sqrt(kPeriod) * path[n];
    T drift = 0;
    for (int i = n + 1; i < kRates; ++i) {
      const T& volatility = volatilities[i - n - 1];
      const T scaled = kPeriod * volatility;
      drift += scaled * rates[i] / (1.0 + kPeriod * rates[i]);
      rates[i] *= exp(scaled * drift + volatility * (shock - 0.5 * scaled));
    }
  }

  // At expiry, the price of a bond and of an annuity for each length.
  std::array<T, kRates - kSteps> bonds;
  std::array<T, kRates - kSteps> annuities;
  T bond = 1;
  T annuity = 0;
  for (int i = 0; i < kRates - kSteps; ++i) {
    bond /= 1.0 + kPeriod * rates[kSteps + i];
    annuity += kPeriod * bond;
    bonds[i] = bond;
    annuities[i] = annuity;
  }

  T value = 0;
  for (const auto [periods, strike] : kSwaptions) {
    const T swap = bonds[periods - 1] + strike * annuities[periods - 1] - 1.0;
    value -= 100.0 * min(swap, 0.0);
  }
  for (int n = 0; n < kSteps; ++n) value /= 1.0 + kPeriod * rates[n];
  return value;
}

inline std::vector<double> MakeMarket() {
  Draws draws(3);
  std::vector<double> market(size_t{2} * kRates);
  for (int i = 0; i < kRates; ++i) {
    market[i] = draws.Uniform(0.045, 0.055);
    market[kRates + i] = draws.Uniform(0.18, 0.22);
  }
  return market;
}

inline std::vector<Path<double>> MakePaths() {
  Draws draws(4);
  std::vector<Path<double>> paths(kPaths);
  for (Path<double>& path : paths) {
    for (double& normal : path) normal = draws.Normal();
  }
  return paths;
}

}  // namespace tapeflow::bench::libor

#endif  // TAPEFLOW_BENCH_SCALAR_LIBOR_H_
