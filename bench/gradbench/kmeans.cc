// The cost of a k-means clustering, and a Newton step on its centroids.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <stdexcept>
#include <vector>

#include "bench/gradbench/tensors.h"

namespace tapeflow::gradbench::kmeans {
namespace {

double PlainCost(const std::vector<double>& centroids,
                 const std::vector<double>& points, size_t d) {
  double cost = 0;
  for (size_t point = 0; point < points.size(); point += d) {
    double nearest = std::numeric_limits<double>::infinity();
    for (size_t centroid = 0; centroid < centroids.size(); centroid += d) {
      double distance = 0;
      for (size_t j = 0; j < d; ++j) {
        const double difference = points[point + j] - centroids[centroid + j];
        distance += difference * difference;
      }
      nearest = std::min(nearest, distance);
    }
    cost += nearest;
  }
  return cost;
}

// |p - c|² is |p|² + |c|² - 2 p·c, so one product gives all the distances.
Tensor Cost(const Tensor& centroids, const Tensor& points) {
  const Tensor distances = SquaredNorm(points, {1}, {.keep_dims = true}) +
                           SquaredNorm(centroids, {1}) -
                           2 * MatMul(points, centroids, {.transpose_b = true});
  return Sum(Min(distances, {1}));
}

// The Hessian is diagonal, so its product with ones is that diagonal.
Tensor NewtonDirection(const Tensor& centroids, const Tensor& points) {
  const auto [gradient, diagonal] =
      Jvp([&](const Tensor& at) { return Grad(Cost)(at, points); }, centroids,
          OnesLike(centroids));
  return gradient / diagonal;
}

Job Primal(const Input& input) {
  const std::vector<int64_t> shape = input["points"].Shape();
  if (shape.size() != 2 || shape[1] == 0) {
    throw std::invalid_argument("kmeans: points must be a matrix with columns");
  }
  const int64_t k = input["centroids"].Shape().at(0);
  return MakeJob([centroids = input["centroids"].Doubles({k, shape[1]}),
                  points = input["points"].Doubles(),
                  d = shape[1]] { return PlainCost(centroids, points, d); });
}

Job Direction(const Input& input) {
  return TracedJob(NewtonDirection, TensorOutput,
                   ReadTensor(input["centroids"]), ReadTensor(input["points"]));
}

const Eval kEval("kmeans", {{"cost", Primal}, {"dir", Direction}});

}  // namespace
}  // namespace tapeflow::gradbench::kmeans
