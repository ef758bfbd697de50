// Fits NIST's nonlinear regression problems by Levenberg-Marquardt with its
// default options, and prints how many digits of the certified values it
// reaches.
//
//   tapeflow-nist DIRECTORY_OF_DAT_FILES

#include <tapeflow/optim/solvers.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <exception>
#include <fstream>
#include <numbers>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using T = tapeflow::Dual<double, 8>;
using Parameters = std::vector<T>;

// The response and its predictors.
struct Observation {
  double y = 0;
  double x = 0;
  double x2 = 0;
};

using Residual = T (*)(const Parameters& b, const Observation& o);

T Saturation(const Parameters& b, const Observation& o) {
  return b[0] * (1 - exp(-b[1] * o.x)) - o.y;
}
T Chwirut(const Parameters& b, const Observation& o) {
  return exp(-b[0] * o.x) / (b[1] + b[2] * o.x) - o.y;
}
T DanWood(const Parameters& b, const Observation& o) {
  return b[0] * pow(o.x, b[1]) - o.y;
}
T Gauss(const Parameters& b, const Observation& o) {
  return b[0] * exp(-b[1] * o.x) + b[2] * exp(-pow((o.x - b[3]) / b[4], 2)) +
         b[5] * exp(-pow((o.x - b[6]) / b[7], 2)) - o.y;
}
T CubicRatio(const Parameters& b, const Observation& o) {
  return (b[0] + o.x * (b[1] + o.x * (b[2] + o.x * b[3]))) /
             (1 + o.x * (b[4] + o.x * (b[5] + o.x * b[6]))) -
         o.y;
}
T Lanczos(const Parameters& b, const Observation& o) {
  return b[0] * exp(-b[1] * o.x) + b[2] * exp(-b[3] * o.x) +
         b[4] * exp(-b[5] * o.x) - o.y;
}
T Mgh09(const Parameters& b, const Observation& o) {
  return b[0] * o.x * (o.x + b[1]) / (o.x * (o.x + b[2]) + b[3]) - o.y;
}
T Mgh10(const Parameters& b, const Observation& o) {
  return b[0] * exp(b[1] / (o.x + b[2])) - o.y;
}
T Misra1b(const Parameters& b, const Observation& o) {
  return b[0] * (1 - pow(1 + b[1] * o.x / 2, -2)) - o.y;
}
T Misra1c(const Parameters& b, const Observation& o) {
  return b[0] * (1 - 1 / sqrt(1 + 2 * b[1] * o.x)) - o.y;
}
T Misra1d(const Parameters& b, const Observation& o) {
  return b[0] * b[1] * o.x / (1 + b[1] * o.x) - o.y;
}
T Nelson(const Parameters& b, const Observation& o) {
  return b[0] - b[1] * o.x * exp(-b[2] * o.x2) - std::log(o.y);
}
T Rat42(const Parameters& b, const Observation& o) {
  return b[0] / (1 + exp(b[1] - b[2] * o.x)) - o.y;
}
T Rat43(const Parameters& b, const Observation& o) {
  return b[0] / pow(1 + exp(b[1] - b[2] * o.x), 1 / b[3]) - o.y;
}
// The files that come with Ceres Solver certify b1 = 1.2020, which takes the
// arctangent in (0, π). Its principal value gives the same fit with b1 =
// 0.2020.
T Roszman(const Parameters& b, const Observation& o) {
  return b[0] - b[1] * o.x - atan2(b[2], o.x - b[3]) / std::numbers::pi - o.y;
}

struct Problem {
  const char* name;
  size_t num_parameters;
  Residual residual;
  // Whether missing it fails the program.
  bool required = false;
};

constexpr auto kProblems = std::to_array<Problem>({
    {"BoxBOD", 2, Saturation}, {"Chwirut1", 3, Chwirut},
    {"Chwirut2", 3, Chwirut},  {"DanWood", 2, DanWood},
    {"Gauss1", 8, Gauss},      {"Gauss2", 8, Gauss},
    {"Hahn1", 7, CubicRatio},  {"Lanczos1", 6, Lanczos},
    {"Lanczos2", 6, Lanczos},  {"MGH09", 4, Mgh09, true},
    {"MGH10", 3, Mgh10},       {"Misra1a", 2, Saturation, true},
    {"Misra1b", 2, Misra1b},   {"Misra1c", 2, Misra1c},
    {"Misra1d", 2, Misra1d},   {"Nelson", 3, Nelson},
    {"Rat42", 3, Rat42},       {"Rat43", 4, Rat43, true},
    {"Roszman1", 4, Roszman},  {"Thurber", 7, CubicRatio, true},
});

struct Dataset {
  std::array<std::vector<double>, 2> starts;
  std::vector<double> certified;
  std::vector<Observation> observations;
};

// A parameter's line is "b1 = START START CERTIFIED DEVIATION", and the
// observations follow the line "Data: y x".
Dataset Read(const std::string& path, size_t num_parameters) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error(path + " cannot be opened");
  Dataset data;
  bool in_observations = false;
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    if (in_observations) {
      Observation observation;
      if (!(words >> observation.y >> observation.x)) continue;
      words >> observation.x2;
      data.observations.push_back(observation);
      continue;
    }
    std::string first, second;
    words >> first >> second;
    in_observations = first == "Data:" && second == "y";
    double far = 0, near = 0, certified = 0;
    if (first.starts_with('b') && second == "=" &&
        words >> far >> near >> certified) {
      data.starts[0].push_back(far);
      data.starts[1].push_back(near);
      data.certified.push_back(certified);
    }
  }
  if (data.certified.size() != num_parameters || data.observations.empty())
    throw std::runtime_error(path + " lacks parameters or observations");
  return data;
}

// Those of the worst parameter. NIST certifies eleven.
double CorrectDigits(const std::vector<double>& found,
                     const std::vector<double>& certified) {
  double digits = 11;
  for (size_t i = 0; i < found.size(); ++i)
    digits =
        std::min(digits, -std::log10(std::abs(found[i] / certified[i] - 1)));
  return std::max(digits, 0.0);
}

bool FitAll(const std::string& directory) {
  constexpr double kWantedDigits = 6;
  int solved = 0;
  bool passed = true;
  std::printf("problem   start  digits  evaluations  Jacobians\n");
  for (const Problem& problem : kProblems) {
    const Dataset data =
        Read(directory + "/" + problem.name + ".dat", problem.num_parameters);
    const auto residuals = [&](const Parameters& b) {
      std::vector<T> r;
      r.reserve(data.observations.size());
      for (const Observation& o : data.observations)
        r.push_back(problem.residual(b, o));
      return r;
    };
    for (int start = 0; start < 2; ++start) {
      const auto fit =
          tapeflow::optim::LevenbergMarquardt(residuals, data.starts[start]);
      const double digits = CorrectDigits(fit.x, data.certified);
      const bool good = fit.converged() && digits >= kWantedDigits;
      solved += good ? 1 : 0;
      passed &= good || !problem.required;
      std::printf("%-9s %5d %7.1f %12d %10d  %s%s\n", problem.name, start + 1,
                  digits, static_cast<int>(fit.evaluations),
                  static_cast<int>(fit.derivative_evaluations),
                  good ? "" : "MISSED, ",
                  std::string(ToString(fit.stop)).c_str());
    }
  }
  std::printf("%d of %zu runs reach %g digits\n", solved, 2 * kProblems.size(),
              kWantedDigits);
  return passed;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fprintf(stderr, "usage: tapeflow-nist DIRECTORY_OF_DAT_FILES\n");
    return 2;
  }
  try {
    return FitAll(argv[1]) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tapeflow-nist: %s\n", error.what());
    return 2;
  }
}
