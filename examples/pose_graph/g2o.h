// Reads pose graphs in g2o's text format.

#ifndef TAPEFLOW_EXAMPLES_POSE_GRAPH_G2O_H_
#define TAPEFLOW_EXAMPLES_POSE_GRAPH_G2O_H_

#include <array>
#include <cstddef>
#include <string>
#include <vector>

namespace pose_graph {

// x y z qx qy qz qw with a unit quaternion, or in the plane x y angle.
using PoseNumbers = std::array<double, 7>;

// A measurement of one pose in the frame of another.
struct Edge {
  size_t from = 0;  // Both are places in Graph::poses.
  size_t to = 0;
  PoseNumbers measured = {};
  // The upper triangle U for which UᵀU is the information matrix. In the plane
  // it is 3 x 3.
  std::array<std::array<double, 6>, 6> weights = {};
};

struct Graph {
  bool is_planar = false;
  std::vector<PoseNumbers> poses;  // In the order of their ids.
  // Measurements leave each connected part free to move as a whole. So where no
  // FIX names a pose of a part, its first is fixed.
  std::vector<bool> is_fixed;
  std::vector<Edge> edges;
};

// Both throw std::runtime_error, with the name and the line, if it is no graph.
Graph ParseG2o(const std::string& text, const std::string& name);
// The file may be gzipped.
Graph ReadG2o(const std::string& path);

}  // namespace pose_graph

#endif  // TAPEFLOW_EXAMPLES_POSE_GRAPH_G2O_H_
