// The time of a derivative of each scalar model, over that of the plain
// function. The contenders take turns, so that they share the machine's moods.
//
//   tapeflow-scalar-models-bench [--casadi LIBRARY] [MODEL...]
//   tapeflow-scalar-models-bench --links
//
// The second prints the arm for bench/peers/casadi_arm.py, whose C is the
// library.

#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <exception>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "bench/scalar/models.h"
#include "bench/step_timer.h"
#include "tapeflow/core/threads.h"
#include "tapeflow/eigen.h"
#include "tapeflow/transforms/trace.h"

#ifdef TAPEFLOW_HAS_CERES
#include <ceres/jet.h>
#endif

namespace tapeflow::bench {
namespace {

using Numbers = std::vector<double>;

// One way to compute a model's derivative. It writes that to its argument,
// which it has seen before.
struct Contender {
  const char* name;
  std::function<void(Numbers&)> run;
};

// The first contender is the plain function.
struct Model {
  const char* name;
  std::vector<Contender> contenders;
};

template <class Matrix>
void Store(const Matrix& matrix, Numbers& result) {
  result.assign(matrix.data(), matrix.data() + matrix.size());
}

#ifdef TAPEFLOW_HAS_CERES
auto JacobianByJets(const arm::Arm& arm, const arm::State<double>& state) {
  constexpr int kInputs = 3 * arm::kJoints;
  using Jet = ceres::Jet<double, kInputs>;
  arm::State<Jet> seeded;
  for (int i = 0; i < kInputs; ++i) seeded[i] = Jet(state[i], i);
  const auto torque = arm(seeded);
  Eigen::Matrix<double, arm::kJoints, kInputs> jacobian;
  for (int i = 0; i < arm::kJoints; ++i) jacobian.row(i) = torque[i].v;
  return jacobian;
}
#endif

void PrintLinks() {
  const auto print = [](const auto& matrix) {
    for (const double x : matrix.transpose().reshaped())
      std::printf("%.17g ", x);
  };
  for (const arm::Link& link : arm::MakeArm().links) {
    print(link.mount);
    print(link.inertia);
    print(link.origin);
    print(link.centre);
    std::printf("%.17g\n", link.mass);
  }
}

// CasADi's function of scalars keeps its values in locals, and needs no memory.
Contender Casadi(const std::string& path, const arm::State<double>& state) {
  using Function = int (*)(const double**, double**, void*, double*, int);
  void* const library = dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr) throw std::runtime_error("cannot load " + path);
  const auto function = reinterpret_cast<Function>(dlsym(library, "arm"));
  if (function == nullptr) throw std::runtime_error(path + " has no arm");
  return {"casadi", [function, &state](Numbers& y) {
            y.resize(arm::kJoints * state.size());
            const double* input = state.data();
            double* output = y.data();
            function(&input, &output, nullptr, nullptr, 0);
          }};
}

Model ArmModel(const std::string& casadi) {
  static const arm::Arm kArm = arm::MakeArm();
  static const arm::State<double> kState = arm::MakeState();
  const auto traced = Trace(Jacobian(kArm));
  Model model = {
      "arm",
      {
          {"plain", [](Numbers& y) { Store(kArm(kState), y); }},
          {"tape", [](Numbers& y) { Store(Jacobian(kArm)(kState), y); }},
          {"traced", [traced](Numbers& y) { Store(traced(kState), y); }},
#ifdef TAPEFLOW_HAS_CERES
          {"jet", [](Numbers& y) { Store(JacobianByJets(kArm, kState), y); }},
#endif
      }};
  if (!casadi.empty()) model.contenders.push_back(Casadi(casadi, kState));
  return model;
}

Model LiborModel() {
  static const Numbers kMarket = libor::MakeMarket();
  static const auto kPaths = libor::MakePaths();
  const auto plain = [](Numbers& y) {
    y = {0};
    for (const auto& path : kPaths)
      y[0] += libor::Payoff(kMarket, path) / libor::kPaths;
  };
  const auto by_tape = [](Numbers& y) {
    ScalarTape tape;
    std::vector<Real> market(kMarket.begin(), kMarket.end());
    tape.Watch(market);
    const ScalarTape::Position start = tape.position();
    for (const auto& path : kPaths) {
      tape.Accumulate(libor::Payoff(market, path), 1.0 / libor::kPaths);
      tape.Rewind(start);
    }
    y = tape.AccumulatedGradient(market);
  };
  static constexpr auto kPayoff = [](const auto& market, const auto& path) {
    return libor::Payoff(market, path);
  };
  const auto mean = [](const auto& market, const auto& paths) {
    const auto all = Vmap(kPayoff, {.in_axes = {kUnmapped, 0}})(market, paths);
    return std::accumulate(all.begin() + 1, all.end(), all[0]) / libor::kPaths;
  };
  const auto of_mean = [greeks = Trace(Grad(mean))](Numbers& y) {
    greeks.Into(y, kMarket, kPaths);
  };
  const auto by_path =
      [greeks = Trace(Vmap(Grad(kPayoff), {.in_axes = {kUnmapped, 0}}))](
          Numbers& y) {
        y.assign(kMarket.size(), 0);
        for (const Numbers& path : greeks(kMarket, kPaths)) {
          for (size_t i = 0; i < y.size(); ++i) y[i] += path[i] / libor::kPaths;
        }
      };
  return {"libor",
          {{"plain", plain},
           {"tape", by_tape},
           {"traced", of_mean},
           {"by path", by_path}}};
}

Model DensityModel() {
  static const density::Regression kRegression = density::MakeRegression();
  static const Numbers kTheta = density::MakeParameters();
  static constexpr auto kLogDensity = [](const auto& theta) {
    return kRegression.LogDensity(theta);
  };
  const auto traced = Trace(Grad(kLogDensity));
  return {"density",
          {
              {"plain", [](Numbers& y) { y = {kLogDensity(kTheta)}; }},
              {"tape", [](Numbers& y) { y = Grad(kLogDensity)(kTheta); }},
              {"traced", [traced](Numbers& y) { y = traced(kTheta); }},
          }};
}

void CheckAgreement(const char* name, const Numbers& actual,
                    const Numbers& expected) {
  if (std::ranges::equal(actual, expected, [](double a, double b) {
        return std::fabs(a - b) <= 1e-9 * (1 + std::fabs(b));
      }))
    return;
  throw std::runtime_error(std::string(name) + " gives another derivative");
}

// Prints the median time of each contender, and the median of its ratio to the
// plain function in the same round.
void Measure(const Model& model) {
  constexpr int kRounds = 101;
  constexpr double kSecondsPerTurn = 2e-3;
  struct Entrant {
    Numbers result;
    int calls = 1;
    Numbers seconds;
    Numbers ratios;
  };
  std::vector<Entrant> entrants(model.contenders.size());
  const auto seconds_per_call = [&](size_t i) {
    Entrant& entrant = entrants[i];
    return CpuSecondsOf([&] {
             for (int call = 0; call < entrant.calls; ++call)
               model.contenders[i].run(entrant.result);
           }) /
           entrant.calls;
  };

  for (size_t i = 0; i < entrants.size(); ++i) {
    seconds_per_call(i);  // The first call may trace, or fault in memory.
    while (seconds_per_call(i) * entrants[i].calls < kSecondsPerTurn)
      entrants[i].calls *= 2;
    if (i > 1) {
      CheckAgreement(model.contenders[i].name, entrants[i].result,
                     entrants[1].result);
    }
  }
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < entrants.size(); ++i) {
      const double seconds = seconds_per_call(i);
      entrants[i].seconds.push_back(seconds);
      entrants[i].ratios.push_back(seconds / entrants[0].seconds.back());
    }
  }
  for (size_t i = 0; i < entrants.size(); ++i) {
    std::printf("%-8s %-8s %12.2f %7.2f\n", model.name,
                model.contenders[i].name, 1e6 * Median(entrants[i].seconds),
                Median(entrants[i].ratios));
  }
}

void Run(std::vector<std::string> names) {
  if (names == std::vector<std::string>{"--links"}) return PrintLinks();
  std::string casadi;
  if (names.size() > 1 && names[0] == "--casadi") {
    casadi = names[1];
    names.erase(names.begin(), names.begin() + 2);
  }
  SetNumThreads(1);
  const std::vector<Model> models = {ArmModel(casadi), LiborModel(),
                                     DensityModel()};
  for (const std::string& name : names) {
    if (std::ranges::count(models, name, &Model::name) == 0)
      throw std::invalid_argument("there is no model " + name);
  }
  std::printf("model    by       microseconds   ratio\n");
  for (const Model& model : models) {
    if (names.empty() || std::ranges::count(names, model.name) != 0)
      Measure(model);
  }
}

}  // namespace
}  // namespace tapeflow::bench

int main(int argc, char** argv) try {
  tapeflow::bench::Run({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
