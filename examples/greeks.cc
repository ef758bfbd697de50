// The Greeks of a European call by Monte Carlo, beside Black-Scholes' formulas.
// One backward sweep of each path gives them all, and the tape never holds more
// than one path.

#include <tapeflow/scalar.h>

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <numbers>
#include <random>

namespace {

using tapeflow::Real;
using tapeflow::ScalarTape;

constexpr double kStrike = 105;
constexpr int kSteps = 12;
constexpr int kBatches = 40;
constexpr int kPathsPerBatch = 2500;

// The spot, the volatility, the interest rate and the years to expiry.
using Market = std::array<Real, 4>;

// The price, and then its derivative by each number of the market.
using Results = std::array<double, 5>;
constexpr std::array kNames = {"price", "delta", "vega", "rho", "-theta"};

Results SimulateBatch(Market market, std::mt19937_64& random) {
  ScalarTape tape;
  tape.Watch(market);
  const auto& [spot, volatility, rate, years] = market;

  // What all paths share is recorded once.
  const Real step = years / kSteps;
  const Real drift = (rate - volatility * volatility / 2) * step;
  const Real diffusion = volatility * sqrt(step);
  const Real discount = exp(-rate * years);
  const ScalarTape::Position start = tape.position();

  std::normal_distribution<double> normal;
  double price = 0;
  for (int path = 0; path < kPathsPerBatch; ++path) {
    Real stock = spot;
    for (int i = 0; i < kSteps; ++i)
      stock *= exp(drift + diffusion * normal(random));
    const Real payoff = discount * fmax(stock - kStrike, 0);
    price += payoff.value() / kPathsPerBatch;
    tape.Accumulate(payoff, 1.0 / kPathsPerBatch);
    tape.Rewind(start);
  }
  const auto [delta, vega, rho, by_years] = tape.AccumulatedGradient(market);
  return {price, delta, vega, rho, by_years};
}

double NormalCdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

Results BlackScholes(double spot, double volatility, double rate,
                     double years) {
  const double spread = volatility * std::sqrt(years);
  const double d1 =
      (std::log(spot / kStrike) + rate * years) / spread + spread / 2;
  const double paid =
      kStrike * std::exp(-rate * years) * NormalCdf(d1 - spread);
  const double density =
      std::exp(-d1 * d1 / 2) / std::sqrt(2 * std::numbers::pi);
  const double vega = spot * density * std::sqrt(years);
  return {spot * NormalCdf(d1) - paid, NormalCdf(d1), vega, years * paid,
          vega * volatility / (2 * years) + rate * paid};
}

// Prints the table, and says whether its columns agree.
bool Compare(double spot, double volatility, double rate, double years) {
  // The batches are independent, so their spread gives the standard errors.
  std::mt19937_64 random(1);
  Results sums = {};
  Results squares = {};
  for (int batch = 0; batch < kBatches; ++batch) {
    const Results results =
        SimulateBatch({spot, volatility, rate, years}, random);
    for (size_t i = 0; i < results.size(); ++i) {
      sums[i] += results[i];
      squares[i] += results[i] * results[i];
    }
  }

  const Results exact = BlackScholes(spot, volatility, rate, years);
  std::printf("%-8s %12s %15s %14s\n", "", "Monte Carlo", "standard error",
              "Black-Scholes");
  bool all_agree = true;
  for (size_t i = 0; i < exact.size(); ++i) {
    const double mean = sums[i] / kBatches;
    const double error =
        std::sqrt((squares[i] / kBatches - mean * mean) / (kBatches - 1));
    const bool agrees = std::fabs(mean - exact[i]) <= 4 * error;
    std::printf("%-8s %12.4f %15.4f %14.4f%s\n", kNames[i], mean, error,
                exact[i], agrees ? "" : "  more than 4 errors apart");
    all_agree = all_agree && agrees;
  }
  return all_agree;
}

}  // namespace

int main() {
  try {
    return Compare(/*spot=*/100, /*volatility=*/0.2, /*rate=*/0.03,
                   /*years=*/1.5)
               ? 0
               : 1;
  } catch (const tapeflow::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
