// The poses of a graph, and the residuals of its edges. The sum of their
// squares is the χ² that g2o defines.

#ifndef TAPEFLOW_EXAMPLES_POSE_GRAPH_MODEL_H_
#define TAPEFLOW_EXAMPLES_POSE_GRAPH_MODEL_H_

#include <array>
#include <cmath>
#include <cstddef>
#include <limits>
#include <utility>
#include <vector>

#include "examples/pose_graph/g2o.h"
#include "tapeflow/optim/solvers.h"

namespace pose_graph {

template <class T>
struct SpatialPose {
  std::array<T, 3> position;
  tapeflow::optim::UnitQuaternion<T> rotation;
  TAPEFLOW_FIELDS(position, rotation);

  static SpatialPose Of(const PoseNumbers& p) {
    return {{p[0], p[1], p[2]}, {p[6], p[3], p[4], p[5]}};
  }
};

template <class T>
struct PlanarPose {
  std::array<T, 2> position;
  T angle;
  TAPEFLOW_FIELDS(position, angle);

  static PlanarPose Of(const PoseNumbers& p) { return {{p[0], p[1]}, p[2]}; }
};

template <class T, size_t kSize>
std::array<T, kSize> Weighted(const Edge& edge, std::array<T, kSize> error) {
  for (size_t i = 0; i < kSize; ++i) {
    error[i] *= edge.weights[i][i];
    for (size_t j = i + 1; j < kSize; ++j)
      error[i] += edge.weights[i][j] * error[j];
  }
  return error;
}

// The error is the pose of `b` in the frame where the edge, from `a`, puts it:
// its position, and the vector part of its quaternion.
template <class T>
std::array<T, 6> Misfit(const Edge& edge, const SpatialPose<T>& a,
                        const SpatialPose<T>& b) {
  const auto measured = SpatialPose<double>::Of(edge.measured);
  std::array<T, 3> offset = b.position;
  for (int i = 0; i < 3; ++i) offset[i] -= a.position[i];
  offset = a.rotation.Inverse().Rotate(offset);
  for (int i = 0; i < 3; ++i) offset[i] -= measured.position[i];
  const std::array<T, 3> p = measured.rotation.Inverse().Rotate(offset);
  const auto q =
      measured.rotation.Inverse() * (a.rotation.Inverse() * b.rotation);
  // Both q and -q are the same rotation.
  const double sign = q.w < 0.0 ? -1 : 1;
  return Weighted<T, 6>(edge,
                        {p[0], p[1], p[2], sign * q.x, sign * q.y, sign * q.z});
}

template <class T>
std::array<T, 3> Misfit(const Edge& edge, const PlanarPose<T>& a,
                        const PlanarPose<T>& b) {
  const auto in_frame = [](const auto& frame, const PlanarPose<T>& pose) {
    using std::cos, std::sin;
    const T x = pose.position[0] - frame.position[0];
    const T y = pose.position[1] - frame.position[1];
    const auto c = cos(frame.angle);
    const auto s = sin(frame.angle);
    return PlanarPose<T>{{c * x + s * y, c * y - s * x},
                         pose.angle - frame.angle};
  };
  const auto [p, angle] =
      in_frame(PlanarPose<double>::Of(edge.measured), in_frame(a, b));
  using std::atan2, std::cos, std::sin;
  return Weighted<T, 3>(edge, {p[0], p[1], atan2(sin(angle), cos(angle))});
}

// Pose is SpatialPose<double> or PlanarPose<double>. The loss is over each
// edge.
template <class Pose>
tapeflow::optim::Solution<std::vector<Pose>> Optimize(
    const Graph& graph, const tapeflow::optim::RobustLoss& loss = {},
    const tapeflow::optim::LevenbergMarquardtOptions& options = {}) {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  constexpr PoseNumbers kBelow = {-kInf, -kInf, -kInf, -kInf,
                                  -kInf, -kInf, -kInf};
  constexpr PoseNumbers kAbove = {kInf, kInf, kInf, kInf, kInf, kInf, kInf};
  std::vector<Pose> start;
  // Equal bounds fix a pose.
  tapeflow::optim::Bounds<std::vector<Pose>, std::vector<Pose>> bounds;
  for (size_t i = 0; i < graph.poses.size(); ++i) {
    start.push_back(Pose::Of(graph.poses[i]));
    bounds.lower.push_back(graph.is_fixed[i] ? start[i] : Pose::Of(kBelow));
    bounds.upper.push_back(graph.is_fixed[i] ? start[i] : Pose::Of(kAbove));
  }
  const auto residuals = [&](const auto& poses) {
    using Block = decltype(Misfit(Edge(), poses[0], poses[0]));
    std::vector<Block> blocks;
    blocks.reserve(graph.edges.size());
    for (const Edge& edge : graph.edges)
      blocks.push_back(Misfit(edge, poses[edge.from], poses[edge.to]));
    return tapeflow::optim::Robust{std::move(blocks), loss,
                                   std::tuple_size_v<Block>};
  };
  return tapeflow::optim::LevenbergMarquardt(residuals, start, bounds, options);
}

}  // namespace pose_graph

#endif  // TAPEFLOW_EXAMPLES_POSE_GRAPH_MODEL_H_
