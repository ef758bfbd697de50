// Fits Lotka and Volterra's equations of prey and predators to counts of both,
// by differentiating through the integrator, and draws the result.
//
//   ode-fit [--data FILE.csv] [--plot FILE.svg]
//
// The file has rows of "time,prey,predators" in order of time, perhaps after a
// header. Without one, the data are hare and lynx pelts.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "examples/common/flags.h"
#include "examples/common/plot.h"
#include "examples/common/progress_bar.h"
#include "tapeflow/optim/solvers.h"
#include "tapeflow/solve/solvers.h"

namespace {

constexpr size_t kFewestRows = 6;

struct Counts {
  std::vector<double> times;
  std::array<std::vector<double>, 2> of;  // Prey, then predators.
  std::array<std::string, 2> names = {"prey", "predators"};
  std::string time_unit = "time";
  std::string unit = "count";
};

// Thousands of pelts that the Hudson's Bay Company took in each year from 1900
// to 1920. The figures are those of P. Howard's notes on modelling (Texas A&M,
// M442), as the Stan project's Lotka-Volterra case study reproduces them.
Counts Pelts() {
  Counts pelts = {
      .times = {},
      .of = {{{30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22.0, 25.4, 27.1,
               40.3, 57.0, 76.6, 52.3, 19.5, 11.2, 7.6,  14.6, 16.2, 24.7},
              {4.0, 6.1,  9.8,  35.2, 59.4, 41.7, 19.0, 13.0, 8.3,  9.1, 7.4,
               8.0, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7,  10.1, 8.6}}},
      .names = {"hares", "lynxes"},
      .time_unit = "year",
      .unit = "thousands of pelts"};
  for (int year = 1900; year <= 1920; ++year) pelts.times.push_back(year);
  return pelts;
}

Counts ReadCsv(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot open " + path);
  Counts counts;
  std::string line;
  for (int number = 1; std::getline(file, line); ++number) {
    std::ranges::replace(line, ',', ' ');
    std::istringstream row(line);
    double time = 0;
    double prey = 0;
    double predators = 0;
    if ((row >> std::ws).eof()) continue;
    if (!(row >> time) && number == 1) continue;
    if (!(row >> prey >> predators) || !(row >> std::ws).eof() || prey <= 0 ||
        predators <= 0 ||
        (!counts.times.empty() && time <= counts.times.back())) {
      throw std::runtime_error(
          path + ", line " + std::to_string(number) +
          ": expected a later time and two positive counts");
    }
    counts.times.push_back(time);
    counts.of[0].push_back(prey);
    counts.of[1].push_back(predators);
  }
  if (counts.times.size() < kFewestRows) {
    throw std::runtime_error(path + " needs at least " +
                             std::to_string(kFewestRows) + " rows");
  }
  return counts;
}

// The logarithms, which keep them positive, of the first prey x and predators
// y, and of the rates a, b, c, d in x' = (a - b y) x and y' = (d x - c) y.
template <class T>
using Model = std::array<T, 6>;

template <class T>
std::vector<std::array<T, 2>> Simulate(const Model<T>& model,
                                       const std::vector<double>& times) {
  using std::exp;
  const auto slope = [](double /*t*/, const auto& state, const auto& rates) {
    const auto& [x, y] = state;
    const auto& [a, b, c, d] = rates;
    return std::array{(a - b * y) * x, (d * x - c) * y};
  };
  return tapeflow::Integrate(
      slope, std::array{exp(model[0]), exp(model[1])}, times,
      std::array{exp(model[2]), exp(model[3]), exp(model[4]), exp(model[5])});
}

// Over a cycle the prey average c / d, and the predators a / b. How fast a
// population changes against the other's distance from its mean gives b or d.
Model<double> FirstGuess(const Counts& counts) {
  const size_t rows = counts.times.size();
  std::array<double, 2> mean = {};
  std::array<double, 2> coupling = {};
  for (size_t s = 0; s < 2; ++s) {
    for (const double count : counts.of[s])
      mean[s] += count / static_cast<double>(rows);
    double growth = 0;
    double distance = 0;
    for (size_t i = 1; i < rows; ++i) {
      growth +=
          std::abs(std::log(counts.of[1 - s][i] / counts.of[1 - s][i - 1]));
      distance += std::abs(counts.of[s][i] - mean[s]) *
                  (counts.times[i] - counts.times[i - 1]);
    }
    coupling[s] = growth / distance;
    if (!std::isnormal(coupling[s]))
      throw std::runtime_error("both populations must change over time");
  }
  return {std::log(counts.of[0][0]),       std::log(counts.of[1][0]),
          std::log(coupling[1] * mean[1]), std::log(coupling[1]),
          std::log(coupling[0] * mean[0]), std::log(coupling[0])};
}

// Minimises the squared errors of the logarithms in the first `rows`.
auto Fit(const Counts& counts, size_t rows, const Model<double>& start) {
  const std::vector times(counts.times.data(), counts.times.data() + rows);
  const auto residuals = [&]<class T>(const Model<T>& model) {
    using std::log;
    std::vector<T> errors(2 * rows, T(NAN));
    try {
      const auto states = Simulate(model, times);
      for (size_t i = 0; i < errors.size(); ++i)
        errors[i] = log(states[i / 2][i % 2] / counts.of[i % 2][i / 2]);
    } catch (const tapeflow::Error&) {
      // These rates are too wild to integrate, and NaN asks for a shorter step.
      return errors;
    }
    return errors;
  };
  return tapeflow::optim::LevenbergMarquardt(residuals, start,
                                             {.step_tolerance = 1e-6});
}

examples::Plot Picture(const Counts& counts, const Model<double>& model) {
  constexpr int kPieces = 400;
  const double span = counts.times.back() - counts.times[0];
  std::vector<double> times;
  for (int i = 0; i <= kPieces; ++i)
    times.push_back(counts.times[0] + span * i / kPieces);
  const auto states = Simulate(model, times);
  examples::Plot plot = {
      "Lotka-Volterra fit", counts.time_unit, counts.unit, {}};
  for (int s = 0; s < 2; ++s) {
    plot.series.push_back({counts.names[s], counts.times, counts.of[s],
                           /*dots=*/true, /*colour=*/s});
    plot.series.push_back({"", times, {}, /*dots=*/false, /*colour=*/s});
    for (const auto& state : states) plot.series.back().y.push_back(state[s]);
  }
  return plot;
}

bool Run(const Counts& counts, const std::string& plot_path) {
  // A long series has a false minimum for each cycle that the model gains or
  // loses, so the fit takes in the rows by stages.
  constexpr int kStages = 10;
  const size_t total = counts.times.size();
  examples::ProgressBar bar(kStages);
  tapeflow::optim::Solution<Model<double>> fit = {};
  fit.x = FirstGuess(counts);
  for (int stage = 1; stage <= kStages; ++stage) {
    const size_t rows =
        std::max(kFewestRows, total * (stage + 5) / (kStages + 5));
    fit = Fit(counts, rows, fit.x);
    bar.Advance(fit.value / static_cast<double>(2 * rows));
  }
  std::cout << fit.stop << '\n';
  if (!fit.converged()) return false;
  const auto value = [&](size_t i) { return std::exp(fit.x[i]); };
  std::printf("%s: x' = (%.4g - %.4g y) x, from %.4g\n",
              counts.names[0].c_str(), value(2), value(3), value(0));
  std::printf("%s: y' = (%.4g x - %.4g) y, from %.4g\n",
              counts.names[1].c_str(), value(5), value(4), value(1));
  std::printf("root mean square error of the logarithms: %.4f\n",
              std::sqrt(fit.value / static_cast<double>(2 * total)));
  examples::SaveSvg(plot_path, Picture(counts, fit.x));
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  std::string data;
  std::string plot = "ode_fit.svg";
  examples::Flags flags("ode-fit");
  flags.AddText("--data", "FILE.csv", data);
  flags.AddText("--plot", "FILE.svg", plot);
  return flags.Run(argc, argv, [&] {
    return Run(data.empty() ? Pelts() : ReadCsv(data), plot);
  });
}
