// Sparse least squares beside Ceres, on the same residuals and one thread: a
// chain of 600 unknowns, and the 3-D pose graphs in the g2o files given.
//
// tapeflow has its default options, and its time covers the whole call. Ceres
// has the fastest of several settings, and stops at its default tolerance. Its
// time leaves out building its problem.
//
// Run it with OMP_THREAD_LIMIT=1, or SuiteSparse starts threads of its own.

#include <ceres/ceres.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <exception>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "examples/pose_graph/g2o.h"
#include "examples/pose_graph/model.h"
#include "tapeflow/optim/solvers.h"

namespace {

namespace optim = tapeflow::optim;
using pose_graph::SpatialPose;

constexpr int kRepeats = 5;
// Costs that differ by less than this fraction count as the same.
constexpr double kSameCost = 1e-6;

struct Outcome {
  double seconds = 1e30;
  double squares = 0;
  int iterations = 0;
  // How long tapeflow took to get down to a given sum of squares.
  double seconds_to_goal = 1e30;
};

double CpuSeconds() {
  timespec now = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) +
         1e-9 * static_cast<double>(now.tv_nsec);
}

struct Setting {
  const char* name;
  ceres::TrustRegionStrategyType strategy;
  double radius;
};

constexpr std::array<Setting, 4> kSettings = {{
    {"default", ceres::LEVENBERG_MARQUARDT, 1e4},
    {"radius 1e8", ceres::LEVENBERG_MARQUARDT, 1e8},
    {"radius 1e16", ceres::LEVENBERG_MARQUARDT, 1e16},
    {"dogleg", ceres::DOGLEG, 1e4},
}};

Outcome Solve(ceres::Problem& problem, const Setting& setting) {
  ceres::Solver::Options options;
  options.linear_solver_type = ceres::SPARSE_NORMAL_CHOLESKY;
  options.sparse_linear_algebra_library_type = ceres::SUITE_SPARSE;
  options.trust_region_strategy_type = setting.strategy;
  options.initial_trust_region_radius = setting.radius;
  options.max_num_iterations = 1000;
  options.num_threads = 1;
  options.logging_type = ceres::SILENT;
  ceres::Solver::Summary summary;
  const double start = CpuSeconds();
  ceres::Solve(options, &problem, &summary);
  return {CpuSeconds() - start, 2 * summary.final_cost,
          static_cast<int>(summary.iterations.size()) - 1};
}

struct Contest {
  std::string name;
  std::function<optim::Progress(const optim::LevenbergMarquardtOptions&)> ours;
  std::function<Outcome(const Setting&)> theirs;
};

// Rosenbrock's valley between neighbours, and a datum for each unknown.
struct ChainLink {
  template <class T>
  bool operator()(const T* a, const T* b, T* r) const {
    r[0] = 10.0 * (*b - *a * *a);
    r[1] = *a - datum;
    return true;
  }

  double datum;
};

Contest Chain() {
  static constexpr int kSize = 600;
  std::vector<ChainLink> links;
  links.reserve(kSize - 1);
  for (int i = 0; i + 1 < kSize; ++i) links.push_back({1 + 0.1 * std::sin(i)});
  const std::vector<double> start(kSize, 1.2);
  const auto residuals = [links]<class T>(const std::vector<T>& x) {
    std::vector<T> r(2 * links.size());
    for (size_t i = 0; i < links.size(); ++i)
      links[i](&x[i], &x[i + 1], &r[2 * i]);
    return r;
  };
  return {"chain of 600",
          [=](const auto& options) -> optim::Progress {
            return optim::LevenbergMarquardt(residuals, start, options);
          },
          [=](const Setting& setting) {
            std::vector<double> x = start;
            ceres::Problem problem;
            for (size_t i = 0; i < links.size(); ++i) {
              problem.AddResidualBlock(
                  new ceres::AutoDiffCostFunction<ChainLink, 2, 1, 1>(
                      new ChainLink(links[i])),
                  nullptr, &x[i], &x[i + 1]);
            }
            return Solve(problem, setting);
          }};
}

struct EdgeCost {
  template <class T>
  bool operator()(const T* a, const T* b, T* r) const {
    const auto pose = [](const T* p) {
      return SpatialPose<T>{{p[0], p[1], p[2]}, {p[6], p[3], p[4], p[5]}};
    };
    std::ranges::copy(pose_graph::Misfit(edge, pose(a), pose(b)), r);
    return true;
  }

  const pose_graph::Edge& edge;
};

// A pose is one block of parameters, which is faster for Ceres than two.
Outcome SolveGraph(const pose_graph::Graph& graph, const Setting& setting) {
  std::vector<pose_graph::PoseNumbers> poses = graph.poses;
  ceres::ProductManifold<ceres::EuclideanManifold<3>,
                         ceres::EigenQuaternionManifold>
      manifold;
  ceres::Problem::Options options;
  options.manifold_ownership = ceres::DO_NOT_TAKE_OWNERSHIP;
  ceres::Problem problem(options);
  for (size_t i = 0; i < poses.size(); ++i) {
    problem.AddParameterBlock(poses[i].data(), 7, &manifold);
    if (graph.is_fixed[i]) problem.SetParameterBlockConstant(poses[i].data());
  }
  for (const pose_graph::Edge& edge : graph.edges) {
    problem.AddResidualBlock(
        new ceres::AutoDiffCostFunction<EdgeCost, 6, 7, 7>(new EdgeCost{edge}),
        nullptr, poses[edge.from].data(), poses[edge.to].data());
  }
  return Solve(problem, setting);
}

Contest PoseGraph(const std::string& path) {
  const pose_graph::Graph graph = pose_graph::ReadG2o(path);
  if (graph.is_planar) throw std::runtime_error(path + ": it is not in 3-D");
  return {std::filesystem::path(path).filename().string(),
          [=](const auto& options) -> optim::Progress {
            return pose_graph::Optimize<SpatialPose<double>>(graph, {},
                                                             options);
          },
          [=](const Setting& setting) { return SolveGraph(graph, setting); }};
}

Outcome RunOurs(const Contest& contest, double goal) {
  Outcome outcome;
  const double start = CpuSeconds();
  const optim::Progress end =
      contest.ours({.on_progress = [&](const optim::Progress& progress) {
        if (progress.value <= goal) {
          outcome.seconds_to_goal =
              std::min(outcome.seconds_to_goal, CpuSeconds() - start);
        }
        return true;
      }});
  outcome.seconds = CpuSeconds() - start;
  outcome.squares = end.value;
  outcome.iterations = static_cast<int>(end.iterations);
  return outcome;
}

void Print(const std::string& who, const Outcome& outcome) {
  std::printf("  %-20s %9.4f s %4d iterations   sum of squares %.10g\n",
              who.c_str(), outcome.seconds, outcome.iterations,
              outcome.squares);
}

// Gives whether tapeflow got as low as Ceres did.
bool Run(const Contest& contest) {
  std::array<Outcome, kSettings.size()> theirs;
  Outcome ours;
  double lowest = 1e300;
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    for (size_t i = 0; i < kSettings.size(); ++i) {
      const Outcome outcome = contest.theirs(kSettings[i]);
      if (outcome.seconds < theirs[i].seconds) theirs[i] = outcome;
      lowest = std::min(lowest, outcome.squares);
    }
    const Outcome outcome = RunOurs(contest, lowest * (1 + kSameCost));
    if (outcome.seconds < ours.seconds) ours = outcome;
  }
  std::printf("%s\n", contest.name.c_str());
  double fastest = 1e30;
  for (size_t i = 0; i < kSettings.size(); ++i) {
    Print(std::string("Ceres, ") + kSettings[i].name, theirs[i]);
    // It may stop a little short, but not in another minimum.
    if (theirs[i].squares <= lowest * (1 + 100 * kSameCost))
      fastest = std::min(fastest, theirs[i].seconds);
  }
  Print("tapeflow", ours);
  std::printf("  time over Ceres's best: %.2f to its cost, %.2f to the end\n",
              ours.seconds_to_goal / fastest, ours.seconds / fastest);
  return ours.squares <= lowest * (1 + 1e-12);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    bool is_as_low = Run(Chain());
    for (int i = 1; i < argc; ++i) is_as_low &= Run(PoseGraph(argv[i]));
    return is_as_low ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tapeflow-pose-graph-bench: %s\n", error.what());
    return 2;
  }
}
