// Optimises the pose graph in a g2o file, and draws its poses before and after.
// Thousands of poses give a sparse problem, which the solver notices by itself.

#include <cstddef>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include "examples/common/flags.h"
#include "examples/common/plot.h"
#include "examples/pose_graph/g2o.h"
#include "examples/pose_graph/model.h"
#include "tapeflow/optim/solvers.h"

namespace {

namespace optim = tapeflow::optim;

// An edge is an outlier if it is off by more than this many standard
// deviations.
constexpr double kOutlier = 3;

optim::RobustLoss LossNamed(const std::string& name) {
  if (name == "none") return {};
  if (name == "huber") return optim::HuberLoss(kOutlier);
  if (name == "cauchy") return optim::CauchyLoss(kOutlier);
  throw std::runtime_error("--loss is none, huber or cauchy, not '" + name +
                           "'");
}

template <class Pose>
bool OptimizeAndDraw(const pose_graph::Graph& graph,
                     const optim::RobustLoss& loss,
                     const std::string& picture) {
  std::cout.precision(9);
  const auto fit = pose_graph::Optimize<Pose>(
      graph, loss, {.on_progress = [](const optim::Progress& progress) {
        std::cout << "iteration " << progress.iterations << ": "
                  << progress.value << '\n';
        return true;
      }});
  std::cout << fit.stop << "\nfinal cost: " << fit.value << '\n';

  examples::Series before = {
      .label = "in the file", .x = {}, .y = {}, .colour = 1};
  examples::Series after = {.label = "optimised", .x = {}, .y = {}};
  for (size_t i = 0; i < fit.x.size(); ++i) {
    before.x.push_back(graph.poses[i][0]);
    before.y.push_back(graph.poses[i][1]);
    after.x.push_back(fit.x[i].position[0]);
    after.y.push_back(fit.x[i].position[1]);
  }
  examples::SaveSvg(
      picture, {"The poses in order, from above", "x", "y", {before, after}});
  return fit.converged();
}

}  // namespace

int main(int argc, char** argv) {
  std::string path;
  std::string loss_name = "none";
  std::string picture = "pose_graph.svg";
  examples::Flags flags("pose-graph");
  flags.AddOperand("FILE.g2o", path);
  flags.AddText("--loss", "none|huber|cauchy", loss_name);
  flags.AddText("--plot", "FILE.svg", picture);
  return flags.Run(argc, argv, [&] {
    const optim::RobustLoss loss = LossNamed(loss_name);
    const pose_graph::Graph graph = pose_graph::ReadG2o(path);
    std::cout << graph.poses.size() << " poses, " << graph.edges.size()
              << " edges\n";
    return graph.is_planar ? OptimizeAndDraw<pose_graph::PlanarPose<double>>(
                                 graph, loss, picture)
                           : OptimizeAndDraw<pose_graph::SpatialPose<double>>(
                                 graph, loss, picture);
  });
}
